"""Reads sentences: what each gives up, takes up and names."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile

from harnessd.memory.statements import limits, sentences, tokens
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.sentences import Sentence
from harnessd.memory.statements.statement import (
    ARROWS,
    DroppedPhrase,
    Keys,
    Statement,
    is_before_a_gerund,
    keys_in,
    notable,
    telling,
)
from harnessd.memory.statements.tokens import Token

_MAX_PHRASE_WORDS = 4
_MAX_READ_CHARS = 20_000
_PRONOUNS = frozenset("it its that thats this them they theyre lo eso das es его это".split())
_IS_A_VERB = re.compile(r"kept|\w+ed").fullmatch
# After these, a word is only described: "the page doesn't load".
_DESCRIBES = frozenset(
    "doesnt didnt wont isnt arent cant cannot without nor sin sans ohne senza без 不能 不是".split()
)
_AUXILIARIES = frozenset("is are was were does did can could will would has have i it they".split())
_IN_EXCHANGE_FOR = ("por", "par", "durch", "gegen")
_GIVES_UP = frozenset({Cue.DROPS, Cue.DROPS_PREVIOUS, Cue.REMOVES})
_VERBS_OF_CHANGE = frozenset({Cue.MOVES, Cue.USES})
_AFTER_THE_SUCCESSOR = frozenset(
    "instead of,rather than,in place of,not,replaces,replaced,supersedes,superseded,displaces,displaced,"
    "takes over from,took over from,taken over from".split(",")
)
_OURSELVES = tokens.keys_of(
    "team legal security compliance management say finish time update decision note news official"
)
_HAS_A_PHRASE = _GIVES_UP | {
    Cue.NOT,
    Cue.NOT_PREVIOUS,
    Cue.USES,
    Cue.USES_PREVIOUS,
    Cue.MOVES,
    Cue.FROM,
    Cue.FROM_PREVIOUS,
    Cue.TO,
}
# A phrase goes on past these: "no longer use Redis", "stop using Redis".
_PASSED_OVER = frozenset({Cue.USES, Cue.NOW, Cue.ALWAYS, Cue.FROM})


@lru_cache(maxsize=1024)
def read(text: str) -> tuple[Statement, ...]:
    """Read the sentences of a text, outside its fenced code."""
    statements = []
    subject: Keys = frozenset()
    parts = sentences.split(sentences.without_code(text[:_MAX_READ_CHARS]))
    for sentence, its_limits in zip(parts, limits.of_sentences([part.text for part in parts]), strict=True):
        statement = _SentenceReader(sentence, subject, its_limits).read()
        statements.append(statement)
        subject = statement.subject
    return tuple(statements)


class _SentenceReader:
    """Finds the phrases beside the cues of one sentence."""

    def __init__(self, sentence: Sentence, earlier_subject: Keys, its_limits: frozenset[Cue]) -> None:
        self._sentence = sentence
        self._tokens = tokens.of_sentence(sentence.text)
        self._cues = its_limits.union(cue for token in self._tokens for cue in token.cues)
        self._earlier_subject = earlier_subject

    def read(self) -> Statement:
        dropped = []
        adopted: set[str] = set()
        for position, token in enumerate(self._tokens):
            if token.cues.isdisjoint(_HAS_A_PHRASE) or (
                token.text in ARROWS and not self._is_between_two_words(position)
            ):
                continue
            phrase = self._dropped_at(position)
            if phrase and phrase.keys:
                dropped.append(phrase._replace(lead_in=self._lead_in(position) - phrase.keys))
            if self._is_said_of_the_agent(position):
                if self._cues & {Cue.REBUKE, Cue.SAID_BEFORE}:
                    dropped.append(DroppedPhrase(self._after(position)[0], False, frozenset()))
            elif not self._is_negated(position):
                adopted |= self._adopted_at(position)
        for phrase in dropped:
            adopted -= phrase.keys
        return Statement(
            self._sentence,
            tuple(self._tokens),
            self._cues,
            keys_in(self._tokens),
            tuple(dropped),
            frozenset(adopted),
            self._subject(len(self._tokens)),
        )

    def _lead_in(self, position: int) -> Keys:
        """Return the words of an English clause that stand before its verb of change."""
        if not self._sentence.text.isascii():
            return frozenset()
        clause = list(takewhile(lambda token: Cue.BREAK not in token.cues, reversed(self._tokens[:position])))
        verb = self._tokens[position].text
        # In "X replaced Y" the successor leads, and in "X replaced Y with Z" somebody does.
        is_somebodys = verb == "replaced" and any(token.text == "with" for token in self._tokens[position:])
        if verb in _AFTER_THE_SUCCESSOR and not is_somebodys:
            words = [token for token in clause if token.keys]
            return keys_in(token for token in words[1:] if not token.is_name) - _OURSELVES
        if self._tokens[position].cues & {Cue.FROM, Cue.DROPS}:
            # In "moved the cache from Redis", the verb is further back.
            verbs = [number for number, token in enumerate(clause) if token.cues & _VERBS_OF_CHANGE]
            clause = clause[max(verbs, default=0) :]
        return keys_in(token for token in clause if not token.text.endswith("ly")) - _OURSELVES

    def _is_said_of_the_agent(self, position: int) -> bool:
        """Whether this is the verb of "you used npm", which chooses nothing."""
        if self._tokens[position].text not in ("used", "using"):
            return False
        return any(
            token.text in ("you", "youre", "you keep")
            for token in self._tokens[max(0, position - 3) : position]
        )

    def _is_between_two_words(self, position: int) -> bool:
        """Whether an arrow is as in "Redis -> Valkey". Most show a step, a result or a path through menus."""
        arrows = sum(token.text in ARROWS for token in self._tokens)
        return arrows == 1 and len(self._before(position)) == 1 and len(self._after(position)[0]) == 1

    def _dropped_at(self, position: int) -> DroppedPhrase | None:
        cues = self._tokens[position].cues
        nothing: Keys = frozenset()
        if cues & _GIVES_UP and self._is_negated(position):
            return None
        # "Stop Celery" ends a process, and "stop squashing" a habit.
        if self._tokens[position].text == "stop":
            if not is_before_a_gerund(self._tokens, position):
                return None
            return DroppedPhrase(self._after(position)[0], True, nothing)
        if cues & {Cue.DROPS_PREVIOUS, Cue.NOT_PREVIOUS} or self._is_origin(position, Cue.FROM_PREVIOUS):
            return DroppedPhrase(self._before(position), Cue.NOT_PREVIOUS not in cues, nothing)
        if self._is_origin(position, Cue.FROM):
            return DroppedPhrase(self._after(position)[0], True, nothing)
        if Cue.MOVES in cues and not cues & _GIVES_UP:
            keys, end = self._after(position)
            is_an_exchange = any(token.text in _IN_EXCHANGE_FOR for token in self._tokens[end : end + 1])
            return DroppedPhrase(keys, True, nothing) if is_an_exchange else None
        if not cues & {Cue.DROPS, Cue.REMOVES, Cue.NOT}:
            return None
        keys, end = self._after(position)
        is_about_use = self._tokens[position].text.endswith(" using") or any(
            Cue.USES in token.cues or token.text == "on" for token in self._tokens[position:end]
        )
        if Cue.NOT in cues and not is_about_use and self._only_describes(position):
            return None
        if not keys and (Cue.NOT not in cues or is_about_use):
            keys = self._before(position)
        is_certain = Cue.DROPS in cues or (Cue.NOW in self._cues and (is_about_use or len(keys) == 1))
        if Cue.REMOVES in cues and keys == self._subject(position):
            is_certain = True
        # In "drop Redis for Memcached", what follows "for" is the successor.
        is_limited = any(token.text == "only" for token in self._tokens[end:])
        is_for_one_thing = Cue.REMOVES in cues and [token.text for token in self._tokens[end : end + 2]] == [
            "for",
            "the",
        ]
        has_scope = is_for_one_thing or is_about_use or Cue.NOT in cues or is_limited
        if has_scope and end < len(self._tokens) and Cue.FOR in self._tokens[end].cues:
            return DroppedPhrase(keys, is_certain, notable(self._after(end)[0]))
        return DroppedPhrase(keys, is_certain, nothing)

    def _only_describes(self, position: int) -> bool:
        follows_an_auxiliary = position > 0 and self._tokens[position - 1].text in _AUXILIARIES
        if any(token.text in ("want", "like") for token in self._tokens[position + 1 : position + 2]):
            return False
        return follows_an_auxiliary or self._tokens[position].text in _DESCRIBES

    def _adopted_at(self, position: int) -> Keys:
        cues = self._tokens[position].cues
        follows_a_move = (
            any(Cue.MOVES in token.cues for token in self._tokens[:position])
            or not self._sentence.text.isascii()
        )
        if Cue.USES_PREVIOUS in cues:
            return self._before(position)
        if Cue.USES in cues or (
            Cue.TO in cues and follows_a_move and self._has_in_clause(position, Cue.MOVES)
        ):
            return self._after(position)[0]
        return frozenset()

    def _is_origin(self, position: int, cue: Cue) -> bool:
        """Whether this is the "from" of a change, and not that of "read from"."""
        if cue not in self._tokens[position].cues or not self._has_in_clause(position, Cue.MOVES):
            return False
        # The Spanish "de" is also "of". Only the last one before "to" can be the origin.
        following = (token for token in self._tokens[position + 1 :] if token.cues & {Cue.FROM, Cue.TO})
        next_marker = next(following, None)
        if next_marker:
            return Cue.TO in next_marker.cues
        return cue == Cue.FROM_PREVIOUS or self._tokens[position].text in ("from", "off", "从")

    def _has_in_clause(self, position: int, cue: Cue) -> bool:
        for side in (reversed(self._tokens[:position]), self._tokens[position:]):
            for token in side:
                if cue in token.cues:
                    return True
                if Cue.BREAK in token.cues and token.text != "and":
                    break
        return False

    def _is_negated(self, position: int) -> bool:
        """Whether a negation stands before this cue, with only function words between."""
        for token in reversed(self._tokens[max(0, position - 3) : position]):
            if Cue.NOT in token.cues or token.text in (
                "no longer",
                "stop",
                "decided against",
                "ya no",
                "больше не",
                "不再",
            ):
                return True
            if token.keys or Cue.BREAK in token.cues:
                break
        return False

    def _after(self, position: int) -> tuple[Keys, int]:
        """Return the phrase that follows a cue, and the position at which it ends."""
        words: list[Token] = []
        end = position + 1
        has_pronoun = False
        # As in "not on Heroku".
        passed_over = ("a", "on") if Cue.NOT in self._tokens[position].cues else ("a",)
        for token in self._tokens[position + 1 :]:
            if token.keys and len(words) < _MAX_PHRASE_WORDS:
                words.append(token)
            elif len(words) == 1 and token.text == "the" and Cue.NOT in self._tokens[position].cues:
                # "Don't touch the parser" is about the parser.
                pass
            elif (
                words
                or (token.cues and token.text not in passed_over and not token.cues & _PASSED_OVER)
                or token.text == "from"
            ):
                break
            has_pronoun = has_pronoun or token.text in _PRONOUNS
            end += 1
        if has_pronoun and not words:
            return self._subject(position), end
        return _phrase_keys(words), end

    def _before(self, position: int) -> Keys:
        """Return the phrase that goes before a cue, in its clause."""
        words: list[Token] = []
        has_pronoun = self._tokens[position].text.split()[0] in _PRONOUNS
        for token in reversed(self._tokens[:position]):
            if token.keys and len(words) < _MAX_PHRASE_WORDS:
                words.append(token)
            elif words or Cue.BREAK in token.cues:
                break
            has_pronoun = has_pronoun or token.text in _PRONOUNS
        if has_pronoun and not words:
            return self._subject(position)
        # In "that means Redis is history", the name alone is meant.
        names = list(takewhile(lambda word: word.is_name, words))
        return _phrase_keys(names or words)

    def _subject(self, before: int) -> Keys:
        """Return what "it" most likely means: the first telling words so far, or else the last sentence's."""
        for position, token in enumerate(self._tokens[:before]):
            if telling(frozenset(token.keys)) and not token.text.endswith("ly"):
                words = takewhile(lambda word: word.keys, self._tokens[position : min(before, position + 2)])
                return telling(keys_in(word for word in words if word is token or not _IS_A_VERB(word.text)))
        return self._earlier_subject


def _phrase_keys(words: Sequence[Token]) -> Keys:
    """Return a phrase's keys. Among words of another script, only those in Latin letters name the thing."""
    latin = [word for word in words if word.text.isascii()]
    return keys_in(latin or words)
