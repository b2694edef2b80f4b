"""Narrows a search or a timeline by time, role, branch and path. Does blocking I/O.

An item that lacks what is asked for is left out: a chunk has no time, and a memory has no role or branch.
"""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.recall import Kind
from harnessd.memory import memories, path_globs, paths_in_play, times
from harnessd.memory.index.selection import Items
from harnessd.memory.paths_in_play import RepositoryLayout
from harnessd.projects.project_records import Place
from harnessd.store.transaction import Reader, exact_json

_MAX_READ_CHARS = 20_000
_MAX_READ_MESSAGES = 50_000
# Each is looked for in every message.
_MAX_SIGNS = 8


@dataclass(frozen=True)
class Filters:
    """What an item must be, to be found. The times are as they are stored, and the globs from the root."""

    since: str | None = None
    until: str | None = None
    roles: Sequence[str] = ()
    branch: str | None = None
    globs: Sequence[str] = ()

    @property
    def is_set(self) -> bool:
        return bool(self.since or self.until or self.roles or self.branch or self.globs)

    def admits(self, kind: Kind) -> bool:
        """Whether any item of this kind could pass."""
        if self.roles or self.branch:
            return kind == "message"
        return kind != "chunk" or not (self.since or self.until)


def parse(
    now: float,
    place: Place | None,
    *,
    since: str | None,
    until: str | None,
    branch: str | None,
    paths: Sequence[str],
    roles: Sequence[str] = (),
) -> Filters:
    """Read filters as a caller wrote them. Without a place, the paths are from each project's root."""
    first = times.since(since, now) if since else None
    last = times.until(until, now) if until else None
    if first and last and first > last:
        message = f"Nothing can be since {first[:19]}Z and until {last[:19]}Z."
        raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Give the earlier time as `since`.")
    branch = (branch or "").strip().removeprefix("refs/heads/") or None
    return Filters(first, last, roles, branch, path_globs.from_root(paths, place))


def message_condition(filters: Filters) -> tuple[str, list[object]]:
    """Return an SQL condition on `messages`, and its values, for all the filters but the paths."""
    conditions = ["1"]
    values: list[object] = []
    for condition, value in (
        ("at >= ?", filters.since),
        ("at <= ?", filters.until),
        ("role IN (SELECT value FROM json_each(?))", filters.roles and exact_json(filters.roles)),
        (
            "(SELECT branch FROM message_kinds k WHERE k.thread = messages.thread AND k.seq = messages.seq) = ?",
            filters.branch,
        ),
    ):
        if value:
            conditions.append(condition)
            values.append(value)
    return " AND ".join(conditions), values


def messages(db: Reader, project: int, root: str, filters: Filters) -> Items:
    """Return the seqs of a project's messages that pass, by thread."""
    condition, values = message_condition(filters)
    sql = f"""SELECT thread, json_group_array(seq) FROM messages
        WHERE thread IN (SELECT id FROM threads WHERE project = ?) AND {condition} GROUP BY thread"""
    passing = {thread: frozenset(json.loads(seqs)) for thread, seqs in db.rows(sql, project, *values)}
    if not filters.globs:
        return passing
    about_the_paths = _messages_about(db, project, root, filters.globs)
    for thread in list(passing):
        wanted = about_the_paths.get(thread, frozenset())
        if wanted is not None:
            passing[thread] &= wanted
    return {thread: seqs for thread, seqs in passing.items() if seqs}


def _messages_about(db: Reader, project: int, root: str, globs: Sequence[str]) -> Items:
    """Return all of each conversation that edited a matching file, and of others the messages that name one."""
    matcher = _PathMatcher(root, globs)
    sql = f"""SELECT thread, text FROM messages WHERE project = ? AND role = 'tool'
        AND text GLOB '{paths_in_play.EDITED}*' ORDER BY number DESC LIMIT {_MAX_READ_MESSAGES}"""
    editing = {
        thread
        for thread, line in db.rows(sql, project)
        if any(map(matcher.matches, paths_in_play.files_of_edit(line)))
    }
    naming = defaultdict(set)
    sql = f"""SELECT id, thread, seq FROM messages WHERE project = ? AND EXISTS (
            SELECT 1 FROM json_each(?) WHERE instr(lower(substr(text, 1, {_MAX_READ_CHARS})), lower(value))
        ) ORDER BY number DESC LIMIT {_MAX_READ_MESSAGES}"""
    for row_id, thread, seq in db.rows(sql, project, exact_json(matcher.signs())):
        text = db.value(f"SELECT substr(text, 1, {_MAX_READ_CHARS}) FROM messages WHERE id = ?", row_id)
        if thread not in editing and matcher.is_named_in(text):
            naming[thread].add(seq)
    return {**{thread: frozenset(seqs) for thread, seqs in naming.items()}, **dict.fromkeys(editing)}


def _last_literal(glob: str) -> str:
    """Return a part of a glob that a text which names a matching path most likely has. It may be empty."""
    parts = re.split(r"\{.*\}|\[.*\]|[/*?!\\]", glob)
    return next(filter(None, reversed(parts)), "")


def memory_numbers(db: Reader, owner: int, root: str, filters: Filters) -> list[int]:
    """List the memories that pass. One is about the paths that it applies to, is anchored in, or names."""
    sql = f"""SELECT number FROM {memories.LATEST} WHERE project = ?
        AND coalesce(at >= ?, 1) AND coalesce(at <= ?, 1) ORDER BY at DESC"""
    numbers = [number for (number,) in db.rows(sql, owner, filters.since, filters.until)]
    if not filters.globs:
        return numbers
    matcher = _PathMatcher(root, filters.globs)

    def is_about_the_paths(number: int) -> bool:
        memory = memories.latest(db, number)
        anchors = [memory.anchor, *memory.anchor.others] if memory.anchor else []
        return (
            path_globs.overlap(filters.globs, memory.paths)
            or path_globs.applies(filters.globs, [anchor.path for anchor in anchors])
            or matcher.is_named_in(memory.text)
        )

    return list(filter(is_about_the_paths, numbers))


class _PathMatcher:
    """Says whether paths match as they were written, which may have been from any folder of the project."""

    def __init__(self, root: str, globs: Sequence[str]) -> None:
        self._layout = RepositoryLayout(Place("", root, root)) if root else None
        self._globs = globs
        self.matches = cache(self._matches)

    def signs(self) -> list[str]:
        """Return texts of which a message that names a matching path has one. A file may go by its bare name."""
        signs = set(map(_last_literal, self._globs))
        files = (self._layout and self._layout.all_files()) or []
        names = [os.path.basename(path) for path in files if path_globs.applies(self._globs, [path])]
        if len(names) <= _MAX_SIGNS:
            return sorted(signs.union(names))
        endings = Counter(os.path.splitext(name)[1] or name for name in names)
        return sorted(signs.union(ending for ending, _ in endings.most_common(_MAX_SIGNS)))

    def is_named_in(self, text: str) -> bool:
        return any(map(self.matches, paths_in_play.words_like_paths(text)))

    def _matches(self, written: str) -> bool:
        paths = [written]
        if self._layout:
            paths = self._layout.matching(written) or self._layout.resolve(written)
        return path_globs.applies(self._globs, paths)
