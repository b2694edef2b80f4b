"""A run as one file that proves its own history, and the ones that were imported."""

from typing import Any

import msgspec
from msgspec import structs

from harness_protocol.artifacts import Envelope
from harness_protocol.delivery import (
    MAX_SNAPSHOT_BYTES,
    SNAPSHOT_FORMAT,
    SNAPSHOT_VERSION,
    Imported,
    RunExport,
)
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import digest, first_broken_link
from harness_protocol.redaction import redact_json
from harness_protocol.runs import Run
from harnessd.runs.services import Services
from harnessd.runs.state import artifacts, records
from harnessd.runs.state.artifacts import Content
from harnessd.store import events
from harnessd.store.transaction import Reader, Transaction, Verbatim

_MAX_EVENTS = 50_000


async def export(services: Services, run_id: str) -> dict[str, Any]:
    run = await services.run_views.show(run_id)

    def read(db: Reader) -> dict[str, Any]:
        # The run may have gone on since it was described.
        history = [
            each for each in events.page(db, events.Scope(run_id), 0, _MAX_EVENTS) if each.id <= run.cursor
        ]
        latest = {head.name: head.revision for head in run.artifacts}
        saved = [
            each for each in artifacts.revisions(db, run_id) if each.revision <= latest.get(each.name, 0)
        ]
        body = {
            "format": SNAPSHOT_FORMAT,
            "version": SNAPSHOT_VERSION,
            "run": redact_json(msgspec.to_builtins(run)),
            "artifacts": msgspec.to_builtins(saved),
            "events": msgspec.to_builtins(history),
        }
        if history[-1].id != run.cursor or len(msgspec.json.encode(body)) > MAX_SNAPSHOT_BYTES:
            most = f"{MAX_SNAPSHOT_BYTES >> 20} MiB or {_MAX_EVENTS:,} events"
            message = f"The snapshot of run {run_id} would be over {most}."
            raise HarnessError(
                ErrorCode.TOO_LARGE, message, f"Save its events with `hctl events {run_id} --json`."
            )
        return body | {"digest": digest(body)}

    return await services.store.read(read)


def verified(document: dict[str, Any]) -> RunExport:
    """Pure."""
    if document.get("format") != SNAPSHOT_FORMAT:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "This is not a run's snapshot.", "Use a file that `hctl export` wrote."
        )
    if document.get("version") != SNAPSHOT_VERSION:
        message = f"This snapshot has version {str(document.get('version'))[:20]}, which is unknown here."
        raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Upgrade harnessd.")
    try:
        snapshot = msgspec.convert(document, RunExport)
        fault = _fault(snapshot)
    except msgspec.ValidationError as error:
        fault = str(error)
    if not fault and document["digest"] != digest(
        {key: document[key] for key in document if key != "digest"}
    ):
        fault = "its digest does not match its content"
    if fault:
        message = f"The snapshot has been altered: {fault}. Nothing was imported."
        raise HarnessError(ErrorCode.CHECKS_FAILED, message, "Export it again, and leave the file as it is.")
    return snapshot


def _fault(snapshot: RunExport) -> str | None:
    run, history = snapshot.run, snapshot.events
    if broken := first_broken_link(history):
        return f"its event chain breaks at event {broken.id}"
    if not history or history[-1].id != run.cursor or any(event.run != run.id for event in history):
        return "its events are not all those of its run"

    def payloads(event_type: str) -> list[dict[str, Any] | None]:
        """None stands for one that `hctl erase` removed, and that can confirm nothing."""
        return [event.payload for event in history if event.type == event_type]

    changes, saves = payloads("run.state_changed"), payloads("artifact.saved")
    if not changes or (changes[-1] is not None and changes[-1].get("state") != run.state):
        return "its events do not lead to its state"
    if len(saves) != len(snapshot.artifacts):
        return "its artifacts are not those that its events record"
    for artifact, saved in zip(snapshot.artifacts, saves, strict=True):
        if saved is None:
            continue
        if Content(artifact.kind, artifact.text, artifact.data).digest != artifact.digest:
            return f"revision {artifact.revision} of `{artifact.name}` does not match its digest"
        envelope = msgspec.convert(artifact, Envelope, from_attributes=True)
        if envelope != msgspec.convert(saved.get("envelope"), Envelope):
            return "its artifacts are not those that its events record"
    return None


def keep(db: Transaction, document: dict[str, Any], snapshot: RunExport, *, dry_run: bool) -> Imported:
    """A run that this daemon has itself is only verified. A later snapshot replaces an earlier one."""
    run_id, hashes = snapshot.run.id, [event.hash for event in snapshot.events]
    is_local = bool(records.ids_with_prefix(db, run_id, 1))
    if is_local:
        is_known = is_consistent = bool(
            db.value("SELECT 1 FROM events WHERE run = ? AND hash = ?", run_id, hashes[-1])
        )
    else:
        earlier = find(db, run_id)
        known = [event.hash for event in msgspec.convert(earlier, RunExport).events] if earlier else []
        is_known, is_consistent = hashes[-1] in known, hashes[: len(known)] == known[: len(hashes)]
    if not is_consistent:
        message = f"A run {run_id} with another history is here already. Nothing was imported."
        raise HarnessError(ErrorCode.CONFLICT, message, f"See it with `hctl show {run_id}`.")
    if is_stored := not (is_known or dry_run):
        stored = Verbatim(msgspec.json.encode(document).decode())
        db.execute("INSERT OR REPLACE INTO imported_runs VALUES (?, ?)", run_id, stored)
    counts = {"events": len(hashes), "artifacts": len(snapshot.artifacts)}
    return Imported(run=run_id, head=hashes[-1], is_stored=is_stored, **counts)


def find(db: Reader, run: str | None) -> dict[str, Any] | None:
    """An imported snapshot, by a prefix that no run of this daemon's own has."""
    prefix = (run or "").strip().lower()
    if not prefix or records.ids_with_prefix(db, prefix, 1):
        return None
    rows = db.rows("SELECT snapshot FROM imported_runs WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2", prefix)
    return msgspec.json.decode(rows[0][0], type=dict[str, Any]) if len(rows) == 1 else None


def as_imported(run: Run) -> Run:
    """What another machine has checked proves nothing on this one."""
    hint = "This is an imported snapshot, which can only be read."
    return structs.replace(run, is_imported=True, outcome="unproved", worktree=None, hint=hint)
