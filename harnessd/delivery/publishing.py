"""Publishes an authorized draft in three steps, each of which first looks at what the remote has already.

The commit is recorded before it is pushed, so that a repeat pushes the same one.
"""

from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.remotes import Draft, PullRequest
from harnessd.crash_points import crash_point
from harnessd.delivery import pull_requests
from harnessd.delivery.description import trailer
from harnessd.delivery.remotes import RemotePull
from harnessd.delivery.sync_step import SyncStep
from harnessd.delivery.upstream import Upstream
from harnessd.runs.merge import landing
from harnessd.runs.state import records
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.work.dispatcher import Completion
from harnessd.workflow.artifact_kinds import PULL_REQUEST

FOLLOW_FOR_S = 14 * 24 * 3600


async def publish(step: SyncStep) -> Completion:
    snapshot, draft, pull = step.snapshot, step.draft, step.snapshot.run.pull_request
    if not draft or not (digest := _authorized(snapshot)):
        return lambda db: _finish(db, snapshot.run.id, None)
    if pull and pull.number and pull.status == "open" and pull.digest != digest:
        async with step.github() as github:
            is_merged = (await github.pull(pull.repository, pull.number)).status == "merged"
        if is_merged:
            return lambda db: _leave_to_the_follower(db, step, digest)
    if pull is None or pull.digest != digest:
        # Nothing is pushed to a host that is not GitHub, or without a token for the pull request.
        async with step.github():
            return await to_thread.run_sync(_commit, step, draft, digest)
    if pull.status == "publishing" and step.sync_state.pushed != pull.commit:
        return await to_thread.run_sync(_push, step, pull)
    return await _open(step, draft, pull)


def _authorized(snapshot: RunSnapshot) -> str | None:
    gates = (snapshot.progress.gate(name) for name in snapshot.workflow.of_kind(PULL_REQUEST))
    return next((gate for gate in gates if gate and snapshot.decisions.get(gate)), None)


def _finish(db: Transaction, run_id: str, digest: str | None) -> None:
    """Unless a person has authorized another draft meanwhile."""
    if _authorized(records.load(db, run_id)) in (None, digest):
        pull_requests.set_publishing(db, run_id, is_publishing=False)


def _leave_to_the_follower(db: Transaction, step: SyncStep, digest: str) -> None:
    step.note(db, look_at=0.0, follow_until=db.wall_time + FOLLOW_FOR_S)
    _finish(db, step.snapshot.run.id, digest)


def _commit(step: SyncStep, draft: Draft, digest: str) -> Completion:
    run, remote, earlier = step.snapshot.run, step.upstream(), step.snapshot.run.pull_request
    git, fork, tip = remote.git, _fork(step, remote, draft), remote.fetched_tip(draft.branch)
    is_same = earlier and (earlier.repository, earlier.branch) == (draft.repository, draft.branch)
    is_ours = tip in step.sync_state.ours or (
        tip and is_same and step.sync_state.pushed and git.is_ancestor(tip, f"refs/heads/{run.branch}")
    )
    is_update = earlier and is_same and earlier.status != "merged"
    if tip and not is_ours and not (is_same and git.is_ancestor(tip, fork)):
        raise _foreign(step, draft.branch)
    parents = [tip] if tip and is_update else []
    parents += [] if parents and git.is_ancestor(fork, parents[0]) else [fork]
    if parents == [tip] and git.tree_of(parents[0]) == draft.tree:
        commit = parents[0]
    else:
        message = f"{draft.title}\n\nChecked on tree {draft.tree[:12]}.\n\n{trailer(run.id)}\n"
        commit = landing.commit_as_user(
            git, run, landing.Target(None, fork, None), draft.tree, parents, message
        )
    pull = PullRequest(
        status="publishing", digest=digest, repository=draft.repository, branch=draft.branch, commit=commit
    )
    if earlier and is_update:
        pull.number, pull.url = earlier.number, earlier.url

    def intend_push(db: Transaction) -> None:
        step.note(db, ours=[*step.sync_state.ours, commit], replaces=tip, work=run.head)
        step.record_pull(db, pull, f"Pushing {commit[:8]} to {draft.remote}, as {draft.branch}")

    return intend_push


def _fork(step: SyncStep, remote: Upstream, draft: Draft) -> str:
    """Where the work leaves the remote's base."""
    run, tip = step.snapshot.run, remote.fetched_tip(draft.base)
    origin = run.base_parent or run.base
    if tip is None or not remote.git.is_ancestor(origin, tip):
        raise HarnessError(
            ErrorCode.BLOCKED,
            f"The run starts from {origin[:8]}, which {draft.base} on {draft.remote} does not hold. "
            "Its pull request would publish other commits with it.",
            f"Push them first: `git push {draft.remote} {draft.base}`.",
        )
    return remote.git("merge-base", tip, run.head)


def _foreign(step: SyncStep, branch: str) -> HarnessError:
    run, remote = step.snapshot.run, step.draft and step.draft.remote
    if (pull := run.pull_request) and pull.number and pull.branch == branch and step.sync_state.pushed:
        worktree = run.root if run.is_attached else step.remotes.services.folders.worktree(run.id)
        steps = f"git merge -s ours {step.sync_state.pushed[:12]} && git pull --no-rebase {remote} {branch}"
        fix = f"Take them in, in {worktree}: `{steps}`."
    else:
        fix = f"Choose another name: `hctl pr {run.id} --branch NAME`."
    message = f"The branch {branch} on {remote} has commits that are not this run's. Nothing was overwritten."
    return HarnessError(ErrorCode.BLOCKED, message, fix)


def _push(step: SyncStep, pull: PullRequest) -> Completion:
    remote, run_id = step.upstream(), step.snapshot.run.id
    tip = remote.fetched_tip(pull.branch)
    if not (tip and remote.git.is_ancestor(pull.commit, tip)):
        if tip != step.sync_state.replaces:
            # The commit was made for a branch that has since moved.
            return lambda db: step.record_pull(
                db, structs.replace(pull, digest=""), f"{pull.branch} has moved"
            )
        remote.push(pull.commit, pull.branch, tip)

    def record_push(db: Transaction) -> None:
        step.note(db, pushed=pull.commit)
        records.record_event(db, run_id, "branch.pushed", f"Pushed {pull.branch}", commit=pull.commit)

    return record_push


async def _open(step: SyncStep, draft: Draft, pull: PullRequest) -> Completion:
    async with step.github() as github:
        found = _ours(await github.pulls(pull.repository, pull.branch), pull)
        if found is None or (found.status == "open" and pull.status == "publishing"):
            crash_point("github.publish.before")
            found = await github.publish(draft, found and found.number)
            crash_point("github.publish.after")
    # A merge is for the follower to confirm.
    status = "closed" if found.status == "closed" else "open"
    published = structs.replace(pull, status=status, number=found.number, url=found.url)

    def record_publication(db: Transaction) -> None:
        step.note(db, look_at=0.0, follow_until=db.wall_time + FOLLOW_FOR_S)
        step.record_pull(db, published, f"The pull request is {found.status}: {found.url}")
        _finish(db, step.snapshot.run.id, pull.digest)

    return record_publication


def _ours(pulls: list[RemotePull], pull: PullRequest) -> RemotePull | None:
    """One that was closed counts too if it is for this very commit, as after a reply that was lost."""
    known = None if pull.status == "publishing" else pull.number
    matching = (
        each for each in pulls if each.status == "open" or each.head == pull.commit or each.number == known
    )
    return min(matching, key=lambda each: each.status != "open", default=None)
