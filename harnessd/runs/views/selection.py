"""Finds the run that a person means."""

from collections.abc import Callable, Collection
from functools import partial
from itertools import islice

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.runs.services import Services
from harnessd.runs.state import records
from harnessd.store.transaction import Reader
from harnessd.workflow import states

Only = Callable[[Reader, str], bool]

_MAX_NAMED_STATES = 3
_MAX_NAMED = 10


def any_run(db: Reader, run_id: str) -> bool:
    return True


async def select_to_read(services: Services, cwd: str | None, run: str | None) -> str:
    """By id or prefix; otherwise the project's latest run."""
    if run:
        return await _by_prefix(services, run)
    if found := await _of_project(services, cwd, list(RunState)):
        return found[0]
    raise HarnessError(ErrorCode.NOT_FOUND, "This project has no runs yet.", 'Start one: hctl run "TASK"')


async def select_to_change(
    services: Services,
    cwd: str | None,
    run: str | None,
    verb: str,
    suitable: Collection[RunState],
    or_latest: Collection[RunState] = (),
    only: Only = any_run,
    usage: str | None = None,
) -> str:
    """By id or prefix; otherwise the project's only run in a suitable state.

    The project's latest run is suitable in the states of `or_latest` too.
    """
    if run:
        return await _by_prefix(services, run)
    found = await _of_project(services, cwd, suitable, only)
    if or_latest and (latest := (await _of_project(services, cwd, list(RunState)))[:1]):
        found = [run_id for run_id in await _of_project(services, cwd, or_latest) if run_id in latest] + found
    if not found:
        named = " or ".join(state for state in RunState if state in suitable)
        why = f"is {named}" if len(suitable) <= _MAX_NAMED_STATES else "is in a state for that"
        why = "waits for that" if await _of_project(services, cwd, suitable) else why
        hint = await _about_the_latest(services, cwd)
        raise HarnessError(
            ErrorCode.NOT_FOUND, f"There is no run to {verb}: none in this project {why}.", hint
        )
    if len(found) > 1:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            f"Several runs could be meant: {', '.join(found)}.",
            f"Name one, as in `hctl {usage or verb} {found[0]}`. `hctl ls` shows their tasks.",
        )
    return found[0]


async def _about_the_latest(services: Services, cwd: str | None) -> str:
    if not (latest := await _of_project(services, cwd, list(RunState))):
        return 'Start one: hctl run "TASK"'
    run = await services.store.read(lambda db: records.get(db, latest[0]))
    return (
        f"The latest is {run.state}: see `hctl {'wait' if run.state in states.WORKING else 'show'} {run.id}`."
    )


async def _of_project(
    services: Services,
    cwd: str | None,
    suitable: Collection[RunState],
    only: Only = any_run,
) -> list[str]:
    if cwd is None:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "Neither `run` nor `cwd` was given.", "Give one of them."
        )
    project = (await services.locate(cwd)).project
    return await services.store.read(
        lambda db: list(islice(filter(partial(only, db), records.ids(db, suitable, project)), _MAX_NAMED))
    )


async def _by_prefix(services: Services, run: str) -> str:
    prefix = run.strip().lower().removeprefix("harness/").removeprefix("harness-")
    found = (
        await services.store.read(lambda db: records.ids_with_prefix(db, prefix, _MAX_NAMED))
        if prefix
        else []
    )
    if not found:
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"No run's id starts with {run!r}.",
            "See `hctl ls --all`. Only `show`, `spec` and `export` read an imported run.",
        )
    if len(found) > 1:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            f"Several runs start with {run!r}: {', '.join(found)}.",
            "Give more of the id.",
        )
    return found[0]
