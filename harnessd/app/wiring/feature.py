"""What a feature asks the daemon to do for it."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

from harnessd.work.dispatcher import JobKind


@dataclass(frozen=True)
class Feature:
    """The jobs and tasks of one feature. Its module's `wire` builds its parts, and returns this."""

    # The names of job kinds are stored, and so never change.
    job_kinds: Sequence[JobKind] = ()
    # Awaited in order at start-up, before any task runs.
    recovery_steps: Sequence[Callable[[], Awaitable[object]]] = ()
    # Tasks that run until the daemon stops.
    tasks: Sequence[Callable[[], Coroutine[Any, Any, object]]] = ()
    # Such tasks too, but the daemon listens only once each has called `task_status.started()`.
    awaited_tasks: Sequence[Callable[..., Coroutine[Any, Any, object]]] = ()
