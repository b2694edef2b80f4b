import time

import psutil


def until(condition, what="the condition", timeout_s=60, pause_s=0.01):
    """Return the first truthy value of `condition`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause_s)
    return value


def is_alive(process):
    """psutil identifies a process by its pid and start time."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
