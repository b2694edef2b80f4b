"""A project's learned rules. They are worked out from its messages, and only the dropping of one is stored.

So an import teaches as a hook does, and a rule goes when its messages are forgotten.
"""

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from harness_protocol.threads import AppendMessage
from harnessd.memory import threads
from harnessd.memory.statements import learning, remarks
from harnessd.memory.statements.learning import Evidence, Rule
from harnessd.memory.statements.reading import read
from harnessd.projects import project_records
from harnessd.store.transaction import Reader, Transaction

if TYPE_CHECKING:
    from harnessd.memory.statement_search import StatementSearch

_MAX_MESSAGE_CHARS = 20_000
_MAX_REQUEST_CHARS = 300
_MAX_CACHED_PROJECTS = 8


class Lessons(NamedTuple):
    """A project's rules, the latest confirmed first, and the ids of the messages whose rule the user has dropped."""

    rules: list[Rule]
    dropped_messages: frozenset[str]


class _CachedProject(NamedTuple):
    """What was last worked out for a project. `evidence` is by thread, seq and text."""

    version: object
    evidence: dict[tuple[int, int, str], list[Evidence]]
    lessons: Lessons


class RuleCache:
    """Keeps each project's rules until a new message may change them. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._projects: dict[int, _CachedProject] = {}

    def clear(self) -> None:
        with self._lock:
            self._projects.clear()

    def lessons(self, db: Reader, project: int, search: "StatementSearch") -> Lessons:
        sql = """SELECT t.name, d.seq, d.position FROM dropped_rules d JOIN threads t ON t.id = d.thread
            WHERE t.project = ?"""
        dropped = {tuple(row) for row in db.rows(sql, project)}
        version = search.version_of_rules(), dropped
        with self._lock:
            cached = self._projects.get(project)
        if cached and cached.version == version:
            return cached.lessons
        evidence = _read_evidence(db, search.rule_messages(), cached.evidence if cached else {})
        kept = [
            found
            for of_message in evidence.values()
            for found in of_message
            if (found.thread, found.seq, found.remark.position) not in dropped
        ]
        common = search.common_among(frozenset(key for found in kept for key in found.remark.statement.keys))
        lessons = Lessons(
            learning.learn(kept, common), frozenset(threads.message_id(name, seq) for name, seq, _ in dropped)
        )
        with self._lock:
            self._projects.pop(project, None)
            self._projects[project] = _CachedProject(version, evidence, lessons)
            if len(self._projects) > _MAX_CACHED_PROJECTS:
                del self._projects[next(iter(self._projects))]
        return lessons


def _read_evidence(
    db: Reader, messages: Iterable[tuple[int, int]], known: dict[tuple[int, int, str], list[Evidence]]
) -> dict[tuple[int, int, str], list[Evidence]]:
    sql = f"""SELECT t.name, m.at, substr(m.text, 1, {_MAX_MESSAGE_CHARS}), (
            SELECT substr(text, 1, {_MAX_REQUEST_CHARS}) FROM messages
            WHERE thread = ?1 AND seq < ?2 AND role = 'user' ORDER BY seq DESC LIMIT 1
        ) FROM messages m JOIN threads t ON t.id = m.thread JOIN message_kinds k USING (thread, seq)
        WHERE m.thread = ?1 AND m.seq = ?2 AND k.said_as = 'typed'"""
    evidence = {}
    for thread, seq in sorted(messages):
        for name, at, text, request in db.rows(sql, thread, seq):
            key = thread, seq, text
            evidence[key] = known.get(key) or _evidence_in(name, seq, at, text, request)
    return evidence


def _evidence_in(thread: str, seq: int, at: str, text: str, request: str | None) -> list[Evidence]:
    request_keys = frozenset(key for statement in read(request or "") for key in statement.keys)
    found = remarks.find(text, is_feedback=thread.startswith(threads.RUN_PREFIX))
    return [Evidence(thread, seq, at, remark, request_keys) for remark in found]


def drop(db: Transaction, project: int, rule: Rule) -> None:
    """Have a rule's evidence teach nothing more. If the user says it again later, it is learned again."""
    for found in rule.evidence:
        sql = (
            "INSERT OR IGNORE INTO dropped_rules SELECT id, ?, ? FROM threads WHERE project = ? AND name = ?"
        )
        for position in (found.remark.position, remarks.WHOLE_MESSAGE):
            db.execute(sql, found.seq, position, project, found.thread)


def record_feedback(db: Transaction, project_key: str, root: str, run_id: str, text: str) -> None:
    """Keep what a person said of a run's work in its thread, where it teaches as a typed prompt does."""
    message = AppendMessage(cwd=root, thread=threads.RUN_PREFIX + run_id, role="user", text=text)
    [seq] = threads.append(db, [threads.draft(message, project_key)])
    thread = threads.find(db, project_records.find_id(db, project_key), message.thread)
    db.insert_all("message_kinds", [(thread, seq, "typed", "")])
