"""Tells whether the resolution of a conflict has discarded what one side brought. Pure."""

import re
from collections import Counter
from dataclasses import dataclass

_CONFLICT = re.compile(
    rb"^<{7,} [^\n]*\n(?P<other>.*?)(?:^\|{7,}[^\n]*\n.*?)?^={7,}\r?\n(?P<own>.*?)^>{7,} [^\n]*\n",
    re.MULTILINE | re.DOTALL,
)
_WORD = re.compile(rb"[\w\x80-\xff]+")
_MAX_NAMED_WORDS = 3


@dataclass(frozen=True)
class Versions:
    """One conflicting file, in each of its versions. None stands for a version that lacks it."""

    base: bytes | None
    own: bytes | None
    other: bytes | None
    marked: bytes | None  # as git merged it
    resolved: bytes | None


def describe_loss(file: Versions) -> str | None:
    """Say what the resolution has discarded, if anything."""
    if file.marked is None or not _CONFLICT.search(file.marked):
        if file.resolved in (file.own, file.other):
            return "git could not mark this conflict, as in a binary or deleted file, and one side was taken whole."
        return None
    for dropped, kept, who in (("other", "own", "the other side"), ("own", "other", "this run")):
        kept_file = file.own if kept == "own" else file.other
        dropped_file = file.other if kept == "own" else file.own
        if file.resolved == kept_file != _CONFLICT.sub(rf"\g<{kept}>".encode(), file.marked):
            return f"The resolution undoes all that {who} changed in this file, beyond the conflict too."
        # Words, since a good resolution often rewrites both sides' lines into one.
        added = _words(dropped_file) - _words(file.base)
        gained = _words(file.resolved) - _words(kept_file)
        for conflict in _CONFLICT.finditer(file.marked):
            in_both = _words(conflict[kept])
            brought = [word for word in _words(conflict[dropped]) if word in added and word not in in_both]
            if brought and not any(word in gained for word in brought):
                named = ", ".join(word.decode(errors="replace") for word in brought[:_MAX_NAMED_WORDS])
                return f"In one conflict, the resolution keeps nothing of what {who} brought: {named}."
    return None


def _words(text: bytes | None) -> Counter[bytes]:
    return Counter(_WORD.findall(text or b""))
