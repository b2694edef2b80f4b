"""`hctl run`: starts a new run from the user's checkout."""

from dataclasses import replace
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.config.project import FILE_NAME
from harnessd.git import checkouts, trees, unresolved
from harnessd.git.copies import Copies
from harnessd.git.repository import Git, Saved
from harnessd.runs.commands.creation import NewRun, RunCreator, RunRequest, StartPoint, find_start_point
from harnessd.store.transaction import Commit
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
    if not request.task.strip():
        raise HarnessError(ErrorCode.INVALID_PARAMS, "The task is empty.", 'Say what to do: hctl run "TASK"')

    def prepare() -> tuple[StartPoint, Contract]:
        git = creator.worktrees.git_runner.at(cwd, request.env)
        start = find_start_point(git, base)
        contract = creator.freeze(request, start.checkout.root, cwd)
        at_root = git.at(start.checkout.root)
        if include_dirty:
            return _including_uncommitted(at_root, start, contract), contract
        return _naming_uncommitted(at_root, start, contract), contract

    start, contract = await creator.interactive.run(prepare)
    return await creator.create(commit, start, contract, request)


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
    return replace(start, base=base, head=base, base_parent=head.commit, uncommitted=paths)
