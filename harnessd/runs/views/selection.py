"""Finds the run that a person means: by the start of its id, or else by the project that they are in."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.git.runner import GitRunner
from harnessd.runs.state import candidates, records
from harnessd.store.database import Store
from harnessd.store.transaction import Reader
from harnessd.workflow import states

# A further condition on a run, by its id.
RunFilter = Callable[[Reader, str], bool]

_MAX_NAMED_STATES = 3
_MAX_NAMED_RUNS = 10


def any_run(db: Reader, run_id: str) -> bool:
    return True


@dataclass(frozen=True)
class RunSelector:
    """Turns a request's `run` and `cwd` into the id of one run, or an error that says how to name it."""

    store: Store
    git_runner: GitRunner

    async def to_read(self, cwd: str | None, run: str | None) -> str:
        """The named run, or else the project's latest."""
        if run:
            return await self.store.read(lambda db: _by_prefix(db, run))
        git_dir = await self._git_dir_at(cwd)
        latest = await self.store.read(lambda db: _latest(db, git_dir))
        if not latest:
            raise HarnessError(
                ErrorCode.NOT_FOUND, "This project has no runs yet.", 'Start one: hctl run "TASK"'
            )
        return latest[0]

    async def to_change(
        self,
        cwd: str | None,
        run: str | None,
        verb: str,
        suitable: Collection[RunState],
        or_latest: Collection[RunState] = (),
        only: RunFilter = any_run,
        usage: str | None = None,
    ) -> str:
        """The named run, or else the project's only one that is in a `suitable` state and passes `only`.

        The project's latest run is suitable in the states of `or_latest` too. `verb` and `usage` are for errors.
        """
        if run:
            return await self.store.read(lambda db: _by_prefix(db, run))
        git_dir = await self._git_dir_at(cwd)

        def select(db: Reader) -> str:
            in_state = (
                run_id
                for run_id in records.ids(db, suitable, git_dir)
                if not records.get(db, run_id).has_lost
            )
            passing = (run_id for run_id in in_state if only(db, run_id))
            latest = _latest(db, git_dir)
            found = [run_id for run_id in latest if records.get(db, run_id).state in or_latest]
            found += islice(passing, _MAX_NAMED_RUNS)
            if not found:
                raise _none_is_suitable(db, git_dir, verb, suitable)
            if len(found) > 1:
                raise HarnessError(
                    ErrorCode.INVALID_PARAMS,
                    f"Several runs could be meant: {', '.join(found)}.",
                    f"Name one, as in `hctl {usage or verb} {found[0]}`. `hctl ls` shows their tasks.",
                )
            return found[0]

        return await self.store.read(select)

    async def _git_dir_at(self, cwd: str | None) -> Path:
        if cwd is None:
            raise HarnessError(
                ErrorCode.INVALID_PARAMS, "Neither `run` nor `cwd` was given.", "Give one of them."
            )
        return (await self.git_runner.locate(cwd)).git_dir


def _latest(db: Reader, git_dir: Path) -> list[str]:
    """The project's latest run, if it has any. Among candidates, that is the chosen one."""
    return [candidates.stand_in_for(db, run_id) for run_id in records.ids(db, git_dir=git_dir, limit=1)]


def _none_is_suitable(db: Reader, git_dir: Path, verb: str, suitable: Collection[RunState]) -> HarnessError:
    if records.ids(db, suitable, git_dir, limit=1):
        condition = "waits for that"
    elif len(suitable) <= _MAX_NAMED_STATES:
        condition = "is " + " or ".join(state for state in RunState if state in suitable)
    else:
        condition = "is in a state for that"
    hint = 'Start one: hctl run "TASK"'
    for run_id in _latest(db, git_dir):
        state = records.get(db, run_id).state
        command = "wait" if state in states.WORKING else "show"
        hint = f"The latest is {state}: see `hctl {command} {run_id}`."
    return HarnessError(
        ErrorCode.NOT_FOUND, f"There is no run to {verb}: none in this project {condition}.", hint
    )


def _by_prefix(db: Reader, run: str) -> str:
    """`run` may also be the name of a run's branch."""
    prefix = run.strip().lower().removeprefix("harness/").removeprefix("harness-")
    found = records.ids_with_prefix(db, prefix, _MAX_NAMED_RUNS) if prefix else []
    if not found:
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"No run's id starts with {run!r}.",
            "See `hctl ls --all`. Only `show`, `spec` and `export` read an imported run.",
        )
    if len(found) > 1:
        message = f"Several runs start with {run!r}: {', '.join(found)}."
        raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Give more of the id.")
    return found[0]
