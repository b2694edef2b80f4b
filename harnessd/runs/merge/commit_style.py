"""Fits a commit's subject to those that a repository already has. Pure."""

import re
from collections.abc import Sequence

_TYPES = "feat|fix|docs|style|refactor|perf|test|build|ci|chore|revert"
# The prefix of a Conventional Commit, such as "fix(parser): ".
_PREFIX = re.compile(rf"(?:{_TYPES})(?:\([^()]*\))?!?: ", re.IGNORECASE)
DOCS_PATH = re.compile(r"(^|/)docs?/|\.(md|mdx|rst|adoc)$", re.IGNORECASE)
_TYPE_BY_VERB = {
    **dict.fromkeys(("fix", "correct", "handle", "prevent", "avoid", "stop", "repair", "resolve"), "fix"),
    **dict.fromkeys(("refactor", "rename", "move", "extract", "simplify", "split", "inline"), "refactor"),
    **dict.fromkeys(("bump", "upgrade", "pin"), "chore"),
    "document": "docs",
    "test": "test",
}
# Fewer commits than this show no habit.
_MIN_SUBJECTS = 3
_HABITUAL_SHARE = 0.6


def styled(title: str, earlier: Sequence[str], paths: Sequence[str]) -> str:
    """Give a title the prefix, the first letter and the full stop that most of the `earlier` subjects have."""
    prefix, words = _split(title.removesuffix("."))
    if len(earlier) < _MIN_SUBJECTS:
        return prefix + words
    parts = [_split(subject) for subject in earlier]
    if not prefix and _is_habit([bool(their_prefix) for their_prefix, _ in parts]):
        prefix = f"{_type_of(words, paths)}: "
    first_word = words.partition(" ")[0]
    # A name such as `parse_date` or HTTP keeps its case.
    if first_word.isalpha() and first_word[1:] == first_word[1:].lower():
        if _is_habit([their_words[:1].islower() for _, their_words in parts]):
            words = words[:1].lower() + words[1:]
        elif _is_habit([their_words[:1].isupper() for _, their_words in parts]):
            words = words[:1].upper() + words[1:]
    if _is_habit([subject.endswith(".") for subject in earlier]):
        words += "."
    return prefix + words


def _split(subject: str) -> tuple[str, str]:
    found = _PREFIX.match(subject)
    if found:
        return found[0], subject[found.end() :]
    return "", subject


def _is_habit(cases: Sequence[bool]) -> bool:
    return cases.count(True) >= _HABITUAL_SHARE * len(cases)


def _type_of(words: str, paths: Sequence[str]) -> str:
    if paths and all(DOCS_PATH.search(path) for path in paths):
        return "docs"
    return _TYPE_BY_VERB.get(words.partition(" ")[0].lower(), "feat")
