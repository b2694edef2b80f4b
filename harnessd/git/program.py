"""The git program."""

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
_EFFECTS = {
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
    def __init__(self, activity_lock: int) -> None:
        self._activity_lock = activity_lock

    def __call__(
        self,
        args: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        stdin: bytes | IO[bytes],
        reader: Callable[[IO[bytes]], object] | None = None,
    ) -> GitResult:
        path = os.pathsep.join(filter(None, [env.get("PATH"), _USUAL_PATH]))
        if not (program := shutil.which("git", path=path)):
            raise HarnessError(ErrorCode.GIT_FAILED, "git is not on the PATH.", "Install git 2.38 or later.")
        settings = list(_SETTINGS)
        if os.path.isfile(cwd / "HEAD") and os.path.isdir(cwd / "objects"):
            # We work in a project's git directory on purpose, and git takes that for a bare repository.
            settings.append("safe.bareRepository=all")
        effect = next((word for word in args[:3] if word in _EFFECTS), None)
        if effect:
            crash_point(f"git.{effect}.before")
        with subprocess.Popen(
            [program, *(word for setting in settings for word in ("-c", setting)), "-C", cwd, *args],
            env={**env, **_VARIABLES, "PATH": path},
            stdin=subprocess.PIPE if isinstance(stdin, bytes) else stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[self._activity_lock],
            start_new_session=True,
            umask=_callers_umask(env),
        ) as process:
            if effect:
                crash_point(f"git.{effect}.during")
            data = stdin if isinstance(stdin, bytes) else None
            result = _finish_streaming(process, data, reader) if reader else _finish(process, data)
        if effect:
            crash_point(f"git.{effect}.after")
        return result


def _callers_umask(env: Mapping[str, str]) -> int:
    """The files that git writes get the modes that the caller's own git would give them. -1 keeps the daemon's."""
    try:
        return int(env["HARNESS_UMASK"], 8) & 0o777
    except (KeyError, ValueError):
        return -1


def _finish(process: subprocess.Popen[bytes], stdin: bytes | None) -> GitResult:
    try:
        output, errors = process.communicate(stdin, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        return GitResult(-signal.SIGKILL, b"", f"it took more than {_TIMEOUT_S} seconds")
    return GitResult(process.returncode, output or b"", errors.decode(errors="replace").strip())


def _finish_streaming(
    process: subprocess.Popen[bytes], stdin: bytes | None, reader: Callable[[IO[bytes]], object]
) -> GitResult:
    output, process.stdout = process.stdout, None
    assert output, "the output is a pipe"
    # The pipe is closed first, which ends git if the reader has stopped early.
    with ThreadPoolExecutor(1) as other_thread, output:
        result = other_thread.submit(_finish, process, stdin)
        reader(output)
    return result.result()


@contextmanager
def open_git(lock_path: Path) -> Iterator[GitCommand]:
    """Wait for the git commands of a daemon that died, since stopping one halfway would do harm.

    Every git command inherits this lock, so it stays held until the last of them has exited.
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
