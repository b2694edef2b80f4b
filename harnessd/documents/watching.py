"""Carries out `hctl doc watch`: does a round whenever a saved edit has settled."""

from collections.abc import Callable

import anyio

from harness_protocol.documents import Happening, WatchDocument
from harness_protocol.errors import HarnessError
from harnessd.documents.document_io import fingerprint, reporting_malformed
from harnessd.documents.rounds import Rounds
from harnessd.documents.sending import DocumentSender
from harnessd.work.waiting import Signal


async def watch(
    sender: DocumentSender, rounds: Rounds, call: WatchDocument, report: Callable[[Happening], None]
) -> None:
    """Answer each save until this is cancelled."""
    from watchfiles import awatch

    saved = Signal()
    stop = anyio.Event()
    # The fingerprint of the last round. One that fails, or answers nothing, is not paid for again.
    tried = None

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

    # Raises at once if this is no session document.
    await rounds.document_io.compare(rounds.path)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(notice_saves)
        report(Happening(kind="watching", text=f"Watching {rounds.path}"))
        try:
            while True:
                next_save = saved.upcoming()
                with anyio.move_on_after(call.settle_s):
                    await next_save.wait()
                    continue
                try:
                    due = await _fingerprint_if_due(rounds)
                    if due is not None and due != tried:
                        tried = due
                        await _do_round(sender, rounds, call, report)
                except HarnessError as error:
                    report(Happening(kind="failed", text=f"{error.message} {error.hint}"))
                await next_save.wait()
        finally:
            # Cancellation alone does not reach the thread that watches.
            stop.set()


async def _fingerprint_if_due(rounds: Rounds) -> str | None:
    """The document's fingerprint, unless the user is still typing or has just undone a response."""
    path = rounds.path
    copy = await rounds.document_io.read(path)
    with reporting_malformed(path):
        present = await rounds.document_io.on_worker(lambda: fingerprint(copy.document))
    # The column `rested` holds the fingerprint of a save that is not to be answered.
    ignored_save = await rounds.store.read(
        lambda db: db.value("SELECT rested FROM documents WHERE path = ?", path)
    )
    if copy.is_unsaved or present == ignored_save:
        return None
    return present


async def _do_round(
    sender: DocumentSender, rounds: Rounds, call: WatchDocument, report: Callable[[Happening], None]
) -> None:
    sent = await sender.send(
        rounds, call.agent, call.model, lambda text: report(Happening(kind="output", text=text))
    )
    if not sent.outcome:
        return
    summary = "Answered."
    if sent.outcome.commit:
        summary = f"Answered, and committed as {sent.outcome.commit[:8]}."
    report(Happening(kind="answered", text=" ".join([summary, *sent.outcome.warnings])))
