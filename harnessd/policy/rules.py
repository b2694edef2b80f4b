"""Matches rules to acts, and writes the rule that would allow an act.

A rule that restricts is read widely, and one that allows is read narrowly. So `deny shell:rm -rf` also
covers `/bin/rm x -fr`, while `allow shell:make test` covers those two words and nothing more.
config/rules.py has the syntax of rules.
"""

import glob
import os
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase
from functools import lru_cache

from harnessd.config import rules
from harnessd.config.patterns import matcher
from harnessd.config.rules import Effect
from harnessd.policy.acts import Act, Risk

# Rules of these actions leave out the program's name: `git:push` is about `git push`.
_ACTIONS_WITH_IMPLIED_PROGRAM = ("git", "memory")
_SHORT_OPTIONS = re.compile(r"-[a-zA-Z]+")


class Author(Enum):
    """Who made a rule, which sets how much it can allow."""

    PROJECT = "project"
    USER = "user"
    APPROVAL = "approval"


@dataclass(frozen=True)
class PolicyRule:
    """One rule that is in force."""

    effect: Effect
    # `action` or `action:pattern`. The path of an `outside` rule is absolute, with symlinks resolved.
    text: str
    author: Author
    # Where a person would find the rule.
    origin: str

    def __str__(self) -> str:
        return f"{self.effect} `{self.text}` ({self.origin})"

    def covers(self, act: Act) -> bool:
        """Whether this rule applies to an act."""
        action, pattern = rules.split(self.text)
        if self.effect == "allow" and not self._may_allow(act):
            return False
        # A `shell` rule is about a command, whatever kind of act the command does.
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
        wanted = _command_words(action, pattern, act)
        if self.effect == "allow":
            return _matches_exactly(wanted, act.words)
        return _matches_loosely(wanted, act.words)

    def _may_allow(self, act: Act) -> bool:
        """Whether this rule has the weight to allow an act of such a risk.

        No rule allows what is unclear. A serious act takes a rule of the user's that names it: `git:*` does
        not allow a push, and a project's rules never do.
        """
        if act.risk == Risk.UNCLEAR:
            return False
        if not act.risk.is_serious:
            return True
        action, pattern = rules.split(self.text)
        if self.author == Author.PROJECT or not pattern:
            return False
        if action == "outside":
            _, path = rules.split_outside(pattern)
            return bool(path)
        if action not in ("shell", *_ACTIONS_WITH_IMPLIED_PROGRAM):
            return False
        named = _command_words(action, pattern, act)[: act.words_to_name]
        return not any("*" in word.replace("[*]", "") for word in named)


def with_absolute_path(text: str, home: str) -> str:
    """Return a rule with its path made absolute, if it is an `outside` rule. Does blocking I/O."""
    action, pattern = rules.split(text)
    verb, path = rules.split_outside(pattern)
    if action != "outside" or not path:
        return text
    path = os.path.realpath(re.sub(r"^~(?=/|$)", lambda _: home, path))
    if verb:
        return f"outside:{verb} {path}"
    return f"outside:{path}"


def rule_that_allows(act: Act) -> str | None:
    """Return the narrowest rule that allows an act, or None if no rule can."""
    if act.risk == Risk.UNCLEAR:
        return None
    if act.words:
        return "shell:" + shlex.join(map(glob.escape, act.words))
    if act.action in ("read", "edit"):
        return f"{act.action}:/" + re.sub(r"([*?\[\\])", r"\\\1", act.subject)
    if not act.subject:
        return None
    return f"{act.action}:{glob.escape(act.subject)}"


@lru_cache(1024)
def _path_matcher(pattern: str) -> Callable[[str], bool]:
    return matcher([pattern])


def _covers_outside(pattern: str, subject: str) -> bool:
    """Whether an `outside` rule's pattern covers a subject such as `read /etc/hosts`."""
    rule_verb, rule_path = rules.split_outside(pattern)
    verb, path = rules.split_outside(subject)
    if rule_verb and rule_verb != verb:
        return False
    return _matches_word(rule_path, path) or fnmatchcase(path, f"{rule_path.rstrip('/')}/*")


def _command_words(action: str, pattern: str, act: Act) -> list[str]:
    """Return the words of a rule about commands, with those that its action implies put in front."""
    implied: list[str] = []
    if action in _ACTIONS_WITH_IMPLIED_PROGRAM:
        implied += act.words[:1]
    if action == "memory" and act.words[1:2] == ("memory",):
        implied.append("memory")
    wanted = shlex.split(pattern)
    # `git:git push` means what `git:push` does.
    if wanted[: len(implied)] == implied:
        return wanted
    return implied + wanted


def _matches_word(pattern: str, word: str) -> bool:
    return pattern == word or fnmatchcase(word, pattern)


def _matches_exactly(wanted: Sequence[str], words: Sequence[str]) -> bool:
    """Whether a command has just these words, in order. A last `*` stands for any further words."""
    if wanted and wanted[-1] == "*":
        wanted = wanted[:-1]
        words = words[: len(wanted)]
    return len(wanted) == len(words) and all(map(_matches_word, wanted, words))


def _matches_loosely(wanted: Sequence[str], words: Sequence[str]) -> bool:
    """Whether a command runs the wanted program, from any folder, with the wanted words in any order."""
    if not wanted or not words:
        return False
    if not _matches_word(os.path.basename(wanted[0]), os.path.basename(words[0])):
        return False
    return all(_has_argument(pattern, words) for pattern in wanted[1:])


def _has_argument(pattern: str, words: Sequence[str]) -> bool:
    """Whether a command has an argument. `--x` matches `--x=1`, and `-rf` matches `-f -r`."""
    if pattern == "*":
        return True
    if any(_matches_word(pattern, word) or word.startswith(f"{pattern}=") for word in words[1:]):
        return True
    letters = {letter for word in words if _SHORT_OPTIONS.fullmatch(word) for letter in word}
    return bool(_SHORT_OPTIONS.fullmatch(pattern)) and set(pattern) <= letters
