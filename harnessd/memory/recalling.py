"""Chooses what a prompt is reminded of: the rules that bear on it, and what is current among a search's hits.

Wrong context is worse than none. So a hit must be relevant; must not be passing state from another time or branch, nor
a mistake that a rule has corrected; and arrives only after whatever has replaced it. A hook or a run did not ask for
anything, so there a message must also match beyond chance, and is cut to the sentences that matter.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from harness_protocol.recall import ContextItem, Hit
from harnessd.memory import passages, pieces, threads
from harnessd.memory.knowledge import Knowledge
from harnessd.memory.offering import LeftOut, Occasion, Offers
from harnessd.memory.packing import ContextPiece
from harnessd.memory.rule_choice import RuleChoice
from harnessd.memory.statements import kinds, passing_state, reactions
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.prompts import read_prompt
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import Statement, notable, telling
from harnessd.memory.statements.tokens import SORT_KEYS

if TYPE_CHECKING:
    from harnessd.memory.relevance import Relevance

# For so long, what was pushed or passing on a branch is still worth knowing there.
_STATE_HOLDS_S = 12 * 3600
# Unasked, a prompt gets so many of the user's captured messages, excerpts of what agents wrote, chunks of files,
# and records of runs.
_MAX_STATEMENTS = 6
_MAX_EXCERPTS = 3
_MAX_CHUNKS = 4
_MAX_RECORDS = 2
_OPENING_CHARS = 200
_SAME_TASK = 0.5
_TOOL_LINE_COVERAGE = 0.3


@dataclass
class Recalled:
    """What to offer, the most important first, and why each other hit was left out."""

    rules: list[ContextPiece] = field(default_factory=list)
    bearing_rule_ids: set[str] = field(default_factory=set)
    pieces: list[ContextPiece] = field(default_factory=list)
    omitted: list[ContextItem] = field(default_factory=list)


def recall(knowledge: Knowledge, occasion: Occasion, hits: Sequence[Hit]) -> Recalled:
    """Does blocking I/O, through `knowledge`."""
    return _Recall(knowledge, occasion, hits).run()


class _Recall:
    """The state of one choice."""

    def __init__(self, knowledge: Knowledge, occasion: Occasion, hits: Sequence[Hit]) -> None:
        self._knowledge = knowledge
        self._occasion = occasion
        self._hits = hits
        self._prompt = read_prompt(occasion.query)
        self._rules = RuleChoice(knowledge, self._prompt, hits)
        self._offers = Offers(knowledge, occasion, self._prompt)
        # The sentences that made the rules which are given, by their message's id.
        self._given_as_rules: dict[str, set[str]] = {}
        self._statements_left = _MAX_STATEMENTS
        self._excerpts_left = _MAX_EXCERPTS
        self._chunks_left = _MAX_CHUNKS
        self._records_left = _MAX_RECORDS

    @cached_property
    def _relevance(self) -> "Relevance":
        # Imported late, since it loads tantivy.
        from harnessd.memory.relevance import Relevance

        query = self._occasion.query
        return Relevance(query, self._prompt, self._hits, self._knowledge.rarities(query))

    def run(self) -> Recalled:
        recalled = self._recall_rules()
        for hit in sorted(self._hits, key=self._precedence):
            try:
                self._consider(hit)
            except LeftOut as reason:
                recalled.omitted.append(pieces.of_hit(hit, self._occasion.query).listed(str(reason)))
        recalled.pieces = list(self._offers.pieces.values())
        return recalled

    def _recall_rules(self) -> Recalled:
        bearing = self._rules.bearing()
        # A conversation may have missed its briefing, or a rule may have been learned since.
        is_a_task = not self._prompt.is_routine and not self._prompt.is_question
        wants_all = self._occasion.wants_all_rules or (self._occasion.is_unasked and is_a_task)
        rules = self._rules.all(bearing, self._occasion.given_ids) if wants_all else bearing
        recalled = Recalled(bearing_rule_ids={rule.id for rule in bearing})
        for rule in rules:
            if not self._occasion.is_in_sight(rule.evidence[-1].thread, rule.evidence[-1].seq):
                recalled.rules.append(pieces.of_rule(rule))
            for found in rule.evidence:
                said = self._given_as_rules.setdefault(threads.message_id(found.thread, found.seq), set())
                said.add(found.remark.text)
        return recalled

    def _precedence(self, hit: Hit) -> int:
        """Someone chose to save a memory, and it is short, as the user's words are. Neither must lose its room."""
        if hit.kind == "memory":
            return 0
        if self._occasion.is_unasked and passages.is_the_users(hit):
            return 1
        return 2

    def _consider(self, hit: Hit) -> None:
        """Offer a hit, with what has replaced it."""
        if hit.id in self._offers.pieces or self._offers.is_in_sight(hit):
            return
        if (
            not self._relevance.is_above_the_floor(hit)
            and not self._is_a_short_answer(hit)
            and not self._is_plainly_about_it(hit)
        ):
            raise LeftOut(f"it is below the relevance floor: {pieces.describe_match(hit)}")
        if hit.kind == "chunk":
            self._offer_chunk(hit)
        elif hit.role == "system" and (hit.thread or "").startswith(threads.RUN_PREFIX):
            self._offer_record(hit)
        elif hit.kind == "memory":
            self._offers.add(hit, read(hit.text))
        elif self._occasion.is_unasked:
            self._put_the_reply_first(hit)
            self._offers.add(hit, self._what_matters(hit))
        else:
            self._offers.add(hit, self._what_is_current(hit))

    def _put_the_reply_first(self, hit: Hit) -> None:
        """Offer what the user said of such work the last time. An answer that they found fault with is left out."""
        is_an_answer = hit.said_as == "answer"
        is_a_request = hit.said_as == "typed" and all(map(kinds.is_a_task, read(hit.text)))
        if (
            not (is_an_answer or is_a_request)
            or self._prompt.is_routine
            or self._prompt.asks_how_things_stand
        ):
            return
        reply = self._knowledge.reply_to(hit)
        if reply is None:
            return
        is_new = reply.id not in self._offers.pieces and reply.id not in self._given_as_rules
        if is_new and not self._offers.is_in_sight(reply) and self._is_a_lesson_for_the_prompt(reply, hit):
            with suppress(LeftOut):
                self._offers.add(reply, read(reply.text))
        is_given = reply.id in self._given_as_rules or (
            reply.id in self._offers.pieces and reactions.teaches(reply.text)
        )
        if is_an_answer and (is_given or reactions.objects(reply.text)):
            raise LeftOut(f"the user objected to it, in {reply.id}")

    def _is_a_lesson_for_the_prompt(self, reply: Hit, work: Hit) -> bool:
        if not passages.is_short(work) or not reactions.teaches(reply.text):
            return False
        return self._relevance.is_beyond_chance(work, work.text, is_the_users=True)

    def _is_a_short_answer(self, hit: Hit) -> bool:
        """Whether a hook's or a run's question may be answered by this message, which costs little."""
        is_short = self._occasion.is_unasked and passages.is_short(hit, self._prompt)
        if not is_short or not self._relevance.may_answer_the_question(hit):
            return False
        # A coding conversation jumps between subjects, so being near a match counts only for its very reply.
        if hit.said_as is None or self._relevance.is_on_the_subject(hit):
            return True
        return any(
            (other.thread, other.seq) == (hit.thread, (hit.seq or 0) - 1)
            and self._relevance.is_on_the_subject(other)
            and any(statement.is_question for statement in read(other.text))
            for other in self._hits
        )

    def _is_plainly_about_it(self, hit: Hit) -> bool:
        """Whether its wording shows that it bears on a hook's or a run's prompt, whatever its scores."""
        if not self._occasion.is_unasked or hit.kind == "chunk" or hit.is_part or not hit.coverage:
            return False
        return self._defines(hit) or (hit.kind == "message" and passages.has_most_of(hit, self._prompt))

    def _defines(self, hit: Hit) -> bool:
        """Whether it opens by saying which tool the project has for something that the prompt names."""
        if hit.role in ("tool", "system") or hit.said_as in ("plan", "report", "summary"):
            return False
        for statement in read(hit.text[:_OPENING_CHARS])[:1]:
            shared = statement.topic & self._prompt.keys
            if not shared or kinds.is_a_task(statement):
                continue
            # However common its subject is, as "tests" is.
            if hit is self._hits[0] and passages.is_the_users(hit) and not self._prompt.is_routine:
                return True
            return bool(notable(shared) | (shared & SORT_KEYS)) and self._relevance.is_telling(statement.text)
        return False

    def _offer_chunk(self, hit: Hit) -> None:
        if self._occasion.is_unasked and not self._chunks_left:
            raise LeftOut("there are better chunks")
        self._chunks_left -= 1
        self._offers.pieces[hit.id] = pieces.of_hit(hit, self._occasion.query)

    def _offer_record(self, hit: Hit) -> None:
        """Offer the record that a run has left, if the run is still in that state and had much the same task."""
        if not self._knowledge.is_last_of_its_thread(hit):
            raise LeftOut("that run has moved on")
        if self._occasion.is_unasked and (hit.coverage < _SAME_TASK or not self._records_left):
            raise LeftOut("that run's task is not close enough")
        self._records_left -= 1
        self._offers.pieces[hit.id] = pieces.of_hit(hit, self._occasion.query)

    def _what_is_current(self, hit: Hit) -> list[Statement]:
        """Return a message's sentences, less passing state and what is given as a rule."""
        if hit.id in self._knowledge.lessons.dropped_messages:
            raise LeftOut("it made a rule that was dropped")
        statements = read(hit.text)
        if not passages.is_the_users(hit) and any(map(self._rules.is_a_mistake, statements)):
            raise LeftOut("a rule has corrected it")
        kept = [statement for statement in statements if Cue.RETRACTED not in statement.cues]
        if len(kept) < len(statements) and not any(map(kinds.decides, kept)):
            raise LeftOut("it was taken back at once")
        if hit.role != "tool" and not self._is_of_the_moment(hit):
            kept = [statement for statement in kept if not passing_state.is_told_by(statement)]
            if self._prompt.asks_how_things_stand:
                kept = [
                    statement
                    for statement in kept
                    if kinds.decides(statement) and statement.keys & telling(self._prompt.keys)
                ]
            elif self._prompt.may_ask_how_things_stand and self._is_of_another_feature(hit):
                kept = [
                    statement for statement in kept if kinds.decides(statement) or kinds.defines(statement)
                ]
            if statements and not kept:
                raise LeftOut("it tells the state of another time or branch")
        if hit.id in self._given_as_rules:
            kept = [
                statement
                for statement in kept
                if not any(statement.text in said for said in self._given_as_rules[hit.id])
            ]
            if not any(map(kinds.decides, kept)):
                raise LeftOut("it is given as a rule")
        return kept

    def _what_matters(self, hit: Hit) -> list[Statement]:
        """Return those of a message's sentences that are worth sending unasked."""
        prompt = self._prompt
        if hit.role == "tool":
            if not prompt.asks_for_tool_lines or hit.coverage < _TOOL_LINE_COVERAGE:
                raise LeftOut("it is a tool's line, which the prompt does not ask for")
            return self._what_is_current(hit)
        is_the_users = passages.is_the_users(hit)
        if prompt.is_small_talk or (
            prompt.is_routine
            and not passages.prescribes_for(hit, prompt)
            and not self._is_plainly_about_it(hit)
        ):
            raise LeftOut("the prompt is an everyday one")
        is_short_answer = self._is_a_short_answer(hit)
        if hit.said_as and is_the_users and not self._statements_left:
            raise LeftOut("there are better statements")
        if not is_short_answer:
            if not is_the_users and not self._excerpts_left:
                raise LeftOut("there are better excerpts")
            # Most fail here, before their sentences are read.
            self._require_beyond_chance(hit, hit.text)
        kept = self._what_is_current(hit)
        if hit.said_as in ("typed", "scripted") and not prompt.asks_of_the_past:
            self._require_a_statement(hit, kept)
        if not passages.is_short(hit, prompt):
            kept = passages.choose(hit, kept, prompt, self._relevance.worth)
            self._require_beyond_chance(hit, kept[0].text if kept else "")
        elif not is_short_answer and self._was_another_task(hit, kept):
            raise LeftOut("it was another task")
        if not passages.adds_something(kept, prompt):
            raise LeftOut("it adds nothing to the prompt")
        if hit.said_as and is_the_users:
            self._statements_left -= 1
        if not is_the_users and not is_short_answer:
            self._excerpts_left -= 1
        return kept

    def _require_a_statement(self, hit: Hit, statements: Sequence[Statement]) -> None:
        """What matches in an earlier prompt must be something that it states, and no question or order."""
        stated = [statement for statement in statements if not kinds.is_talk_of_the_moment(statement)]
        if len(stated) == len(statements):
            return
        if not stated:
            raise LeftOut("it only asks or orders")
        self._require_beyond_chance(hit, " ".join(statement.text for statement in stated))

    def _was_another_task(self, hit: Hit, statements: Sequence[Statement]) -> bool:
        """An earlier order is no knowledge, unless it was about the very same."""
        if hit.coverage >= _SAME_TASK or not all(map(kinds.is_a_task, statements)):
            return False
        return not self._relevance.is_beyond_chance(hit, hit.text, is_the_users=False)

    def _require_beyond_chance(self, hit: Hit, passage: str) -> None:
        if self._is_plainly_about_it(hit):
            return
        # Most of what users type at length is about the task at hand, as what agents write is.
        has_a_head_start = passages.is_the_users(hit) and (
            hit.said_as is None
            or passages.is_terse(hit)
            or self._prompt.asks_a_fact
            or any(map(kinds.prescribes, read(passage)))
        )
        if not self._relevance.is_beyond_chance(hit, passage, is_the_users=has_a_head_start):
            raise LeftOut("it may match by chance")

    def _is_of_another_feature(self, hit: Hit) -> bool:
        return hit.branch not in (None, "main", "master", self._occasion.branch)

    def _is_of_the_moment(self, hit: Hit) -> bool:
        if hit.branch and self._occasion.branch and hit.branch != self._occasion.branch:
            return False
        now = self._occasion.now
        age = datetime.fromisoformat(now) - datetime.fromisoformat(hit.at or now)
        return age.total_seconds() < _STATE_HOLDS_S
