"""What is going on with runs at this moment. It is kept in memory only, and starts empty."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from harnessd.work.waiting import Signal


class RunActivity:
    """Which runs are queued, followed or being merged, and the signals that those who wait on a run listen to."""

    def __init__(self) -> None:
        # Fires when any run changes its state.
        self.changed = Signal()
        # Fires for that too, and when a run writes to a log.
        self.changed_or_logged = Signal()
        # The runs that wait for a slot, with the reason to show for each.
        self.queued: dict[str, str] = {}
        self._followed: list[str] = []
        self._scopes: dict[anyio.CancelScope, str] = {}

    def announce_change(self, _notice: object = None) -> None:
        self.changed.fire()
        self.changed_or_logged.fire()

    @contextmanager
    def following(self, run_id: str) -> Iterator[None]:
        """Mark a run as followed by a client, which therefore needs no notification."""
        self._followed.append(run_id)
        try:
            yield
        finally:
            self._followed.remove(run_id)

    def is_followed(self, run_id: str) -> bool:
        return run_id in self._followed

    @contextmanager
    def interruptible(self, run_id: str) -> Iterator[anyio.CancelScope]:
        """Have the block cancelled if the run is paused, cancelled, or revised with `--now`."""
        with anyio.CancelScope() as scope:
            self._scopes[scope] = run_id
            try:
                yield scope
            finally:
                del self._scopes[scope]

    def interrupt(self, run_id: str) -> None:
        for scope, owner in self._scopes.items():
            if owner == run_id:
                scope.cancel()
