"""Exports a run as one file, and verifies and stores such files when they are imported.

The file holds the run, its artifacts and its hash-chained events, so that any change to it can be detected.
"""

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
from harnessd.runs.state import artifacts, records
from harnessd.runs.state.artifacts import Content
from harnessd.runs.views.run_views import RunViews
from harnessd.store import events
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction, Verbatim

_MAX_EVENTS = 50_000


async def export(store: Store, run_views: RunViews, run_id: str) -> dict[str, Any]:
    """Build a run's export. Raises TOO_LARGE."""
    run = await run_views.show(run_id)
    return await store.read(lambda db: _build_export(db, run))


def _build_export(db: Reader, run: Run) -> dict[str, Any]:
    # The run may have gone on since it was described, so later events and revisions are left out.
    all_events = events.page(db, events.Scope(run.id), 0, _MAX_EVENTS)
    history = [event for event in all_events if event.id <= run.cursor]
    latest = {head.name: head.revision for head in run.artifacts}
    saved = [
        artifact
        for artifact in artifacts.revisions(db, run.id)
        if artifact.revision <= latest.get(artifact.name, 0)
    ]
    body = {
        "format": SNAPSHOT_FORMAT,
        "version": SNAPSHOT_VERSION,
        "run": redact_json(msgspec.to_builtins(run)),
        "artifacts": msgspec.to_builtins(saved),
        "events": msgspec.to_builtins(history),
    }
    if history[-1].id != run.cursor or len(msgspec.json.encode(body)) > MAX_SNAPSHOT_BYTES:
        limits = f"{MAX_SNAPSHOT_BYTES >> 20} MiB or {_MAX_EVENTS:,} events"
        message = f"The snapshot of run {run.id} would be over {limits}."
        raise HarnessError(
            ErrorCode.TOO_LARGE, message, f"Save its events with `hctl events {run.id} --json`."
        )
    return body | {"digest": digest(body)}


def verify(document: dict[str, Any]) -> RunExport:
    """Parse an export, and raise unless it is whole and unaltered. Pure."""
    if document.get("format") != SNAPSHOT_FORMAT:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "This is not a run's snapshot.", "Use a file that `hctl export` wrote."
        )
    if document.get("version") != SNAPSHOT_VERSION:
        message = f"This snapshot has version {str(document.get('version'))[:20]}, which is unknown here."
        raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Upgrade harnessd.")
    try:
        exported = msgspec.convert(document, RunExport)
        fault = _find_inconsistency(exported)
    except msgspec.ValidationError as error:
        fault = str(error)
    body = {key: value for key, value in document.items() if key != "digest"}
    if not fault and document["digest"] != digest(body):
        fault = "its digest does not match its content"
    if fault:
        message = f"The snapshot has been altered: {fault}. Nothing was imported."
        raise HarnessError(ErrorCode.CHECKS_FAILED, message, "Export it again, and leave the file as it is.")
    return exported


def _find_inconsistency(exported: RunExport) -> str | None:
    """Say where an export's run, events and artifacts disagree, if they do."""
    run = exported.run
    history = exported.events
    broken = first_broken_link(history)
    if broken:
        return f"its event chain breaks at event {broken.id}"
    if not history or history[-1].id != run.cursor or any(event.run != run.id for event in history):
        return "its events are not all those of its run"

    def payloads(event_type: str) -> list[dict[str, Any] | None]:
        """List the payloads of one type. None stands for one that `hctl erase` removed, which confirms nothing."""
        return [event.payload for event in history if event.type == event_type]

    changes = payloads("run.state_changed")
    saves = payloads("artifact.saved")
    if not changes or (changes[-1] is not None and changes[-1].get("state") != run.state):
        return "its events do not lead to its state"
    if len(saves) != len(exported.artifacts):
        return "its artifacts are not those that its events record"
    for artifact, saved in zip(exported.artifacts, saves, strict=True):
        if saved is None:
            continue
        if Content(artifact.kind, artifact.text, artifact.data).digest != artifact.digest:
            return f"revision {artifact.revision} of `{artifact.name}` does not match its digest"
        envelope = msgspec.convert(artifact, Envelope, from_attributes=True)
        if envelope != msgspec.convert(saved.get("envelope"), Envelope):
            return "its artifacts are not those that its events record"
    return None


def import_run(db: Transaction, document: dict[str, Any], exported: RunExport, *, dry_run: bool) -> Imported:
    """Store a verified export. A later one replaces an earlier one. A run of this daemon's own is only compared."""
    run_id = exported.run.id
    hashes = [event.hash for event in exported.events]
    if records.ids_with_prefix(db, run_id, 1):
        is_known = bool(db.value("SELECT 1 FROM events WHERE run = ? AND hash = ?", run_id, hashes[-1]))
        is_consistent = is_known
    else:
        known = _imported_hashes(db, run_id)
        is_known = hashes[-1] in known
        is_consistent = hashes[: len(known)] == known[: len(hashes)]
    if not is_consistent:
        message = f"A run {run_id} with another history is here already. Nothing was imported."
        raise HarnessError(ErrorCode.CONFLICT, message, f"See it with `hctl show {run_id}`.")
    is_stored = not (is_known or dry_run)
    if is_stored:
        stored = Verbatim(msgspec.json.encode(document).decode())
        db.execute("INSERT OR REPLACE INTO imported_runs VALUES (?, ?)", run_id, stored)
    return Imported(
        run=run_id,
        head=hashes[-1],
        is_stored=is_stored,
        events=len(hashes),
        artifacts=len(exported.artifacts),
    )


def _imported_hashes(db: Reader, run_id: str) -> list[str]:
    earlier = find_imported(db, run_id)
    if not earlier:
        return []
    return [event.hash for event in msgspec.convert(earlier, RunExport).events]


def find_imported(db: Reader, run: str | None) -> dict[str, Any] | None:
    """Find an imported run, by a prefix of its id that no run of this daemon's own has."""
    prefix = (run or "").strip().lower()
    if not prefix or records.ids_with_prefix(db, prefix, 1):
        return None
    rows = db.rows("SELECT snapshot FROM imported_runs WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2", prefix)
    if len(rows) != 1:
        return None
    return msgspec.json.decode(rows[0][0], type=dict[str, Any])


def as_imported(run: Run) -> Run:
    """Mark a run as imported and unproved. What another machine has checked proves nothing on this one."""
    hint = "This is an imported snapshot, which can only be read."
    return structs.replace(run, is_imported=True, outcome="unproved", worktree=None, hint=hint)
