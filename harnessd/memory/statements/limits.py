"""Finds what keeps an English sentence from holding for the whole project, and for good.

These go by the shape of a sentence, where `cue_phrases` goes by its wording.
"""

import re
from collections.abc import Sequence

from harnessd.memory.statements.cue_phrases import Cue

# Beyond this, a "never mind" or an "only" is about its own part of the message.
_MAX_SENTENCES = 4
_FOR_THE_OCCASION = re.compile(
    r"""\b(?:for|during|on|in)\ (?:just\ )?(?:this|today['’]?s|tonight['’]?s|tomorrow['’]?s)\ (?:one\ )?
      (?:branch|ticket|task|review|pr|mr|session|conversation|spike|demo|morning|afternoon|evening|week|sprint)\b
    | \bthis\ once\b
    | \bfor\ (?:tonight|today|a\ (?:sec|second|moment|minute)|the\ (?:next\ few|rest\ of\ (?:the\ day|today)))\b""",
    re.IGNORECASE | re.VERBOSE,
)
_RETRACTS = re.compile(
    r"""\b(?:never\ ?mind|nvm|forget\ (?:it|that|i\ (?:said|asked))|(?:ignore|disregard)\ (?:that|me)
    | no,?\ wait|wait,?\ no|just\ kidding|jk)\b(?:\ (?:that|it))?(?:\W*$|,)""",
    re.IGNORECASE | re.VERBOSE,
)
# The sentence opens with somebody else as its subject.
_OF_OTHERS = re.compile(
    r"""(?:(?:fyi|btw|so|apparently|heard|i\ (?:heard|read|saw|hear)(?:\ that)?)\W+)?
    (?: (?:the\ )?(?!our\b|my\b|the\b|whole\b)[\w-]+\ (?:teams?|guys|folks|people|squad|crew|department)
      | (?:someone|somebody|nobody|no\ one|people|they|their|he|she|his|her|(?:the\ )?upstream)
      | (?:an?|the|some|one|our|my|another)\ (?:[\w-]+\ )?
        (?:reviewer|contractor|intern|colleague|coworker|friend|consultant|vendor|partner|company|blog|article|post)
      | (?!it|that|let|there|here|what)[\w-]+['’]s\ (?:site|app|team|repo|service|project|stack)
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
# "Use tabs in that file" is about one thing, and "we left Heroku this week" is not.
_POINTS_AT_ONE_THING = re.compile(
    r"""\b(?:this|(?<=[^,])\ that\ one|(?:in|on|for|from|with|to|\w+ed)\ that)\ (?:one\ )?
    (?!(?:repo|repository|project|codebase|team|week|month|year|morning|afternoon|weekend|sprint|quarter|build
        |is|was|means|we|i|it|the|and|on|in|to|for|with)\b)[a-z]{3,}""",
    re.IGNORECASE | re.VERBOSE,
)
_ONLY_THERE = re.compile(
    r"\b(?:for|in|on)\b[^,.;]{1,30}\bonly\b|\b(?:only|just) (?:for|in|on|that|this|there|here)\b"
    r"|\b(?:won['’]?t happen again|exception|emergency|workaround|hotfix)\b",
    re.IGNORECASE,
)
_OF_VERSIONS = re.compile(
    r"\b(?:latest|newest|newer|new|next|older|old) (?:version|release|major|minor|copy)\b|\bthe latest\b"
    r"|\b(?:use|to) (?:their|its)\b"
    r"|\bbump the (?:gem|crate|package|version|dep\w*|lib\w*)\b",
    re.IGNORECASE,
)
_TURNED_DOWN = re.compile(
    r"""\b(?:i|we)\ (?:closed|rejected|declined|reverted|vetoed)\ (?:it|that)\b | \banswer\ (?:is|was)\ no\b
    | \b(?:not|\w+n['’]?t)\ (?:affect|concern|change\ anything\ for|apply\ to)\ us\b
    | \b(?:their|not\ our)\ (?:problem|call|business|own)\b | ^(?:rejected|declined|vetoed)\b
    | \b(?:we|ours)\ (?:stay|are\ staying|keep)\b""",
    re.IGNORECASE | re.VERBOSE,
)


def is_for_the_occasion(sentence: str) -> bool:
    """Whether it says that it holds for one branch, task or day."""
    return bool(_FOR_THE_OCCASION.search(sentence))


def of_sentences(sentences: Sequence[str]) -> list[frozenset[Cue]]:
    """Return, for each sentence of a message, the cues that its shape and its neighbours give it."""
    limits = []
    for position, sentence in enumerate(sentences):
        rest = [sentence]
        if len(sentences) <= _MAX_SENTENCES:
            rest = list(sentences[position:])
        cues = set()
        if is_for_the_occasion(sentence):
            cues.add(Cue.ONE_OFF)
        if any(map(_RETRACTS.search, rest[1:2])) and len(rest) == 2:
            cues |= {Cue.RETRACTED, Cue.REJECTS}
        if _OF_OTHERS.match(sentence):
            cues |= {Cue.OF_OTHERS, Cue.QUALIFIED}
        if _POINTS_AT_ONE_THING.search(sentence) or _OF_VERSIONS.search(sentence):
            cues.add(Cue.QUALIFIED)
        if any(_ONLY_THERE.search(one) or _TURNED_DOWN.search(one) for one in rest):
            cues.add(Cue.QUALIFIED)
        limits.append(frozenset(cues))
    return limits
