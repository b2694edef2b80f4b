import json
import logging
import os
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness_client import Client, HarnessError, autostart
from harnessd.server import logfile
from tests.support.tiers import not_under_coverage
from tests.support.waiting import is_alive, until
from tests.support.wire import Wire, code
from tests.support.world import FIX

pytestmark = pytest.mark.real_start


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.thorough
def test_only_some_commands_start_the_daemon_and_stop_waits_for_it(world):
    assert world.error("daemon", "status", status=4)["code"] == "NOT_RUNNING"
    assert world.json("daemon", "stop") == {"stopped": False, "pid": None}
    assert not world.home.exists()
    status = world.json("daemon", "start")
    assert status["outbox"] == {"pending": 0, "leased": 0, "quarantined": 0, "lag_s": 0}
    daemon = world.daemon()
    assert world.json("daemon", "stop") == {"stopped": True, "pid": status["pid"]}
    assert not is_alive(daemon) and not os.path.exists(status["socket"])
    assert [
        json.loads(line)["action"] for line in world.hctl("daemon", "logs", "--json").stdout.splitlines()
    ] == [*("started", "draining", "stopped", "started")]


@pytest.mark.thorough
def test_a_second_daemon_leaves_the_first_alone(world):
    first = world.json("status")["pid"]
    assert "Another daemon already owns" in world.hctl(program="harnessd", status=1).stderr
    assert world.json("status")["pid"] == first


@pytest.mark.thorough
def test_twenty_clients_after_a_kill_start_one_daemon(world):
    world.kill_daemon()
    clients = [world.spawn("status", "--json") for _ in range(20)]
    assert len({json.loads(client.communicate()[0])["pid"] for client in clients}) == 1
    assert world.sql("SELECT count(*) FROM epochs") == [(2,)]


@pytest.mark.thorough
def test_a_socket_that_was_deleted_comes_back(world):
    before = world.json("status")
    os.unlink(before["socket"])
    assert world.json("status")["pid"] == before["pid"]


@pytest.mark.thorough
def test_a_very_long_home_works(world):
    world.home = world.folder / ("h" * 200)
    world.env["HARNESSD_HOME"] = str(world.home)
    assert world.project().run()["state"] == "READY_FOR_QA"
    path = world.json("status")["socket"]
    assert len(path) <= 103 and (mode(path), mode(os.path.dirname(path))) == (0o600, 0o700)


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="macOS has its own conventions")
def test_xdg_folders_are_followed_and_a_stripped_client_finds_the_socket(world):
    del world.env["HARNESSD_HOME"]
    world.home = Path(world.env["HOME"], ".local/state/harnessd")
    world.write({".config/harnessd/config.toml": 'embedder = "none"\nslots = 7\n'}, world.env["HOME"])
    with tempfile.TemporaryDirectory(dir="/tmp") as runtime:
        first = world.json("status", env={"XDG_RUNTIME_DIR": runtime})
        assert first["socket"].startswith(f"{runtime}/harnessd/") and first["slots"]["size"] == 7
        assert world.json("status")["socket"] == first["socket"]
    # As after the last logout.
    assert world.json("status")["pid"] == first["pid"]


@pytest.mark.thorough
def test_state_is_private_whatever_the_umask(world):
    world.project()
    (world.home / "config.toml").chmod(0o600)
    world.hctl("run", "Fix it", umask=0)
    world.hctl("verify", status=None)
    for path in [world.home, *world.home.rglob("*")]:
        if not path.is_relative_to(world.home / "worktrees") or path.name == "worktrees":
            assert (path, mode(path)) == (path, 0o700 if path.is_dir() else 0o600)


@pytest.mark.thorough
def test_an_autostarted_daemon_inherits_no_credentials(world):
    needed = {"HF_ENDPOINT": "hub", "https_proxy": "proxy", "LD_LIBRARY_PATH": "/opt/python/lib"}
    world.hctl("status", env={"ANTHROPIC_API_KEY": "secret", **needed})
    inherited = world.daemon().environ()
    assert "ANTHROPIC_API_KEY" not in inherited
    assert inherited.items() >= needed.items() and world.daemon().cwd() == "/"


@pytest.mark.thorough
@pytest.mark.parametrize("number", [1, 13], ids=["EPERM", "EACCES"])
def test_a_denied_socket_is_not_taken_for_a_missing_daemon(world, monkeypatch, number):
    def denied(self, path):
        raise OSError(number, os.strerror(number))

    world.hctl("status")
    with monkeypatch.context() as sandbox:
        sandbox.setattr(socket.socket, "connect", denied)
        sandbox.setattr(autostart, "start_and_connect", lambda *_: pytest.fail("a second daemon was started"))
        with pytest.raises(HarnessError, match="was denied") as error:
            Client(home=world.home)
    assert error.value.code == "UNREACHABLE" and "sandbox" in error.value.hint


@pytest.mark.thorough
@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as another user")
def test_another_user_is_refused_even_if_they_reach_the_socket(world):
    path = Path(world.json("status")["socket"])
    path.chmod(0o666)
    path.parent.chmod(0o711)
    stranger = f"""
import os, socket
os.chdir({str(path.parent)!r}); os.setuid(65534)
s = socket.socket(socket.AF_UNIX); s.connect({path.name!r}); print(s.recv(4096).decode())
"""
    try:
        heard = subprocess.run([sys.executable, "-c", stranger], capture_output=True, text=True, check=True)
    finally:
        path.parent.chmod(0o700)
    assert code(json.loads(heard.stdout)) == "FORBIDDEN"


@pytest.mark.thorough
def test_sigterm_finishes_open_requests_and_the_run_goes_on_at_the_next_start(world):
    world.project(agent=f"{world.gate('turn')}; {FIX}")
    daemon = world.start_daemon()
    run = world.run("--detach")
    agent = world.reached("turn")
    with Wire(world.home) as wire:
        wire.send("work", "project.verify", cwd=str(world.repo), env=world.env, checks=[world.gate("check")])
        wire.send("wait", "run.wait", run=run["id"])
        world.reached("check")
        daemon.send_signal(signal.SIGTERM)
        answers = (frame for frame in iter(wire.read, None) if "id" in frame)
        assert code(next(answers)) == "SHUTTING_DOWN"
        world.open("check")
        assert next(answers)["result"]["passed"]
    assert daemon.wait() == 0 and not is_alive(agent)
    world.open("turn")
    assert world.json("wait")["attempt"] == 1
    assert world.turns() == ["implement 1", "implement 1"]


@pytest.mark.thorough
def test_a_bad_config_is_reported_by_the_client_that_starts_the_daemon(world):
    world.settings("slot = 2\n")
    error = world.error("status", status=2)
    assert error["message"].startswith(f"{world.home}/config.toml: `slot`") and "`slots`" in error["hint"]


@pytest.mark.thorough
def test_a_newer_database_is_refused_untouched(world):
    world.hctl("status")
    world.hctl("daemon", "stop")
    world.sql("PRAGMA user_version = 999")

    def database_files():
        return {
            path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in world.home.glob("harness.db*")
        }

    before = database_files()
    assert "newer harnessd" in world.error("status", status=4)["message"]
    assert database_files() == before


def test_the_log_is_structured_redacted_and_rotated(tmp_path, monkeypatch):
    monkeypatch.setattr(logfile, "MAX_FILE_BYTES", 2000)
    with logfile.logging_to(tmp_path / "logs/daemon.log", "info"):
        for number in range(200):
            logging.getLogger("harnessd.test").info(
                "fetched", extra={"n": number, "url": "https://u:pw@host"}
            )
    files = sorted((tmp_path / "logs").iterdir())
    assert [(path.name, mode(path)) for path in files] == [
        (f"daemon.log{end}", 0o600) for end in ("", ".1", ".2", ".3")
    ]
    last = json.loads(files[0].read_text().splitlines()[-1])
    assert (last["action"], last["n"], last["url"]) == ("fetched", 199, "https://u:[REDACTED]@host")


@pytest.mark.thorough
def test_metrics_are_prometheus_text_that_counts_what_happened(world):
    world.project().run()
    families = text_string_to_metric_families(world.hctl("metrics").stdout)
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert all(key[0].startswith("harnessd_") for key in samples)
    assert (
        samples["harnessd_runs", "READY_FOR_QA"]
        == samples["harnessd_request_seconds_count", "run.start"]
        == 1
    )
    assert samples["harnessd_children_total",] == 3 and samples["harnessd_pool_workers", "bulk"] == 4


@pytest.mark.thorough
@not_under_coverage
def test_an_idle_daemon_wakes_for_nothing(world):
    world.project().run()
    daemon = world.daemon()

    def switches():
        tasks = Path(f"/proc/{daemon.pid}/task").glob("*/status")
        return [line for task in tasks for line in task.read_text().splitlines() if "ctxt_switches" in line]

    if sys.platform == "linux":
        readings = []
        # About a second of identical readings; any polling loop would keep changing them.
        until(lambda: readings.append(switches()) or readings[-100:] == [readings[-1]] * 100, "stillness", 20)
        assert readings[-1]
