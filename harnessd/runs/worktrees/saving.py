"""Commits a run's work to its branch, and records that it did. The caller of each function holds the run's lock."""

from anyio import to_thread

from harnessd.git.repository import Saved, printable
from harnessd.runs.state import past_events, records
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees import kept_refs, run_branch
from harnessd.runs.worktrees.worktree import Saving, Worktree
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction, exact_json

_MAX_NAMED_PATHS = 1000


async def save_work(store: Store, run: RunRecord, worktree: Worktree, occasion: str) -> Saving:
    """Save the work as it stands. The caller must not prove or land it if it is `unresolved`."""
    return await _save(store, run, worktree, occasion, is_final=True)


async def save_resolved_work(store: Store, run: RunRecord, worktree: Worktree, occasion: str) -> Saved:
    """As `save_work`, but it raises UnresolvedWork."""
    saving = await save_work(store, run, worktree, occasion)
    if saving.unresolved:
        raise saving.unresolved
    return saving.branch


async def save_unfinished_work(store: Store, run: RunRecord, worktree: Worktree) -> Saved:
    """For a run that stops. It concludes no merge, and the branch does not follow someone who has left it."""
    return (await _save(store, run, worktree, "Unfinished work", is_final=False)).branch


async def record_kept_refs(store: Store, run: RunRecord, worktree: Worktree) -> bool:
    """Tell, once, of each ref that holds work which the branch does not. Returns whether there is any."""
    refs = await to_thread.run_sync(kept_refs.of_run, worktree.project_git, run.id)

    def record_kept(db: Transaction) -> None:
        told = {event["ref"] for event in past_events.payloads(db, run.id, "work.kept")}
        for ref in refs:
            if ref not in told:
                records.record_event(
                    db, run.id, "work.kept", f"Work that the branch lacks is on {ref}", ref=ref
                )

    if refs:
        await store.write(record_kept)
    return bool(refs)


async def _save(store: Store, run: RunRecord, worktree: Worktree, occasion: str, *, is_final: bool) -> Saving:
    saving = await to_thread.run_sync(lambda: worktree.save(f"{occasion} of run {run.id}", is_final=is_final))
    await record_kept_refs(store, run, worktree)
    saved = saving.branch
    # A retry starts from work whose paths it has yet to note.
    if saved.commit == run.head and (run.files or saved.tree == run.base_tree):
        return saving

    def list_changed() -> list[str]:
        base = run_branch.last_shared_commit(worktree.project_git, run, saved.commit)
        return worktree.project_git.changed_paths(base, saved.tree)

    changed = await to_thread.run_sync(list_changed)
    named = exact_json(list(map(printable, changed[:_MAX_NAMED_PATHS])))

    def record_snapshot(db: Transaction) -> None:
        records.update(db, run.id, head=saved.commit, tree=saved.tree, changed_paths=named)
        if saved.commit != run.head:
            summary = f"Committed the work as {saved.commit[:8]}"
            records.record_event(db, run.id, "work.saved", summary, commit=saved.commit, tree=saved.tree)

    await store.write(record_snapshot)
    return saving
