"""How the daemon was started, and on what kind of machine, shapes no later command."""

import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from harness_protocol import process_limits
from harness_protocol.paths import Places
from harnessd.server import connection
from tests.support.waiting import until
from tests.support.world import FIX

pytestmark = pytest.mark.thorough
REPORT = """
    echo "$(umask) $(nice) $(ulimit -t) $(ulimit -n) $(grep SigIgn /proc/self/status | cut -f2)" > "$SCRATCH/report"
    mktemp > /dev/null
"""


def start_under(world, commands, **env):
    script = f"{commands} hctl daemon start"
    subprocess.run(
        ["sh", "-c", script], env=world.env | env, cwd=world.folder, capture_output=True, check=True
    )


@pytest.mark.real_start
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("limits", ["ulimit -S -t 900; ulimit -S -n 100", "ulimit -t 900; ulimit -n 200"])
def test_the_first_callers_process_shapes_no_later_run(world, limits):
    world.project(agent=f"{REPORT}\n{FIX}")
    (temporary := world.scratch / "temporary").mkdir()
    start_under(world, f"umask 077; trap '' INT QUIT USR1; {limits}; nice -n 7", TMPDIR=str(temporary))
    temporary.rmdir()

    world.write({"notes.txt": "Uncommitted.\n"})
    assert world.run("--include-dirty")["state"] == "READY_FOR_QA"

    umask, niceness, cpu_s, descriptors, ignored = (world.scratch / "report").read_text().split()
    assert (int(umask, 8), cpu_s) == (0o022, "unlimited") and int(descriptors) >= 1024
    assert int(niceness) <= os.nice(0)
    assert not int(ignored, 16) & sum(
        1 << number - 1 for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1)
    )


@pytest.mark.real_start
def test_a_daemon_that_cannot_undo_its_niceness_is_replaced_once_it_is_idle(world):
    world.project(agent=f"{world.gate('turn')}; {FIX}").run("--detach")
    world.reached("turn")
    pid, record = world.daemon().pid, world.home / "process-limits.json"
    record.write_text(f'{{"pid": {pid}, "allowances": {{"priority": -20}}}}')
    assert process_limits.more_limited_daemon(Places(world.env)) == pid

    assert world.daemon().pid == pid
    world.open("turn")
    world.run_when("READY_FOR_QA")

    until(lambda: world.daemon().pid != pid, "another daemon")
    assert process_limits.more_limited_daemon(Places(world.env)) is None


@pytest.mark.real_start
def test_detaching_starts_a_new_program_and_not_a_bare_fork(world):
    world.hctl("--detach", program="harnessd")
    assert world.daemon().cmdline()[-1] == "--detached"


def test_launchd_is_told_not_to_restart_a_daemon_with_a_bad_config(world):
    world.settings("slots = 'many'")
    assert "slots" in world.hctl(program="harnessd", status=2).stderr
    assert "slots" in world.hctl(program="harnessd", env={"XPC_SERVICE_NAME": "local.harnessd"}).stderr


def test_a_client_that_is_gone_before_it_is_identified_is_dropped_quietly(world, embedded, monkeypatch):
    def gone(_):
        raise OSError(errno.ENOTCONN, os.strerror(errno.ENOTCONN))

    with monkeypatch.context() as patch, socket.socket(socket.AF_UNIX) as client:
        patch.setattr(connection, "peer_of", gone)
        client.settimeout(20)
        client.connect(Places(world.env).recorded_socket())
        assert client.recv(1) == b""
    world.hctl("status")


def test_on_macos_checkouts_lie_in_a_path_with_no_space(tmp_path):
    places = Places({"HOME": str(tmp_path)}, "darwin")
    assert places.state == f"{tmp_path}/Library/Application Support/harnessd"
    assert places.choose_work_folder().startswith(f"{tmp_path}/.harnessd/")
    assert " " not in Places({"HOME": "/Users/A Name"}, "darwin").choose_work_folder()


def test_a_state_folder_with_a_space_keeps_its_old_worktrees_and_makes_new_ones_elsewhere(world):
    world.home = Path(Places({"HOME": world.env["HOME"]}, "darwin").state)
    world.env["HARNESSD_HOME"] = str(world.home)
    no_space = 'case "$PWD" in *" "*) exit 1;; esac'
    world.project(agent=f"{no_space}; {FIX}", check=f"{no_space}; grep -q fixed value.txt")
    run = world.run()
    assert " " not in run["worktree"]
    # Put it where earlier versions made it.
    world.hctl("daemon", "stop")
    (world.home / "worktrees").mkdir(exist_ok=True)
    world.git(
        "worktree", "move", "-f", "-f", run["worktree"], earlier := str(world.home / "worktrees" / run["id"])
    )

    assert world.json("show")["worktree"] == earlier
    world.hctl("merge")
    assert (world.repo / "value.txt").read_text() == "fixed\n"


@pytest.mark.parametrize(
    ("python", "system", "machine", "kernel", "has_wheel"),
    [
        ("3.11", "linux", "x86_64", "#1 SMP PREEMPT_DYNAMIC", True),
        ("3.14", "linux", "aarch64", "#1 SMP", True),
        ("3.15", "linux", "x86_64", "#1 SMP", False),
        ("3.13", "darwin", "x86_64", "Darwin Kernel Version 22.6.0: Wed", True),
        ("3.14", "darwin", "arm64", "Darwin Kernel Version 24.1.0: Thu", True),
        ("3.14", "darwin", "arm64", "Darwin Kernel Version 22.6.0: Wed", False),
        ("3.14", "darwin", "x86_64", "Darwin Kernel Version 24.1.0: Thu", False),
        ("3.15", "darwin", "arm64", "Darwin Kernel Version 25.0.0: Mon", False),
    ],
)
def test_onnxruntime_is_required_only_where_it_has_a_wheel(python, system, machine, kernel, has_wheel):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    names = ("python_version", "sys_platform", "platform_machine", "platform_version")
    environment = dict(zip(names, (python, system, machine, kernel), strict=True))
    wanted = [each for each in map(Requirement, project["dependencies"]) if each.name == "onnxruntime"]
    assert sum(each.marker.evaluate(environment) for each in wanted) == has_wheel


@pytest.mark.real_start
def test_without_onnxruntime_search_goes_by_words(world):
    world.write({"sitecustomize.py": "import sys\nsys.modules['onnxruntime'] = None\n"}, world.scratch)
    world.env["PYTHONPATH"] = str(world.scratch)
    world.project().hctl("memory", "add", "The okapi lives in forests")

    assert len(world.json("search", "okapi")["hits"]) == 1
    until(lambda: "onnxruntime" in (world.json("status")["embedder"]["problem"] or ""), "the reason")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs /dev/full")
@pytest.mark.parametrize("command", [["export"], ["show", "--json"], ["logs"], ["--help"]])
def test_output_to_a_full_disk_is_an_error_with_no_traceback(world, command):
    world.project().run()
    with open("/dev/full", "w") as full:
        assert "No space left" in world.hctl(*command, stdout=full, status=1).stderr


@pytest.mark.real_start
@pytest.mark.parametrize(("program", "module"), [("hctl", "click"), ("harnessd", "anyio")])
def test_ctrl_c_during_start_up_prints_no_traceback(world, program, module):
    world.write({f"{module}.py": "import signal\nsignal.raise_signal(signal.SIGINT)\n"}, world.scratch)
    done = world.hctl(program=program, env={"PYTHONPATH": str(world.scratch)}, status=130)
    assert done.stderr == ""


@pytest.mark.outside
def test_gc_frees_room_on_a_full_disk_with_no_daemon_running(world):
    world.project(
        agent="head -c 8000000 /dev/urandom > big.tmp; echo changed > value.txt", settings="max_attempts = 1"
    )
    world.commit({".gitignore": "*.tmp\n"})
    world.settings("low_disk_mb = 0")
    mount = f"mount -t tmpfs -o size=40m,mode=700 tmpfs {world.home} && echo mounted && exec cat"
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", mount], stdin=-1, stdout=-1) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        world.prefix = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        world.prefix.append(f"--wd={world.repo}")
        inside = Path(f"/proc/{holder.pid}/root{world.home}")
        shutil.copy(world.home / "config.toml", inside)
        try:
            run = world.run(status=1)
            world.hctl("daemon", "stop")
            subprocess.run(["dd", "if=/dev/zero", f"of={inside / 'filler'}", "bs=4k"], capture_output=True)
            assert shutil.disk_usage(inside).free == 0

            assert world.json("gc")["worktrees"] == [run["id"]]

            assert shutil.disk_usage(inside).free > 8_000_000
        finally:
            world.hctl("daemon", "stop")
