"""Places the pull request of a dependent run in a stack. Nothing here reaches a remote.

Its commit goes on top of the one that was published for the run below, and its base is that run's branch. GitHub
cannot base a pull request on a fork's branch, so from a fork the base stays the stack's target.
"""

from dataclasses import dataclass
from urllib.parse import quote

from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.remotes import Below, Draft, PullRequest
from harness_protocol.runs import RunState
from harnessd.delivery import description
from harnessd.git import trees
from harnessd.git.repository import Git, listed
from harnessd.runs.state import artifacts, dependencies, records
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.store.database import Store
from harnessd.store.transaction import Reader
from harnessd.workflow import artifact_kinds, states
from harnessd.workflow.artifact_kinds import PULL_REQUEST

_MAX_COMMITS_SEARCHED = 1000


class NotStackable(HarnessError):
    """The runs below one do not yet give its pull request a base."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(ErrorCode.CONFLICT, message, fix)


@dataclass(frozen=True)
class Stack:
    """The runs around one run."""

    # All the unmerged runs that it is built on, each after those that it is built on itself.
    under: list[RunRecord]
    # Those of them on which no other of them is built.
    directly_under: list[RunRecord]
    has_runs_above: bool


def read(db: Reader, run_id: str) -> Stack:
    """Read the runs around a run."""
    under: dict[str, RunRecord] = {}
    covered: set[str] = set()
    # A run is looked at twice: first to queue its parents, and then, when they are listed, to list it.
    pending = [(parent, False) for parent in dependencies.parents(db, run_id)]
    while pending:
        member_id, is_second_look = pending.pop()
        member = records.get(db, member_id)
        if member_id in under or member.merged_commit or member.state == RunState.COMPLETE:
            continue
        if is_second_look:
            under[member_id] = member
            continue
        parents = dependencies.parents(db, member_id)
        covered.update(parents)
        pending += [(member_id, True), *((parent, False) for parent in parents)]
    children = [records.get(db, child) for child in dependencies.children(db, run_id)]
    return Stack(
        under=list(under.values()),
        directly_under=[member for member in under.values() if member.id not in covered],
        has_runs_above=any(child.state not in states.FINAL for child in children),
    )


def place(git: Git, stack: Stack, run: RunRecord, draft: Draft) -> Draft:
    """Move a draft from its target onto the pull request below, if any. Raises NotStackable. Does blocking I/O."""
    if not stack.under:
        if not stack.has_runs_above:
            return draft
        place = "This is the first of a stack. Further changes are built on it."
        return structs.replace(draft, body=description.with_place_in_stack(draft.body, place))
    parent, pull = _pull_below(stack, run, draft)
    if not commit_with_tree(git, pull.commit, run.base_tree):
        raise NotStackable(
            f"Run {run.id} is built on work that the pull request of run {parent.id} does not hold.",
            f"Publish that first: `hctl pr {parent.id}`.",
        )
    assert pull.number and pull.url
    below = Below(
        run=parent.id,
        number=pull.number,
        url=pull.url,
        branch=pull.branch,
        tree=run.base_tree,
        target=draft.base,
    )
    return structs.replace(
        draft,
        below=below,
        base=draft.base if draft.fork else below.branch,
        body=description.with_place_in_stack(draft.body, _describe_place(stack, draft, below)),
    )


def _pull_below(stack: Stack, run: RunRecord, draft: Draft) -> tuple[RunRecord, PullRequest]:
    """The one run directly below, and its open pull request."""
    if len(stack.directly_under) > 1:
        names = listed([member.id for member in stack.directly_under])
        raise NotStackable(
            f"Run {run.id} is built on {names}, and a pull request can be on top of only one other.",
            "Publish them with `hctl pr RUN`, and have all but one merged first.",
        )
    unpublished = [member.id for member in stack.under if not member.pull]
    if unpublished:
        commands = ", then ".join(f"`hctl pr {run_id}`" for run_id in [*unpublished, run.id])
        raise NotStackable(
            f"Run {run.id} is built on run {unpublished[0]}, which has no pull request.",
            f"Publish the stack from the bottom: {commands}.",
        )
    [parent] = stack.directly_under
    pull = parent.pull_request
    assert pull
    if pull.status != "open":
        command = "wait" if parent.is_publishing else "show"
        raise NotStackable(
            f"Run {run.id} is built on run {parent.id}, which has not landed, and whose pull request is {pull.status}.",
            f"See `hctl {command} {parent.id}`.",
        )
    if (pull.repository, pull.fork) != (draft.repository, draft.fork_repository):
        raise NotStackable(
            f"The pull request of run {parent.id} is from {pull.fork or pull.repository} into {pull.repository}, "
            "and this one would not be.",
            "Set the remotes back, or have that one merged first.",
        )
    if pull.branch == draft.branch:
        raise NotStackable(
            f"{pull.branch!r} is the branch of run {parent.id}.", "Choose another with --branch."
        )
    return parent, pull


def _describe_place(stack: Stack, draft: Draft, below: Below) -> str:
    pulls = [member.pull_request for member in stack.under]
    order = ", ".join(f"#{pull.number}" for pull in pulls if pull)
    text = f"This is on top of #{below.number}. Merge in this order: {order}, this one."
    if stack.has_runs_above:
        text += " Further changes are built on it."
    if draft.fork:
        server = below.url.rsplit("/", 4)[0]
        own_change = f"{server}/{draft.fork.repository}/compare/{quote(below.branch)}...{quote(draft.branch)}"
        text += " It comes from a fork, so it also shows the commits below it until they are merged."
        text += f" [Its own change]({own_change})."
    return text


def commit_with_tree(git: Git, tip: str, tree: str) -> str | None:
    """Find the latest commit that leads to `tip` and has this tree. Does blocking I/O."""
    history = git.maybe("rev-list", f"-{_MAX_COMMITS_SEARCHED}", "--no-commit-header", "--format=%H %T", tip)
    for line in (history or "").splitlines():
        commit, its_tree = line.split()
        if its_tree == tree:
            return commit
    return None


async def carry_over(store: Store, git: Git, snapshot: RunSnapshot) -> Draft | None:
    """Draft the published change of a stacked run again, on what is below it now. None if that takes a person.

    The draft keeps the authorized text and remotes. Its tree must be exactly what git makes of the authorized change
    on the new base, and that base is on the remote. So it publishes nothing that a person has not read.
    """
    run = snapshot.run
    published = await store.read(lambda db: published_draft(db, run))
    tree = snapshot.passed_tree
    if not published or not published.below or not tree:
        return None
    old_below = published.below
    stack = await store.read(lambda db: read(db, run.id))
    parent = await store.read(lambda db: records.get(db, old_below.run))
    if not parent.merged_commit and tree == published.tree:
        return None
    body = description.with_place_in_stack(
        published.body, f"This was on top of #{old_below.number}, now merged."
    )
    if tree != published.tree:
        body = description.with_new_tree(body, tree)
    carried = structs.replace(
        published, base=old_below.target, below=None, tree=tree, contract_hash=run.contract_hash, body=body
    )

    def check_and_place() -> Draft | None:
        if parent.merged_commit and not _is_built_on_remote_merge(git, run, parent):
            return None
        if _moved_onto(git, old_below.tree, published.tree, run.base_tree) != tree:
            return None
        if not stack.under:
            return carried
        try:
            return place(git, stack, run, carried)
        except NotStackable:
            return None

    return await to_thread.run_sync(check_and_place)


def _is_built_on_remote_merge(git: Git, run: RunRecord, parent: RunRecord) -> bool:
    """Whether the parent was merged as a pull request, and the run has been updated since."""
    pull = parent.pull_request
    if not pull or pull.status != "merged":
        return False
    return git.is_ancestor(str(parent.merged_commit), run.base)


def published_draft(db: Reader, run: RunRecord) -> Draft | None:
    """The draft that the run's open pull request shows."""
    pull = run.pull_request
    if not pull or pull.status != "open":
        return None
    for revision in artifacts.revisions(db, run.id, PULL_REQUEST):
        if revision.digest == pull.digest:
            draft: Draft = artifact_kinds.typed(revision.kind, revision.data)
            return draft
    return None


def _moved_onto(git: Git, old_base: str, work: str, new_base: str) -> str | None:
    """The tree that a change gives on another base, or None if it conflicts there. All three are trees."""
    origin = trees.commit_as_daemon(git, old_base, [], "The old base")
    ours, theirs = (trees.commit_as_daemon(git, tree, [origin], "A side") for tree in (new_base, work))
    merged = trees.merge_tree(git, ours, theirs)
    return None if merged.status else merged.text.partition("\0")[0]
