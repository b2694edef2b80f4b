"""Starts the git program. Nothing else in the daemon does.

git runs with the user's own config, less what would make it unsafe or unpredictable here: hooks, prompts, background
maintenance, and settings that change its output.
"""

import fcntl
import logging
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.crash_points import crash_point
from harnessd.git.repository import BIG_FILE_BYTES, GitResult

_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.fsync=committed",
    "core.quotePath=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
    f"core.bigFileThreshold={BIG_FILE_BYTES}",
    # Settings of the user's that would change what we parse, hide an edit, or refuse to store a file.
    "color.diff=false",
    "color.grep=false",
    "grep.column=false",
    "grep.lineNumber=false",
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "i18n.commitEncoding=UTF-8",
    "worktree.useRelativePaths=false",
)
_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "en"}
_USUAL_PATH = os.pathsep.join([os.defpath, "/usr/local/bin", "/opt/homebrew/bin"])
_COMMANDS_WITH_EFFECTS = {
    "worktree",
    "commit-tree",
    "update-ref",
    "symbolic-ref",
    "merge",
    "fetch",
    "push",
    "clone",
    "checkout",
    "switch",
    "restore",
}
_TIMEOUT_S = 600
_PREDECESSOR_TIMEOUT_S = 20
_log = logging.getLogger(__name__)


class GitCommand:
    """The `GitProgram` that starts real git processes. Each inherits `activity_lock`: see `open_git`."""

    def __init__(self, activity_lock: int | None = None, timeout_s: int = _TIMEOUT_S) -> None:
        self._inherited = [] if activity_lock is None else [activity_lock]
        self._timeout_s = timeout_s

    def __call__(
        self,
        args: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        stdin: bytes | IO[bytes],
        reader: Callable[[IO[bytes]], object] | None = None,
    ) -> GitResult:
        path = _USUAL_PATH
        if env.get("PATH"):
            path = env["PATH"] + os.pathsep + _USUAL_PATH
        command = [_find_git(path), *_setting_options(cwd), "-C", str(cwd), *args]
        data = stdin if isinstance(stdin, bytes) else None
        _pass_crash_point(args, "before")
        with subprocess.Popen(
            command,
            env={**env, **_VARIABLES, "PATH": path},
            stdin=subprocess.PIPE if isinstance(stdin, bytes) else stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=self._inherited,
            start_new_session=True,
            umask=_clients_umask(env),
        ) as process:
            _pass_crash_point(args, "during")
            if reader:
                result = _finish_streaming(process, data, self._timeout_s, reader)
            else:
                result = _finish(process, data, self._timeout_s)
        _pass_crash_point(args, "after")
        return result


def _find_git(path: str) -> str:
    program = shutil.which("git", path=path)
    if not program:
        raise HarnessError(ErrorCode.GIT_FAILED, "git is not on the PATH.", "Install git 2.38 or later.")
    return program


def _setting_options(cwd: Path) -> list[str]:
    settings = list(_SETTINGS)
    if os.path.isfile(cwd / "HEAD") and os.path.isdir(cwd / "objects"):
        # We work in a project's git directory on purpose, and git takes that for a bare repository.
        settings.append("safe.bareRepository=all")
    return [word for setting in settings for word in ("-c", setting)]


def _pass_crash_point(args: Sequence[str], moment: str) -> None:
    """Let a test have the daemon die around a command that changes a repository."""
    # The subcommand may come after one `-c SETTING`.
    for word in args[:3]:
        if word in _COMMANDS_WITH_EFFECTS:
            crash_point(f"git.{word}.{moment}")
            return


def _clients_umask(env: Mapping[str, str]) -> int:
    """Return the umask with which the client's own git would write files, or -1 to keep the daemon's."""
    try:
        return int(env["HARNESS_UMASK"], 8) & 0o777
    except (KeyError, ValueError):
        return -1


def _finish(process: subprocess.Popen[bytes], stdin: bytes | None, timeout_s: int) -> GitResult:
    """Feed git, and wait for it to end. At the timeout, kill it and whatever it started."""
    try:
        output, errors = process.communicate(stdin, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        return GitResult(-signal.SIGKILL, b"", f"it took more than {timeout_s} seconds")
    return GitResult(process.returncode, output or b"", errors.decode(errors="replace").strip())


def _finish_streaming(
    process: subprocess.Popen[bytes],
    stdin: bytes | None,
    timeout_s: int,
    reader: Callable[[IO[bytes]], object],
) -> GitResult:
    """Let `reader` read git's output, while another thread feeds git and waits for it."""
    output = process.stdout
    # So that `communicate` leaves the output to the reader.
    process.stdout = None
    assert output, "the output is a pipe"
    # The pipe is closed first, which ends git if the reader has stopped early.
    with ThreadPoolExecutor(1) as other_thread, output:
        result = other_thread.submit(_finish, process, stdin, timeout_s)
        reader(output)
    return result.result()


@contextmanager
def open_git(lock_path: Path) -> Iterator[GitCommand]:
    """Give the daemon's git program, once the git commands of a daemon that died have ended.

    They are waited for, since stopping one halfway would do harm. Every git command inherits this lock, so it stays
    held until the last of them has exited.
    """
    descriptor = os.open(lock_path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        deadline = time.monotonic() + _PREDECESSOR_TIMEOUT_S
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                _log.warning("earlier_git_still_running")
                break
            time.sleep(0.02)
        yield GitCommand(descriptor)
        # A helper that git left running, such as a signing agent, must not delay the next start.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
