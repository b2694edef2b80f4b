"""Gives memory that the daemon has freed back to the system.

glibc keeps a freed block that lies below one in use, in a heap for each thread. So without this, the daemon would stay
as large as all its threads have ever been. Other C libraries have no such call, and return memory by themselves.
"""

import time
from collections.abc import Callable
from contextlib import suppress

# Less work than this frees nothing worth a call, and an idle daemon makes none.
_WORK_S = 0.1


def give_back() -> None:
    """Return the free pages of every heap. It can take milliseconds, so call it on a thread."""
    import ctypes

    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


class FreedMemory:
    """Tells when the daemon has worked enough, by its processor time, to have freed something."""

    def __init__(self, worked_s: Callable[[], float] = time.process_time) -> None:
        self._worked_s = worked_s
        self._given_back_at_s = 0.0

    def is_due(self) -> bool:
        return self._worked_s() - self._given_back_at_s >= _WORK_S

    def give_back(self) -> None:
        give_back()
        self._given_back_at_s = self._worked_s()
