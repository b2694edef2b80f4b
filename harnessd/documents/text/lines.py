"""Compares and merges whole lines."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

# difflib is quadratic, so it gets only the gaps between lines that are unique on both sides.
_MAX_PAIRS = 250_000


class Hunk(NamedTuple):
    """One difference: the lines `old` give way to the lines `new`. Either may be empty."""

    old: range
    new: range


def split(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def joined(lines: Sequence[str]) -> str:
    return "\n".join([*lines, ""])


def holds(whole: Sequence[str], part: Sequence[str]) -> bool:
    """Whether `part` occurs in `whole`, as consecutive lines."""
    return joined(["", *part]) in joined(["", *whole])


def trimmed(lines: Sequence[str]) -> list[str]:
    """Drop the blank lines at both ends."""
    filled = [place for place, line in enumerate(lines) if line.strip()]
    if not filled:
        return []
    return list(lines[filled[0] : filled[-1] + 1])


def matches(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """Map the number of each line that stays to its new one, in order. What is appended is never matched."""
    pairs: list[tuple[int, int]] = []
    _match(old, new, range(len(old)), range(len(new)), pairs, may_anchor=True)
    return dict(pairs)


def _match(
    old: Sequence[str],
    new: Sequence[str],
    a: range,
    b: range,
    pairs: list[tuple[int, int]],
    *,
    may_anchor: bool,
) -> None:
    """Add the matches between the old lines `a` and the new lines `b` to `pairs`.

    Equal lines at both ends match at once. What lies between goes to difflib if it is small, and is otherwise cut at
    anchors, once.
    """
    most = min(len(a), len(b))
    head = tail = 0
    while head < most and old[a.start + head] == new[b.start + head]:
        head += 1
    while head + tail < most and old[a.stop - 1 - tail] == new[b.stop - 1 - tail]:
        tail += 1
    pairs += zip(a[:head], b[:head], strict=True)
    inner_a, inner_b = a[head : len(a) - tail], b[head : len(b) - tail]
    if 0 < len(inner_a) * len(inner_b) <= _MAX_PAIRS:
        sides = old[inner_a.start : inner_a.stop], new[inner_b.start : inner_b.stop]
        for i, j, size in SequenceMatcher(None, *sides, autojunk=False).get_matching_blocks():
            pairs += zip(inner_a[i : i + size], inner_b[j : j + size], strict=True)
    elif inner_a and inner_b and may_anchor:
        i, j = inner_a.start, inner_b.start
        for next_i, next_j in [*_anchors(old, new, inner_a, inner_b), (inner_a.stop, inner_b.stop)]:
            if next_i > i and next_j > j:
                _match(old, new, range(i, next_i), range(j, next_j), pairs, may_anchor=False)
            if next_i < inner_a.stop:
                pairs.append((next_i, next_j))
            i, j = next_i + 1, next_j + 1
    pairs += zip(a[len(a) - tail :], b[len(b) - tail :], strict=True)


def _anchors(old: Sequence[str], new: Sequence[str], a: range, b: range) -> list[tuple[int, int]]:
    """The longest run, in order, of the lines that each side has once."""
    in_old, in_new = Counter(old[a.start : a.stop]), Counter(new[b.start : b.stop])
    places = {new[j]: j for j in b if in_new[new[j]] == 1}
    unique = [(i, places[old[i]]) for i in a if in_old[old[i]] == 1 and old[i] in places]
    # The longest increasing subsequence, by patience sorting.
    ends: list[int] = []
    lengths = []
    for _, j in unique:
        length = bisect_left(ends, j)
        lengths.append(length)
        ends[length : length + 1] = [j]
    run, wanted = [], len(ends) - 1
    for pair, length in zip(reversed(unique), reversed(lengths), strict=True):
        if length == wanted:
            run.append(pair)
            wanted -= 1
    return run[::-1]


def hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[Hunk]:
    """Yield each difference between two texts, in order."""
    i = j = 0
    for next_i, next_j in [*matches(old, new).items(), (len(old), len(new))]:
        if next_i > i or next_j > j:
            yield Hunk(range(i, next_i), range(j, next_j))
        i, j = next_i + 1, next_j + 1


def merged(base: Sequence[str], ours: Sequence[str], users: Sequence[str]) -> list[str]:
    """Merge three ways. What either side removed goes, and what either added stays: at one place, the user's first."""
    if base == users or ours == users:
        return list(ours)
    removed: set[int] = set()
    our_blocks: dict[int, list[str]] = {}
    users_blocks: dict[int, list[str]] = {}
    for side, blocks in ((ours, our_blocks), (users, users_blocks)):
        for old, new in hunks(base, side):
            removed.update(old)
            blocks[old.start] = list(side[new.start : new.stop])
    result = []
    for place in range(len(base) + 1):
        theirs = users_blocks.get(place, [])
        own = our_blocks.get(place, [])
        if theirs:
            own = _not_in(theirs, own)
        result += theirs + own
        if place < len(base) and place not in removed:
            result.append(base[place])
    return result


def _not_in(theirs: list[str], ours: list[str]) -> list[str]:
    """Drop those of our lines that the user has added too. Code stays whole, since equal braces are not one line."""
    if any(line.lstrip().startswith(("```", "~~~")) for line in ours):
        return [] if holds(theirs, ours) else ours
    known = set(filter(str.strip, theirs))
    rest = [line for line in ours if line not in known]
    if not any(line.strip() for line in rest):
        return []
    return rest


def unified(old: Sequence[str], new: Sequence[str], context: int = 2) -> str:
    """Write a unified diff, less changes to blank lines alone. Close hunks are not joined, so context may repeat."""
    text = []
    for old_range, new_range in hunks(old, new):
        removed = old[old_range.start : old_range.stop]
        added = new[new_range.start : new_range.stop]
        if not any(line.strip() for line in [*removed, *added]):
            continue
        before = new[max(0, new_range.start - context) : new_range.start]
        after = new[new_range.stop : new_range.stop + context]
        around = len(before) + len(after)
        old_start = max(1, old_range.start - len(before) + 1)
        new_start = new_range.start - len(before) + 1
        text.append(f"@@ -{old_start},{len(old_range) + around} +{new_start},{len(new_range) + around} @@")
        for mark, part in ((" ", before), ("-", removed), ("+", added), (" ", after)):
            text += [mark + line for line in part]
    return joined(text)
