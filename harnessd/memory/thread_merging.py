"""Merges the decisions of a forked thread into its parent.

Each message of the fork that decides something becomes one message of the parent. That has the deciding sentences, a
last line that names their origin and any conflict, and the original's time, so that the latest word still wins.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.threads import AppendMessage, Decision, MergedThread, MergeThread, Message, Quotation
from harnessd.memory import threads
from harnessd.memory.statements import kinds, replacing, sentences
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import Statement
from harnessd.projects import project_records
from harnessd.store.transaction import Reader, Transaction

# Of the fork and of its parent each, only so many of the latest messages are read.
MAX_READ_MESSAGES = 5000
_MAX_READ_CHARS = 20_000
_MAX_COMPARED = 200
_MAX_QUOTED = 5
_ORIGIN_LINE = re.compile(r"\n\[Merged from (.+?#\d+)[.,\]][^\n]*\Z")
# An agent also tells what it has used or run, which decides nothing.
_AGENT_DECIDES = frozenset({Cue.DECIDES, Cue.DROPS, Cue.DROPS_PREVIOUS, Cue.FROM_NOW_ON})


class _Said(NamedTuple):
    """A sentence of a thread."""

    message_id: str
    message: Message
    statement: Statement
    is_in_fork: bool


class _Standing:
    """The sentences that nothing has replaced so far, by their words."""

    def __init__(self) -> None:
        self._said: dict[int, _Said] = {}
        self._by_key: defaultdict[str, list[int]] = defaultdict(list)
        self._count = 0

    def __iter__(self) -> Iterator[_Said]:
        return iter(self._said.values())

    def add(self, said: _Said) -> None:
        self._count += 1
        self._said[self._count] = said
        for key in said.statement.keys | said.statement.dropped_keys:
            self._by_key[key].append(self._count)

    def replaced_by(self, said: _Said) -> dict[int, _Said]:
        """Return the sentences of other messages that this one replaces, by their numbers."""
        keys = replacing.keys_to_be_found_by(said.statement)
        numbers = {number for key in keys for number in self._by_key[key][-_MAX_COMPARED:]}
        return {
            number: self._said[number]
            for number in sorted(numbers & self._said.keys())
            if self._said[number].message_id != said.message_id
            and replacing.statement_replaces(said.statement, self._said[number].statement)
        }

    def follow(self, said: _Said) -> list[_Said]:
        """Take the next sentence of a thread, and return those that it ends. An agent overrules no user."""
        ended = []
        if _has_a_say(said):
            for number, earlier in self.replaced_by(said).items():
                if said.message.role == "user" or earlier.message.role != "user":
                    ended.append(self._said.pop(number))
        self.add(said)
        return ended


def plan(db: Reader, project_key: str, call: MergeThread) -> MergedThread:
    """Work out what a merge would do. It changes nothing."""
    fork = threads.require(db, project_records.find_id(db, project_key), call.thread)
    described = threads.describe(db, fork)
    if described.parent is None:
        message = f"{call.thread!r} is no fork, so it has no parent to be merged into."
        raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Name the fork. `hctl thread ls` shows them.")
    *inherited, own = threads.lineage(db, fork)
    parent = inherited[-1].thread
    fork_standing, replaced = _read_fork(db, inherited, own)
    parent_standing = _Standing()
    for said in _sentences(db, threads.lineage(db, parent), is_in_fork=False):
        parent_standing.follow(said)
    # What the parent has come to hold since the fork, other than by merging this one.
    diverged = _Standing()
    for said in parent_standing:
        is_from_this_fork = _origin_of(said.message).rpartition("#")[0] == call.thread
        if said.message.seq > described.fork_seq and not is_from_this_fork and _has_a_say(said):
            diverged.add(said)
    known = {_folded(said) for said in parent_standing}
    sql = "SELECT fork_seq FROM merged_messages WHERE fork = ? AND thread = ?"
    merged_seqs = {seq for (seq,) in db.rows(sql, fork, parent)}

    result = MergedThread(
        thread=call.thread,
        parent=described.parent,
        unread=max(0, described.seq - described.fork_seq - MAX_READ_MESSAGES),
    )
    for deciding in _by_message(fork_standing, replaced, diverged):
        first = deciding[0]
        conflicts = _conflicts(deciding, diverged)
        is_new = first.message.seq not in merged_seqs and not known.issuperset(map(_folded, deciding))
        if not is_new:
            status = "present"
        elif conflicts and call.skip_conflicts:
            status = "skipped"
        else:
            status = "merged"
            known.update(map(_folded, deciding))
        result.decisions.append(
            Decision(
                origin=first.message_id,
                role=first.message.role,
                at=first.message.at,
                text="\n".join(said.statement.text for said in deciding),
                status=status,
                replaces=_quote([old for said in deciding for old in replaced.get(_place_of(said), [])]),
                conflicts=_quote(conflicts),
            )
        )
    return result


def apply(db: Transaction, project_key: str, planned: MergedThread) -> MergedThread:
    """Append a plan's new decisions to the parent, but for those that another merge has brought meanwhile."""
    project = project_records.find_id(db, project_key)
    fork = threads.require(db, project, planned.thread)
    parent = threads.require(db, project, planned.parent)
    decisions = []
    for decision in planned.decisions:
        seq = int(decision.origin.rpartition("#")[2])
        if decision.status != "merged":
            decisions.append(decision)
        elif db.execute("INSERT OR IGNORE INTO merged_messages VALUES (?, ?, ?)", parent, fork, seq):
            original = threads.message_at(db, fork, seq)
            assert original, "a thread loses no message"
            decisions.append(
                structs.replace(decision, seq=_append(db, project_key, planned, decision, original))
            )
        else:
            decisions.append(structs.replace(decision, status="present"))
    return structs.replace(planned, decisions=decisions)


def _append(
    db: Transaction, project_key: str, planned: MergedThread, decision: Decision, original: Message
) -> int:
    note = f"Merged from {decision.origin}"
    first_origin = _origin_of(original)
    if first_origin:
        note += f", first said in {first_origin}"
    if decision.conflicts:
        note += f". It conflicts with {', '.join(dict.fromkeys(other.id for other in decision.conflicts))}"
    message = AppendMessage(
        cwd="/",
        thread=planned.parent,
        role="user" if original.role == "user" else "assistant",
        text=f"{decision.text}\n[{note}]",
        speaker=original.speaker,
        at=original.at,
        protected=original.protected,
    )
    return threads.append(db, [threads.draft(message, project_key)])[0]


def _read_fork(
    db: Reader, inherited: list[threads.ThreadSpan], own: threads.ThreadSpan
) -> tuple[list[_Said], dict[tuple[int, int], list[_Said]]]:
    """Return the fork's own sentences that stand, and for each sentence the inherited ones that it replaces."""
    standing = _Standing()
    for said in _sentences(db, inherited, is_in_fork=False):
        standing.follow(said)
    replaced: dict[tuple[int, int], list[_Said]] = {}
    for said in _sentences(db, [own], is_in_fork=True):
        ended = []
        for earlier in standing.follow(said):
            if earlier.is_in_fork:
                ended += replaced.get(_place_of(earlier), [])
            else:
                ended.append(earlier)
        replaced[_place_of(said)] = ended
    return [said for said in standing if said.is_in_fork], replaced


def _sentences(db: Reader, spans: list[threads.ThreadSpan], *, is_in_fork: bool) -> Iterator[_Said]:
    """Yield, in the order of time, what the user and the agent said themselves. Pasted text and tools are left out."""
    latest = list(islice(threads.newest_first(db, spans), MAX_READ_MESSAGES))
    for name, message in sorted(latest, key=lambda named: (named[1].at, named[1].seq)):
        if message.role not in ("user", "assistant") or message.said_as in ("report", "summary"):
            continue
        for statement in _own_statements(message):
            yield _Said(threads.message_id(name, message.seq), message, statement, is_in_fork)


def _own_statements(message: Message) -> Iterator[Statement]:
    """Yield the sentences that begin in the writer's own words, whole. Of a protected message, all count."""
    text = _ORIGIN_LINE.sub("", message.text)[:_MAX_READ_CHARS]
    own = text if message.protected else sentences.own_words(text)
    for statement in read(text):
        start, end = statement.sentence.start, statement.sentence.end
        if not own[start : start + 1].strip():
            continue
        # One that leads into a paste must decide something before that.
        if end <= len(own) or kinds.is_decision(own[start:]):
            yield statement


def _has_a_say(said: _Said) -> bool:
    """Whether it can contradict a decision: all that the user says can, and of an agent's words only a decision."""
    return said.message.role == "user" or _decides(said)


def _decides(said: _Said) -> bool:
    statement = said.statement
    if said.message.protected:
        return True
    if not kinds.decides(statement):
        return False
    return (
        said.message.role == "user"
        or bool(statement.cues & _AGENT_DECIDES)
        or statement.tokens[0].text == "we"
    )


def _by_message(
    standing: Sequence[_Said], replaced: dict[tuple[int, int], list[_Said]], diverged: _Standing
) -> list[list[_Said]]:
    """Group the sentences that decide something, or contradict the parent, by their message."""
    grouped: dict[int, list[_Said]] = {}
    for position, said in enumerate(standing):
        contradicts = replaced[_place_of(said)] or (
            said.message.role == "user" and diverged.replaced_by(said)
        )
        if not (_decides(said) or contradicts):
            continue
        group = grouped.setdefault(said.message.seq, [])
        statement = said.statement
        before = standing[position - 1]
        # "Drop it" needs the sentence that says what.
        refers_back = not statement.keys >= statement.dropped_keys | statement.adopted
        if refers_back and position and before.message is said.message and before not in group:
            group.append(before)
        group.append(said)
    return list(grouped.values())


def _conflicts(deciding: Sequence[_Said], diverged: _Standing) -> list[_Said]:
    """Return what the parent has said since the fork that cannot hold together with these sentences."""
    own = _Standing()
    for said in deciding:
        own.add(said)
    found = [other for said in deciding for other in diverged.replaced_by(said).values()]
    return found + [other for other in diverged if own.replaced_by(other)]


def _quote(found: Sequence[_Said]) -> list[Quotation]:
    unique = dict.fromkeys((said.message_id, said.message.at, said.statement.text) for said in found)
    return [Quotation(id=name, at=at, text=text) for name, at, text in islice(unique, _MAX_QUOTED)]


def _origin_of(message: Message) -> str:
    """Return the id of the message that this one was merged from, or ""."""
    found = _ORIGIN_LINE.search(message.text)
    return found[1] if found else ""


def _place_of(said: _Said) -> tuple[int, int]:
    return said.message.seq, said.statement.sentence.start


def _folded(said: _Said) -> str:
    return " ".join(said.statement.text.casefold().rstrip(".!。").split())
