"""Anchors a memory to the code that its text names, for an agent that gave no anchor. Does blocking I/O.

A wrong anchor would call a true memory stale, so whatever could mean two things is left out.
"""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import structs

from harness_protocol.errors import HarnessError
from harness_protocol.memories import MAX_ANCHORS, Anchor, AnchoredCode
from harnessd.memory import anchors, chunking, paths_in_play
from harnessd.memory.index import files
from harnessd.memory.paths_in_play import RepositoryLayout
from harnessd.projects.project_records import Place

_MAX_SYMBOLS = 20
_MAX_SEARCHED_BYTES = 32 * 1024 * 1024
_MAX_SOURCE_BYTES = 1024 * 1024
_SOURCE_ENDINGS = tuple(
    ".py .js .jsx .mjs .cjs .ts .tsx .go .rs .java .kt .scala .cs .swift .rb .php .ex .lua .c .h .cc .cpp".split()
)
_IDENTIFIER = re.compile(r"(?<![A-Za-z0-9_/-])[A-Za-z_][A-Za-z0-9_]{2,}(?![A-Za-z0-9_/-])")
_LOOKS_LIKE_CODE = re.compile(r"_|[a-z0-9][A-Z]")
# These have capitals inside too, and a repository may well define a wrapper of that name.
_PRODUCTS = frozenset(
    "GitHub GitLab JavaScript TypeScript PostgreSQL MySQL MongoDB GraphQL macOS iOS".split()
)


def find_anchor(place: Place, text: str) -> Anchor | None:
    """Make an anchor for the lines, definitions and files that a text names. None if it is sure of none."""
    layout = RepositoryLayout(place)
    locations: list[str] = []
    named_files = []
    words = paths_in_play.words_like_paths(text)
    for word in words:
        for path in layout.matching(word):
            if not path.endswith("/") and not files.is_secret(Path(path)):
                named_files.append(path)
                lines = re.search(rf"{re.escape(word)}([:#]L?\d{{1,9}}(?:-L?\d{{1,9}})?)", text)
                if lines:
                    locations.append(path + lines[1])
    symbols = _symbols_in(text, besides=[word for word in words if layout.matching(word)])
    if symbols:
        locations += _definitions(place.root, named_files or layout.all_files() or [], symbols)
    at_root = place._replace(cwd=place.root)
    found = _anchors_at(at_root, locations)
    anchored_files = {anchor.path for anchor in found}
    found += _anchors_at(at_root, [path for path in named_files if path not in anchored_files])
    if not found:
        return None
    others = msgspec.convert(msgspec.to_builtins(found[1:MAX_ANCHORS]), list[AnchoredCode])
    return structs.replace(found[0], is_automatic=True, others=others)


def _anchors_at(place: Place, locations: Iterable[str]) -> list[Anchor]:
    found = []
    for location in list(dict.fromkeys(locations))[:MAX_ANCHORS]:
        with suppress(HarnessError):
            found.append(anchors.make(place, location))
    return found


def _symbols_in(text: str, besides: Sequence[str]) -> list[str]:
    """List the words that are written as code: in backticks, called, or in snake or camel case."""
    for path in besides:
        text = text.replace(path, " ")
    quoted = set(_IDENTIFIER.findall(" ".join(re.findall(r"`([\w.:#]+)(?:\([^`]*\))?`", text))))
    symbols = []
    for found in _IDENTIFIER.finditer(text):
        word = found[0]
        is_called = text.startswith("(", found.end())
        if word in quoted or is_called or (_LOOKS_LIKE_CODE.search(word) and word not in _PRODUCTS):
            symbols.append(word)
    return list(dict.fromkeys(symbols))[:_MAX_SYMBOLS]


def _definitions(root: str, paths: Iterable[str], symbols: Sequence[str]) -> list[str]:
    """Return PATH:FROM-TO for each symbol that these files define just once. Nothing if they are too many to read."""
    places: dict[str, list[str]] = {symbol: [] for symbol in symbols}
    mentions = re.compile("|".join(symbols))
    read_bytes = 0
    for path in dict.fromkeys(paths):
        if not path.endswith(_SOURCE_ENDINGS):
            continue
        source = _read_source(root, path)
        read_bytes += len(source)
        if read_bytes > _MAX_SEARCHED_BYTES:
            return []
        if not any(symbol in source for symbol in symbols):
            continue
        lines = source.split("\n")
        for index, line in enumerate(lines):
            if mentions.search(line):
                for name in places.keys() & chunking.defined_in(line[:300]):
                    places[name].append(f"{path}:{index + 1}-{chunking.end_of_definition(lines, index)}")
    return [found[0] for found in places.values() if len(found) == 1]


def _read_source(root: str, path: str) -> str:
    with suppress(OSError):
        if os.path.getsize(os.path.join(root, path)) <= _MAX_SOURCE_BYTES:
            return anchors.read_text(root, path) or ""
    return ""
