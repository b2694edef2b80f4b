"""Learns what a restored run did to its remotes after the backup was made."""

from anyio import to_thread

from harness_protocol.remotes import PullRequest
from harnessd.delivery import tracking
from harnessd.delivery.description import trailer
from harnessd.delivery.publishing import FOLLOW_FOR_S, unconfirmed_status
from harnessd.delivery.remotes import RemotePull
from harnessd.delivery.sync_step import SyncStep
from harnessd.store.transaction import Transaction
from harnessd.work.dispatcher import Completion
from harnessd.workflow.artifact_kinds import PULL_REQUEST


async def reconcile(step: SyncStep) -> Completion:
    """Find the run's branch and pull request on the remote, by the run's id in them. The issue is left as it is."""
    snapshot = step.snapshot
    draft = step.draft
    assert draft
    mark = trailer(snapshot.run.id)
    async with step.github() as github:
        candidates = await github.pulls(draft.repository, draft.branch, draft.fork_repository)
    found = next((candidate for candidate in candidates if mark in candidate.body), None)
    commit = await to_thread.run_sync(_find_own_commit, step, draft.branch, found, mark)
    digest = ""
    git = step.git_runner.at(snapshot.run.git_dir)
    if commit and await to_thread.run_sync(git.tree_of, commit) == draft.tree:
        digest = snapshot.artifacts[PULL_REQUEST].digest

    def record_reconciliation(db: Transaction) -> None:
        step.update_state(db, is_restored=False)
        if commit:
            step.update_state(
                db,
                own_commits=[*step.sync_state.own_commits, commit],
                pushed=commit,
                follow_until=db.wall_time + FOLLOW_FOR_S,
            )
            pull = PullRequest(
                status="publishing",
                digest=digest,
                repository=draft.repository,
                branch=draft.branch,
                commit=commit,
                fork=draft.fork_repository,
            )
            if found:
                pull.status = unconfirmed_status(found)
                pull.number = found.number
                pull.url = found.url
            step.record_pull(db, pull, f"The remote has this run's {pull.url or pull.branch} already")
        if found and found.status == "merged":
            step.update_state(db, stage=tracking.stage_of(snapshot))

    return record_reconciliation


def _find_own_commit(step: SyncStep, branch: str, pull: RemotePull | None, mark: str) -> str | None:
    """Find the latest pushed commit whose message holds `mark`. Does blocking I/O."""
    remote = step.upstream()
    tip = step.push_remote().fetch_tip(branch)
    if pull and pull.status != "open":
        # Its branch may have been deleted.
        tip = pull.head
        remote.fetch(tip, f"refs/pull/{pull.number}/head")
    if not tip:
        return None
    return remote.git("rev-list", "-1", "--fixed-strings", f"--grep={mark}", tip) or None
