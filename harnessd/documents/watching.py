"""Does a round whenever a saved edit has settled."""

from collections.abc import Callable

import anyio

from harness_protocol.documents import Happening, WatchDocument
from harness_protocol.errors import HarnessError
from harnessd.documents import sending
from harnessd.documents.document_io import fingerprint, reporting_malformed
from harnessd.documents.rounds import Rounds
from harnessd.work.waiting import Signal


async def watch(rounds: Rounds, call: WatchDocument, tell: Callable[[Happening], None]) -> None:
    from watchfiles import awatch

    saved, stop, tried = Signal(), anyio.Event(), None

    async def notice_saves() -> None:
        # The folder, since many editors save by renaming another file over this one.
        async for _ in awatch(
            rounds.path.parent,
            watch_filter=lambda _, path: path == str(rounds.path),
            recursive=False,
            stop_event=stop,
            rust_timeout=0,
            debounce=50,
        ):
            saved.fire()

    await rounds.look()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(notice_saves)
        tell(Happening(kind="watching", text=f"Watching {rounds.path}"))
        try:
            while True:
                again = saved.upcoming()
                with anyio.move_on_after(call.settle_s):
                    await again.wait()
                    continue
                try:
                    if (now := await _if_due(rounds)) not in (None, tried):
                        # One that fails, or answers nothing, is not paid for again until the document changes.
                        tried = now
                        await _round(rounds, call, tell)
                except HarnessError as error:
                    tell(Happening(kind="failed", text=f"{error.message} {error.hint}"))
                await again.wait()
        finally:
            # Cancellation alone does not reach the thread that watches.
            stop.set()


async def _if_due(rounds: Rounds) -> str | None:
    """The document's fingerprint, unless the user is still typing or has just undone a response."""
    document_io, path = rounds.document_io, rounds.path
    reading = await document_io.read(path)
    with reporting_malformed(path):
        now = await document_io.work(lambda: fingerprint(reading.document))
    rested = await document_io.services.store.read(
        lambda db: db.value("SELECT rested FROM documents WHERE path = ?", path)
    )
    return None if reading.is_unsaved or now == rested else now


async def _round(rounds: Rounds, call: WatchDocument, tell: Callable[[Happening], None]) -> None:
    sent = await sending.send(
        rounds, call.agent, call.model, lambda text: tell(Happening(kind="output", text=text))
    )
    if outcome := sent.outcome:
        committed = f", and committed as {outcome.commit[:8]}" if outcome.commit else ""
        tell(Happening(kind="answered", text=" ".join([f"Answered{committed}.", *outcome.warnings])))
