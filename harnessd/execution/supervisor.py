"""Runs one command, and sees to it that nothing that it started outlives it or the daemon.

This is a script, started as `python -I -S supervisor.py FD` for every child, so it imports next to
nothing. FD is a socket to the daemon. The daemon sends the command; the end of the stream, whether the
daemon asked for it or died, means stop. The answer is one line: `unstartable ERRNO`, or
`exit STATUS CPU_SECONDS PEAK_BYTES`.

On Linux this process is a subreaper: a descendant that detaches becomes its child, not init's. Elsewhere it
can reach only the command's process group, and the daemon looks for the rest afterwards.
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
    if sys.platform != "linux":
        return False
    import ctypes

    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except (OSError, IndexError):
            continue
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


class Family:
    """The command and its descendants."""

    def __init__(self, leader: int, sees_all: bool, wakeups: int) -> None:
        self.exit_status: int | None = None
        self.cpu_s = 0.0
        self.peak_bytes = 0
        self._leader = leader
        self._sees_all = sees_all
        self._wakeups = wakeups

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
                for pid in set(descendants() if self._sees_all else [-self._leader]) - signalled:
                    signalled.add(pid)
                    try:  # noqa: SIM105  # contextlib is slow to import
                        os.kill(pid, number)
                    except OSError:
                        pass
                if select.select([self._wakeups], [], [], 0.05)[0]:
                    os.read(self._wakeups, 256)
        return self._sees_all and not self._reap()

    def _has_members(self) -> bool:
        has_children = self._reap()
        if has_children or self._sees_all:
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
    import subprocess

    try:
        done = subprocess.run(argv, env=env, cwd="/", input=b"", capture_output=True, timeout=_CLEANUP_S)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0


def supervise(
    control: int, argv: list[str], cwd: str, env: dict[str, str], cleanup: list[str]
) -> tuple[str, bool]:
    sees_all = become_subreaper()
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
    family = Family(leader, sees_all, wakeups)
    family.wait(control)
    # Twice: a container does not pass signals on, and one that was still being set up may appear later.
    is_cut_short = bool(cleanup) and (family.exit_status is None or family.exit_status < 0)
    if is_cut_short:
        clean_up(cleanup, env)
    is_clean = family.end() and (not is_cut_short or clean_up(cleanup, env))
    status = -_signal.SIGKILL if family.exit_status is None else family.exit_status
    return f"exit {status} {family.cpu_s:.3f} {family.peak_bytes}", is_clean


def main() -> None:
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
