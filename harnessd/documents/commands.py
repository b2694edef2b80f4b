"""What is done to a document between rounds: making one, checking it, its backlog, and moving its parts."""

import json
import uuid
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from datetime import date
from pathlib import Path

import msgspec

from harness_protocol.documents import BacklogItem, Created, Diagnosis, NewDocument
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.documents import cycles, item_runs
from harnessd.documents.document_io import DocumentIO, reporting_malformed
from harnessd.documents.item_runs import ItemOfRun
from harnessd.documents.rounds import Rounds
from harnessd.documents.text import items, lines, moving
from harnessd.documents.text.structure import Document, Malformed
from harnessd.runs.state import records
from harnessd.store.transaction import Reader, Transaction
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease

_STATUSES = {items.OPEN: "open", items.GATED: "gated", items.FINISHED: "done"}
_STANDING = {
    "open": (
        "A preflight has had no response yet.",
        "Answer it with `hctl doc finalize {0}`, or `hctl doc send {0}`.",
    ),
    "stored": (
        "A response is stored, and is not in the document yet.",
        "`hctl doc preflight {0}` puts it in.",
    ),
    "written": (
        "A response is in the document, and is not committed yet.",
        "`hctl doc preflight {0}` commits it.",
    ),
    "undoing": ("An undo was cut short.", "`hctl doc preflight {0}` finishes it."),
}


async def create(document_io: DocumentIO, path: Path, call: NewDocument) -> Created:
    session = str(uuid.uuid4())
    fields = {"agent_doc_session": session, "agent_doc_format": "inline" if call.inline else "template"}
    fields |= {
        key: json.dumps(value) for key, value in (("agent", call.agent), ("model", call.model)) if value
    }
    boundary = f"<!-- agent:boundary:{session[:8]} -->"
    talk = (
        ["## User", ""]
        if call.inline
        else ["<!-- agent:exchange -->", boundary, "", "<!-- /agent:exchange -->"]
    )
    title = " ".join((call.title or path.stem).split())
    text = ["---", *(f"{key}: {value}" for key, value in fields.items()), "---", "", f"# {title}", "", *talk]
    text += [] if call.inline else ["", "## Backlog", "", "<!-- agent:backlog -->", "<!-- /agent:backlog -->"]

    def write() -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "x", encoding="utf-8") as file:
                file.write(lines.joined(text))
        except FileExistsError:
            raise HarnessError(
                ErrorCode.CONFLICT, f"{path} exists already.", "Choose another name."
            ) from None
        except (PermissionError, NotADirectoryError) as error:
            raise HarnessError(
                ErrorCode.CONFLICT, f"{path} cannot be made: {error.strerror}.", "Choose another folder."
            ) from None

    def begin_document(db: Transaction) -> None:
        # Those of a file that once had this name.
        db.execute("DELETE FROM cycles WHERE path = ?", path)
        cycles.update(db, path, "baseline", Document(text))

    async with document_io.services.locks.hold(path):
        await document_io.work(write)
        await document_io.services.store.write(begin_document)
    return Created(path=str(path), session=session)


async def check(document_io: DocumentIO, path: Path) -> Diagnosis:
    def read(db: Reader) -> Diagnosis:
        cycle = next((each for each in cycles.of(db, path) if each.state != "abandoned"), None)
        sql = "SELECT id, problem, text FROM responses WHERE path = ? ORDER BY id DESC LIMIT 1"
        _, refusal, response = next(iter(db.rows(sql, path)), (None, None, None))
        problem, hint = _STANDING.get(cycle.state if cycle else "", (None, None))
        return Diagnosis(
            is_sound=not problem,
            cycle=cycle.id if cycle else None,
            state=cycle.state if cycle else "none",
            problem=f"{problem} The last try: {refusal}" if problem and refusal else problem,
            hint=hint and hint.format(path),
            response=response,
            editor=", ".join(editors) or None,
            pane=db.value("SELECT pane FROM panes WHERE path = ?", path),
        )

    editors = [editor.name for editor in document_io.editors.present(path)]
    found = await document_io.services.store.read(read)
    try:
        await Rounds(document_io, path, {}).look()
    except HarnessError as error:
        if found.cycle is None and error.code == ErrorCode.NOT_FOUND:
            raise
        found.is_sound, found.problem = False, f"{error.message} {found.problem or ''}".strip()
        found.hint = f"{error.hint} {found.hint or ''}".strip()
    return found


async def _edit(document_io: DocumentIO, path: Path, change: Callable[[Document], Document]) -> Document:
    """It goes into the baseline too, so that it is not taken for a prompt. The caller holds the lock."""

    def of_a_session(document: Document) -> Document:
        _ = document.talk
        return change(document)

    def edit_baseline(db: Transaction) -> None:
        with suppress(Malformed):
            if before := cycles.baseline(db, path):
                cycles.update(db, path, "baseline", change(before))

    with reporting_malformed(path, "Nothing was changed."):
        made = (await document_io.change(path, of_a_session)).document
    await document_io.services.store.write(edit_baseline)
    return made


async def change_item(document_io: DocumentIO, path: Path, action: str, item: str) -> BacklogItem:
    today, text = date.fromtimestamp(document_io.services.clock.wall()).isoformat(), " ".join(item.split())
    if not text:
        raise HarnessError(ErrorCode.INVALID_PARAMS, "The item is empty.", "Say what is to be done.")

    def change(document: Document) -> Document:
        if action == "add":
            return items.added(document, text)[0]
        return items.marked(document, text, items.GATED if action == "gate" else items.FINISHED, today)

    async with document_io.services.locks.hold(path):
        made = await _edit(document_io, path, change)
    found = items.find(made, items.added(made, text)[1] if action == "add" else text)
    return BacklogItem(id=str(found.id), status=_STATUSES[found.mark], text=found.text)


async def task_of(document_io: DocumentIO, path: Path, item_id: str) -> tuple[str, ItemOfRun]:
    """The task, and what the run keeps of its item."""
    document = (await document_io.read(path)).document
    with reporting_malformed(path, "An item gets its id from `hctl doc item add`, or in the next round."):
        item = items.find(document, item_id)
    if item.home == items.DONE:
        raise HarnessError(ErrorCode.CONFLICT, f"The item #{item.id} is done.", "Add it again, if it is not.")
    task = "\n".join([item.text, *(document.lines[n].strip() for n in item.place[1:])])
    return task, ItemOfRun(path, str(item.id))


async def finish_item(document_io: DocumentIO, job: Lease) -> Completion | None:
    """The outbox job that follows a run's proof."""
    run_id = msgspec.json.decode(job.payload, type=str)
    item = await document_io.services.store.read(lambda db: item_runs.item_of(db, run_id))
    if item is None:
        return None
    path, item_id = str(item.path), item.item_id
    summary = f"Marked #{item_id} as done, in {path}"
    try:
        await change_item(document_io, Path(path), "done", item_id)
    except HarnessError as error:
        if error.code == ErrorCode.BUSY:
            raise
        summary = f"The item #{item_id} was not marked as done. {error.message}"
    return lambda db: records.record_event(db, run_id, "item.finished", summary, path=path, item=item_id)


async def move(document_io: DocumentIO, path: Path, name: str, target: Path) -> int:
    """It is added there before it goes here, so that a crash loses nothing."""
    if path == target:
        raise HarnessError(ErrorCode.INVALID_PARAMS, "Both are the same document.", "Name another.")
    async with AsyncExitStack() as stack:
        for each in sorted((path, target)):
            await stack.enter_async_context(document_io.services.locks.hold(each))
        name = name.strip().lower()
        _, source, found = await Rounds(document_io, path, {}).look()
        with reporting_malformed(path, "Nothing was moved."):
            moved = moving.content(source, name, found.prompts)
        if moved:
            await _edit(
                document_io,
                target,
                lambda document: moving.given(document, name, moved, is_inline=source.is_inline),
            )
            await _edit(document_io, path, lambda document: moving.taken(document, name, moved))
    return len(moved)
