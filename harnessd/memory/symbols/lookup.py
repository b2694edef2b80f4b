"""Checks a request for an outline or for references, and has a reader process answer it."""

import os
import re
import sys
from pathlib import Path
from typing import TypeVar

import anyio
import msgspec
from anyio import to_thread
from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.symbols import FindReferences, Outline, ReadOutline, References
from harnessd.memory import sources
from harnessd.projects.project_records import Place

T = TypeVar("T")

_MAX_READERS = 2
_TIMEOUT_S = 40
_SYMBOL = re.compile(r"[@#~]?[\w$]+(?:(?:::|->|[.#\\-])~?[\w$]+)*[?!=]?")


class Query(Struct, kw_only=True):
    """What a reader is asked: the references to `symbol` or, without one, the outline of `path`."""

    root: str
    path: str  # absolute, and inside `root`
    state_folder: str
    is_confined: bool  # whether the work tree is in the hands of a sandboxed agent
    limit: int
    symbol: str = ""


class Refusal(Struct):
    """Why a reader cannot answer, for the user."""

    code: ErrorCode
    message: str
    hint: str


class Answer(Struct, kw_only=True):
    """What a reader prints: a refusal, or the result as JSON."""

    refusal: Refusal | None = None
    result: msgspec.Raw = msgspec.Raw(b"null")


class SymbolLookup:
    """Answers requests about symbols, a few at a time."""

    def __init__(self, state: Path) -> None:
        self._state = str(state.resolve())
        self._readers = anyio.Semaphore(_MAX_READERS)

    async def outline(self, place: Place, call: ReadOutline, *, is_confined: bool) -> Outline:
        root, path = await to_thread.run_sync(_resolve, place, call.path)
        query = Query(
            root=root, path=path, state_folder=self._state, is_confined=is_confined, limit=call.limit
        )
        return await self._ask(query, Outline)

    async def references(self, place: Place, call: FindReferences, *, is_confined: bool) -> References:
        symbol = call.symbol.strip().strip("`").removesuffix("()").lstrip(":\\.")
        if not _SYMBOL.fullmatch(symbol):
            hint = "Give one name, such as `send` or `Client.send`. For words, use search."
            raise HarnessError(
                ErrorCode.INVALID_PARAMS, f"{call.symbol!r} is not the name of a symbol.", hint
            )
        root, path = await to_thread.run_sync(_resolve, place, place.root)
        query = Query(
            root=root,
            path=path,
            state_folder=self._state,
            is_confined=is_confined,
            limit=call.limit,
            symbol=symbol,
        )
        return await self._ask(query, References)

    async def _ask(self, query: Query, result: type[T]) -> T:
        command = [sys.executable, "-P", "-m", "harnessd.memory.symbols.reader"]
        finished = None
        async with self._readers:
            with anyio.move_on_after(_TIMEOUT_S):
                finished = await anyio.run_process(
                    command, input=msgspec.json.encode(query), check=False, cwd="/"
                )
        if finished is None or finished.returncode:
            reason = f"it took over {_TIMEOUT_S} seconds"
            if finished:
                reason = f"the reader ended with status {finished.returncode}"
            hint = "Name a smaller folder, or leave generated files out in .gitignore."
            raise HarnessError(ErrorCode.BLOCKED, f"The code could not be read: {reason}.", hint)
        answer = msgspec.json.decode(finished.stdout, type=Answer)
        if answer.refusal:
            raise HarnessError(answer.refusal.code, answer.refusal.message, answer.refusal.hint)
        return msgspec.json.decode(answer.result, type=result)


def _resolve(place: Place, written: str) -> tuple[str, str]:
    """Return the work tree's root and a path inside it, with links followed. Does blocking I/O."""
    root = os.path.realpath(place.root)
    path = os.path.realpath(os.path.join(place.cwd, written))
    if not Path(path).is_relative_to(root):
        message = f"{written} is outside this project."
        raise HarnessError(ErrorCode.FORBIDDEN, message, "Name a file or a folder inside it.")
    if sources.is_more_than_a_project(root):
        message = f"{root} holds more than a project."
        raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Go to the project's own folder.")
    return root, path
