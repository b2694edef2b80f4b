"""Chooses what a prompt is reminded of: the rules that bear on it, and what is current among a search's hits.

Wrong context is worse than none. So a hit must be relevant; must not be passing state from another time or branch, nor
a mistake that a rule has corrected; and arrives only after whatever has replaced it. A hook or a run did not ask for
anything, so there a message is also cut to the sentences that matter, and an everyday prompt gets no messages.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from harness_protocol.recall import ContextItem, Hit
from harnessd.memory import passages, pieces, replacements, threads
from harnessd.memory.knowledge import Knowledge
from harnessd.memory.packing import ContextPiece
from harnessd.memory.replacements import Replacement
from harnessd.memory.statements import kinds, replacing
from harnessd.memory.statements.learning import Rule
from harnessd.memory.statements.prompts import Prompt, read_prompt
from harnessd.memory.statements.reading import Statement, read, telling

# For so long, what was pushed or passing on a branch is still worth knowing there.
_STATE_HOLDS_S = 12 * 3600
_MAX_RULES = 20
_MAX_RULES_CHARS = 2400
_MAX_BEARING_RULES = 4
_HITS_WITH_A_LATEST_WORD = 3
_MAX_RECORDS = 2
_TOOL_LINE_COVERAGE = 0.35
_NEAR_A_LESSON = 0.3
_RECORD_COVERAGE = 0.5
# So many hits are checked against later statements. Further ones are left out.
_MAX_CHECKED_HITS = 200


@dataclass(frozen=True)
class Occasion:
    """Who is to be reminded, and of what."""

    query: str
    now: str
    branch: str = ""
    is_unasked: bool = False  # it is for a hook or a run
    wants_all_rules: bool = False  # it is the start of a conversation or of a turn
    # Whether a message is still before the agent's eyes, and need not be repeated.
    is_in_sight: Callable[[Hit], bool] = lambda hit: False


@dataclass
class Recalled:
    """What to offer, the most important first, and why each other hit was left out."""

    rules: list[ContextPiece] = field(default_factory=list)
    bearing_rule_ids: set[str] = field(default_factory=set)
    pieces: list[ContextPiece] = field(default_factory=list)
    omitted: list[ContextItem] = field(default_factory=list)


def recall(knowledge: Knowledge, occasion: Occasion, hits: Sequence[Hit]) -> Recalled:
    """Does blocking I/O, through `knowledge`."""
    return _Recall(knowledge, occasion).run(hits[:_MAX_CHECKED_HITS])


class _Recall:
    """The state of one choice."""

    def __init__(self, knowledge: Knowledge, occasion: Occasion) -> None:
        self._knowledge = knowledge
        self._occasion = occasion
        self._prompt: Prompt = read_prompt(occasion.query)
        self._result = Recalled()
        self._pieces: dict[str, ContextPiece] = {}
        # The later messages and memories that already have the statement that they replace beside them.
        self._explained: set[str] = set()
        self._rule_messages: set[str] = set()
        self._similar: set[tuple[str | None, int | None]] = set()
        self._records = 0
        self._latest_words_left = _HITS_WITH_A_LATEST_WORD

    def run(self, hits: Sequence[Hit]) -> Recalled:
        self._similar = {(hit.thread, hit.seq) for hit in hits if (hit.similarity or 0) >= _NEAR_A_LESSON}
        self._choose_rules()
        relevant, self._result.omitted = pieces.keep_relevant(hits, self._occasion.query)
        for hit in sorted(relevant, key=self._precedence):
            reason = self._consider(hit)
            if reason:
                self._result.omitted.append(pieces.of_hit(hit, self._occasion.query).listed(reason))
        self._result.pieces = list(self._pieces.values())
        return self._result

    def _is_in_sight(self, hit: Hit) -> bool:
        return self._occasion.is_in_sight(hit) or self._knowledge.is_loaded(hit)

    def _precedence(self, hit: Hit) -> int:
        """Someone chose to save a memory, and it is short, as the user's words are. Neither must lose its room."""
        if hit.kind == "memory":
            return 0
        if self._occasion.is_unasked and hit.role == "user":
            return 1
        return 2

    def _choose_rules(self) -> None:
        rules = self._knowledge.lessons.rules
        bearing = sorted((rule for rule in rules if self._bearing(rule)), key=self._bearing, reverse=True)
        bearing = [rule for rule in bearing[: 3 * _MAX_BEARING_RULES] if self._holds(rule)][
            :_MAX_BEARING_RULES
        ]
        self._result.bearing_rule_ids = {rule.id for rule in bearing}
        offered = list(bearing)
        if self._occasion.wants_all_rules:
            others = (rule for rule in rules if rule.id not in self._result.bearing_rule_ids)
            offered += sorted(others, key=lambda rule: -min(3, len(rule.evidence)))[: 3 * _MAX_RULES]
        room = _MAX_RULES_CHARS
        for rule in offered:
            if self._knowledge.is_loaded(rule.statement.text):
                continue
            if (
                len(self._result.rules) < _MAX_RULES
                and len(rule.statement.text) <= room
                and self._holds(rule)
            ):
                room -= len(rule.statement.text)
                self._result.rules.append(pieces.of_rule(rule))
                self._rule_messages.update(
                    threads.message_id(found.thread, found.seq) for found in rule.evidence
                )

    def _bearing(self, rule: Rule) -> int:
        """Count the signs that a rule bears on the prompt: shared words, and likeness to what led to the rule."""
        if self._prompt.is_routine and self._prompt.is_question:
            return 0
        signs = len(rule.topic & self._prompt.work)
        if not self._prompt.is_routine:
            signs += any(found in self._similar for found in rule.occasions)
        return signs

    def _holds(self, rule: Rule) -> bool:
        if self._is_replaced_by_the_prompt(rule.statement):
            return False
        return self._knowledge.state_of(rule).name == "active"

    def _is_replaced_by_the_prompt(self, statement: Statement) -> bool:
        """Whether the prompt itself says that it no longer holds. An order to change it still needs it."""
        return any(
            kinds.decides(said)
            and not kinds.orders_a_change(said)
            and replacing.statement_replaces(said, statement)
            for said in self._prompt.statements
        )

    def _consider(self, hit: Hit) -> str | None:
        """Offer a hit, with what has replaced it. Return why not, if it is left out."""
        if hit.id in self._pieces or self._is_in_sight(hit):
            return None
        if hit.kind == "chunk":
            self._pieces[hit.id] = pieces.of_hit(hit, self._occasion.query)
            return None
        if hit.role == "system" and (hit.thread or "").startswith(threads.RUN_PREFIX):
            return self._consider_record(hit)
        if hit.id in self._knowledge.lessons.dropped_messages:
            return "it made a rule that was dropped"
        if hit.kind == "message" and self._occasion.is_unasked and self._prompt.is_routine:
            return "the prompt is an everyday one"
        statements = read(hit.text)
        if hit.kind == "message":
            kept = self._keep_of_message(hit, statements)
            if isinstance(kept, str):
                return kept
        else:
            kept = list(statements)
        if self._occasion.is_unasked and kept and all(map(self._is_replaced_by_the_prompt, kept)):
            return "the prompt replaces it"
        return self._offer(hit, kept, is_whole=len(kept) == len(statements))

    def _consider_record(self, hit: Hit) -> str | None:
        """Offer the record that a run has left, if the run is still in that state and had much the same task."""
        if not self._knowledge.is_last_of_its_thread(hit):
            return "that run has moved on"
        if self._occasion.is_unasked and (hit.coverage < _RECORD_COVERAGE or self._records == _MAX_RECORDS):
            return "that run's task is not close enough"
        self._records += 1
        self._pieces[hit.id] = pieces.of_hit(hit, self._occasion.query)
        return None

    def _keep_of_message(self, hit: Hit, statements: Sequence[Statement]) -> list[Statement] | str:
        """Return the sentences to deliver, or why there are none."""
        if hit.role != "user" and any(map(self._is_a_mistake, statements)):
            return "a rule has corrected it"
        kept = list(statements)
        if not self._is_of_the_moment(hit):
            kept = [statement for statement in kept if not kinds.tells_passing_state(statement)]
            if statements and not kept:
                return "it tells the state of another time or branch"
        if hit.id in self._rule_messages:
            given = {piece.text for piece in self._result.rules}
            kept = [
                statement
                for statement in kept
                if statement.text not in given and not kinds.corrects(statement)
            ]
            if not passages.adds_something(kept, self._prompt):
                return "it is given as a rule"
        if not self._occasion.is_unasked:
            return kept
        if hit.role == "tool":
            is_asked_for = self._prompt.asks_for_tool_lines and hit.coverage >= _TOOL_LINE_COVERAGE
            return list(statements) if is_asked_for else "it is a tool's line"
        kept = passages.choose(hit, kept, self._prompt)
        if not passages.adds_something(kept, self._prompt):
            return "it adds nothing to the prompt"
        return kept

    def _is_a_mistake(self, statement: Statement) -> bool:
        """Whether an agent's sentence or command does what a rule forbids."""
        return any(
            replacing.breaks(statement, rule.statement) and self._holds(rule)
            for rule in self._knowledge.lessons.rules
            if rule.statement.keys & statement.keys or replacing.rivals(rule.statement) & statement.keys
        )

    def _is_of_the_moment(self, hit: Hit) -> bool:
        if hit.branch and self._occasion.branch and hit.branch != self._occasion.branch:
            return False
        age = datetime.fromisoformat(self._occasion.now) - datetime.fromisoformat(
            hit.at or self._occasion.now
        )
        return age.total_seconds() < _STATE_HOLDS_S

    def _offer(self, hit: Hit, statements: Sequence[Statement], *, is_whole: bool) -> str | None:
        piece = self._piece(hit, statements, is_whole=is_whole)
        chain = self._knowledge.replacements.chain(hit, statements)
        if not chain:
            self._offer_latest_word(hit, statements)
            self._pieces[hit.id] = piece
            return None
        for link in reversed(chain):
            self._offer_replacement(link, is_latest=link is chain[-1])
        successor = chain[0].hit.id
        # One earlier statement tells what the later one is about. More, and an agent's above all, only mislead.
        is_needless = successor in self._explained or self._is_in_sight(chain[0].hit)
        if self._occasion.is_unasked and hit.kind == "message" and is_needless:
            return f"it was replaced by {successor}"
        self._explained.add(successor)
        if hit.role == "assistant" and self._occasion.is_unasked:
            piece = self._piece(hit, chain[0].replaced, is_whole=False)
        is_reinstated = len(chain) > 1 and telling(chain[-1].statement.adopted) & chain[0].replaced[0].held
        self._pieces[hit.id] = piece if is_reinstated else _marked_as_replaced(piece, successor)
        return None

    def _offer_latest_word(self, hit: Hit, statements: Sequence[Statement]) -> None:
        """Put the user's later news of the same tool first, and leave it to the agent what that means."""
        if hit.speaker or hit.role == "tool" or not self._latest_words_left:
            return
        self._latest_words_left -= 1
        latest = self._knowledge.replacements.latest_word(hit, statements)
        if latest:
            self._offer_replacement(latest, is_latest=True)

    def _offer_replacement(self, link: Replacement, *, is_latest: bool) -> None:
        hit = link.hit
        if self._is_in_sight(hit):
            return
        statements = replacements.with_its_sequel(hit, link.statement)
        is_whole = hit.kind == "memory" or not self._occasion.is_unasked or passages.is_short(hit)
        piece = replace(
            self._piece(hit, statements, is_whole=is_whole), reason="it is later word on an earlier statement"
        )
        if not is_latest:
            piece = _marked_as_replaced(piece, "a later statement")
        if hit.id not in self._pieces or link.statement.text not in self._pieces[hit.id].text:
            self._pieces[hit.id] = piece

    def _piece(self, hit: Hit, statements: Sequence[Statement], *, is_whole: bool) -> ContextPiece:
        piece = pieces.of_hit(hit, self._occasion.query, self._occasion.branch)
        if is_whole or hit.kind == "memory":
            return piece
        text = passages.join(hit.text, statements)
        return replace(piece, text=text, origin={**piece.origin, "part": True}, focus=pieces.focus_at(0))


def _marked_as_replaced(piece: ContextPiece, successor: str) -> ContextPiece:
    reason = f"{piece.reason}, but it was replaced by {successor}"
    return replace(piece, origin={**piece.origin, "replaced": True}, reason=reason)
