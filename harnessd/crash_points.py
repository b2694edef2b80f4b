"""Named points, around each commit, spawn and git effect, at which a test can have the daemon die.

HARNESSD_CRASH_TRACE=FILE lists the points as they are passed. HARNESSD_CRASH_AT=NAME#N sends the
daemon SIGKILL the Nth time that it passes NAME, and may list several. An autostarted daemon inherits neither.
"""

import os
import signal
from collections import Counter

_CRASH_AT = os.environ.get("HARNESSD_CRASH_AT", "").split()
_TRACE = os.environ.get("HARNESSD_CRASH_TRACE")
_passed: Counter[str] = Counter()

ARMED = bool(_CRASH_AT or _TRACE)


def crash_point(name: str) -> None:
    """Pass a named point. Outside the tests that set the variables above, this does nothing."""
    if not ARMED:
        return
    _passed[name] += 1
    point = f"{name}#{_passed[name]}"
    if _TRACE:
        with open(_TRACE, "a") as trace:
            trace.write(point + "\n")
    if point in _CRASH_AT:
        os.kill(os.getpid(), signal.SIGKILL)
