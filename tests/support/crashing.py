"""A daemon that is killed at named points, and a client that carries on through that."""

import signal

from harness_client import HarnessError
from tests.support.waiting import until


class Ordeal:
    """Each of `points` kills once. The one that is `relentless` kills at every second pass, so that each thing it
    guards is both cut short and then repeated."""

    def __init__(self, world, points=(), relentless=None):
        self.world, self.kills = world, []
        self._trace, self._relentless = world.scratch / "trace", relentless
        self.waiting, self._pass = list(points), 1
        self._start()

    def arm(self, points):
        self._daemon.terminate()
        if self._daemon.wait(30) == -signal.SIGKILL:
            self._note_kill()
        self.waiting, self._pass = self.waiting + points, 1
        self._start()

    def call(self, call):
        """A write needs a key, under which it is sent again."""
        while True:
            try:
                with self.world.client() as client:
                    return client.call(call)
            except HarnessError as error:
                if error.code not in ("DISCONNECTED", "NOT_RUNNING", "UNREACHABLE"):
                    raise
            assert self._daemon.wait(30) == -signal.SIGKILL
            self._note_kill()
            self._start()

    def until(self, call, condition):
        return until(
            lambda: condition(result := self.call(call)) and result, str(call), timeout_s=200, pause_s=0.05
        )

    def _note_kill(self):
        point = next(each for each in self._trace.read_text().split() if each in self._armed)
        self.kills.append(point)
        self._pass = 1 if point in self.waiting else 2
        if point in self.waiting:
            self.waiting.remove(point)

    def _start(self):
        self._trace.write_text("")
        self._armed = [*self.waiting, f"{self._relentless}#{self._pass}"]
        self._daemon = self.world.start_daemon(
            HARNESSD_CRASH_AT=" ".join(self._armed), HARNESSD_CRASH_TRACE=str(self._trace)
        )
