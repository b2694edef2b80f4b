"""Learns what a restored run did to its remotes after the backup was made."""

from anyio import to_thread

from harness_protocol.remotes import PullRequest
from harnessd.delivery import tracking
from harnessd.delivery.description import trailer
from harnessd.delivery.publishing import FOLLOW_FOR_S
from harnessd.delivery.sync_step import SyncStep
from harnessd.store.transaction import Transaction
from harnessd.work.dispatcher import Completion


async def reconcile(step: SyncStep) -> Completion:
    """A branch and a pull request are known by the run's id in them. The issue is left where it is."""
    snapshot, draft, sync_state = step.snapshot, step.draft, step.sync_state
    assert draft
    mark, remote = trailer(snapshot.run.id), await to_thread.run_sync(step.upstream)
    async with step.github() as github:
        found = next(
            (each for each in await github.pulls(draft.repository, draft.branch) if mark in each.body), None
        )

    def own_commit() -> tuple[str | None, bool]:
        tip = remote.fetched_tip(draft.branch)
        if found and found.status != "open":
            remote.fetch(tip := found.head, f"refs/pull/{found.number}/head")
        own = tip and remote.git("rev-list", "-1", "--fixed-strings", f"--grep={mark}", tip)
        return own or None, bool(own and remote.git.tree_of(own) == draft.tree)

    commit, is_current = await to_thread.run_sync(own_commit)

    def record_reconciliation(db: Transaction) -> None:
        step.note(db, is_restored=False)
        if commit:
            step.note(
                db, ours=[*sync_state.ours, commit], pushed=commit, follow_until=db.wall_time + FOLLOW_FOR_S
            )
            pull = PullRequest(
                # A merge is for the follower to confirm.
                status="publishing" if not found else "closed" if found.status == "closed" else "open",
                digest=snapshot.artifacts["pull-request"].digest if is_current else "",
                repository=draft.repository,
                branch=draft.branch,
                commit=commit,
                number=found.number if found else None,
                url=found.url if found else None,
            )
            step.record_pull(db, pull, f"The remote has this run's {pull.url or pull.branch} already")
        if found and found.status == "merged":
            step.note(db, stage=tracking.stage_of(snapshot))

    return record_reconciliation
