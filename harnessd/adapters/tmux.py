"""The tmux program."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.documents.panes import TmuxPane

_MARK, _WINDOW = "@harness_document", "@harness_columns"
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
        with suppress(HarnessError):
            return (
                self._run("display-message", "-p", "-t", self._own_pane, "#{session_id}") or None
                if self._own_pane
                else None
            )
        return None

    def start(self, session: str | None, mark: str, folder: Path, argv: Sequence[str]) -> None:
        """One command makes the pane and marks it, so that a crash leaves none that is not known as ours."""
        session, window = session or next((pane.session for pane in self.panes()), None), f"harness-{mark}"
        create = (
            ["new-window", "-d", "-t", f"{session}:"] if session else ["new-session", "-d", "-s", "harness"]
        )
        # A folder is a format to tmux, and a final semicolon ends a command.
        words = [
            word[:-1] + "\\;" if word.endswith(";") else word
            for word in (str(folder).replace("#", "##"), *argv)
        ]
        target = f"{session or 'harness'}:={window}"
        marking = [
            "set-option",
            "-p",
            "-t",
            target,
            _MARK,
            mark,
            ";",
            "rename-window",
            "-t",
            target,
            "document",
        ]
        self._run(*create, "-n", window, "-c", words[0], "--", *words[1:], ";", *marking)

    def set_mark(self, pane: str, mark: str) -> None:
        self._run("set-option", "-p", "-t", pane, _MARK, mark)

    def submit(self, pane: str, line: str) -> None:
        # Pasted, or an agent's interface could take the Enter that follows quick typing for a line break.
        paste = [
            "set-buffer",
            "-b",
            "harness",
            "--",
            line,
            ";",
            "paste-buffer",
            "-d",
            "-p",
            "-b",
            "harness",
            "-t",
            pane,
        ]
        self._run("copy-mode", "-q", "-t", pane, ";", *paste)
        self._run("send-keys", "-t", pane, "Enter")

    def arrange(self, shown: Sequence[str], stashed: Sequence[str]) -> None:
        panes = {pane.id: pane for pane in self.panes()}
        if not shown:
            return self._stash(stashed)
        session = panes[shown[0]].session
        window = next((p.window for p in panes.values() if p.is_in_our_window and p.session == session), None)
        inside = [pane.id for pane in panes.values() if pane.window == window]
        # A window into which the user has put a pane of their own is theirs now.
        if window and not all(panes[each].mark for each in inside):
            self._run("set-option", "-w", "-u", "-t", window, _WINDOW)
            window, inside = None, []
        if inside == list(shown):
            return None
        if window is None:
            self._stash(shown[:1])
            self._run(
                "set-option",
                "-w",
                "-t",
                shown[0],
                _WINDOW,
                "1",
                ";",
                "rename-window",
                "-t",
                shown[0],
                "documents",
            )
        else:
            # One pane keeps the window, so that whoever is looking at it goes on doing so.
            self._stash(inside[1:])
            if inside[0] != shown[0]:
                self._stash(shown[:1])
                self._run("swap-pane", "-d", "-s", shown[0], "-t", inside[0])
        for left, pane in pairwise(shown):
            self._run(
                "join-pane",
                "-d",
                "-h",
                "-s",
                pane,
                "-t",
                left,
                ";",
                "select-layout",
                "-t",
                left,
                "even-horizontal",
            )
        return None

    def focus(self, pane: str) -> None:
        """Within our own window only, so that the user's editor keeps the keyboard."""
        if any(each.id == pane and each.is_in_our_window for each in self.panes()):
            self._run("select-pane", "-t", pane)

    def _stash(self, wanted: Sequence[str]) -> None:
        for pane_id in wanted:
            panes = self.panes()
            pane = next(each for each in panes if each.id == pane_id)
            if sum(each.window == pane.window for each in panes) > 1:
                self._run("break-pane", "-d", "-s", pane_id, "-t", f"{pane.session}:", "-n", "stash")

    def _foreground(self, pids: Sequence[str]) -> dict[str, int]:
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
        if not (program := shutil.which("tmux", path=self._env.get("PATH"))):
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
