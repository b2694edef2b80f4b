"""How a ready run stands to its target: how far it is behind, and where it conflicts."""

from typing import NamedTuple

from harness_protocol.errors import HarnessError
from harnessd.git.repository import Git, Saved, printable
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees.carrying import carry

_MAX_REMEMBERED = 2000
_MAX_NAMED_PATHS = 50


class Standing(NamedTuple):
    """`behind` counts the target's commits that the run's work lacks."""

    behind: int = 0
    conflicts: tuple[str, ...] = ()


class Standings:
    """Works out standings, each once. Its method does blocking I/O."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str, str], Standing] = {}

    def of(self, project_git: Git, run: RunRecord, branch: str) -> Standing:
        tip = project_git.commit_of(f"refs/heads/{branch}")
        if tip is None or tip == (run.base_parent or run.base):
            return Standing()
        key = (run.base, run.head, tip)
        standing = self._known.get(key)
        if standing is None:
            standing = _work_out(project_git, run, tip)
            if len(self._known) >= _MAX_REMEMBERED:
                self._known.clear()
            self._known[key] = standing
        return standing


def _work_out(project_git: Git, run: RunRecord, tip: str) -> Standing:
    try:
        behind = int(project_git("rev-list", "--count", tip, "--not", run.head))
        conflicts = carry(project_git, run, Saved(run.head, run.tree), tip).conflicts
    except HarnessError:
        # A merge would say what is wrong with the repository.
        return Standing()
    return Standing(behind, tuple(printable(path) for path in conflicts[:_MAX_NAMED_PATHS]))
