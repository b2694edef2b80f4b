"""Runs as clients see them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Diff, FileChange, Run, RunState, Usage
from harnessd.runs import evidence, records, states
from harnessd.runs.evidence import Recorded
from harnessd.runs.git import printable
from harnessd.runs.planner import PhaseRecord
from harnessd.runs.records import Dossier, RunRecord
from harnessd.runs.services import Services
from harnessd.store import events
from harnessd.store.transaction import Snapshot

Number = TypeVar("Number", int, float)

_MAX_PATCH_BYTES = 2 * 1024 * 1024
_MAX_LISTED_FILES = 10_000
_MAX_TITLE_CHARS = 200


async def show(services: Services, run_id: str, *, brief: bool = False) -> Run:
    """`brief` is for lists. It cuts long texts, and looks at the worktree only where a pass depends on it."""

    def read(db: Snapshot) -> tuple[Dossier, list[Recorded], int]:
        return (
            records.load(db, run_id),
            evidence.of_run(db, run_id),
            events.latest_id(db, events.Scope(run_id)),
        )

    dossier, recorded, cursor = await services.store.read(read)
    run = dossier.run
    tree: str | None = run.merged_tree or run.tree
    if run.state == RunState.READY_FOR_QA or (recorded and not brief and not run.merged_commit):
        tree = await services.interactive.run(lambda: _present_tree(services, run))
    view = _describe(services, dossier, recorded, tree, cursor)
    if brief:
        view.task = view.task.strip().partition("\n")[0][:_MAX_TITLE_CHARS]
        view.evidence = [structs.replace(result, excerpt=None) for result in view.evidence]
    return view


async def listing(services: Services, project: Path | None, limit: int) -> list[Run]:
    run_ids = await services.store.read(lambda db: records.ids(db, project=project, limit=limit))
    return [await show(services, run_id, brief=True) for run_id in run_ids]


async def is_working(services: Services, run_id: str) -> bool:
    return (await services.store.read(lambda db: records.get(db, run_id))).state in states.WORKING


async def wait(services: Services, run_id: str) -> Run:
    while True:
        changed = services.changed.upcoming()
        if (
            not await is_working(services, run_id)
            and (view := await show(services, run_id)).outcome != "working"
        ):
            return view
        await changed.wait()


async def diff(services: Services, run_id: str) -> Diff:
    run = await services.store.read(lambda db: records.get(db, run_id))

    def compare() -> Diff:
        worktree = services.worktree(run)
        tree = worktree.present_tree()
        command = ("diff-tree", "-r", run.base, tree)
        files = []
        for entry in worktree.project.entries(*command, "-z", "--numstat", "--no-renames")[
            :_MAX_LISTED_FILES
        ]:
            added, removed, path = entry.split("\t", 2)
            counts = [int(count) if count.isdigit() else None for count in (added, removed)]
            files.append(FileChange(path=printable(path), added=counts[0], removed=counts[1]))
        patch = None
        # A patch has at least two bytes for each changed line, so a huge one need not be made at all.
        if sum((file.added or 0) + (file.removed or 0) for file in files) * 2 <= _MAX_PATCH_BYTES:
            text = printable(worktree.project(*command, "--patch", "--find-renames"))
            patch = (text and text + "\n") if len(text.encode()) <= _MAX_PATCH_BYTES else None
        return Diff(run=run.id, base=run.base, tree=tree, files=files, patch=patch)

    return await services.interactive.run(compare)


def _present_tree(services: Services, run: RunRecord) -> str | None:
    try:
        return services.worktree(run).present_tree()
    except HarnessError as error:
        if error.code != ErrorCode.GIT_FAILED:
            raise
        return None


def _describe(
    services: Services, dossier: Dossier, recorded: list[Recorded], tree: str | None, cursor: int
) -> Run:
    run, config = dossier.run, dossier.contract.config
    results = evidence.standing(dossier, recorded, tree)
    outcome, reason, hint = _outcome(run.state), run.reason, run.hint
    if run.state == RunState.READY_FOR_QA and not (evidence.proves(results) and tree != run.base_tree):
        outcome, reason = "unproved", "The evidence is stale: the work has changed since it was checked."
        hint = f"Check it again with `hctl verify {run.id}`."
    elif run.id in services.queued:
        reason = services.waiting_for_slot
    latest = dossier.history[-1] if dossier.history else None
    return Run(
        id=run.id,
        task=dossier.contract.task,
        state=run.state,
        outcome=outcome,
        phase=latest.name if latest else None,
        attempt=latest.attempt if latest else 0,
        max_attempts=config.max_attempts,
        reason=reason,
        hint=hint,
        agent=config.agent,
        workflow=config.workflow,
        mode=config.mode,
        project=run.root,
        branch=run.branch,
        worktree=None if run.worktree_removed else str(services.folders.worktree(run.id)),
        target=run.target,
        base=run.base,
        tree=tree,
        contract_hash=run.contract_hash,
        evidence=results,
        approvals=[],
        usage=_usage(dossier.history),
        retry_of=run.retry_of,
        merged_commit=run.merged_commit,
        created_at=run.created_at,
        updated_at=run.updated_at,
        cursor=cursor,
    )


def _outcome(state: RunState) -> str:
    if state in (RunState.READY_FOR_QA, RunState.COMPLETE):
        return "proved"
    return "working" if state in states.WORKING else "unproved" if state in states.FINAL else "waiting"


def _usage(history: Sequence[PhaseRecord]) -> Usage:
    turns = [r for r in history if r.kind == "agent" and (r.is_finished or r.cost_usd is not None)]
    cost_usd = _total([turn.cost_usd for turn in turns])
    return Usage(
        input_tokens=_total([turn.input_tokens for turn in turns]),
        output_tokens=_total([turn.output_tokens for turn in turns]),
        cost_usd=cost_usd and round(cost_usd, 6),
    )


def _total(parts: Sequence[Number | None]) -> Number | None:
    """One unknown part makes the total unknown."""
    known = [part for part in parts if part is not None]
    return sum(known) if known and len(known) == len(parts) else None
