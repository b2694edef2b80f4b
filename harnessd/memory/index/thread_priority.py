"""Makes threads of low priority."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

LOW, LOWEST = 10, 19


def one_thread(name: str, niceness: int) -> ThreadPoolExecutor:
    """Make a pool of one thread with this niceness. Outside Linux, a thread has its process's priority."""

    def lower_priority() -> None:
        if sys.platform == "linux":
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), niceness)

    return ThreadPoolExecutor(1, name, lower_priority)
