"""Masks texts in the rows of a database: the live one, or a backup of any schema.

Tables and columns are read from the database, so one that is added later is covered too.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from harness_protocol.events import digest
from harness_protocol.redaction import NAME_FIELDS, REDACTED
from harnessd.store.transaction import Reader, Transaction

# People and agents choose these, so they can hold a secret. Two of them must not become one.
_CHOSEN_NAMES = frozenset(["topic", "folded_topic", "thread", "threads", "origin_thread", "threads.name"])
# These are never masked: rows are looked up by them, or they hold one of a few fixed words.
_STRUCTURAL = (NAME_FIELDS - _CHOSEN_NAMES) | frozenset(
    """action arm assurance at base_parent base_tree basis branch_name candidacy consumer created_at cycle
    decided_at effect eval expires_at failure first_run git_dir hash host key landing latest loaded_by mark
    memory_id merged_commit merged_head merged_tree mode params_digest partition proposal purpose recheck
    resume_state retry_of role run runtime said_as scope slot source started_at takeover_tree time type
    updated_at""".split()
)
# These hold plain text, even if it looks like JSON.
_PLAIN_TEXT = frozenset(["after", "answer", "baseline", "before", "seen", "text"])
# These hold what a tool or an agent made up, in which a field called `path` is nothing of ours.
_FREE_FORM = frozenset(["messages.tool_calls", "phases.output"])


class Cell(NamedTuple):
    """One column of one row."""

    table: str
    column: str
    key: dict[str, object]


@dataclass
class MaskedRows:
    """What masking has changed."""

    rows: int = 0
    # The threads' ids and the memories' numbers, by project. Their indexes are now out of date.
    threads: dict[int, set[int]] = field(default_factory=dict)
    memories: dict[int, set[int]] = field(default_factory=dict)


class Masking:
    """Replaces each of `forms`. In a chosen name the mask holds `tag`, which keeps that name apart from others."""

    def __init__(self, forms: Sequence[str], tag: str) -> None:
        self.forms = sorted(forms, key=len, reverse=True)
        self._name_mask = f"[redacted-{tag}]"

    def text(self, text: str, mask: str = REDACTED) -> str:
        for form in self.forms:
            text = text.replace(form, mask)
        return text

    def column(self, table: str, column: str, stored: str) -> str:
        """Mask the value of one column, in the way that suits what the column holds."""
        if column in _CHOSEN_NAMES or f"{table}.{column}" in _CHOSEN_NAMES:
            if column == "folded_topic":
                for form in self.forms:
                    stored = stored.replace(form.casefold(), self._name_mask)
            return self.text(stored, self._name_mask)
        if column in _STRUCTURAL:
            return stored
        if column in _PLAIN_TEXT or not stored.startswith(("[", "{", '"')):
            return self.text(stored)
        try:
            value = json.loads(stored)
        except ValueError:
            return self.text(stored)
        masked = self._json(value, "", is_ours=f"{table}.{column}" not in _FREE_FORM)
        if masked == value:
            return stored
        if table == "imported_runs":
            _reseal(value, masked)
        return json.dumps(masked, ensure_ascii=False, separators=(",", ":"))

    def _json(self, value: Any, name: str, *, is_ours: bool) -> Any:
        """Mask the strings in the JSON field `name`. Only in JSON that `is_ours` are structural fields spared."""
        if isinstance(value, list):
            return [self._json(item, name, is_ours=is_ours) for item in value]
        if isinstance(value, dict):
            return {key: self._json(item, key, is_ours=is_ours) for key, item in value.items()}
        if not isinstance(value, str) or (is_ours and name in _STRUCTURAL):
            return value
        return self.text(value, self._name_mask if name in _CHOSEN_NAMES else REDACTED)


def find(db: Reader, masking: Masking, spared: Collection[str] = ()) -> list[Cell]:
    """List the cells that hold any of the texts, in every table but the `spared`. It reads them all."""
    cells = []
    for table, column in _text_columns(db):
        if table in spared or (table == "events" and column != "payload"):
            continue
        primary_key = [
            row["name"] for row in db.rows("SELECT name FROM pragma_table_info(?) WHERE pk", table)
        ]
        key_columns = primary_key or ["rowid"]
        condition, forms = _holding(column, masking.forms)
        for key in db.rows(f'SELECT {", ".join(key_columns)} FROM "{table}" WHERE {condition}', *forms):
            cells.append(Cell(table, column, dict(zip(key_columns, key, strict=True))))
    return cells


def mask(db: Transaction, masking: Masking, cells: Sequence[Cell]) -> MaskedRows:
    """Mask cells that `find` has listed. An event loses its whole payload, which its hash counts only by digest."""
    changes = MaskedRows()
    # A key may be masked too, and the row's other cells are found by it.
    for table, column, key in sorted(cells, key=lambda cell: cell.column in cell.key):
        this_row = " AND ".join(f'"{name}" = ?' for name in key)
        for row in db.rows(f'SELECT * FROM "{table}" WHERE {this_row} AND "{column}" NOTNULL', *key.values()):
            masked = None if table == "events" else masking.column(table, column, row[column])
            if masked == row[column]:
                continue
            with _without_triggers(db, table):
                # Two rules or cached results can differ only in the secret.
                sql = f'UPDATE OR IGNORE "{table}" SET "{column}" = ? WHERE {this_row}'
                db.execute(sql, masked, *key.values())
            changes.rows += 1
            _invalidate_derived(db, changes, table, dict(row))
    return changes


def columns_holding(db: Reader, forms: Sequence[str]) -> list[str]:
    """List the columns, as TABLE.COLUMN, in which any of these texts is still found."""
    found = []
    for table, column in _text_columns(db):
        condition, values = _holding(column, forms)
        if db.value(f'SELECT 1 FROM "{table}" WHERE {condition} LIMIT 1', *values):
            found.append(f"{table}.{column}")
    return found


def _text_columns(db: Reader) -> list[tuple[str, str]]:
    sql = """SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c
        WHERE t.type = 'table' AND c.type = 'TEXT'"""
    return [(table, column) for table, column in db.rows(sql)]


def _holding(column: str, forms: Sequence[str]) -> tuple[str, list[str]]:
    """Return the SQL condition that a column holds one of these texts, and its parameters."""
    values = [form.casefold() if column == "folded_topic" else form for form in forms]
    return " OR ".join([f'instr("{column}", ?)'] * len(values)), values


@contextmanager
def _without_triggers(db: Transaction, table: str) -> Iterator[None]:
    """Lift the trigger that keeps artifacts from being overwritten.

    A failure undoes the whole write, and so puts the trigger back.
    """
    triggers = []
    if table == "artifacts":
        triggers = db.rows(
            "SELECT name, sql FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ?", table
        )
    for name, _ in triggers:
        db.execute(f'DROP TRIGGER "{name}"')
    yield
    for _, definition in triggers:
        db.execute(definition)


def _invalidate_derived(db: Transaction, changes: MaskedRows, table: str, row: dict[str, Any]) -> None:
    """Note the index that a masked row is in, or empty the event that vouches for it."""
    if table in ("messages", "threads"):
        changes.threads.setdefault(row["project"], set()).add(row.get("thread", row["id"]))
    elif table in ("memories", "revisions"):
        number = row["number"] if table == "memories" else row["memory"]
        project = db.value("SELECT project FROM memories WHERE number = ?", number)
        changes.memories.setdefault(project, set()).add(number)
    elif table == "artifacts":
        # It keeps its digest, so that nothing made from it goes stale. Its event must no longer vouch for it.
        db.execute(
            """UPDATE events SET payload = NULL WHERE run = ? AND type = 'artifact.saved'
            AND json_extract(payload, '$.envelope.name') = ? AND json_extract(payload, '$.envelope.revision') = ?""",
            *(row["run"], row["name"], row["revision"]),
        )


def _reseal(original: dict[str, Any], masked: dict[str, Any]) -> None:
    """Make an imported snapshot what its own daemon would export after the same erasure."""
    for before, after in zip(original["events"], masked["events"], strict=True):
        if before != after:
            after.update(before, payload=None)
    saves = [event for event in masked["events"] if event["type"] == "artifact.saved"]
    for before, after, save in zip(original["artifacts"], masked["artifacts"], saves, strict=True):
        if before != after:
            save["payload"] = None
    masked["digest"] = digest({key: value for key, value in masked.items() if key != "digest"})
