"""Drives a tmux server through the `tmux` program, for the panes of session documents. It all does blocking I/O."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.documents.panes import TmuxPane

# The tmux options that mark a pane as a document's, and a window as ours.
_MARK = "@harness_document"
_WINDOW = "@harness_columns"
_FIELDS = (
    "pane_id",
    "session_id",
    "window_id",
    _MARK,
    "pane_dead",
    _WINDOW,
    "pane_pid",
    "pane_current_command",
    "session_name",
)
_SHELLS = ("sh", "bash", "zsh", "fish", "dash", "ksh", "tcsh", "csh", "nu", "xonsh", "elvish", "pwsh")
_TIMEOUT_S = 10


class TmuxServer:
    """The server at `socket`, or else the one that the client is inside, or else the default one."""

    def __init__(self, socket: str | None, env: Mapping[str, str]) -> None:
        inside = env.get("TMUX", "").rsplit(",", 2)[0]
        default = f"{env.get('TMUX_TMPDIR') or '/tmp'}/tmux-{os.getuid()}/default"
        self.socket = os.path.realpath(socket or inside or default)
        self._own_pane = env.get("TMUX_PANE") if inside and os.path.realpath(inside) == self.socket else None
        # tmux makes the default socket's folder only if it is left to find it.
        self._options = ["-S", self.socket] if socket or inside else []
        self._env = {name: value for name, value in env.items() if name not in ("TMUX", "TMUX_PANE")}

    def panes(self) -> list[TmuxPane]:
        try:
            listed = self._run("list-panes", "-a", "-F", "\t".join(f"#{{{name}}}" for name in _FIELDS))
        except HarnessError as error:
            if any(
                sign in error.message for sign in ("no server running", "No such file", "Connection refused")
            ):
                return []
            raise
        rows = [line.split("\t", len(_FIELDS) - 1) for line in listed.splitlines()]
        jobs = self._foreground([row[6] for row in rows])
        return [
            TmuxPane(
                id=pane,
                session=session,
                session_name=name,
                window=window,
                mark=mark,
                is_dead=dead == "1",
                is_in_our_window=ours == "1",
                job=jobs.get(pid),
                is_idle=command.lstrip("-") in _SHELLS and jobs.get(pid) == int(pid),
            )
            for pane, session, window, mark, dead, ours, pid, command, name in rows
        ]

    def session(self) -> str | None:
        if not self._own_pane:
            return None
        try:
            return self._run("display-message", "-p", "-t", self._own_pane, "#{session_id}") or None
        except HarnessError:
            return None

    def start(self, session: str | None, mark: str, folder: Path, argv: Sequence[str]) -> None:
        """Make a pane and mark it in one command, so that a crash leaves none that is not known as ours."""
        session = session or next((pane.session for pane in self.panes()), None)
        window = f"harness-{mark}"
        if session:
            create = ["new-window", "-d", "-t", f"{session}:"]
        else:
            create = ["new-session", "-d", "-s", "harness"]
        # tmux reads a folder as a format, in which `#` is special.
        cwd = _escape(str(folder).replace("#", "##"))
        create += ["-n", window, "-c", cwd, "--", *map(_escape, argv)]
        target = f"{session or 'harness'}:={window}"
        set_mark = ["set-option", "-p", "-t", target, _MARK, mark]
        self._run(*create, ";", *set_mark, ";", "rename-window", "-t", target, "document")

    def submit(self, pane: str, line: str) -> None:
        # Pasted, or an agent's interface could take the Enter that follows quick typing for a line break.
        copy = ["set-buffer", "-b", "harness", "--", line]
        paste = ["paste-buffer", "-d", "-p", "-b", "harness", "-t", pane]
        self._run("copy-mode", "-q", "-t", pane, ";", *copy, ";", *paste)
        self._run("send-keys", "-t", pane, "Enter")

    def arrange(self, shown: Sequence[str], stashed: Sequence[str]) -> None:
        if not shown:
            self._stash(stashed)
            return
        panes = {pane.id: pane for pane in self.panes()}
        first = shown[0]
        ours = [
            pane for pane in panes.values() if pane.is_in_our_window and pane.session == panes[first].session
        ]
        window = ours[0].window if ours else None
        inside = [pane.id for pane in panes.values() if pane.window == window]
        # A window into which the user has put a pane of their own is theirs now.
        if window and not all(panes[pane_id].mark for pane_id in inside):
            self._run("set-option", "-w", "-u", "-t", window, _WINDOW)
            inside = []
        if inside == list(shown):
            return
        if not inside:
            self._stash([first])
            mark_window = ["set-option", "-w", "-t", first, _WINDOW, "1"]
            self._run(*mark_window, ";", "rename-window", "-t", first, "documents")
        else:
            # One pane keeps the window, so that whoever is looking at it goes on doing so.
            self._stash(inside[1:])
            if inside[0] != first:
                self._stash([first])
                self._run("swap-pane", "-d", "-s", first, "-t", inside[0])
        for left, right in pairwise(shown):
            join = ["join-pane", "-d", "-h", "-s", right, "-t", left]
            self._run(*join, ";", "select-layout", "-t", left, "even-horizontal")

    def focus(self, pane: str) -> None:
        """Select a pane, but only within our own window, so that the user's editor keeps the keyboard."""
        if any(other.id == pane and other.is_in_our_window for other in self.panes()):
            self._run("select-pane", "-t", pane)

    def _stash(self, pane_ids: Sequence[str]) -> None:
        """Give each of these panes a window to itself."""
        for pane_id in pane_ids:
            panes = self.panes()
            pane = next(pane for pane in panes if pane.id == pane_id)
            if any(other.window == pane.window and other is not pane for other in panes):
                self._run("break-pane", "-d", "-s", pane_id, "-t", f"{pane.session}:", "-n", "stash")

    def set_mark(self, pane: str, mark: str) -> None:
        self._run("set-option", "-p", "-t", pane, _MARK, mark)

    def _foreground(self, pids: Sequence[str]) -> dict[str, int]:
        """Find the foreground process group of each process's terminal."""
        jobs = {}
        for pid in pids:
            with suppress(OSError, ValueError, IndexError):
                if os.path.isdir("/proc/self"):
                    jobs[pid] = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[5])
                else:
                    jobs[pid] = int(
                        subprocess.run(["/bin/ps", "-o", "tpgid=", "-p", pid], capture_output=True).stdout
                    )
        return jobs

    def _run(self, *args: str) -> str:
        program = shutil.which("tmux", path=self._env.get("PATH"))
        if not program:
            raise HarnessError(ErrorCode.NOT_FOUND, "tmux is not on your PATH.", "Install tmux 3.2 or later.")
        try:
            done = subprocess.run(
                [program, "-u", *self._options, *args],
                env=self._env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_TIMEOUT_S,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise HarnessError(
                ErrorCode.BUSY, "tmux does not answer.", "See whether its server is stopped."
            ) from None
        if done.returncode:
            raise HarnessError(
                ErrorCode.CONFLICT, f"tmux {args[0]} failed: {done.stderr.strip()[-300:]}", "Try again."
            )
        return done.stdout.removesuffix("\n")


def _escape(word: str) -> str:
    """Keep an argument's final semicolon from ending the tmux command."""
    if word.endswith(";"):
        return word[:-1] + "\\;"
    return word
