"""Whether a rule covers an act. A rule that restricts is read widely, and one that allows narrowly."""

import glob
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase
from functools import lru_cache

from harnessd.config import rules
from harnessd.config.patterns import matcher
from harnessd.config.rules import Effect
from harnessd.policy.acts import Act, Risk

# The words that the rules of these actions leave unsaid.
_IMPLIED = {"git": 1, "memory": 1}


class Author(Enum):
    PROJECT = "project"
    USER = "user"
    APPROVAL = "approval"


@dataclass(frozen=True)
class PolicyRule:
    """`origin` says where a person would find it. A path of `outside` is absolute, with symlinks resolved."""

    effect: Effect
    text: str
    author: Author
    origin: str

    def __str__(self) -> str:
        return f"{self.effect} `{self.text}` ({self.origin})"

    def covers(self, act: Act) -> bool:
        action, pattern = rules.split(self.text)
        is_allow = self.effect == "allow"
        if is_allow and (act.risk == Risk.UNCLEAR or (act.risk.is_serious and not self._names(act))):
            return False
        if action != act.action and not (action == "shell" and act.words):
            return False
        if not pattern:
            return True
        if action in ("read", "edit"):
            return _path_matcher(pattern)(act.subject)
        if action == "outside":
            return _covers_outside(pattern, act.subject)
        if action in ("network", "tool"):
            return fnmatchcase(act.subject.lower(), pattern.lower())
        wanted, words = _spelled_out(action, pattern, act), act.words
        return _is_exactly(wanted, words) if is_allow else _is_within(wanted, words)

    def _names(self, act: Act) -> bool:
        """`git *` does not allow a push, nor `*` anything grave; and a project's rules never do."""
        action, pattern = rules.split(self.text)
        if self.author == Author.PROJECT or not pattern or action not in ("outside", "shell", *_IMPLIED):
            return False
        if action == "outside":
            return bool(rules.split_outside(pattern)[1])
        named = _spelled_out(action, pattern, act)[: act.words_to_name]
        return not any("*" in word.replace("[*]", "") for word in named)


def with_absolute_path(text: str, home: str) -> str:
    """A rule with the path of `outside` made absolute. Blocks, while it follows symlinks."""
    action, pattern = rules.split(text)
    verb, path = rules.split_outside(pattern)
    if action != "outside" or not path:
        return text
    path = os.path.realpath(re.sub(r"^~(?=/|$)", lambda _: home, path))
    return f"outside:{verb} {path}" if verb else f"outside:{path}"


def rule_that_allows(act: Act) -> str | None:
    """The narrowest rule that allows an act, if any can."""
    if act.risk == Risk.UNCLEAR:
        return None
    if act.words:
        return "shell:" + shlex.join(map(glob.escape, act.words))
    if act.action in ("read", "edit"):
        return f"{act.action}:/" + re.sub(r"([*?\[\\])", r"\\\1", act.subject)
    return f"{act.action}:{glob.escape(act.subject)}" if act.subject else None


_path_matcher = lru_cache(1024)(lambda pattern: matcher([pattern]))


def _covers_outside(pattern: str, subject: str) -> bool:
    (verb, wanted), (done, path) = rules.split_outside(pattern), rules.split_outside(subject)
    within = f"{wanted.rstrip('/')}/*"
    return verb in ("", done) and (path == wanted or fnmatchcase(path, wanted) or fnmatchcase(path, within))


def _spelled_out(action: str, pattern: str, act: Act) -> list[str]:
    implied = list(act.words[: _IMPLIED.get(action, 0)])
    wanted = shlex.split(pattern)
    if action == "memory" and act.words[1:2] == ("memory",):
        implied.append("memory")
    # `git:git push` means what `git:push` does.
    return wanted if wanted[: len(implied)] == implied else implied + wanted


def _is_like(pattern: str, word: str) -> bool:
    return pattern == word or fnmatchcase(word, pattern)


def _is_exactly(wanted: Sequence[str], words: Sequence[str]) -> bool:
    """A last `*` stands for any further words."""
    if wanted and wanted[-1] == "*":
        wanted, words = wanted[:-1], words[: len(wanted) - 1]
    return len(wanted) == len(words) and all(map(_is_like, wanted, words))


def _is_within(wanted: Sequence[str], words: Sequence[str]) -> bool:
    """The same program, wherever it lies, with these words among its own."""
    if not wanted or not words or not _is_like(os.path.basename(wanted[0]), os.path.basename(words[0])):
        return False
    letters = {letter for word in words if re.fullmatch(r"-[a-zA-Z]+", word) for letter in word}
    return all(
        pattern == "*"
        or any(_is_like(pattern, word) or word.startswith(f"{pattern}=") for word in words[1:])
        or (bool(re.fullmatch(r"-[a-zA-Z]+", pattern)) and set(pattern) <= letters)
        for pattern in wanted[1:]
    )
