"""The git side of a merge: the merged tree, the user's commit, and moving their branch. It all blocks."""

import stat
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Evidence
from harness_protocol.redaction import publishable
from harness_protocol.repositories import PRIVATE_GIT_DIR
from harness_protocol.runs import Approval
from harnessd.git import unresolved, worktree_links
from harnessd.git.repository import Git, Saved, listed
from harnessd.git.trees import altered, commit_as_daemon, merge_tree
from harnessd.runs.merge import overlap
from harnessd.runs.state.records import RunRecord
from harnessd.runs.worktrees import run_branch
from harnessd.workflow.contract import Contract

_SUBJECT_CHARS = 72


@dataclass(frozen=True)
class Target:
    """Where a run lands. `branch` is None for a detached HEAD; `checkout` is None if none has it.

    With `was_checked_out`, git still lists a worktree with the branch, whose folder has been deleted.
    """

    branch: str | None
    commit: str
    checkout: Path | None
    was_checked_out: bool = False

    @property
    def name(self) -> str:
        return self.branch or "the detached HEAD"


def find_target(project: Git, run: RunRecord, branch: str | None) -> Target:
    """`branch` is None for a run that began on a detached HEAD, which lands wherever its checkout now is."""
    root = project.at(Path(run.root))
    branch = branch or root.current_branch()
    if branch is None and (root.cwd / ".git").exists():
        return _if_still(project, Target(None, root("rev-parse", "HEAD"), root.cwd))
    commit = project.maybe("show-ref", "--verify", "--hash", f"refs/heads/{branch}") if branch else None
    if commit is None or branch == run.branch:
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"There is no branch {branch!r} to merge into."
            if branch
            else "There is no branch to merge into.",
            f"Name one: hctl merge {run.id} --into BRANCH",
        )
    for checkout in run_branch.checkouts_of(project):
        if checkout.branch == branch and checkout.is_missing:
            return Target(branch, commit, None, was_checked_out=True)
        if checkout.branch == branch:
            folder = root.cwd if checkout.path == project.cwd else checkout.path
            return _if_still(project, Target(branch, commit, folder))
    return Target(branch, commit, None)


def _if_still(project: Git, target: Target) -> Target:
    """Raises CONFLICT if someone is in the middle of something in the target's checkout."""
    assert target.checkout
    link = worktree_links.linked_git_dir(target.checkout)
    if link and link.name == PRIVATE_GIT_DIR:
        under_way: str | None = "an agent's turn"
    else:
        under_way = unresolved.operation(project.at(target.checkout))
    if under_way:
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"{target.checkout} has {target.name}, and is in the middle of {under_way}. Nothing was merged.",
            "Merge again once that is finished.",
        )
    return target


def merged(project: Git, run: RunRecord, work: Saved, target: Target, worktree: Path) -> Saved:
    """The run's change on top of the target, as a commit that the checks can be run on."""
    whole = _combined(project, run, work, target, worktree)
    if not run.base_parent or target.checkout != Path(run.root):
        return whole
    # Included changes that the user has since discarded or stashed stay out, unless the run built on them.
    dropped = set(project.changed_paths(run.base_parent, run.base)).difference(
        project.changed_paths(run.base, work.tree), project.at(target.checkout).uncommitted_paths()
    )
    kept = {c.path: c.old for c in project.changes(target.commit, whole.tree) if c.path in dropped}
    return altered(project, whole.commit, kept) if kept else whole


def _combined(project: Git, run: RunRecord, work: Saved, target: Target, worktree: Path) -> Saved:
    origin = run.base_parent or run.base
    holds_origin = project.is_ancestor(origin, target.commit)
    if holds_origin and project.is_ancestor(target.commit, work.commit):
        return work
    ours = target.commit
    if run.base_parent or not holds_origin:
        # Only the run's own change may land, and not the commits of a base that was amended or dropped.
        ours = commit_as_daemon(
            project, _with_included(project, run, target), [run.base], "The target, on the base"
        )
    result = merge_tree(project, ours, work.commit)
    if result.status not in (0, 1) or not result.output:
        raise HarnessError(
            ErrorCode.GIT_FAILED,
            f"git cannot merge the run with {target.name}: {result.errors[-500:]}",
            "Merging into a branch that has moved needs git 2.38 or later.",
        )
    tree, *conflicts = result.text.split("\0")[:-1]
    if conflicts and ours != target.commit:
        resolved = _as_resolved_in_the_work(project, run.base, work, target, tree, conflicts)
    else:
        resolved = None if result.status else tree
    if resolved is None:
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"Run {run.id} conflicts with {target.name}, in: {listed(conflicts)}. Nothing was merged.",
            f"Run `git merge {target.branch or target.commit}` in {worktree}, resolve the conflicts, "
            f"and then run `hctl verify {run.id}`.",
        )
    return Saved(
        commit_as_daemon(project, resolved, [target.commit, work.commit], f"Merge run {run.id}"), resolved
    )


def _as_resolved_in_the_work(
    project: Git, base: str, work: Saved, target: Target, tree: str, conflicts: list[str]
) -> str | None:
    """Settle the conflicts of a merge made on the run's base, if the target has since been merged into the work.

    That merge cannot see the resolution, so it would conflict for ever. None if there is no resolution.
    """
    shared = project.maybe("merge-base", target.commit, work.commit)
    ordinary = merge_tree(project, target.commit, work.commit)
    if not shared or ordinary.status or project.is_ancestor(shared, base):
        return None
    differences = project.changes(tree, ordinary.text.partition("\0")[0])
    resolved = {change.path: change.new for change in differences if change.path in conflicts}
    return altered(project, commit_as_daemon(project, tree, [], "Conflicted"), resolved).tree


def _with_included(project: Git, run: RunRecord, target: Target) -> str:
    """The target's tree, with the uncommitted changes that the run included. Where both differ, the target's wins."""
    tree = project.tree_of(target.commit)
    if run.base_parent is None:
        return tree
    result = merge_tree(project, commit_as_daemon(project, tree, [run.base_parent], "The target"), run.base)
    combined, *conflicts = result.text.split("\0")[:-1] or [tree]
    theirs = {
        change.path: change.new for change in project.changes(combined, tree) if change.path in conflicts
    }
    return (
        altered(project, commit_as_daemon(project, combined, [], "Both"), theirs).tree if theirs else combined
    )


def uncommitted_overlap(project: Git, run: RunRecord, target: Target, tree: str) -> overlap.Overlap:
    """Raises CONFLICT if landing this tree would overwrite any of the user's work."""
    return (
        overlap.find(project.at(target.checkout), run, target.commit, tree)
        if target.checkout
        else overlap.Overlap()
    )


def commit_message(
    run: RunRecord, contract: Contract, results: Sequence[Evidence], approved: Sequence[Approval], tree: str
) -> str:
    task = publishable(contract.task).strip()
    first_line, _, rest = task.partition("\n")
    subject = " ".join(first_line.split()).removesuffix(".")
    if len(subject) > _SUBJECT_CHARS:
        subject = textwrap.wrap(subject[: 2 * _SUBJECT_CHARS], _SUBJECT_CHARS - 3)[0] + "..."
        rest = task
    story = [rest.strip(), *(f"Then: {instruction.text.strip()}" for instruction in contract.instructions)]
    story += (
        ["This includes the changes that were uncommitted when the run started."] if run.base_parent else []
    )
    proof = [f"Checked on tree {tree[:12]}:", *map(_proof_line, results)]
    for approval in approved:
        proof += [
            f"Approved by {approval.decided_by}:",
            *(f"- {finding.summary}" for finding in approval.findings),
        ]
    paragraphs = [subject, *map(publishable, [*story, "\n".join(proof)]), f"Harness-Run: {run.id}"]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _proof_line(result: Evidence) -> str:
    facts = [result.status.replace("_", " ") + " on a retry" * result.flaky]
    facts += [f"{result.tests.passed} passed"] if result.tests else []
    facts += [f"known failures: {len(result.known_failures)}"] if result.known_failures else []
    return f"- {result.check}: {', '.join(facts)}"


def commit_as_user(
    project: Git, run: RunRecord, target: Target, tree: str, parents: Sequence[str], message: str
) -> str:
    # In their checkout, where conditional includes and relative key paths apply.
    folder = target.checkout or Path(run.root)
    return commit_in(project.at(folder) if folder.exists() else project, tree, parents, message)


def commit_in(git: Git, tree: str, parents: Sequence[str], message: str) -> str:
    """As the user of that checkout."""
    if git.maybe("var", "GIT_AUTHOR_IDENT") is None or git.maybe("var", "GIT_COMMITTER_IDENT") is None:
        raise HarnessError(
            ErrorCode.GIT_FAILED,
            "git does not know your name and email, so it cannot commit as you.",
            'Set them: git config --global user.name "NAME" && git config --global user.email "EMAIL"',
        )
    # Unlike `git commit`, commit-tree ignores this setting.
    sign = ["--gpg-sign"] if git.maybe("config", "--type=bool", "commit.gpgSign") == "true" else []
    return git(
        "commit-tree",
        *sign,
        *(word for parent in parents for word in ("-p", parent)),
        tree,
        stdin=message.encode(),
    )


def land(project: Git, run: RunRecord, target: Target, commit: str) -> None:
    """Both ways only fast-forward, and both refuse to disturb work in progress."""
    if target.checkout:
        options = (
            "--quiet",
            "--ff-only",
            "--no-squash",
            "--no-autostash",
            "--no-overwrite-ignore",
            "--no-verify-signatures",
        )
        git = project.at(target.checkout)
        has_dirty = run.base_parent or run.is_attached
        included = uncommitted_overlap(project, run, target, commit) if has_dirty else overlap.Overlap()
        with _keeping_permissions(git, target.commit, commit):
            result = included.absorbed_by(git, commit, lambda: git.attempt("merge", *options, commit))
    else:
        options = (
            "--quiet",
            "--no-write-fetch-head",
            "--no-tags",
            "--no-recurse-submodules",
            "--no-prune",
            "--no-auto-gc",
        )
        fetch = ["-c", "protocol.file.allow=always", "fetch", *options]
        if target.was_checked_out:
            fetch.append("--update-head-ok")
        result = project.attempt(*fetch, ".", f"{commit}:refs/heads/{target.branch}")
    if result.status:
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"git would not move {target.name}, so nothing was merged: {result.errors[-1000:]}",
            f"Once that is settled, run `hctl merge {run.id}` again.",
        )


@contextmanager
def _keeping_permissions(git: Git, old: str, new: str) -> Iterator[None]:
    """git makes a changed file anew, under the umask. Who could read and write it before still can, and no one else."""
    before = {}
    for path in git.changed_paths(old, new, "--diff-filter=M"):
        with suppress(OSError):
            before[git.cwd / path] = (git.cwd / path).lstat().st_mode
    yield
    for file, old_mode in before.items():
        with suppress(OSError):
            new_mode = file.lstat().st_mode
            wanted = stat.S_IMODE(old_mode)
            if not new_mode & stat.S_IXUSR:
                wanted &= ~0o111
            elif not old_mode & stat.S_IXUSR:
                # Executable for whoever can read it.
                wanted |= (wanted & 0o444) >> 2
            if stat.S_ISREG(old_mode) and stat.S_ISREG(new_mode) and wanted != stat.S_IMODE(new_mode):
                file.chmod(wanted)


def holds_run(project: Git, run: RunRecord, branch: str) -> bool:
    """Whether a branch has the commit as which a run was merged, or a rebased or cherry-picked copy of it."""
    ref = f"refs/heads/{branch}"
    if run.merged_commit and project.is_ancestor(run.merged_commit, ref):
        return True
    return bool(project.maybe("rev-list", "-1", "-F", f"--grep=Harness-Run: {run.id}", ref, "--"))


def has_landed(project: Git, run: RunRecord, commit: str) -> bool:
    if run.target:
        return project.is_ancestor(commit, f"refs/heads/{run.target}")
    return project.at(Path(run.root)).is_ancestor(commit, "HEAD")
