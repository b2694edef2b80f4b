"""A scratch user: their own HOME, daemon and repository, and a shell script for an agent."""

import json
import os
import pty
import shlex
import signal
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import psutil

from harness_client import Client, HarnessError
from harness_protocol.daemon import StopDaemon
from harness_protocol.runs import ShowRun
from tests.support import forking
from tests.support.waiting import is_alive, until

BIN = Path(sys.executable).parent
FIX = "echo fixed > value.txt"
CHECK = "grep -q fixed value.txt || { echo 'AssertionError: value is' $(cat value.txt); exit 1; }"


def toml(value):
    return json.dumps(value, ensure_ascii=False)


def _choosing_process(settings):
    """Add to a config.toml the runtime `process`, for each role for which it names none."""
    chosen = tomllib.loads(settings).get("runtime", {}) if "[runtime]" in settings else {}
    lines = "".join(f'{role} = "process"\n' for role in ("agents", "checks") if role not in chosen)
    if "[runtime]" in settings:
        return settings.replace("[runtime]", f"[runtime]\n{lines}".rstrip(), 1)
    return f"{settings}\n[runtime]\n{lines}"


def path_without(program, path, folder):
    """Return a PATH with every program but one. Links in `folder` stand for each entry that holds it."""
    entries = path.split(":")
    holders = [entry for entry in entries if os.path.exists(f"{entry}/{program}")]
    folder.mkdir()
    for holder in holders:
        for name in set(os.listdir(holder)) - {program, *os.listdir(folder)}:
            (folder / name).symlink_to(f"{holder}/{name}")
    return ":".join(dict.fromkeys(str(folder) if entry in holders else entry for entry in entries))


class World:
    def __init__(self, folder, repo_name="project"):
        self.folder = folder
        self.home = folder / "state"
        self.repo = folder / repo_name
        self.scratch = folder / "scratch"
        self.prefix = []
        self.forks = True
        self._is_confined = False
        self._started = []
        for path in (self.scratch, folder / "user"):
            path.mkdir(parents=True)
        (folder / "user/.gitconfig").write_text(
            "[user]\nname = Dev\nemail = dev@example.com\nuseConfigOnly = true\n"
        )
        self.env = {
            "HOME": str(folder / "user"),
            "HARNESSD_HOME": str(self.home),
            "PATH": f"{BIN}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "HF_HUB_OFFLINE": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "SCRATCH": str(self.scratch),
        }

    # The repository

    def project(self, agent=FIX, check=CHECK, settings="", check_settings="", files=None):
        """A committed project whose check fails until value.txt says "fixed".

        Its changes are not measured, which would take several more runs of the check, unless `settings` says so.
        """
        self.agent(agent)
        if "measure =" not in settings:
            settings = f"measure = false\n{settings}"
        config = (
            f'agent = "script"\n{settings}\n[agents.script]\ncommand = {toml([str(self.scratch / "agent")])}\n'
            f"[checks.tests]\nrun = {toml(check)}\n{check_settings}\n"
        )
        self.commit({"value.txt": "broken\n", "harness.toml": config, **(files or {})})
        return self

    def agent(self, script):
        """The agent's prompts are kept as $SCRATCH/prompt-N, and its turns listed in $SCRATCH/turns."""
        preamble = 'cat > "$SCRATCH/prompt-$HARNESS_ATTEMPT"; echo "$HARNESS_PHASE $HARNESS_ATTEMPT" >> "$SCRATCH/turns"'
        return self.script("agent", script if script.startswith("#!") else f"{preamble}\n{script}")

    def editing(self, *turns):
        """An agent that writes, at each attempt, the next of these sets of files. None deletes a file."""
        for number, files in enumerate(turns, start=1):
            (self.scratch / f"edit-{number}").mkdir()
            self.write(
                {name: text for name, text in files.items() if text is not None},
                self.scratch / f"edit-{number}",
            )
            (self.scratch / f"delete-{number}").write_text(
                "".join(f"{name}\n" for name in files if files[name] is None)
            )
        return (
            'cp -R "$SCRATCH/edit-$HARNESS_ATTEMPT/." . && xargs rm -f < "$SCRATCH/delete-$HARNESS_ATTEMPT"'
        )

    def script(self, name, text):
        path = self.scratch / name
        path.with_suffix(".new").write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}\n")
        path.with_suffix(".new").chmod(0o755)
        return path.with_suffix(".new").replace(path)

    def write(self, files, root=None):
        for name, text in files.items():
            path = Path(root or self.repo) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def commit(self, files, message="Change"):
        self.write(files)
        if not (self.repo / ".git").exists():
            self.git("init", "--initial-branch=main")
        if not self._is_confined and not (self.home / "config.toml").exists():
            self.write({"config.toml": _choosing_process("")}, self.home)
        self.git("add", "--", *files)
        self.git("commit", "--message", message, "--", *files)
        return self.git("rev-parse", "HEAD")

    def git(self, *args, cwd=None):
        done = subprocess.run(
            ["git", *args], cwd=cwd or self.repo, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.rstrip("\n")

    def landed_work(self, run):
        """The ref of a landed run's own commits, once its branch has moved there."""
        ref = f"refs/harnessd/merged/{run['id']}"
        until(lambda: self.git("for-each-ref", ref), "the branch to move")
        return ref

    def turns(self):
        path = self.scratch / "turns"
        return path.read_text().splitlines() if path.exists() else []

    def prompt(self, attempt):
        return (self.scratch / f"prompt-{attempt}").read_text()

    # Agents and checks that stop until a test lets them go on

    @staticmethod
    def gate(name):
        path = f'"$SCRATCH"/{shlex.quote(name)}'
        return f"echo $$ >> {path}.reached; until [ -e {path}.open ]; do sleep 0.02; done"

    def reached(self, name, count=1):
        """Wait for `count` processes to arrive at a gate, and return the last."""
        return self.recorded(f"{name}.reached", count)[-1]

    def recorded(self, name, count=1):
        path = self.scratch / name
        until(lambda: path.exists() and path.read_text().count("\n") >= count, name)
        processes = []
        for pid in path.read_text().split():
            with suppress(psutil.NoSuchProcess):
                processes.append(psutil.Process(int(pid)))
        return processes

    def open(self, name):
        (self.scratch / f"{name}.open").touch()

    # hctl and the daemon

    def spawn(self, *args, program="hctl", env=None, cwd=None, **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            **options,
        }
        folder = cwd or (self.repo if self.repo.exists() else self.folder)
        options |= {"cwd": folder, "env": self.env | (env or {}), "text": True}
        if self.forks:
            process = forking.start([BIN / program, *args], prefix=self.prefix, **options)
        else:
            process = subprocess.Popen([*self.prefix, BIN / program, *args], **options)
        self._started.append(process)
        return process

    def hctl(self, *args, status=0, **options):
        process = self.spawn(*args, **options)
        out, err = process.communicate(timeout=200)
        assert status in (None, process.returncode), f"hctl {args} exited {process.returncode}\n{out}\n{err}"
        assert "Traceback (most recent call last):\n  File" not in err, err
        return subprocess.CompletedProcess(args, process.returncode, out, err)

    def on_a_terminal(self, *args, when=None, status=0, env=None):
        """Return the screen. Once it shows a text in `when`, the value is typed, or called."""
        ours, theirs = pty.openpty()
        process = self.spawn(
            *args, stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "xterm"} | (env or {})
        )
        os.close(theirs)
        screen, when = b"", dict(when or {})
        with open(ours, "r+b", buffering=0) as terminal, suppress(OSError):
            while data := terminal.read(4096):
                screen += data
                for answer in [when.pop(text) for text in list(when) if text.encode() in screen]:
                    answer() if callable(answer) else terminal.write(answer.encode())
        assert (process.wait(), when) == (status, {}), screen.decode()
        return screen.decode()

    def json(self, *args, **options):
        return json.loads(self.hctl(*args, "--json", **options).stdout)

    def error(self, *args, status=1, **options):
        error = self.json(*args, status=status, **options)["error"]
        assert error["message"] and error["hint"]
        return error

    def run(self, *args, task="Fix the value", **options):
        return self.json("run", task, *args, **options)

    def run_when(self, condition, *run):
        """Wait for the latest run to meet a condition, or to be in a state."""
        with self.client() as client:
            request = ShowRun(cwd=str(self.repo), run=next(iter(run), None))

            def is_met():
                found = msgspec.to_builtins(client.call(request))
                return (
                    found["state"] == condition if isinstance(condition, str) else condition(found)
                ) and found

            return until(is_met, f"a run that is {condition}", pause_s=0.05)

    def events(self, *args):
        return [json.loads(line) for line in self.hctl("events", *args, "--json").stdout.splitlines()]

    def settings(self, text):
        if "embedder" not in text:
            text = f'embedder = "none"\n{text}'
        if not self._is_confined:
            text = _choosing_process(text)
        self.write({"config.toml": text}, self.home)

    def confined(self, backend=None):
        """Leave the runtime at its default, which is a sandbox. "landlock" takes bubblewrap off the PATH.

        Other worlds choose `process`, so that their agents can tell the test their pids, and write in $SCRATCH.
        """
        self._is_confined = True
        self.settings("")
        if backend == "landlock":
            self.env["PATH"] = path_without("bwrap", self.env["PATH"], self.folder / "programs")
        return self

    def start_daemon(self, **env):
        """Start it in the foreground, and return once it listens or has died."""
        daemon = self.spawn(program="harnessd", env=env)
        daemon.first_line = daemon.stderr.readline()
        return daemon

    def client(self):
        return Client(name="tests", home=self.home, autostart=False)

    def daemon(self):
        return psutil.Process(self.json("status")["pid"])

    def kill_daemon(self):
        daemon = self.daemon()
        daemon.send_signal(signal.SIGKILL)
        until(lambda: not is_alive(daemon), "the daemon to die")

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.home / "harness.db", isolation_level=None)) as connection:
            return connection.execute(statement, values).fetchall()

    def files_holding(self, text):
        return [
            path
            for path in self.home.rglob("*")
            if path.is_file() and "worktrees" not in path.parts and text.encode() in path.read_bytes()
        ]

    def close(self):
        for process in self._started:
            with process:
                process.terminate()
        with suppress(HarnessError, psutil.NoSuchProcess), self.client() as client:
            if (pid := client.call(StopDaemon()).pid) != os.getpid():
                daemon = psutil.Process(pid)
                until(lambda: not is_alive(daemon), "the daemon to stop")
        log = self.home / "logs/daemon.log"
        faults = (
            [line for line in log.read_text().splitlines() if '"level": "error"' in line]
            if log.exists()
            else []
        )
        assert not faults
