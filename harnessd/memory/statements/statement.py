"""A sentence that has been read, and what can be told of it from its words."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, pairwise, takewhile
from typing import NamedTuple

from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.sentences import Sentence
from harnessd.memory.statements.tokens import ACTIVITY_KEYS, EVERYDAY_KEYS, SORT_KEYS, Token, keys_of

Keys = frozenset[str]
_MAX_DEFINITION_WORDS = 10
_QUESTION_WORDS = frozenset("what whats why how hows which where wheres who whos did does".split())
_BEFORE_A_CHOICE = frozenset(
    "in on with via through to from over by as is are en con mit avec в через".split()
)
_MACHINE_MADE = re.compile(
    r"^[#|\[{<$@/>=─│├└⎿⏺✓✅❌]|[{;|]$|^at | = |\d\d:\d\d:\d\d|\b[Ll]ines? ~?\d|\w\.\w+:\d"
)
_CODE = re.compile(r"`[^`]*`|\S*(?:/\S*/|[=(){}_]\w|\w\()\S*")
_MAX_CODE_SHARE = 0.45
_BEFORE_A_MEANS = frozenset("in on with via through over under by from as en con mit avec в через".split())
_ASKS_YES_OR_NO = re.compile(
    r"(?:(?:so|then|also|and|but|ok)\W+){0,2}"
    r"(?:is|are|should|can|could|would(?:n['’]?t)?|do|does) (?:we|it|there|i)\b(?<!do it)",
    re.IGNORECASE,
)
# As "specs are rspec". "The specs are failing" and "the specs are slow" name no tool.
_IS_ONE_NAME = re.compile(
    r"""(?:[\w-]+\ ){1,3}(?:is|are)\ (?:(?:plain|just|all)\ )?
    (?!(?:slow|fast|flaky|wrong|huge|weird|stale|ugly|dirty)\b)[\w.+\#-]+(?<!ing)(?<!ed)""",
    re.VERBOSE,
)
ARROWS = ("->", "=>", "→")


class DroppedPhrase(NamedTuple):
    """Something that a sentence gives up or forbids."""

    keys: Keys
    is_certain: (
        bool  # "instead of X" gives X up for certain, while "remove X" and "not X" may be about a detail
    )
    scope: Keys  # "for sessions" in "don't use Redis for sessions"
    lead_in: Keys = frozenset()  # the words before its verb, as "tried" in "tried replacing Redis"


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
        return keys_in(token for token in self.tokens if token.is_name)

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
        chosen = telling((self.tools | self.names | keys_in(last_object[:2])) & self.held)
        chosen -= {number for number in self.numbers if len(number) < 4}
        if chosen or self.word_count > _MAX_DEFINITION_WORDS:
            return chosen
        # As in "Priya approves schema changes".
        return (
            telling(keys_in([token for token in self.tokens if token.keys][:1]) | self.last_word)
            - self.numbers
        )

    @cached_property
    def tools(self) -> Keys:
        """What it uses, and the words that follow "with", "through" and the like."""
        pairs = pairwise(token for token in self.tokens if token.text not in ("the", "a", "an", "our"))
        means = keys_in(word for before, word in pairs if before.text in _BEFORE_A_MEANS)
        first_clause = self.text.partition(",")[0]
        if _IS_ONE_NAME.fullmatch(first_clause.removesuffix(".")):
            means |= keys_of(first_clause.removesuffix(".").split()[-1])
        return telling((means | self.adopted | self.names) & self.held) - self.numbers

    @cached_property
    def topic(self) -> Keys:
        """What it says a tool is for: "mocks" in "mocks are generated with gomock". Most have none."""
        if not self.tools or self.is_question or self.word_count > _MAX_DEFINITION_WORDS:
            return frozenset()
        opening = dropwhile(lambda token: not token.keys, self.tokens)
        return keys_in(list(takewhile(lambda token: token.keys, opening))[:2]) - self.tools

    @cached_property
    def keeps(self) -> bool:
        """Whether it says that something stays. "People keep getting logged out" does not."""
        return any(
            Cue.KEEPS in token.cues
            and not (token.text == "keep" and is_before_a_gerund(self.tokens, position))
            for position, token in enumerate(self.tokens)
        )

    @cached_property
    def last_word(self) -> Keys:
        return keys_in([token for token in self.tokens if token.keys][-1:])

    @cached_property
    def word_count(self) -> int:
        """The number of its words, less cues and function words."""
        return sum(bool(token.keys) for token in self.tokens)

    @cached_property
    def has_an_arrow(self) -> bool:
        return any(token.text in ARROWS for token in self.tokens)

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


def is_before_a_gerund(words: Sequence[Token], position: int) -> bool:
    return any(word.text.endswith("ing") for word in words[position + 1 : position + 2])


def keys_in(words: Iterable[Token]) -> Keys:
    return frozenset(key for word in words for key in word.keys)
