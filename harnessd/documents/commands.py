"""The commands on a document between rounds: making one, checking it, its backlog, and moving its parts."""

import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from pathlib import Path

import msgspec

from harness_protocol.documents import BacklogItem, Created, Diagnosis, NewDocument
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.clock import Clock
from harnessd.documents import cycles, item_runs
from harnessd.documents.document_io import DocumentIO, reporting_malformed
from harnessd.documents.item_runs import ItemOfRun
from harnessd.documents.text import items, lines, moving
from harnessd.documents.text.structure import Document, Malformed
from harnessd.runs.state import records
from harnessd.store.transaction import Reader, Transaction
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease

_STATUSES = {items.OPEN: "open", items.GATED: "gated", items.FINISHED: "done"}
# The problem, and the next step, for each state in which a cycle is not over.
_PROBLEMS = {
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
    """Write an empty session document. An existing file is never replaced."""
    session = str(uuid.uuid4())
    text = _empty_document(call, call.title or path.stem, session)

    def begin_document(db: Transaction) -> None:
        # An earlier file with this name may have left cycles.
        db.execute("DELETE FROM cycles WHERE path = ?", path)
        cycles.update(db, path, "baseline", Document(text))

    async with document_io.lock(path):
        await document_io.on_worker(lambda: _write_new_file(path, text))
        await document_io.store.write(begin_document)
    return Created(path=str(path), session=session)


def _empty_document(call: NewDocument, title: str, session: str) -> list[str]:
    form = "inline" if call.inline else "template"
    text = ["---", f"agent_doc_session: {session}", f"agent_doc_format: {form}"]
    if call.agent:
        text.append(f"agent: {json.dumps(call.agent)}")
    if call.model:
        text.append(f"model: {json.dumps(call.model)}")
    text += ["---", "", f"# {' '.join(title.split())}", ""]
    if call.inline:
        return [*text, "## User", ""]
    text += [
        "<!-- agent:exchange -->",
        f"<!-- agent:boundary:{session[:8]} -->",
        "",
        "<!-- /agent:exchange -->",
    ]
    return [*text, "", "## Backlog", "", "<!-- agent:backlog -->", "<!-- /agent:backlog -->"]


def _write_new_file(path: Path, text: list[str]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "x", encoding="utf-8") as file:
            file.write(lines.joined(text))
    except FileExistsError:
        raise HarnessError(ErrorCode.CONFLICT, f"{path} exists already.", "Choose another name.") from None
    except (PermissionError, NotADirectoryError) as error:
        message = f"{path} cannot be made: {error.strerror}."
        raise HarnessError(ErrorCode.CONFLICT, message, "Choose another folder.") from None


async def check(document_io: DocumentIO, path: Path) -> Diagnosis:
    """Say what is wrong with a document or its last round, if anything is."""
    editors = ", ".join(editor.name for editor in document_io.editors.present(path))
    diagnosis = await document_io.store.read(lambda db: _diagnose_last_round(db, path, editors))
    try:
        await document_io.compare(path)
    except HarnessError as error:
        if diagnosis.cycle is None and error.code == ErrorCode.NOT_FOUND:
            raise
        diagnosis.is_sound = False
        diagnosis.problem = f"{error.message} {diagnosis.problem or ''}".strip()
        diagnosis.hint = f"{error.hint} {diagnosis.hint or ''}".strip()
    return diagnosis


def _diagnose_last_round(db: Reader, path: Path, editors: str) -> Diagnosis:
    cycle = cycles.latest(db, path)
    state = cycle.state if cycle else "none"
    rows = db.rows("SELECT problem, text FROM responses WHERE path = ? ORDER BY id DESC LIMIT 1", path)
    refusal = response = None
    if rows:
        refusal, response = rows[0]
    problem = hint = None
    if state in _PROBLEMS:
        problem, template = _PROBLEMS[state]
        hint = template.format(path)
        if refusal:
            problem += f" The last try: {refusal}"
    return Diagnosis(
        is_sound=not problem,
        cycle=cycle.id if cycle else None,
        state=state,
        problem=problem,
        hint=hint,
        response=response,
        editor=editors or None,
        pane=db.value("SELECT pane FROM panes WHERE path = ?", path),
    )


async def _edit(document_io: DocumentIO, path: Path, change: Callable[[Document], Document]) -> Document:
    """Change a document and its baseline alike, so that it is not taken for a prompt. The caller holds the lock."""

    def change_session_document(document: Document) -> Document:
        _ = document.conversation  # Raises unless it is a session document.
        return change(document)

    def edit_baseline(db: Transaction) -> None:
        with suppress(Malformed):
            baseline = cycles.baseline(db, path)
            if baseline:
                cycles.update(db, path, "baseline", change(baseline))

    with reporting_malformed(path, "Nothing was changed."):
        written = await document_io.change(path, change_session_document)
    await document_io.store.write(edit_baseline)
    return written.document


async def change_item(
    document_io: DocumentIO, clock: Clock, path: Path, action: str, item: str
) -> BacklogItem:
    """Add a backlog item with the text `item`, or mark the one with that id as gated or done."""
    today = date.fromtimestamp(clock.wall()).isoformat()
    item = " ".join(item.split())
    if not item:
        raise HarnessError(ErrorCode.INVALID_PARAMS, "The item is empty.", "Say what is to be done.")

    def change(document: Document) -> Document:
        if action == "add":
            return items.added(document, item)[0]
        mark = items.GATED if action == "gate" else items.FINISHED
        return items.marked(document, item, mark, today)

    async with document_io.lock(path):
        changed = await _edit(document_io, path, change)
    item_id = item
    if action == "add":
        # Adding it again changes nothing, and gives its id.
        _, item_id = items.added(changed, item)
    found = items.find(changed, item_id)
    return BacklogItem(id=str(found.id), status=_STATUSES[found.mark], text=found.text)


async def task_of(document_io: DocumentIO, path: Path, item_id: str) -> tuple[str, ItemOfRun]:
    """Return a backlog item as the task of a run, and what the run keeps of the item."""
    document = (await document_io.read(path)).document
    with reporting_malformed(path, "An item gets its id from `hctl doc item add`, or in the next round."):
        item = items.find(document, item_id)
    if item.home == items.DONE:
        raise HarnessError(ErrorCode.CONFLICT, f"The item #{item.id} is done.", "Add it again, if it is not.")
    return items.as_task(document, item), ItemOfRun(path, str(item.id))


async def open_items(
    document_io: DocumentIO, clock: Clock, path: Path, *, is_dry_run: bool
) -> tuple[Document, list[items.Item]]:
    """Return a document and the open items of its backlog. Those that lack an id are first given one."""
    today = date.fromtimestamp(clock.wall()).isoformat()

    def with_ids(document: Document) -> Document:
        unnamed = {document.lines[item.place.start] for item in items.still_open(document) if not item.id}
        return items.tidied(document, today, only=unnamed)

    async with document_io.lock(path):
        document = (await document_io.read(path)).document
        with reporting_malformed(path, "Nothing was queued."):
            if not is_dry_run and not all(item.id for item in items.still_open(document)):
                document = await _edit(document_io, path, with_ids)
            return document, items.still_open(document)


async def finish_item(document_io: DocumentIO, clock: Clock, job: Lease) -> Completion | None:
    """The outbox job that marks a backlog item as done, once its run has landed."""
    run_id = msgspec.json.decode(job.payload, type=str)
    item = await document_io.store.read(lambda db: item_runs.item_of(db, run_id))
    if item is None:
        return None
    summary = f"Marked #{item.item_id} as done, in {item.path}"
    try:
        await change_item(document_io, clock, item.path, "done", item.item_id)
    except HarnessError as error:
        if error.code == ErrorCode.BUSY:
            raise
        summary = f"The item #{item.item_id} was not marked as done. {error.message}"
    return lambda db: records.record_event(
        db, run_id, "item.finished", summary, path=str(item.path), item=item.item_id
    )


async def move(document_io: DocumentIO, path: Path, name: str, target: Path) -> int:
    """Move a component's content to another document, and count its lines.

    It is added there before it is removed here, so that a crash loses nothing.
    """
    if path == target:
        raise HarnessError(ErrorCode.INVALID_PARAMS, "Both are the same document.", "Name another.")
    name = name.strip().lower()
    # Always in the same order, so that two opposite moves cannot deadlock.
    first, second = sorted((path, target))
    async with document_io.lock(first), document_io.lock(second):
        _, source, changes = await document_io.compare(path)
        with reporting_malformed(path, "Nothing was moved."):
            moved = moving.content(source, name, changes.prompts)
        if moved:
            await _edit(
                document_io,
                target,
                lambda document: moving.given(document, name, moved, is_inline=source.is_inline),
            )
            await _edit(document_io, path, lambda document: moving.taken(document, name, moved))
    return len(moved)
