"""`hctl run`: starts a new run from the user's checkout."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.config.project import FILE_NAME
from harnessd.git import checkouts, trees, unresolved
from harnessd.git.copies import Copies
from harnessd.git.repository import Git, Saved
from harnessd.runs.commands.creation import NewRun, RunCreator, RunRequest, StartPoint, find_start_point
from harnessd.runs.state import dependencies, records, run_queue
from harnessd.store.transaction import Commit, Reader
from harnessd.workflow.contract import Contract


async def start_run(
    creator: RunCreator,
    commit: Commit,
    cwd: str,
    request: RunRequest,
    base: str | None,
    *,
    include_dirty: bool,
) -> NewRun:
    """Start a run from `base` or HEAD. With `include_dirty`, its base holds the user's uncommitted changes."""
    require_task(request)
    start, contract = await prepare(creator, cwd, request, base, include_dirty=include_dirty)
    return await creator.create(commit, start, contract, request)


def require_task(request: RunRequest) -> None:
    if not request.task.strip():
        raise HarnessError(ErrorCode.INVALID_PARAMS, "The task is empty.", 'Say what to do: hctl run "TASK"')


async def prepare(
    creator: RunCreator, cwd: str, request: RunRequest, base: str | None, *, include_dirty: bool
) -> tuple[StartPoint, Contract]:
    """Find where a request starts, and freeze its contract."""
    if request.after and (base or include_dirty):
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "A run with --after starts from the work of those runs, so it cannot have --base or --include-dirty.",
            "Give that to the first run of the chain.",
        )

    def find_start() -> tuple[StartPoint, Contract]:
        git = creator.worktrees.git_runner.at(cwd, request.env)
        start = replace(find_start_point(git, base), is_base_named=bool(base))
        contract = creator.freeze(request, start.checkout.root, cwd)
        at_root = git.at(start.checkout.root)
        if include_dirty:
            return _including_uncommitted(at_root, start, contract), contract
        return _naming_uncommitted(at_root, start, contract), contract

    start, contract = await creator.interactive.run(find_start)
    if request.after:
        start = await creator.store.read(lambda db: _after_parents(db, start, request.after))
    return start, contract


def _after_parents(db: Reader, start: StartPoint, parent_ids: Sequence[str]) -> StartPoint:
    """The start of a run that comes after others. Until it begins, it has the base of the first."""
    parents = [records.get(db, dependencies.standing_for(db, parent_id)) for parent_id in parent_ids]
    first = parents[0]
    for parent in parents:
        if Path(parent.git_dir) != start.checkout.git_dir or parent.is_trial:
            message = f"Run {parent.id} is not one of this repository's."
            raise HarnessError(ErrorCode.INVALID_PARAMS, message, "See `hctl ls` for those that are.")
        if parent.target != first.target:
            raise HarnessError(
                ErrorCode.INVALID_PARAMS,
                f"Run {first.id} is for {first.target or 'a detached HEAD'}, and run {parent.id} for "
                f"{parent.target or 'a detached HEAD'}, so a run that comes after both would have no one target.",
                "Name runs that land on the same branch.",
            )
    base = Saved(first.base, first.base_tree)
    return replace(
        start,
        target=first.target,
        base=base,
        head=base,
        base_parent=first.base_parent,
        is_base_named=run_queue.entry(db, first.id).is_base_named,
        after=list(dict.fromkeys(parent.id for parent in parents)),
    )


def _naming_uncommitted(git: Git, start: StartPoint, contract: Contract) -> StartPoint:
    """The same start, with the user's uncommitted files that the run will not see."""
    copied = checkouts.to_copy(git, git.cwd, start.base.commit, contract.config.outside_git)
    # These reach the run from the user's checkout as they are.
    taken = {str(Path(contract.choices.subfolder, FILE_NAME)), *copied}
    paths = [
        path for path in git.uncommitted_paths(untracked="normal") if path.removesuffix("/") not in taken
    ]
    return replace(start, uncommitted=paths)


def _including_uncommitted(git: Git, start: StartPoint, contract: Contract) -> StartPoint:
    """A start from a commit of ours, which holds the user's uncommitted changes."""
    head = start.base
    if git.commit_of("HEAD") != head.commit:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "Your uncommitted changes are on top of HEAD, so --include-dirty cannot go with another --base.",
            "Leave one of the two out.",
        )
    copied = checkouts.to_copy(git, git.cwd, head.commit, contract.config.outside_git)
    problem = unresolved.in_work_tree(git) or unresolved.copied_content(Copies(git, copied))
    if problem:
        raise problem
    settings = []
    if any(check.hidden for check in contract.config.checks.values()):
        settings.append(str(Path(contract.choices.subfolder, FILE_NAME)))
    tree = trees.tree_of_checkout(git, copied, settings)
    if tree == head.tree:
        return start
    base = Saved(trees.commit_as_daemon(git, tree, [head.commit], "Uncommitted changes"), tree)
    paths = git.changed_paths(head.tree, tree)
    return replace(
        start, base=base, head=base, base_parent=head.commit, uncommitted=paths, is_base_named=True
    )
