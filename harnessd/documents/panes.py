"""Binds documents to tmux panes. A pane is ours only while it bears its document's mark."""

import os
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Struct

from harness_protocol import documents as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import digest
from harnessd.config import values
from harnessd.crash_points import crash_point
from harnessd.documents import sending
from harnessd.documents.document_io import DocumentIO
from harnessd.documents.rounds import Rounds
from harnessd.runs.phases.one_shot_turn import OneShotAgent
from harnessd.store.transaction import Transaction

_LOCK = "tmux"
_PASSED_ON = ("PATH", "HARNESSD_HOME")
_REQUEST = (
    "Answer what is new in the session document {0}: run `hctl doc preflight {0}`, "
    "and pipe your answer to `hctl doc finalize {0}`. The session-document skill tells more."
)


class TmuxPane(NamedTuple):
    """A pane as tmux has it. `job` is its foreground process group, and `is_idle` says that this is a shell."""

    id: str
    session: str
    session_name: str
    window: str
    mark: str
    is_dead: bool
    is_in_our_window: bool
    job: int | None
    is_idle: bool


class Tmux(Protocol):
    """One server. It all blocks, and raises HarnessError."""

    @property
    def socket(self) -> str: ...

    def panes(self) -> list[TmuxPane]:
        """Left to right in each window. There are none if no server is running."""

    def session(self) -> str | None:
        """The caller's, if they are inside this server."""

    def start(self, session: str | None, mark: str, folder: Path, argv: Sequence[str]) -> None: ...

    def set_mark(self, pane: str, mark: str) -> None: ...

    def submit(self, pane: str, line: str) -> None: ...

    def arrange(self, shown: Sequence[str], stashed: Sequence[str]) -> None:
        """Into a window of our own, as columns. Each stashed pane gets a window to itself."""

    def focus(self, pane: str) -> None: ...


TmuxOpener = Callable[[str | None, Mapping[str, str]], Tmux]


class Binding(Struct):
    path: str
    server: str
    pane: str | None
    session: str | None
    job: int | None
    submitted: str | None


def _mark(path: Path | str) -> str:
    return digest(str(path))[:16]


async def _bindings(document_io: DocumentIO) -> dict[Path, Binding]:
    found = await document_io.services.store.read(lambda db: db.records(Binding, "SELECT * FROM panes"))
    return {Path(each.path): each for each in found}


async def _bind(document_io: DocumentIO, binding: Binding) -> None:
    def bind_pane(db: Transaction) -> None:
        # This also takes the pane from any other document.
        db.execute(
            "INSERT OR REPLACE INTO panes VALUES (?, ?, ?, ?, ?, ?)",
            *(getattr(binding, name) for name in Binding.__struct_fields__),
        )

    await document_io.services.store.write(bind_pane)


def _drift(path: Path, binding: Binding, pane: TmuxPane, session: str | None) -> str | None:
    if pane.session == (binding.session or pane.session) == (session or pane.session):
        return None
    where = "has moved to" if binding.session not in (None, pane.session) else "is in"
    return f"The pane {pane.id} of {path} {where} another tmux session, {pane.session_name!r}."


async def route(rounds: Rounds, tmux: Tmux, agent: str | None, *, again: bool) -> wire.Pane:
    """What is new is recorded as submitted before it is, so that it never is twice."""
    document_io, path = rounds.document_io, rounds.path
    if not str(path).isprintable():
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "The document's path has a control character.", "Rename it."
        )
    async with document_io.services.locks.hold(path):
        await rounds.finish_interrupted()
    async with document_io.services.locks.hold(_LOCK):
        before, document, found = await rounds.look()
        news = (
            digest([before.lines, found.diff, [prompt.text for prompt in found.prompts]])
            if found.kind
            else None
        )
        binding = (await _bindings(document_io)).get(path) or Binding(
            str(path), tmux.socket, None, None, None, None
        )
        panes, session = await document_io.work(lambda: (tmux.panes(), tmux.session()))
        pane = next((each for each in panes if each.mark == _mark(path) and not each.is_dead), None)
        request = _REQUEST.format(shlex.quote(str(path)))
        if pane is None:
            responder = await document_io.work(
                lambda: sending.find_responder(document_io.services, path, document, agent, None)
            )
            return await _start(rounds, tmux, responder, binding, news, request, session)
        if problem := _drift(path, binding, pane, session):
            raise HarnessError(
                ErrorCode.CONFLICT,
                problem,
                f"Route from there, or keep it with `hctl doc claim {path} --pane {pane.id}`.",
            )
        if binding.job and (pane.job != binding.job or pane.is_idle):
            message = (
                f"The agent that was in the pane {pane.id} is no longer running there. Nothing was typed."
            )
            raise HarnessError(
                ErrorCode.CONFLICT,
                message,
                f"Start it again, and run `hctl doc claim {path} --pane {pane.id}`.",
            )
        is_due = bool(news) and (again or news != binding.submitted)
        await _bind(
            document_io,
            Binding(str(path), tmux.socket, pane.id, pane.session, binding.job, news or binding.submitted),
        )
        if is_due:
            crash_point("tmux.submit.before")
            await document_io.work(lambda: tmux.submit(pane.id, request))
            crash_point("tmux.submit.after")
        await document_io.work(lambda: tmux.focus(pane.id))
    why = "That was submitted already; --again repeats it." if news else "There is nothing new."
    return wire.Pane(
        path=str(path),
        pane=pane.id,
        action="submitted" if is_due else "focused",
        warning=None if is_due else why,
    )


async def _start(
    rounds: Rounds,
    tmux: Tmux,
    responder: OneShotAgent,
    old: Binding,
    news: str | None,
    request: str,
    session: str | None,
) -> wire.Pane:
    document_io, path, program = rounds.document_io, rounds.path, responder.player.program
    argv = values.argv(program.command or [program.host])
    if program.host == "acp":
        raise HarnessError(
            ErrorCode.CONFLICT, "An ACP agent has no terminal.", f"Use `hctl doc watch {path}`."
        )
    if not shutil.which(
        os.path.join(responder.root, argv[0]) if os.sep in argv[0] else argv[0], path=rounds.env.get("PATH")
    ):
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"The agent's program, {argv[0]}, is not on your PATH.",
            "Install it, or name another with --agent.",
        )
    if program.host != "command":
        # As an argument, since there is no telling when its terminal interface will be ready for typing.
        argv += [f"--model={program.model}"] * bool(program.model)
        argv += [f"--prompt={request}" if program.host == "opencode" else request] * bool(news)
    variables = [f"{name}={rounds.env[name]}" for name in _PASSED_ON if name in rounds.env]
    await _bind(document_io, Binding(str(path), tmux.socket, None, None, None, news))

    def start() -> TmuxPane:
        tmux.start(session, _mark(path), Path(responder.root), ["env", *variables, *argv])
        crash_point("tmux.start.after")
        panes = tmux.panes()
        if (
            pane := next((each for each in panes if each.mark == _mark(path) and not each.is_dead), None)
        ) is None:
            raise HarnessError(
                ErrorCode.BLOCKED, f"{argv[0]} ended as soon as it was started.", "Run it by hand to see why."
            )
        if news and program.host == "command":
            tmux.submit(pane.id, request)
        beside = [
            each.id for each in panes if each.mark and each.is_in_our_window and each.session == pane.session
        ]
        tmux.arrange([*beside[-2:], pane.id], beside[:-2])
        return pane

    pane = await document_io.work(start)
    await _bind(document_io, Binding(str(path), tmux.socket, pane.id, pane.session, None, news))
    fate = "was dead" if old.server == tmux.socket else "is on another tmux server"
    gone = f"Its pane {old.pane} {fate}, so this is a new one."
    return wire.Pane(path=str(path), pane=pane.id, action="started", warning=gone if old.pane else None)


async def claim(rounds: Rounds, tmux: Tmux, wanted: str | None, *, force: bool) -> wire.Pane:
    document_io, path = rounds.document_io, rounds.path
    await rounds.look()
    async with document_io.services.locks.hold(_LOCK):
        panes, bindings = await document_io.work(tmux.panes), await _bindings(document_io)
        if (pane := next((each for each in panes if each.id == wanted and not each.is_dead), None)) is None:
            message = f"tmux has no live pane {wanted}." if wanted else "This is not running in a tmux pane."
            raise HarnessError(
                ErrorCode.NOT_FOUND, message, "Name one with --pane, as `tmux list-panes -a` has them."
            )
        # A pane that we started ends with its agent, which may well be a shell script.
        old = bindings.get(path)
        is_started = old is not None and old.job is None and pane.mark == _mark(path)
        if pane.is_idle and not is_started:
            raise HarnessError(
                ErrorCode.CONFLICT, f"The pane {pane.id} has only a shell.", "Start your agent in it first."
            )
        if not force and (
            owner := next((each for each in bindings if each != path and _mark(each) == pane.mark), None)
        ):
            raise HarnessError(
                ErrorCode.CONFLICT,
                f"The pane {pane.id} is that of {owner}.",
                "Name another pane. `hctl doc claim --help` says how to take one over.",
            )

        def move_mark() -> None:
            for former in (each for each in panes if each.mark == _mark(path) and each is not pane):
                tmux.set_mark(former.id, "")
            tmux.set_mark(pane.id, _mark(path))

        same = old if old and (old.pane, old.job or pane.job) == (pane.id, pane.job) else None
        job = None if is_started and pane.is_idle else pane.job
        await _bind(
            document_io,
            Binding(str(path), tmux.socket, pane.id, pane.session, job, same.submitted if same else None),
        )
        await document_io.work(move_mark)
    return wire.Pane(path=str(path), pane=pane.id, action="claimed")


async def sync(document_io: DocumentIO, tmux: Tmux, columns: Sequence[Path]) -> list[wire.Pane]:
    async with document_io.services.locks.hold(_LOCK):
        bindings, (panes, session) = (
            await _bindings(document_io),
            await document_io.work(lambda: (tmux.panes(), tmux.session())),
        )
        live = {each.mark: each for each in panes if each.mark and not each.is_dead}
        ours = {path: live[_mark(path)] for path in bindings if _mark(path) in live}
        session = session or next((ours[path].session for path in columns if path in ours), None)
        report = []
        for path in dict.fromkeys(columns):
            if (pane := ours.get(path)) is None:
                why = "Its pane is dead" if path in bindings else "It has no pane"
                report.append(
                    wire.Pane(
                        path=str(path),
                        pane=None,
                        action="gone",
                        warning=f"{why}; `hctl doc route` starts one.",
                    )
                )
            else:
                drift = _drift(path, bindings[path], pane, session)
                report.append(
                    wire.Pane(
                        path=str(path), pane=pane.id, action="gone" if drift else "shown", warning=drift
                    )
                )
        report += [
            wire.Pane(path=str(path), pane=pane.id, action="stashed")
            for path, pane in ours.items()
            if path not in columns and pane.is_in_our_window and pane.session == (session or pane.session)
        ]
        shown, stashed = (
            [str(each.pane) for each in report if each.action == action] for action in ("shown", "stashed")
        )
        await document_io.work(lambda: tmux.arrange(shown, stashed))
    return report
