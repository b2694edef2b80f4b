"""The terms of the lexical index's `names` field, by which a query finds the chunk that defines a symbol. Pure."""

import re
from collections.abc import Iterable
from itertools import islice

from harnessd.syntax.definitions import GROUPING_KINDS, TYPE_KINDS, Definition, split_name

# It marks a type, or a function outside any type. Many members may share a name, but few of these do.
_MAIN = "+"
_MAX_TERMS = 16
_QUALIFIED = re.compile(r"\w+(?:(?:\.|::|\\|#|->)\w+)*")
_IS_WRITTEN_AS_CODE = re.compile(r"_|[a-z][A-Z]|[A-Z]{2}[a-z]{2}").search

# What a chunk's score gains for a definition. They add up.
_NAMED = 0.4  # of a word that is surely a symbol
_NAMED_MAIN = 0.4
_QUALIFIER = 0.25  # in what the query names as its owner
_PERHAPS_NAMED_MAIN = 0.12  # of a word that only has a capital


def of_definitions(defined: Iterable[Definition]) -> list[str]:
    found = []
    for each in defined:
        if each.kind in GROUPING_KINDS:
            continue
        *owners, name = (part for name in (*each.within, each.name) for part in split_name(name))
        name = name.strip("#~$?!=")
        found.append(name)
        if each.kind in TYPE_KINDS or (each.kind == "function" and not each.within):
            found.append(_MAIN + name)
        found += [_qualified(owner, name) for owner in owners if owner != "prototype"][-1:]
    return list(dict.fromkeys(found))


def of_query(query: str) -> dict[str, float]:
    """Return what a chunk gains for each term, for the words that look like names. A lone word always counts."""
    names = _QUALIFIED.findall(query)
    gains: dict[str, float] = {}
    for position, written in enumerate(names):
        *owners, name = re.findall(r"\w+", written)
        if owners:
            gains[_qualified(owners[-1], name)] = _QUALIFIER
        if len(names) == 1 or _IS_WRITTEN_AS_CODE(name):
            gains |= {name: _NAMED, _MAIN + name: _NAMED_MAIN}
        elif name[0].isupper() and (position or owners):
            gains[_MAIN + name] = _PERHAPS_NAMED_MAIN
    return dict(islice(gains.items(), _MAX_TERMS))


def _qualified(owner: str, name: str) -> str:
    """The owner's case is dropped, since people write `client.send` for a method of `Client`."""
    return f"{owner.lower()}.{name}"
