"""What the daemon has freed goes back to the system."""

import platform
import subprocess
import sys
import threading

import pytest

from harnessd import freed_memory
from harnessd.freed_memory import FreedMemory

# Frees 60 MB on another thread, between blocks that stay, and prints the bytes that are then given back.
FRAGMENTING = """
import psutil
from concurrent.futures import ThreadPoolExecutor
from harnessd import freed_memory

def work():
    return [b"x" * 30_000 + bytes([number % 256]) for number in range(2000)][::50]

kept = ThreadPoolExecutor().submit(work).result()
before = psutil.Process().memory_info().rss
freed_memory.give_back()
print(before - psutil.Process().memory_info().rss)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc keeps it")
def test_blocks_between_those_in_use_are_given_back():
    assert int(subprocess.check_output([sys.executable, "-c", FRAGMENTING])) > 40_000_000


def test_it_is_due_only_after_work():
    worked_s = 5.0
    memory = FreedMemory(lambda: worked_s)
    assert memory.is_due()
    memory.give_back()
    worked_s += 0.01
    assert not memory.is_due()
    worked_s += 1
    assert memory.is_due()


@pytest.mark.thorough
def test_the_daemon_gives_it_back_by_itself(monkeypatch, request):
    given_back = threading.Event()
    monkeypatch.setattr(freed_memory, "give_back", given_back.set)
    request.getfixturevalue("embedded")
    assert given_back.wait(60)
