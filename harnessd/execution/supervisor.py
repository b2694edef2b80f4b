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
   when the daemon dies, so a crash and a request to stop are the same thing here. Meanwhile, on Linux, it holds
   the descendants to their limits of memory and processes. It measures them itself, since most users cannot make a
   cgroup, and RLIMIT_AS would break every runtime that reserves more than it uses.
4. It sends all descendants SIGTERM, and SIGKILL two seconds later. A container is no descendant, so it also runs the
   `cleanup` command that removes one.
5. It answers with one line: `unstartable ERRNO`, or `exit STATUS CPU_SECONDS PEAK_BYTES [EXCEEDED_LIMIT]`.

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
_MEASURE_EVERY_S = 0.5
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_STOP_SIGNALS = (_signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP)


def become_subreaper() -> bool:
    """Have orphaned descendants become this process's children. Returns whether the system allows it."""
    if sys.platform != "linux":
        return False
    import ctypes

    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def descendants() -> dict[int, tuple[int, int]]:
    """Return the resident bytes and the threads of each descendant of this process, by its pid."""
    children: dict[int, list[int]] = {}
    sizes = {}
    page_bytes = os.sysconf("SC_PAGE_SIZE")
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
                # The program's name comes first, in brackets, and may itself hold any character.
                fields = stat.read().rpartition(b")")[2].split()
            sizes[pid] = (int(fields[21]) * page_bytes, int(fields[17]))
        except (OSError, IndexError):
            continue
        children.setdefault(int(fields[1]), []).append(pid)
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return {pid: sizes[pid] for pid in found[1:]}


def unreclaimable_bytes(pid: int, resident_bytes: int) -> int:
    """Return a process's share of the memory that is no file's. That is slower to read than its resident size."""
    try:
        with open(f"/proc/{pid}/smaps_rollup", "rb") as rollup:
            shares = [line.split()[1] for line in rollup if line.startswith((b"Pss_Anon:", b"Pss_Shmem:"))]
    except OSError:
        return resident_bytes
    if not shares:
        return resident_bytes
    return sum(map(int, shares)) * 1024


def set_backstops(max_processes: int) -> None:
    """Have the kernel stop what grows too fast to be measured. The command inherits both settings."""
    import resource

    try:
        with open("/proc/self/oom_score_adj", "w") as score:
            score.write("500")
        # The kernel counts all of a user's threads, so those that the machine already has are added.
        with open("/proc/loadavg") as load:
            most = int(load.read().split()[3].partition("/")[2]) + 2 * max_processes
        present = resource.getrlimit(resource.RLIMIT_NPROC)[0]
        if present == resource.RLIM_INFINITY or most < present:
            resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
    except OSError:
        pass


class ProcessTree:
    """The command and its descendants, with what those that have ended used."""

    def __init__(self, leader: int, is_subreaper: bool, wakeups: int) -> None:
        self.exit_status: int | None = None
        self.cpu_s = 0.0
        self.peak_bytes = 0
        self.exceeded = ""  # the limit for which it is ended
        self._leader = leader  # the command's pid, which is also its process group
        self._is_subreaper = is_subreaper
        self._wakeups = wakeups  # a pipe that gets one byte, its number, for each signal

    def wait(self, control: int, limits: tuple[int, ...]) -> None:
        """Return when the command exits or passes a limit, or when this process is told to stop."""
        measure_at = time.monotonic() + _MEASURE_EVERY_S
        while self._reap() and self.exit_status is None and not self.exceeded:
            timeout_s = max(0.0, measure_at - time.monotonic()) if limits else None
            ready = select.select([control, self._wakeups], [], [], timeout_s)[0]
            if control in ready:
                return
            if ready and set(os.read(self._wakeups, 256)) & set(_STOP_SIGNALS):
                return
            if limits and time.monotonic() >= measure_at:
                self._measure(*limits)
                measure_at = time.monotonic() + _MEASURE_EVERY_S

    def _measure(self, max_memory_bytes: int, max_processes: int) -> None:
        """Note a limit that the descendants have passed."""
        sizes = descendants()
        if sum(threads for _, threads in sizes.values()) > max_processes:
            self.exceeded = "processes"
        # Resident sizes count shared pages many times, so they only show when to look closer.
        elif sum(resident for resident, _ in sizes.values()) > max_memory_bytes:
            used = sum(unreclaimable_bytes(pid, resident) for pid, (resident, _) in sizes.items())
            if used > max_memory_bytes:
                self.exceeded = "memory"

    def end(self) -> bool:
        """End whatever is left. Return whether it is certain that nothing is."""
        # What has passed a limit would only grow meanwhile.
        grace_s = 0.0 if self.exceeded else _GRACE_S
        for number, patience_s in ((_signal.SIGTERM, grace_s), (_signal.SIGKILL, _KILL_S)):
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
    control: int, argv: list[str], cwd: str, env: dict[str, str], cleanup: list[str], limits: tuple[int, ...]
) -> tuple[str, bool]:
    """Run a command and end all that it started. Returns the answer, and whether it is certain that nothing is left."""
    is_subreaper = become_subreaper()
    if limits:
        set_backstops(limits[1])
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
    tree.wait(control, limits)
    # Twice: a container does not pass signals on, and one that was still being set up may appear later.
    is_cut_short = bool(cleanup) and (tree.exit_status is None or tree.exit_status < 0)
    if is_cut_short:
        clean_up(cleanup, env)
    is_clean = tree.end() and (not is_cut_short or clean_up(cleanup, env))
    status = -_signal.SIGKILL if tree.exit_status is None or tree.exceeded else tree.exit_status
    return f"exit {status} {tree.cpu_s:.3f} {tree.peak_bytes} {tree.exceeded}", is_clean


def main() -> None:
    """Take the command from the daemon, supervise it, and answer."""
    control = int(sys.argv[1])
    os.set_inheritable(control, False)
    try:
        with open(control, "rb", closefd=False) as stream:
            argv, cwd, env, cleanup, limits, record = marshal.load(stream)
    except EOFError:
        return
    report, is_clean = supervise(control, argv, cwd, env, cleanup, limits)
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
