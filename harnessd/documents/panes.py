"""Binds documents to tmux panes, in which the user's interactive agents answer them.

A pane is ours only while it bears its document's mark, which tmux keeps with it. The table `panes` remembers what
was last submitted there, so that nothing is typed twice.
"""

import os
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Struct, structs

from harness_protocol import documents as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import digest
from harnessd.config import values
from harnessd.crash_points import crash_point
from harnessd.documents import sending
from harnessd.documents.document_io import DocumentIO
from harnessd.documents.rounds import Rounds
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.phases.one_shot_turn import OneShotAgent
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction

_LOCK = "tmux"
_VARIABLES_FOR_PANE = ("PATH", "HARNESSD_HOME")
_REQUEST = (
    "Answer what is new in the session document {0}: run `hctl doc preflight {0}`, "
    "and pipe your answer to `hctl doc finalize {0}`. The session-document skill tells more."
)


class TmuxPane(NamedTuple):
    """A pane as tmux reports it."""

    id: str
    session: str  # its id
    session_name: str
    window: str
    mark: str  # empty unless it is a document's
    is_dead: bool
    is_in_our_window: bool
    job: int | None  # its foreground process group
    is_idle: bool  # that job is a shell


class Tmux(Protocol):
    """One tmux server. Every method does blocking I/O, and raises HarnessError."""

    @property
    def socket(self) -> str: ...

    def panes(self) -> list[TmuxPane]:
        """List the panes, left to right in each window. There are none if no server is running."""

    def session(self) -> str | None:
        """The client's session, if the client is inside this server."""

    def start(self, session: str | None, mark: str, folder: Path, argv: Sequence[str]) -> None: ...

    def set_mark(self, pane: str, mark: str) -> None: ...

    def submit(self, pane: str, line: str) -> None: ...

    def arrange(self, shown: Sequence[str], stashed: Sequence[str]) -> None:
        """Put the `shown` panes into a window of our own, as columns. Each stashed pane gets a window to itself."""

    def focus(self, pane: str) -> None: ...


@dataclass(frozen=True)
class TmuxOpener:
    """Reaches a tmux server, given its socket and the client's environment."""

    open: Callable[[str | None, Mapping[str, str]], Tmux]


class Binding(Struct):
    """A row of `panes`: where a document's agent is."""

    path: str
    server: str  # tmux's socket
    pane: str | None = None
    session: str | None = None
    job: int | None = None  # the agent's process group, if the pane was claimed and not started by us
    submitted: str | None = None  # a digest of the changes that the agent was last asked to answer


def _mark(path: Path) -> str:
    return digest(str(path))[:16]


def _find_pane(panes: Sequence[TmuxPane], path: Path) -> TmuxPane | None:
    """Find the live pane that bears a document's mark."""
    for pane in panes:
        if pane.mark == _mark(path) and not pane.is_dead:
            return pane
    return None


async def _load_bindings(store: Store) -> dict[Path, Binding]:
    bindings = await store.read(lambda db: db.records(Binding, "SELECT * FROM panes"))
    return {Path(binding.path): binding for binding in bindings}


async def _save_binding(store: Store, binding: Binding) -> None:
    def bind_pane(db: Transaction) -> None:
        # This also takes the pane from any other document.
        db.execute("INSERT OR REPLACE INTO panes VALUES (?, ?, ?, ?, ?, ?)", *structs.astuple(binding))

    await store.write(bind_pane)


def _session_mismatch(path: Path, binding: Binding, pane: TmuxPane, session: str | None) -> str | None:
    """Say so if a pane is not in the session where it was bound, or not in the client's."""
    if binding.session and binding.session != pane.session:
        return f"The pane {pane.id} of {path} has moved to another tmux session, {pane.session_name!r}."
    if session and session != pane.session:
        return f"The pane {pane.id} of {path} is in another tmux session, {pane.session_name!r}."
    return None


def _request(path: Path) -> str:
    return _REQUEST.format(shlex.quote(str(path)))


async def route(
    rounds: Rounds, catalogs: Catalogs, tmux: Tmux, agent: str | None, *, again: bool
) -> wire.Pane:
    """Ask the agent in a document's pane to answer what is new, and start one if there is none.

    What is new is recorded as submitted before it is typed, so that it is never typed twice.
    """
    document_io = rounds.document_io
    path = rounds.path
    if not str(path).isprintable():
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "The document's path has a control character.", "Rename it."
        )
    async with document_io.lock(path):
        await rounds.finish_interrupted()
    async with document_io.locks.hold(_LOCK):
        baseline, document, changes = await document_io.compare(path)
        changes_digest = None
        if changes.kind:
            changes_digest = digest(
                [baseline.lines, changes.diff, [prompt.text for prompt in changes.prompts]]
            )
        binding = (await _load_bindings(rounds.store)).get(path) or Binding(str(path), tmux.socket)
        panes, session = await document_io.on_worker(lambda: (tmux.panes(), tmux.session()))
        pane = _find_pane(panes, path)
        if pane is None:
            responder = await document_io.on_worker(
                lambda: sending.find_responder(catalogs, path, document, agent, None)
            )
            return await _start_pane(rounds, tmux, responder, binding, changes_digest, session)
        _require_same_agent(path, binding, pane, session)
        is_due = bool(changes_digest) and (again or changes_digest != binding.submitted)
        await _save_binding(
            rounds.store,
            Binding(
                str(path),
                tmux.socket,
                pane.id,
                pane.session,
                binding.job,
                changes_digest or binding.submitted,
            ),
        )
        if is_due:
            crash_point("tmux.submit.before")
            await document_io.on_worker(lambda: tmux.submit(pane.id, _request(path)))
            crash_point("tmux.submit.after")
        await document_io.on_worker(lambda: tmux.focus(pane.id))
    if is_due:
        return wire.Pane(path=str(path), pane=pane.id, action="submitted")
    why = "That was submitted already; --again repeats it." if changes_digest else "There is nothing new."
    return wire.Pane(path=str(path), pane=pane.id, action="focused", warning=why)


def _require_same_agent(path: Path, binding: Binding, pane: TmuxPane, session: str | None) -> None:
    """Raise unless it is safe to type into a pane: it is where it was, and still runs the same agent."""
    claim_command = f"`hctl doc claim {path} --pane {pane.id}`"
    problem = _session_mismatch(path, binding, pane, session)
    if problem:
        raise HarnessError(ErrorCode.CONFLICT, problem, f"Route from there, or keep it with {claim_command}.")
    if binding.job and (pane.job != binding.job or pane.is_idle):
        message = f"The agent that was in the pane {pane.id} is no longer running there. Nothing was typed."
        raise HarnessError(ErrorCode.CONFLICT, message, f"Start it again, and run {claim_command}.")


def _agent_command(
    responder: OneShotAgent, path: Path, env: Mapping[str, str], *, has_changes: bool
) -> list[str]:
    """Build the command that starts an agent's terminal interface. Does blocking I/O."""
    program = responder.resolved.program
    argv = values.argv(program.command or [program.host])
    if program.host == "acp":
        raise HarnessError(
            ErrorCode.CONFLICT, "An ACP agent has no terminal.", f"Use `hctl doc watch {path}`."
        )
    executable = argv[0]
    if os.sep in executable:
        executable = os.path.join(responder.root, executable)
    if not shutil.which(executable, path=env.get("PATH")):
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"The agent's program, {argv[0]}, is not on your PATH.",
            "Install it, or name another with --agent.",
        )
    if program.host == "command":
        return argv
    if program.model:
        argv.append(f"--model={program.model}")
    # The request is an argument, since there is no telling when the interface will be ready for typing.
    if has_changes and program.host == "opencode":
        argv.append(f"--prompt={_request(path)}")
    elif has_changes:
        argv.append(_request(path))
    return argv


async def _start_pane(
    rounds: Rounds,
    tmux: Tmux,
    responder: OneShotAgent,
    old: Binding,
    changes_digest: str | None,
    session: str | None,
) -> wire.Pane:
    """Start an agent in a new pane, beside those of the two latest documents."""
    path = rounds.path
    argv = await rounds.document_io.on_worker(
        lambda: _agent_command(responder, path, rounds.env, has_changes=bool(changes_digest))
    )
    variables = [f"{name}={rounds.env[name]}" for name in _VARIABLES_FOR_PANE if name in rounds.env]
    await _save_binding(rounds.store, Binding(str(path), tmux.socket, submitted=changes_digest))

    def start() -> TmuxPane:
        tmux.start(session, _mark(path), Path(responder.root), ["env", *variables, *argv])
        crash_point("tmux.start.after")
        panes = tmux.panes()
        pane = _find_pane(panes, path)
        if pane is None:
            raise HarnessError(
                ErrorCode.BLOCKED, f"{argv[0]} ended as soon as it was started.", "Run it by hand to see why."
            )
        if changes_digest and responder.resolved.program.host == "command":
            tmux.submit(pane.id, _request(path))
        beside = [
            other.id
            for other in panes
            if other.mark and other.is_in_our_window and other.session == pane.session
        ]
        tmux.arrange([*beside[-2:], pane.id], beside[:-2])
        return pane

    pane = await rounds.document_io.on_worker(start)
    await _save_binding(
        rounds.store, Binding(str(path), tmux.socket, pane.id, pane.session, submitted=changes_digest)
    )
    warning = None
    if old.pane:
        what_happened = "was dead" if old.server == tmux.socket else "is on another tmux server"
        warning = f"Its pane {old.pane} {what_happened}, so this is a new one."
    return wire.Pane(path=str(path), pane=pane.id, action="started", warning=warning)


async def claim(rounds: Rounds, tmux: Tmux, pane_id: str | None, *, force: bool) -> wire.Pane:
    """Bind a document to a pane in which an agent is running. Only with `force` may that be another document's."""
    document_io = rounds.document_io
    path = rounds.path
    # Raises if this is no session document.
    await document_io.compare(path)
    async with document_io.locks.hold(_LOCK):
        panes = await document_io.on_worker(tmux.panes)
        bindings = await _load_bindings(rounds.store)
        pane = _require_live_pane(panes, pane_id)
        old = bindings.get(path)
        # A pane that we started ends with its agent, which may well be a shell script.
        is_started_by_us = old is not None and old.job is None and pane.mark == _mark(path)
        if pane.is_idle and not is_started_by_us:
            raise HarnessError(
                ErrorCode.CONFLICT, f"The pane {pane.id} has only a shell.", "Start your agent in it first."
            )
        owners = [other for other in bindings if other != path and _mark(other) == pane.mark]
        if owners and not force:
            raise HarnessError(
                ErrorCode.CONFLICT,
                f"The pane {pane.id} is that of {owners[0]}.",
                "Name another pane. `hctl doc claim --help` says how to take one over.",
            )
        binding = Binding(str(path), tmux.socket, pane.id, pane.session)
        if not pane.is_idle:
            binding.job = pane.job
        if old and old.pane == pane.id and old.job in (None, pane.job):
            binding.submitted = old.submitted

        def move_mark() -> None:
            for other in panes:
                if other.mark == _mark(path) and other is not pane:
                    tmux.set_mark(other.id, "")
            tmux.set_mark(pane.id, _mark(path))

        await _save_binding(rounds.store, binding)
        await document_io.on_worker(move_mark)
    return wire.Pane(path=str(path), pane=pane.id, action="claimed")


def _require_live_pane(panes: Sequence[TmuxPane], pane_id: str | None) -> TmuxPane:
    for pane in panes:
        if pane.id == pane_id and not pane.is_dead:
            return pane
    message = f"tmux has no live pane {pane_id}." if pane_id else "This is not running in a tmux pane."
    raise HarnessError(
        ErrorCode.NOT_FOUND, message, "Name one with --pane, as `tmux list-panes -a` has them."
    )


async def sync(document_io: DocumentIO, tmux: Tmux, columns: Sequence[Path]) -> list[wire.Pane]:
    """Show the panes of these documents side by side, and stash those of the others."""
    async with document_io.locks.hold(_LOCK):
        bindings = await _load_bindings(document_io.store)
        panes, session = await document_io.on_worker(lambda: (tmux.panes(), tmux.session()))
        live = {pane.mark: pane for pane in panes if pane.mark and not pane.is_dead}
        ours = {path: live[_mark(path)] for path in bindings if _mark(path) in live}
        if not session:
            session = next((ours[path].session for path in columns if path in ours), None)
        report = [
            _report_column(path, bindings.get(path), ours.get(path), session)
            for path in dict.fromkeys(columns)
        ]
        for path, pane in ours.items():
            is_in_session = not session or pane.session == session
            if path not in columns and pane.is_in_our_window and is_in_session:
                report.append(wire.Pane(path=str(path), pane=pane.id, action="stashed"))
        shown = [str(row.pane) for row in report if row.action == "shown"]
        stashed = [str(row.pane) for row in report if row.action == "stashed"]
        await document_io.on_worker(lambda: tmux.arrange(shown, stashed))
    return report


def _report_column(
    path: Path, binding: Binding | None, pane: TmuxPane | None, session: str | None
) -> wire.Pane:
    """Say whether a document's pane can be shown, and if not, why."""
    if binding is None or pane is None:
        why = "Its pane is dead" if binding else "It has no pane"
        return wire.Pane(
            path=str(path), pane=None, action="gone", warning=f"{why}; `hctl doc route` starts one."
        )
    problem = _session_mismatch(path, binding, pane, session)
    if problem:
        return wire.Pane(path=str(path), pane=pane.id, action="gone", warning=problem)
    return wire.Pane(path=str(path), pane=pane.id, action="shown")
