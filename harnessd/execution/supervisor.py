"""Runs one command, and sees to it that nothing that it started outlives it or the daemon.

Why a process of its own: the daemon can be killed at any moment, and then can end nothing. A process group is not
enough either, since a test's server or a build tool's daemon leaves it. So every agent, check and `setup` is the child
of a supervisor, which does nothing but wait, and then clean up.

How it works:

1. The daemon (`children.py`) starts `python -I -S supervisor.py FD`, where FD is a socket to the daemon, and sends the
   command over that. One starts for every child, so this script imports next to nothing.
2. On Linux the supervisor becomes a subreaper: a descendant that detaches becomes its child, not init's. Elsewhere it
   can reach only the command's process group.
3. It waits for the command to exit, for a signal, or for the end of the socket's stream. The kernel ends the stream
   when the daemon dies, so a crash and a request to stop are the same thing here.
4. It sends all descendants SIGTERM, and SIGKILL two seconds later. A container is no descendant, so it also runs the
   `cleanup` command that removes one.
5. It answers with one line: `unstartable ERRNO`, or `exit STATUS CPU_SECONDS PEAK_BYTES`.

If it is certain that nothing is left, it deletes the child's record file. A record that stays, because the supervisor
was killed or has no subreaper, has the daemon search for the rest: see `survivors.py`.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would load enum, and double the start-up time
import marshal
import os
import select
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_S = 2.0
_KILL_S = 10.0
_CLEANUP_S = 15.0
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_STOP_SIGNALS = (_signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP)


def become_subreaper() -> bool:
    """Have orphaned descendants become this process's children. Returns whether the system allows it."""
    if sys.platform != "linux":
        return False
    import ctypes

    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def descendants() -> list[int]:
    """List all the descendants of this process, from /proc."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                # The program's name comes first, in brackets, and may itself hold any character.
                parent = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


class ProcessTree:
    """The command and its descendants, with what those that have ended used."""

    def __init__(self, leader: int, is_subreaper: bool, wakeups: int) -> None:
        self.exit_status: int | None = None
        self.cpu_s = 0.0
        self.peak_bytes = 0
        self._leader = leader  # the command's pid, which is also its process group
        self._is_subreaper = is_subreaper
        self._wakeups = wakeups  # a pipe that gets one byte, its number, for each signal

    def wait(self, control: int) -> None:
        """Return when the command exits, or when this process is told to stop."""
        while self._reap() and self.exit_status is None:
            if control in select.select([control, self._wakeups], [], [])[0]:
                return
            if set(os.read(self._wakeups, 256)) & set(_STOP_SIGNALS):
                return

    def end(self) -> bool:
        """End whatever is left. Return whether it is certain that nothing is."""
        for number, patience_s in ((_signal.SIGTERM, _GRACE_S), (_signal.SIGKILL, _KILL_S)):
            deadline = time.monotonic() + patience_s
            signalled: set[int] = set()
            while self._has_members() and time.monotonic() < deadline:
                if number == _signal.SIGKILL:
                    # A member may have forked while the last signal was on its way.
                    signalled.clear()
                for pid in self._targets() - signalled:
                    signalled.add(pid)
                    try:  # noqa: SIM105  # contextlib is slow to import
                        os.kill(pid, number)
                    except OSError:
                        pass
                if select.select([self._wakeups], [], [], 0.05)[0]:
                    os.read(self._wakeups, 256)
        return self._is_subreaper and not self._reap()

    def _targets(self) -> set[int]:
        """Return what to signal: every descendant or, as a negative pid, the command's group."""
        if self._is_subreaper:
            return set(descendants())
        return {-self._leader}

    def _has_members(self) -> bool:
        has_children = self._reap()
        if has_children or self._is_subreaper:
            return has_children
        # With no subreaper, the command's orphans are init's children, but they are still in its group.
        try:
            os.killpg(self._leader, 0)
        except OSError:
            # macOS answers EPERM for a group that holds only zombies.
            return False
        return True

    def _reap(self) -> bool:
        """Collect dead children, and return whether any live one remains."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            self.cpu_s += usage.ru_utime + usage.ru_stime
            self.peak_bytes = max(self.peak_bytes, usage.ru_maxrss * _RSS_UNIT_BYTES)
            if pid == self._leader:
                self.exit_status = os.waitstatus_to_exitcode(status)


def clean_up(argv: list[str], env: dict[str, str]) -> bool:
    """Run a cleanup command, and return whether it succeeded."""
    import subprocess

    try:
        done = subprocess.run(argv, env=env, cwd="/", input=b"", capture_output=True, timeout=_CLEANUP_S)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0


def supervise(
    control: int, argv: list[str], cwd: str, env: dict[str, str], cleanup: list[str]
) -> tuple[str, bool]:
    """Run a command and end all that it started. Returns the answer, and whether it is certain that nothing is left."""
    is_subreaper = become_subreaper()
    wakeups, wakeup_sink = os.pipe()
    os.set_blocking(wakeup_sink, False)
    _signal.set_wakeup_fd(wakeup_sink, warn_on_full_buffer=False)
    for number in (_signal.SIGCHLD, *_STOP_SIGNALS):
        _signal.signal(number, lambda *_: None)
    try:
        os.chdir(cwd)
        os.putenv("PATH", env.get("PATH", os.defpath))
        # Its own group, so that the command's `kill 0` spares this process.
        leader = os.posix_spawnp(
            argv[0], argv, env, setpgroup=0, setsigdef=(_signal.SIGPIPE, _signal.SIGXFSZ)
        )
    except (OSError, ValueError) as error:
        return f"unstartable {getattr(error, 'errno', 2)}", True
    tree = ProcessTree(leader, is_subreaper, wakeups)
    tree.wait(control)
    # Twice: a container does not pass signals on, and one that was still being set up may appear later.
    is_cut_short = bool(cleanup) and (tree.exit_status is None or tree.exit_status < 0)
    if is_cut_short:
        clean_up(cleanup, env)
    is_clean = tree.end() and (not is_cut_short or clean_up(cleanup, env))
    status = -_signal.SIGKILL if tree.exit_status is None else tree.exit_status
    return f"exit {status} {tree.cpu_s:.3f} {tree.peak_bytes}", is_clean


def main() -> None:
    """Take the command from the daemon, supervise it, and answer."""
    control = int(sys.argv[1])
    os.set_inheritable(control, False)
    try:
        with open(control, "rb", closefd=False) as stream:
            argv, cwd, env, cleanup, record = marshal.load(stream)
    except EOFError:
        return
    report, is_clean = supervise(control, argv, cwd, env, cleanup)
    try:
        # A record that stays tells the daemon, or the next one, to search for survivors.
        if is_clean:
            os.unlink(record)
        os.write(control, report.encode())
    except OSError:
        pass


if __name__ == "__main__":
    main()
    os._exit(0)
