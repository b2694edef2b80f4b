"""What a project knows beside a query's hits: its rules, and what has replaced what. Does blocking I/O."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from harness_protocol.memories import Scope
from harness_protocol.recall import Hit
from harnessd.memory import host_import, memories, paths_in_play, search, settlements, threads
from harnessd.memory.anchors import WorkTree
from harnessd.memory.index.manager import IndexManager
from harnessd.memory.learned_rules import Lessons, RuleCache
from harnessd.memory.paths_in_play import Work
from harnessd.memory.replacements import ReplacementFinder, unranked_hit
from harnessd.memory.statements import replacing
from harnessd.memory.statements.learning import Rule
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import Keys, Statement
from harnessd.projects.project_records import Place
from harnessd.store.transaction import Reader

if TYPE_CHECKING:
    from harnessd.memory.relevance import Rarities
    from harnessd.memory.statement_search import StatementSearch

_MAX_TURN_MESSAGES = 60
_MAX_REPLY_CHARS = 200


class RuleState(NamedTuple):
    """Whether a rule is `active`, `faded` by what the user said later, or `overruled` by a protected memory."""

    name: str
    cause: str | None = None  # the id of that message or memory


class KnowledgeSource:
    """What every `Knowledge` reads from: the indexes, and the rules as they were last worked out."""

    def __init__(self, indexes: IndexManager) -> None:
        self.indexes = indexes
        self.rule_cache = RuleCache()


class Knowledge:
    """A project's knowledge, on one snapshot of the database. Nothing is read before it is asked for.

    With `work`, a memory for other paths replaces nothing. Nor does what `is_visible` refuses.
    """

    def __init__(
        self,
        source: KnowledgeSource,
        db: Reader,
        place: Place,
        *,
        scope: Scope | None = None,
        work: Work | None = None,
        is_visible: Callable[[Hit], bool] = lambda hit: True,
    ) -> None:
        self._source = source
        self._db = db
        self._work = work
        self._is_visible = is_visible
        self._owners = memories.owners(db, place.project, scope)
        self._root = place.root
        self._shards = [
            shard for shard in search.shards_of(db, place.project, scope) if shard.kind != "chunk"
        ]
        self._states: dict[str, RuleState] = {}
        self.replacements = ReplacementFinder(self)

    @cached_property
    def _search(self) -> "StatementSearch":
        # Imported late, since it loads numpy and tantivy.
        from harnessd.memory.statement_search import StatementSearch

        indexes = self._source.indexes
        views = [indexes.view(self._db, shard) for shard in self._shards]
        return StatementSearch(self._db, indexes, views, WorkTree(self._root))

    @cached_property
    def lessons(self) -> Lessons:
        if not any(shard.kind == "message" for shard in self._shards):
            return Lessons([], frozenset())
        return self._source.rule_cache.lessons(self._db, self._owners.project, self._search)

    def rarities(self, query: str) -> "Rarities":
        return self._search.rarities(query)

    def is_last_of_its_thread(self, hit: Hit) -> bool:
        thread = threads.find(self._db, self._owners.project, hit.thread or "")
        return not self._db.value("SELECT 1 FROM messages WHERE thread = ? AND seq > ?", thread, hit.seq)

    def reply_to(self, hit: Hit) -> Hit | None:
        """Return what the user typed next in a message's thread, once the agent had answered, if that is short."""
        sql = f"""SELECT m.seq, m.at, m.text, k.said_as, nullif(k.branch, '') AS branch, w.seq AS withdrawn
            FROM messages m LEFT JOIN message_kinds k USING (thread, seq)
            LEFT JOIN withdrawn_messages w USING (thread, seq)
            WHERE m.thread = ?1 AND m.seq BETWEEN ?2 + 1 AND ?2 + {_MAX_TURN_MESSAGES} AND m.role = 'user'
            ORDER BY m.seq LIMIT 1"""
        thread = threads.find(self._db, self._owners.project, hit.thread or "")
        for seq, at, text, said_as, branch, withdrawn in self._db.rows(sql, thread, hit.seq):
            if said_as == "typed" and withdrawn is None and len(text) <= _MAX_REPLY_CHARS:
                reply_id = threads.message_id(hit.thread or "", seq)
                facts = {"thread": hit.thread, "seq": seq, "at": at, "said_as": said_as, "branch": branch}
                reply = unranked_hit(reply_id, "message", text, role="user", **facts)
                if self._is_visible(reply) and reply_id not in self.lessons.dropped_messages:
                    return reply
        return None

    def is_loaded(self, said: Hit | str) -> bool:
        """Whether the agent has a hit or a sentence from its own files."""
        loaded = self._work.loaded if self._work else None
        if loaded is None:
            return False
        return loaded.has_text(said) if isinstance(said, str) else loaded.has_hit(self._db, said)

    def state_of(self, rule: Rule) -> RuleState:
        if rule.id not in self._states:
            self._states[rule.id] = self._judge(rule)
        return self._states[rule.id]

    def _judge(self, rule: Rule) -> RuleState:
        for memory_id, statement in self._protected:
            if replacing.statements_conflict(statement, rule.statement):
                return RuleState("overruled", memory_id)
        last = rule.evidence[-1]
        said = unranked_hit(
            threads.message_id(last.thread, last.seq),
            "message",
            rule.statement.text,
            thread=last.thread,
            seq=last.seq,
            role="user",
            at=last.at,
        )
        for later in self.replacements.find(said, [rule.statement]):
            if self._is_the_users(later.hit):
                return RuleState("faded", later.hit.id)
        return RuleState("active")

    def _is_the_users(self, hit: Hit) -> bool:
        """Only the user can unmake a rule: by what they type or choose, or by a memory of their own writing."""
        if hit.kind == "memory":
            sql = f"SELECT r.via FROM {memories.LATEST} WHERE m.id = ? AND m.project IN (?, ?)"
            return bool(self._db.value(sql, hit.id, *self._owners) not in ("mcp", host_import.VIA))
        return hit.said_as in ("typed", "choice")

    @cached_property
    def _protected(self) -> list[tuple[str, Statement]]:
        """The sentences of the protected memories that apply, each with its memory's id."""
        return [
            (memories.id_of(self._db, number), statement)
            for number in memories.protected(self._db, self._owners)
            if number not in self._unused
            for statement in read(memories.latest(self._db, number).text)
        ]

    @cached_property
    def _unused(self) -> set[int]:
        """The numbers of the memories that have expired, or are for other paths."""
        unused = memories.expired(self._db, self._owners)
        if self._work:
            unused |= paths_in_play.memories_elsewhere(self._db, self._owners, self._work)
        return unused

    @cached_property
    def _unused_ids(self) -> set[str]:
        return {memories.id_of(self._db, number) for number in self._unused}

    def changes_since(self, at: str, keys: Keys) -> list[Hit]:
        return list(filter(self._counts, self._search.changes_since(at, keys)))

    def mentions_since(self, at: str, keys: Keys) -> list[Hit]:
        return list(filter(self._counts, self._search.mentions_since(at, keys)))

    def common_among(self, keys: Keys) -> Keys:
        return self._search.common_among(keys)

    def count_mentions(self, keys: Keys) -> Mapping[str, int]:
        return self._search.count_mentions(keys)

    def _counts(self, hit: Hit) -> bool:
        return self._is_visible(hit) and (hit.kind != "memory" or hit.id not in self._unused_ids)

    def may_replace(self, later: Hit, earlier: Hit) -> bool:
        return earlier.kind != "memory" or not settlements.is_settled(self._db, earlier, later)
