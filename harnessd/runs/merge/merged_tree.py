"""Works out the tree that a merge would land, without touching any checkout. It does blocking I/O."""

from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.git.repository import Git, Saved, listed
from harnessd.git.trees import altered, commit_as_daemon
from harnessd.runs.merge.landing import Target
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees.carrying import carry


class DoesNotFit(HarnessError):
    """A run's work conflicts with its target, or fails the checks together with it. An update can put that right."""


def how_to_fit(run: RunRecord, target: Target, worktree: Path) -> str:
    """The next step for a run that does not fit its target."""
    by_hand = f"`git merge {target.branch or target.commit}` in {worktree}, fix that, and run `hctl verify {run.id}`"
    if run.is_attached:
        return f"Run {by_hand}."
    return f"Have the agent resolve it: `hctl merge {run.id} --resolve`. Or run {by_hand}."


def merge_into_target(project_git: Git, run: RunRecord, work: Saved, target: Target, worktree: Path) -> Saved:
    """The run's change as one commit on top of the target, which the checks can be run on. Raises DoesNotFit."""
    tree, conflicts = carry(project_git, run, work, target.commit)
    if conflicts:
        raise DoesNotFit(
            ErrorCode.CONFLICT,
            f"Run {run.id} conflicts with {target.name}, in: {listed(conflicts)}. Nothing was merged.",
            how_to_fit(run, target, worktree),
        )
    whole = Saved(commit_as_daemon(project_git, tree, [target.commit], f"Merge run {run.id}"), tree)
    if not run.base_parent or target.checkout != Path(run.root):
        return whole
    # Included changes that the user has since discarded or stashed stay out, unless the run built on them.
    dropped = set(project_git.changed_paths(run.base_parent, run.base)).difference(
        project_git.changed_paths(run.base, work.tree), project_git.at(target.checkout).uncommitted_paths()
    )
    kept = {
        change.path: change.old
        for change in project_git.changes(target.commit, whole.tree)
        if change.path in dropped
    }
    return altered(project_git, whole.commit, kept) if kept else whole
