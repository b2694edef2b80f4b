"""Keeps memories in step with the hosts' own files, each time that those are imported.

A note is known by a digest of its text and paths, so one that several files hold is one memory. A note that was
reworded revises its memory, and one that is gone ends it. A memory that someone has changed here is theirs, and stays.
"""

import difflib
import hashlib
import secrets
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from harness_protocol import capture
from harness_protocol.memories import ImportedFromHosts, Revision, Scope
from harnessd.clock import rfc3339
from harnessd.memory import memories
from harnessd.projects import project_records
from harnessd.registry import host_notes
from harnessd.registry.host_notes import HostFile
from harnessd.store.transaction import Reader, Transaction, as_json

# The `via` of every revision that is written here.
VIA = "host-file"
_REWORDED_ABOVE = 0.6
_MAX_COMPARED = 50
_MAX_GLOBS = 200


@dataclass
class Note:
    """A note, and the files that hold it."""

    text: str
    globs: list[str]
    files: list[HostFile] = field(default_factory=list)


class _Imported(NamedTuple):
    """What the last import made of a note. `number` is 0 if that memory has been forgotten."""

    memory_id: str
    number: int
    paths: set[str]


def collect_notes(files: Sequence[HostFile]) -> dict[Scope, dict[int, Note]]:
    """Redact the files' notes, and return them by scope and digest. Pure."""
    notes: dict[Scope, dict[int, Note]] = {"project": {}, "personal": {}}
    for file in files:
        for text in filter(None, map(capture.cleaned, host_notes.split(capture.without_private(file.text)))):
            globs = list(file.globs[:_MAX_GLOBS])
            notes[file.scope].setdefault(_digest(text, globs), Note(text, globs)).files.append(file)
    return notes


def follow(
    db: Transaction, project_key: str, notes: dict[Scope, dict[int, Note]], unread: dict[str, str]
) -> ImportedFromHosts:
    """Bring the memories up to date. Those of a file that could not be read stay as they are."""
    outcomes: Counter[str] = Counter()
    files: Counter[str] = Counter()
    for scope, of_scope in notes.items():
        owner = project_records.ensure_id(db, project_key if scope == "project" else project_records.PERSONAL)
        outcomes.update(_follow_owner(db, owner, of_scope, unread))
        for note in of_scope.values():
            files.update({project_records.storable(file.path) for file in note.files})
    return ImportedFromHosts(**outcomes, files=dict(files), unread=unread)


def _follow_owner(db: Transaction, owner: int, notes: dict[int, Note], unread: Collection[str]) -> list[str]:
    """Follow the notes of one project, or the personal ones. Return what became of each."""
    outcomes = []
    earlier = _list_imported(db, owner)
    gone = {
        digest: imported
        for digest, imported in earlier.items()
        if digest not in notes and imported.paths.isdisjoint(unread)
    }
    for digest, note in notes.items():
        imported = earlier.get(digest)
        if imported is None:
            imported = _take_reworded(db, note, gone) or _find_or_create(db, owner, note)
        outcomes.append(_update(db, imported.number, note) if imported.number else "forgotten")
        sql = "DELETE FROM host_notes WHERE project = ? AND (digest = ? OR memory_id = ?)"
        db.execute(sql, owner, digest, imported.memory_id)
        for file in note.files:
            names = map(project_records.storable, (file.path, file.root))
            row = owner, *names, digest, imported.memory_id, " ".join(file.loaded_by)
            db.execute("INSERT OR IGNORE INTO host_notes VALUES (?, ?, ?, ?, ?, ?)", *row)
    for imported in gone.values():
        if (
            imported.number
            and _is_ours(db, imported.number)
            and not memories.latest(db, imported.number).expires_at
        ):
            _revise(db, imported.number, f"It is no longer in {min(imported.paths)}", expires_at=db.now)
            outcomes.append("ended")
    return outcomes


def _list_imported(db: Reader, owner: int) -> dict[int, _Imported]:
    sql = """SELECT digest, memory_id, coalesce(number, 0), path FROM host_notes n
        LEFT JOIN memories m ON m.project = n.project AND m.id = n.memory_id WHERE n.project = ?"""
    found: dict[int, _Imported] = {}
    for digest, memory_id, number, path in db.rows(sql, owner):
        found.setdefault(digest, _Imported(memory_id, number, set())).paths.add(path)
    return found


def _take_reworded(db: Reader, note: Note, gone: dict[int, _Imported]) -> _Imported | None:
    """Find the note that is gone from the same file and is most like this one, and take it out of `gone`."""
    paths = {file.path for file in note.files}
    candidates = [digest for digest, imported in gone.items() if imported.number and imported.paths & paths]
    likeness = {}
    for digest in candidates[-_MAX_COMPARED:]:
        if _is_ours(db, gone[digest].number):
            old = memories.latest(db, gone[digest].number).text
            likeness[digest] = difflib.SequenceMatcher(None, old.split(), note.text.split()).ratio()
    best = max(likeness, key=likeness.__getitem__, default=None)
    if best is None or likeness[best] < _REWORDED_ABOVE:
        return None
    return gone.pop(best)


def _find_or_create(db: Transaction, owner: int, note: Note) -> _Imported:
    """A memory may have this text already, as after an import of another machine's export."""
    number = memories.with_text(db, owner, note.text, note.globs)
    number = number or memories.create(db, owner, secrets.token_hex(6), None)
    return _Imported(memories.id_of(db, number), number, set())


def _update(db: Transaction, number: int, note: Note) -> str:
    """Make a memory say what its note does. Return which count of the result that adds to."""
    reason = f"From {project_records.storable(note.files[0].path)}"[:1000]
    if not memories.history(db, number):
        # Under its file's time, so that it does not pass for later than what was said since.
        at = rfc3339(max(0, min(db.wall_time, *(file.changed_at for file in note.files))))
        first = Revision(
            id=secrets.token_hex(8),
            action="add",
            text=note.text,
            paths=note.globs,
            protected=False,
            by=db.origin.actor,
            via=VIA,
            reason=reason,
            at=at,
        )
        memories.merge(db, number, [first])
        return "added"
    present = memories.latest(db, number)
    is_same = (present.text, present.paths, present.expires_at) == (note.text, note.globs, None)
    if is_same or not _is_ours(db, number):
        return "unchanged"
    _revise(db, number, reason, text=note.text, paths=note.globs, expires_at=None)
    return "updated"


def _revise(db: Transaction, number: int, reason: str, **changes: object) -> None:
    memories.revise(db, number, "edit", reason[:1000], **changes)
    sql = "UPDATE revisions SET via = ? WHERE memory = ?2 AND id = (SELECT latest FROM memories WHERE number = ?2)"
    db.execute(sql, VIA, number)


def _is_ours(db: Reader, number: int) -> bool:
    """Whether nobody has edited a memory since an import last wrote it. Protecting it is no edit."""
    edits = [
        revision for revision in memories.history(db, number) if revision.action not in ("protect", "release")
    ]
    return bool(edits) and edits[-1].via == VIA


def _digest(text: str, globs: list[str]) -> int:
    content = as_json([" ".join(text.split()), globs]).encode()
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)
