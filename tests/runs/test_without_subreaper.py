"""The branches that run on macOS, which has no subreaper and hides the environment of its own programs."""

import os
import runpy
import signal
import sys
from contextlib import suppress

import psutil
import pytest
from anyio import to_thread
from prometheus_client import CollectorRegistry

from harnessd.execution import children, processes, supervisor
from harnessd.execution.children import Children, Launch
from tests.support.waiting import is_alive

pytestmark = [pytest.mark.thorough, pytest.mark.anyio]

# It has no environment to be found by, and ignores SIGTERM.
STUBBORN = """env -i /bin/sh -c 'trap "" TERM; echo $$ > pid; exec sleep 600' > /dev/null 2>&1 &"""


@pytest.mark.parametrize(
    ("before", "after", "is_left_to_the_supervisor"),
    [("", "true", True), ("set -m;", "true", False), ("", "kill -9 $PPID", False)],
    ids=["in the group", "in another group", "with the supervisor killed"],
)
async def test_nothing_outlives_a_command(tmp_path, monkeypatch, before, after, is_left_to_the_supervisor):
    script = tmp_path / "as_on_macos.py"
    script.write_text(
        f"import runpy, sys\nsys.platform = 'darwin'\nrunpy.run_path({supervisor.__file__!r}, run_name='__main__')"
    )
    monkeypatch.setattr(children, "_SUPERVISOR", str(script))
    if is_left_to_the_supervisor:
        # As when the daemon has died.
        monkeypatch.setattr(children.survivors, "end_survivors", lambda *_, **__: None)
    found = []

    def note(output):
        found.append(psutil.Process(int(output)))
        (tmp_path / "noted").touch()

    wait = "until [ -s pid ]; do sleep 0.02; done; cat pid; until [ -e noted ]; do sleep 0.02; done"
    launch = Launch(["bash", "-c", f"{before} {STUBBORN} {wait}; {after}"], tmp_path, {"PATH": os.defpath})
    try:
        await Children(tmp_path / "records", CollectorRegistry()).run(
            launch, lambda output: to_thread.run_sync(note, output), lambda _: None
        )
        assert not await to_thread.run_sync(is_alive, found[0])
    finally:
        with suppress(psutil.NoSuchProcess):
            found[0].send_signal(signal.SIGKILL)


def test_processes_are_told_apart_without_proc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        module = runpy.run_path(processes.__file__)
    ours = module["identify"](os.getpid())
    assert module["is_alive"](ours) and module["lineage"](os.getpid())[:2] == [os.getpid(), os.getppid()]
    assert not module["is_alive"](module["Identity"](ours.pid, ours.started - 1, ours.boot))
