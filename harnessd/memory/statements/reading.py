"""Reads sentences: what each gives up, takes up and names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise, takewhile
from typing import NamedTuple

from harnessd.memory.statements import sentences, tokens
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.sentences import Sentence
from harnessd.memory.statements.tokens import ACTIVITY_KEYS, EVERYDAY_KEYS, SORT_KEYS, Token

Keys = frozenset[str]

_MAX_PHRASE_WORDS = 4
_MAX_DEFINITION_WORDS = 10
_MAX_READ_CHARS = 20_000
_PRONOUNS = frozenset("it its that thats this them they theyre lo eso das es его это".split())
_QUESTION_WORDS = frozenset("what whats why how hows which where wheres who whos did does".split())
_BEFORE_A_CHOICE = frozenset(
    "in on with via through to from over by as is are en con mit avec в через".split()
)
_IS_A_VERB = re.compile(r"kept|\w+ed").fullmatch
_MACHINE_MADE = re.compile(
    r"^[#|\[{<$@/>=─│├└⎿⏺✓✅❌]|[{;|]$|^at | = |\d\d:\d\d:\d\d|\b[Ll]ines? ~?\d|\w\.\w+:\d"
)
_CODE = re.compile(r"`[^`]*`|\S*(?:/\S*/|[=(){}_]\w|\w\()\S*")
_MAX_CODE_SHARE = 0.45
# After these, a word is only described: "the page doesn't load".
_DESCRIBES = frozenset(
    "doesnt didnt wont isnt arent cant cannot without nor sin sans ohne senza без 不能 不是".split()
)
_AUXILIARIES = frozenset("is are was were does did can could will would has have i it they".split())
_BEFORE_A_MEANS = frozenset("in on with via through over by from as en con mit avec в через".split())
_ASKS_YES_OR_NO = re.compile(
    r"(?:(?:so|then|also|and|but|ok)\W+){0,2}"
    r"(?:is|are|should|can|could|would(?:n['’]?t)?|do|does) (?:we|it|there|i)\b(?<!do it)",
    re.IGNORECASE,
)
_ARROWS = ("->", "=>", "→")
_IN_EXCHANGE_FOR = ("por", "par", "durch", "gegen")
_GIVES_UP = frozenset({Cue.DROPS, Cue.DROPS_PREVIOUS, Cue.REMOVES})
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


class DroppedPhrase(NamedTuple):
    """Something that a sentence gives up or forbids."""

    keys: Keys
    is_certain: (
        bool  # "instead of X" gives X up for certain, while "remove X" and "not X" may be about a detail
    )
    scope: Keys  # "for sessions" in "don't use Redis for sessions"


@dataclass(frozen=True)
class Statement:
    """A sentence, read."""

    sentence: Sentence
    tokens: tuple[Token, ...]
    cues: frozenset[Cue]
    keys: Keys
    dropped: tuple[DroppedPhrase, ...]
    adopted: Keys
    subject: Keys  # its first words or, if it opens with "it" or with a cue, those of the sentence before

    @property
    def text(self) -> str:
        return self.sentence.text

    @cached_property
    def dropped_keys(self) -> Keys:
        return frozenset(key for phrase in self.dropped for key in phrase.keys)

    @cached_property
    def held(self) -> Keys:
        """The words that it does not give up."""
        return self.keys - self.dropped_keys

    @cached_property
    def names(self) -> Keys:
        return _keys(token for token in self.tokens if token.is_name)

    @cached_property
    def numbers(self) -> Keys:
        return frozenset(key for key in self.keys if key[0].isdigit())

    @cached_property
    def choices(self) -> Keys:
        """The words that most likely name what it has chosen: Varnish in "we cache pages in Varnish"."""
        last_object: list[Token] = []
        is_open = False
        for token in self.tokens:
            if token.text in _BEFORE_A_CHOICE:
                is_open = True
                last_object = []
            elif token.keys and is_open:
                last_object.append(token)
            elif Cue.BREAK in token.cues and last_object:
                break
            elif last_object:
                is_open = False
        return telling((self.tools | self.names | _keys(last_object[:2])) & self.held) - {
            number for number in self.numbers if len(number) < 4
        }

    @cached_property
    def tools(self) -> Keys:
        """What it uses, and the words that follow "with", "through" and the like."""
        pairs = pairwise(token for token in self.tokens if token.text not in ("the", "a", "an", "our"))
        means = _keys(word for before, word in pairs if before.text in _BEFORE_A_MEANS)
        return telling((means | self.adopted | self.names) & self.held) - self.numbers

    @cached_property
    def topic(self) -> Keys:
        """What it says a tool is for: "mocks" in "mocks are generated with gomock". Most have none."""
        if not self.tools or self.is_question or self.word_count > _MAX_DEFINITION_WORDS:
            return frozenset()
        return _keys([token for token in self.tokens if token.keys][:1]) - self.tools

    @cached_property
    def keeps(self) -> bool:
        """Whether it says that something stays. "People keep getting logged out" does not."""
        return any(
            Cue.KEEPS in token.cues
            and not (token.text == "keep" and _is_before_a_gerund(self.tokens, position))
            for position, token in enumerate(self.tokens)
        )

    @cached_property
    def last_word(self) -> Keys:
        return _keys([token for token in self.tokens if token.keys][-1:])

    @cached_property
    def word_count(self) -> int:
        """The number of its words, less cues and function words."""
        return sum(bool(token.keys) for token in self.tokens)

    @cached_property
    def has_an_arrow(self) -> bool:
        return any(token.text in _ARROWS for token in self.tokens)

    @cached_property
    def is_prose(self) -> bool:
        """Whether it is a sentence that stands alone, and no heading, lead-in, table, log or code."""
        if self.is_machine_made or len(self.tokens) < 3 or self.text.rstrip("*_").endswith(":"):
            return False
        return sum(map(len, _CODE.findall(self.text))) < _MAX_CODE_SHARE * len(self.text)

    @cached_property
    def is_machine_made(self) -> bool:
        """Whether it looks like a line of markup, a log or code."""
        return bool(_MACHINE_MADE.search(self.text.strip("*_")))

    @cached_property
    def is_question(self) -> bool:
        if self.text.rstrip("\"')*!").endswith(("?", "？", "吗", "ですか", "ますか")):
            return True
        if _ASKS_YES_OR_NO.match(self.text):
            return True
        return bool(self.tokens) and self.tokens[0].text in _QUESTION_WORDS


def telling(keys: Keys) -> Keys:
    """Leave out the words that any project's work has."""
    return keys - EVERYDAY_KEYS - SORT_KEYS


def notable(keys: Keys) -> Keys:
    """Return the telling words, and those that name an activity, such as "commit"."""
    return telling(keys) | (keys & ACTIVITY_KEYS)


@lru_cache(maxsize=1024)
def read(text: str) -> tuple[Statement, ...]:
    """Read the sentences of a text, outside its fenced code."""
    statements = []
    subject: Keys = frozenset()
    for sentence in sentences.split(sentences.without_code(text[:_MAX_READ_CHARS])):
        statement = _SentenceReader(sentence, subject).read()
        statements.append(statement)
        subject = statement.subject
    return tuple(statements)


def _is_before_a_gerund(words: Sequence[Token], position: int) -> bool:
    return any(word.text.endswith("ing") for word in words[position + 1 : position + 2])


def _keys(words: Iterable[Token]) -> Keys:
    return frozenset(key for word in words for key in word.keys)


class _SentenceReader:
    """Finds the phrases beside the cues of one sentence."""

    def __init__(self, sentence: Sentence, earlier_subject: Keys) -> None:
        self._sentence = sentence
        self._tokens = tokens.of_sentence(sentence.text)
        self._cues = frozenset(cue for token in self._tokens for cue in token.cues)
        self._earlier_subject = earlier_subject

    def read(self) -> Statement:
        dropped = []
        adopted: set[str] = set()
        for position, token in enumerate(self._tokens):
            if token.cues.isdisjoint(_HAS_A_PHRASE) or (
                token.text in _ARROWS and not self._is_between_two_words(position)
            ):
                continue
            phrase = self._dropped_at(position)
            if phrase and phrase.keys:
                dropped.append(phrase)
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
            _keys(self._tokens),
            tuple(dropped),
            frozenset(adopted),
            self._subject(len(self._tokens)),
        )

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
        arrows = sum(token.text in _ARROWS for token in self._tokens)
        return arrows == 1 and len(self._before(position)) == 1 and len(self._after(position)[0]) == 1

    def _dropped_at(self, position: int) -> DroppedPhrase | None:
        cues = self._tokens[position].cues
        nothing: Keys = frozenset()
        if cues & _GIVES_UP and self._is_negated(position):
            return None
        # "Stop Celery" ends a process, and "stop squashing" a habit.
        if self._tokens[position].text == "stop":
            if not _is_before_a_gerund(self._tokens, position):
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
        has_scope = is_about_use or Cue.NOT in cues or is_limited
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
        if Cue.USES_PREVIOUS in cues:
            return self._before(position)
        if Cue.USES in cues or (Cue.TO in cues and self._has_in_clause(position, Cue.MOVES)):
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
        return _phrase_keys(words)

    def _subject(self, before: int) -> Keys:
        """Return what "it" most likely means: the first telling words so far, or else the last sentence's."""
        for position, token in enumerate(self._tokens[:before]):
            if telling(frozenset(token.keys)) and not token.text.endswith("ly"):
                words = takewhile(lambda word: word.keys, self._tokens[position : min(before, position + 2)])
                return telling(_keys(word for word in words if word is token or not _IS_A_VERB(word.text)))
        return self._earlier_subject


def _phrase_keys(words: Sequence[Token]) -> Keys:
    """Return a phrase's keys. Among words of another script, only those in Latin letters name the thing."""
    latin = [word for word in words if word.text.isascii()]
    return _keys(latin or words)
