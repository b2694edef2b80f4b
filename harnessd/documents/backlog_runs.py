"""Makes a batch of the backlog of a session document. Its conversation may have lists too, which are no tasks."""

from dataclasses import replace
from pathlib import Path

from harness_protocol import user_text
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.clock import Clock
from harnessd.documents import commands, item_runs
from harnessd.documents.document_io import DocumentIO
from harnessd.documents.item_runs import ItemOfRun
from harnessd.documents.text import items, lines
from harnessd.documents.text.structure import Document, Malformed
from harnessd.runs.commands.batch import BatchRequest
from harnessd.store.transaction import Reader, Transaction
from harnessd.workflow.batch_file import ListItem


def is_a_session_document(text: str) -> bool:
    document = Document(lines.split(user_text.without_bom(text).replace("\r\n", "\n")))
    try:
        return "agent_doc_session" in document.fields or document.component(items.BACKLOG) is not None
    except Malformed:
        # It has the markers of one, and reading its backlog will say what is wrong with them.
        return True


async def with_backlog(document_io: DocumentIO, clock: Clock, request: BatchRequest) -> BatchRequest:
    """The request with the open items of its document, each of which is marked as done when its run lands."""
    if request.path is None:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "This is a session document, whose items are marked as they land, so it cannot come from stdin.",
            "Name its file.",
        )
    path = Path(request.path)
    is_dry_run = request.common.choices.mode == "dry-run"
    document, backlog = await commands.open_items(document_io, clock, path, is_dry_run=is_dry_run)
    if not backlog:
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"The backlog of {path} has no open item.",
            f'Add one: hctl doc item add {path} "TASK"',
        )
    links = [ItemOfRun(path, str(item.id)) for item in backlog]

    def find_started(db: Reader) -> dict[int, str]:
        found = {index: item_runs.live_run_of(db, link) for index, link in enumerate(links)}
        return {index: run_id for index, run_id in found.items() if run_id}

    def link_item(db: Transaction, index: int, run_id: str) -> None:
        item_runs.link(db, run_id, links[index])

    return replace(
        request,
        items=[ListItem(items.as_task(document, item), item.place.start + 1) for item in backlog],
        started=await document_io.store.read(find_started),
        on_creation=link_item,
    )
