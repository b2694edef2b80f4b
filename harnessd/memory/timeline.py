"""Lists what was said and saved in a project, or in all, the latest first. Does blocking I/O."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import NamedTuple

from harness_protocol.threads import Timeline, TimelineEntry
from harnessd.memory import filters, memories, paths_in_play, titles
from harnessd.memory.filters import Filters
from harnessd.projects import project_records
from harnessd.store.transaction import Reader

_MAX_FILES = 20
_MAX_READ_EDITS = 500
_KINDS_BY_PREFIX = {"run": "run", "doc": "document"}


class _Candidate(NamedTuple):
    """Something that may be listed. Only those that are get described."""

    at: str
    owner: int
    describe: Callable[[], TimelineEntry]


def read(
    db: Reader, roots: Mapping[int, str], wanted: Filters, limit: int, *, name_projects: bool
) -> Timeline:
    """List the threads and memories of these projects, which are given as their roots by their ids."""
    candidates: list[_Candidate] = []
    for owner, root in roots.items():
        candidates += _threads(db, owner, root, wanted)
        if wanted.admits("memory"):
            candidates += _memories(db, owner, root, wanted)
    candidates.sort(key=lambda candidate: candidate.at, reverse=True)
    personal = project_records.find_id(db, project_records.PERSONAL)
    entries = []
    for candidate in candidates[:limit]:
        entry = candidate.describe()
        if name_projects and candidate.owner != personal:
            entry.project = roots[candidate.owner]
        entries.append(entry)
    return Timeline(entries=entries, omitted=len(candidates) - len(entries))


def _threads(db: Reader, project: int, root: str, wanted: Filters) -> Iterator[_Candidate]:
    """Yield each thread that has a message which passes. Its times and its count are of those messages."""
    condition, values = filters.message_condition(wanted)
    sql = f"""SELECT thread, min(at), max(at), count(*), min(seq), max(seq) FROM messages
        WHERE thread IN (SELECT id FROM threads WHERE project = ?) AND {condition} GROUP BY thread"""
    about_the_paths = filters.messages(db, project, root, wanted) if wanted.globs else None
    for row in db.rows(sql, project, *values):
        stretch = _Stretch(*row)
        if about_the_paths is None or stretch.thread in about_the_paths:
            yield _Candidate(stretch.last_at, project, partial(_describe_thread, db, stretch))


class _Stretch(NamedTuple):
    """Those messages of a thread that pass the filters."""

    thread: int
    first_at: str
    last_at: str
    messages: int
    first_seq: int
    last_seq: int


def _describe_thread(db: Reader, stretch: _Stretch) -> TimelineEntry:
    name = db.value("SELECT name FROM threads WHERE id = ?", stretch.thread)
    within = (stretch.thread, stretch.first_seq, stretch.last_seq)
    sql = """SELECT branch FROM message_kinds WHERE thread = ? AND seq BETWEEN ? AND ? AND branch != ''
        GROUP BY branch ORDER BY min(seq)"""
    branches = [branch for (branch,) in db.rows(sql, *within)]
    sql = f"""SELECT substr(text, 1, 4000) FROM messages WHERE thread = ? AND seq BETWEEN ? AND ? AND role = 'tool'
        AND text GLOB '{paths_in_play.EDITED}*' ORDER BY seq LIMIT {_MAX_READ_EDITS}"""
    files = dict.fromkeys(
        path for (line,) in db.rows(sql, *within) for path in paths_in_play.files_of_edit(line)
    )
    return TimelineEntry(
        kind=_KINDS_BY_PREFIX.get(name.partition(":")[0], "conversation"),
        id=name,
        title=titles.of_thread(db, stretch.thread) or "",
        started_at=stretch.first_at,
        at=stretch.last_at,
        messages=stretch.messages,
        first_seq=stretch.first_seq,
        branches=branches,
        files=list(islice(files, _MAX_FILES)),
    )


def _memories(db: Reader, owner: int, root: str, wanted: Filters) -> Iterator[_Candidate]:
    expired = memories.expired(db, memories.Owners(owner, 0))
    saved_at = dict(map(tuple, db.rows(f"SELECT number, at FROM {memories.LATEST} WHERE project = ?", owner)))
    for number in filters.memory_numbers(db, owner, root, wanted):
        if number not in expired:
            yield _Candidate(saved_at[number], owner, partial(_describe_memory, db, number))


def _describe_memory(db: Reader, number: int) -> TimelineEntry:
    revision = memories.latest(db, number)
    title = titles.shorten(revision.text)
    return TimelineEntry(
        kind="memory", id=memories.id_of(db, number), title=title, started_at=revision.at, at=revision.at
    )
