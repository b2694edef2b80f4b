"""Publishes an authorized draft in three steps: make the commit, push it, and open the pull request.

Each step first looks at what the remote has already, so any of them can be repeated after a crash. The commit is
recorded before it is pushed, so that a repeat pushes the same one.

That commit's parents are always commits that a remote has. So no commit of the run's own branch is ever pushed, such
as one that holds the conflict markers of an update.
"""

from typing import Literal

from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.remotes import Below, Draft, PullRequest
from harnessd.crash_points import crash_point
from harnessd.delivery import pull_requests, stacks
from harnessd.delivery.description import trailer
from harnessd.delivery.remotes import RemotePull
from harnessd.delivery.sync_step import SyncStep
from harnessd.delivery.upstream import Upstream
from harnessd.git.repository import Git
from harnessd.runs.merge import landing
from harnessd.runs.state import records
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.work.dispatcher import Completion
from harnessd.workspace.git_hooks import Staging

FOLLOW_FOR_S = 14 * 24 * 3600


async def publish(step: SyncStep) -> Completion:
    """Take the next step of publication, and return the write that records it."""
    snapshot = step.snapshot
    draft = step.draft
    pull = snapshot.run.pull_request
    digest = _authorized_digest(snapshot)
    if not draft or not digest:
        return lambda db: _finish(db, snapshot.run.id, None)
    if pull and pull.number and pull.status == "open" and pull.digest != digest:
        async with step.github() as github:
            found = await github.pull(pull.repository, pull.number)
        if found.status == "merged":
            return lambda db: _hand_over_to_following(db, step, digest)
    if pull is None or pull.digest != digest:
        # Nothing is pushed to a host that is not GitHub, or without a token for the pull request.
        async with step.github():
            return await _make_commit(step, draft, digest)
    if pull.status == "publishing" and step.sync_state.pushed != pull.commit:
        return await _push(step, pull)
    return await _open_pull(step, draft, pull)


def _authorized_digest(snapshot: RunSnapshot) -> str | None:
    """The digest of the draft that a person has authorized, if there is one."""
    for phase in snapshot.workflow.publishing_phases:
        digest = snapshot.progress.gate(phase)
        if digest and snapshot.decisions.get(digest):
            return digest
    return None


def _finish(db: Transaction, run_id: str, digest: str | None) -> None:
    """End the publication, unless a person has authorized another draft meanwhile."""
    if _authorized_digest(records.load(db, run_id)) in (None, digest):
        pull_requests.set_publishing(db, run_id, is_publishing=False)


def _hand_over_to_following(db: Transaction, step: SyncStep, digest: str) -> None:
    """End the publication, and have the pull request polled at once."""
    step.update_state(db, next_poll_at=0.0, follow_until=db.wall_time + FOLLOW_FOR_S)
    _finish(db, step.snapshot.run.id, digest)


async def _make_commit(step: SyncStep, draft: Draft, digest: str) -> Completion:
    """Make the one commit that holds the draft's tree."""
    run = step.snapshot.run
    earlier = run.pull_request
    if earlier and not is_from_same_branch(earlier, draft):
        earlier = None
    is_update = earlier is not None and earlier.status != "merged"
    remote = await to_thread.run_sync(step.push_remote)
    git = remote.git
    tip, parents = await to_thread.run_sync(_find_parents, step, remote, draft, earlier)
    if parents == [tip] and await to_thread.run_sync(git.tree_of, parents[0]) == draft.tree:
        commit = parents[0]
    else:
        message = await step.git_hooks.commit_message(
            f"{draft.title}\n\nChecked on tree {draft.tree[:12]}.\n\n{trailer(run.id)}\n",
            Staging(commit=run.head, head=parents[0], branch=draft.branch),
            "Give another `title` with `hctl spec save intent FILE`",
        )
        target = landing.Target(None, parents[0], None)
        commit = await to_thread.run_sync(
            landing.commit_as_user, git, run, target, draft.tree, parents, message
        )
    pull = PullRequest(
        status="publishing",
        digest=digest,
        repository=draft.repository,
        branch=draft.branch,
        commit=commit,
        fork=draft.fork_repository,
        below=draft.below.url if draft.below else None,
    )
    if earlier and is_update:
        pull.number = earlier.number
        pull.url = earlier.url

    def intend_push(db: Transaction) -> None:
        step.update_state(
            db, own_commits=[*step.sync_state.own_commits, commit], expected_tip=tip, published_work=run.head
        )
        step.record_pull(db, pull, f"Pushing {commit[:8]} to {remote.name}, as {draft.branch}")

    return intend_push


def is_from_same_branch(pull: PullRequest, draft: Draft) -> bool:
    """Whether a draft is for the repository, the fork and the branch of a pull request."""
    return (pull.repository, pull.fork, pull.branch) == (
        draft.repository,
        draft.fork_repository,
        draft.branch,
    )


def _find_parents(
    step: SyncStep, remote: Upstream, draft: Draft, earlier: PullRequest | None
) -> tuple[str | None, list[str]]:
    """Return the remote branch's tip, and the parents of the commit to push. Does blocking I/O.

    An update of a pull request goes on top of its branch, so that reviewers see what has changed.
    """
    git = remote.git
    fork_point = (
        _find_point_below(step, remote, draft.below) if draft.below else _find_fork_point(step, draft)
    )
    tip = remote.fetch_tip(draft.branch)
    if tip and not _may_replace(step, git, tip, fork_point, was_published_here=earlier is not None):
        raise _foreign_commits_error(step, remote.name, draft.branch)
    if not tip or not earlier or earlier.status == "merged":
        return tip, [fork_point]
    # GitHub shows the change from this commit on. If it has the base's files, the base need not be merged in.
    shown_from = git.maybe("merge-base", fork_point, tip)
    if shown_from and git.tree_of(shown_from) == git.tree_of(fork_point):
        return tip, [tip]
    return tip, [tip, fork_point]


def _may_replace(step: SyncStep, git: Git, tip: str, fork_point: str, *, was_published_here: bool) -> bool:
    """Whether moving the remote branch away from `tip` would lose nobody else's commits."""
    if tip in step.sync_state.own_commits:
        return True
    if not was_published_here:
        return False
    if step.sync_state.pushed and git.is_ancestor(tip, f"refs/heads/{step.snapshot.run.branch}"):
        return True
    return git.is_ancestor(tip, fork_point)


def _find_fork_point(step: SyncStep, draft: Draft) -> str:
    """Find the commit at which the work leaves the remote's base branch."""
    run = step.snapshot.run
    remote = step.upstream()
    tip = remote.fetch_tip(draft.base)
    origin = run.base_parent or run.base
    if tip and remote.git.is_ancestor(origin, tip):
        return remote.git("merge-base", tip, run.head)
    # The base may be another run's work, which the remote has as another commit.
    same_files = tip and stacks.commit_with_tree(remote.git, tip, remote.git.tree_of(origin))
    if same_files:
        return same_files
    fix = f"Push them first: `git push {draft.remote} {draft.base}`."
    if draft.fork:
        fix = f"Have them merged there first, or start a run with `--base {draft.remote}/{draft.base}`."
    raise HarnessError(
        ErrorCode.BLOCKED,
        f"The run starts from {origin[:8]}, which {draft.base} on {draft.remote} does not hold. "
        "Its pull request would publish other commits with it.",
        fix,
    )


def _find_point_below(step: SyncStep, remote: Upstream, below: Below) -> str:
    """Find the commit of the pull request below on which the work is built."""
    tip = remote.fetch_tip(below.branch)
    commit = tip and stacks.commit_with_tree(remote.git, tip, below.tree)
    if not commit:
        raise HarnessError(
            ErrorCode.BLOCKED,
            f"The branch {below.branch} on {remote.name} no longer holds the work that this run is built on.",
            f"See {below.url}, and draft this one again with `hctl pr {step.snapshot.run.id}`.",
        )
    return commit


def _foreign_commits_error(step: SyncStep, remote_name: str, branch: str) -> HarnessError:
    """The error for a remote branch that holds somebody else's commits."""
    run = step.snapshot.run
    pull = run.pull_request
    pushed = step.sync_state.pushed
    if pull and pull.number and pull.branch == branch and pushed:
        worktree = run.root if run.is_attached else step.folders.worktree(run.id)
        commands = f"git merge -s ours {pushed[:12]} && git pull --no-rebase {remote_name} {branch}"
        fix = f"Take them in, in {worktree}: `{commands}`."
    else:
        fix = f"Choose another name: `hctl pr {run.id} --branch NAME`."
    message = (
        f"The branch {branch} on {remote_name} has commits that are not this run's. Nothing was overwritten."
    )
    return HarnessError(ErrorCode.BLOCKED, message, fix)


async def _push(step: SyncStep, pull: PullRequest) -> Completion:
    """Push the recorded commit, unless the remote has it already."""
    remote = await to_thread.run_sync(step.push_remote)
    tip = await to_thread.run_sync(remote.fetch_tip, pull.branch)
    is_there = False
    if tip:
        is_there = await to_thread.run_sync(remote.git.is_ancestor, pull.commit, tip)
    if not is_there:
        if tip != step.sync_state.expected_tip:
            # The commit was made for a branch that has since moved. With no digest, a new one is made.
            outdated = structs.replace(pull, digest="")
            return lambda db: step.record_pull(db, outdated, f"{pull.branch} has moved")
        await step.git_hooks.allow_push(pull.commit, pull.branch, remote.name, remote.shown_url, tip)
        await to_thread.run_sync(remote.push, pull.commit, pull.branch, tip)

    def record_push(db: Transaction) -> None:
        step.update_state(db, pushed=pull.commit)
        records.record_event(
            db, step.snapshot.run.id, "branch.pushed", f"Pushed {pull.branch}", commit=pull.commit
        )

    return record_push


async def _open_pull(step: SyncStep, draft: Draft, pull: PullRequest) -> Completion:
    """Open the pull request, or update the one that its branch has."""
    async with step.github() as github:
        found = _find_own_pull(await github.pulls(pull.repository, pull.branch, pull.fork), pull)
        if found is None or (found.status == "open" and pull.status == "publishing"):
            crash_point("github.publish.before")
            found = await github.publish(draft, found.number if found else None)
            crash_point("github.publish.after")
    published = structs.replace(pull, status=unconfirmed_status(found), number=found.number, url=found.url)

    def record_publication(db: Transaction) -> None:
        step.record_pull(db, published, f"The pull request is {found.status}: {found.url}")
        _hand_over_to_following(db, step, pull.digest)

    return record_publication


def unconfirmed_status(found: RemotePull) -> Literal["open", "closed"]:
    """The status to record for a pull request. A merged one counts as open until `following` has confirmed it."""
    if found.status == "closed":
        return "closed"
    return "open"


def _find_own_pull(candidates: list[RemotePull], pull: PullRequest) -> RemotePull | None:
    """Pick the branch's open pull request, or else one for this very commit, as after a reply that was lost."""
    for candidate in candidates:
        if candidate.status == "open":
            return candidate
    for candidate in candidates:
        if candidate.head == pull.commit or (pull.status != "publishing" and candidate.number == pull.number):
            return candidate
    return None
