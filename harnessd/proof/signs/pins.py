"""Finds where code singles out particular values: by a comparison, a case of a switch, or a row of a table. Pure."""

import json
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from harnessd.proof.signs.examples import Atoms
from harnessd.syntax.scopes import UNKNOWN, Scopes, Unknown, Value, atoms
from harnessd.syntax.terms import Term, statements

# What is compared: the value itself, a piece of it, its length, or a digest of it.
Aspect = Literal["value", "piece", "length", "digest"]

_MAX_ALTERNATIVES = 300
_MAX_DEPTH = 12
_EQUALS = frozenset(
    "equal equals eq is deepequal isequal equalfold isdeepstrictequal eqignoreasciicase isclose".split()
)
_SEARCHES = frozenset(
    "includes contains has indexof index startswith endswith hasprefix hassuffix test match fullmatch search "
    "matchstring ismatch containskey".split()
)
_LENGTHS = frozenset(["len", "length", "size", "count"])
_DIGESTS = re.compile(r"hash|digest|crc|adler|md5|sha\d|fnv|sum|fingerprint|reduce|fold", re.IGNORECASE)
_MAX_JSON_CHARS = 10_000
_ZIPS = ("zip", "zipObject", "zipObj", "izip!")
_STORES = frozenset(["set", "insert", "put", "setdefault", "Store"])


class Pin(NamedTuple):
    """One constant that something is compared with."""

    aspect: Aspect
    value: Atoms


class SpecialCase(NamedTuple):
    """Some values that are singled out together, and the constants that the code then gives."""

    term: Term
    pins: tuple[Pin, ...]
    answers: tuple[Atoms, ...]
    table: Term | None = None  # what holds it, if it is a row


def branches_of(function: Term, scopes: Scopes) -> Iterator[SpecialCase]:
    """Yield what the conditions of a function single out."""
    reader = _ConditionReader(scopes)
    conditions: set[Term] = set()
    for term in function.body.walk(into_functions=False):
        if term.kind == "if":
            conditions.update(term.parts[0].walk())
            outer = _outer_pins(term, reader)
            for holds, branch in ((True, term.parts[1]), (False, _otherwise(term))):
                alternatives = [pins for pins in reader.read(term.parts[0], holds) if pins]
                # Of `if a == 1: if b == 2: ...`, only the inner condition says what is singled out.
                if alternatives and not _only_narrows(branch, reader):
                    answers = _answers(branch, scopes)
                    yield from (SpecialCase(term, outer + pins, answers) for pins in alternatives)
        elif term.kind in ("binary", "call") and term not in conditions:
            alternatives = [pins for pins in reader.read(term, True) if pins]
            is_true = bool(alternatives)
            if (
                not is_true
                and term.text != "-"
                and term.parent is not None
                and term.parent.kind in ("return", "binary")
            ):
                alternatives = [pins for pins in reader.read(term, False) if pins]
            if alternatives:
                conditions.update(term.walk())
                answers = _answers(term, scopes)
                if term.parent is not None and term.parent.kind == "return":
                    answers += ((str(is_true),),)
                yield from (SpecialCase(term, pins, answers) for pins in alternatives)


def rows_of(term: Term, scopes: Scopes) -> Iterator[SpecialCase]:
    """Yield the rows of a table that is written out, zipped or held in JSON, or the row that a statement stores."""
    if term.kind == "list":
        for row in term.parts:
            if row.kind in ("pair", "list"):
                yield from _rows(row, row.parts, term, scopes)
    elif term.kind == "assign" and term.parts[0].kind == "index":
        yield from _rows(term, [term.parts[0].body, term.body], term.parent, scopes)
    elif term.kind == "call" and term.last_name in _STORES and len(term.arguments) == 2:
        yield from _rows(term, term.arguments, term.parent, scopes)
    elif term.kind in ("call", "literal"):
        for *keys, answer in _built_rows(term, scopes)[:_MAX_ALTERNATIVES]:
            yield SpecialCase(term, tuple(Pin("value", atoms(key)) for key in keys), (atoms(answer),), term)


def _built_rows(term: Term, scopes: Scopes) -> list[tuple[Value, ...]]:
    """List the rows of a table that is put together from constants at run time."""
    if isinstance(term.value, str):
        return _json_rows(term.value)
    if term.last_name not in (*_ZIPS, "fromkeys"):
        return []
    operands = [argument for argument in term.arguments if argument.kind != "pair"]
    if len(operands) == 1 and term.parts[0].kind == "member":
        operands.insert(0, term.parts[0].parts[0])
    values = [scopes.value(operand) for operand in operands]
    columns = [value for value in values if isinstance(value, tuple)]
    if term.last_name in _ZIPS and len(columns) == len(values) >= 2:
        return list(zip(*columns, strict=False))
    if term.last_name == "fromkeys" and len(values) == 2 and isinstance(values[0], tuple):
        return [(key, values[1]) for key in values[0] if values[1] is not UNKNOWN]
    return []


def _json_rows(text: str) -> list[tuple[Value, ...]]:
    if not text.startswith(("{", "[[")) or len(text) > _MAX_JSON_CHARS:
        return []
    try:
        table = _frozen(json.loads(text, object_pairs_hook=list))
    except (ValueError, RecursionError):
        return []
    rows = table if isinstance(table, tuple) else ()
    return [row for row in rows if isinstance(row, tuple) and len(row) >= 2]


def _frozen(data: object) -> Value:
    if isinstance(data, list | tuple):
        return tuple(map(_frozen, data))
    return data if isinstance(data, str | int | float) else None


def _rows(row: Term, cells: list[Term], table: Term | None, scopes: Scopes) -> Iterator[SpecialCase]:
    if row.kind == "list" and all(cell.kind == "pair" for cell in cells):
        cells = [cell.body for cell in cells]
    if row.kind == "pair" and cells[0].kind == "other":
        # A keyword is a key in `dict(a=1)`, and so is a constant in a Go map.
        key = scopes.constant_named(cells[0].text)
        if key is UNKNOWN:
            key = cells[0].text
        values = [key, scopes.value(cells[1])]
    else:
        values = [scopes.value(cell) for cell in cells]
    known = [atoms(value) for value in values if value is not UNKNOWN]
    if len(known) < max(len(cells), 2):
        return
    pins = tuple(Pin("value", cell) for cell in known[:-1])
    answers = [known[-1]]
    inner = cells[-1].parts
    if row.kind == "pair" and len(inner) == 1 and inner[0].kind == "pair" and len(known[-1]) == 2:
        pins += (Pin("value", known[-1][:1]),)
        answers.append(known[-1][1:])
    yield SpecialCase(row, pins, tuple(answers), table)


def _otherwise(branch: Term) -> Term:
    """Return what runs if a condition is false: the `else`, or else the statement that follows."""
    if not branch.parts[2].is_empty or branch.parent is None or branch.parent.kind != "block":
        return branch.parts[2]
    siblings = branch.parent.parts
    return siblings[min(siblings.index(branch) + 1, len(siblings) - 1)]


def _outer_pins(branch: Term, reader: "_ConditionReader") -> tuple[Pin, ...]:
    pins: tuple[Pin, ...] = ()
    child = branch
    for holder in branch.ancestors():
        if holder.kind == "function":
            break
        if holder.kind == "if" and child is holder.parts[1]:
            alternatives = reader.read(holder.parts[0], True)
            if len(alternatives) == 1:
                pins += alternatives[0]
        child = holder
    return pins


def _only_narrows(branch: Term, reader: "_ConditionReader") -> bool:
    body = statements(branch)
    return len(body) == 1 and body[0].kind == "if" and any(reader.read(body[0].parts[0], True))


def _answers(branch: Term, scopes: Scopes) -> tuple[Atoms, ...]:
    """List the constants that a branch returns, assigns or stands for."""
    results = [branch, *(term.body for term in branch.find("return", "assign"))]
    if branch.kind == "block":
        results += statements(branch)[-1:]
    # `n == 11 and 3 or ...`, and Go's `return 3, nil`.
    results += [part for term in results if term.text in ("and", "or") for part in term.find("literal")]
    results += [term.parts[0] for term in results if term.kind == "list" and len(term.parts) == 2]
    values = [scopes.value(result) for result in results[:50]]
    return tuple(atoms(value) for value in values if value is not UNKNOWN)


class _ConditionReader:
    """Reads a condition as alternatives, each a set of pins that must all match. An empty set stands for any value."""

    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self._known: dict[tuple[Term, bool], list[tuple[Pin, ...]]] = {}

    def read(self, condition: Term, holds: bool, depth: int = 0) -> list[tuple[Pin, ...]]:
        if (condition, holds) not in self._known:
            self._known[condition, holds] = [()]
            if depth < _MAX_DEPTH:
                self._known[condition, holds] = self._read(condition, holds, depth + 1)[
                    :_MAX_ALTERNATIVES
                ] or [()]
        return self._known[condition, holds]

    def _read(self, term: Term, holds: bool, depth: int) -> list[tuple[Pin, ...]]:
        if term.kind == "name":
            definition = self._scopes.definition(term)
            return self.read(definition, holds, depth) if definition else []
        if term.kind == "unary" and term.text == "not":
            return self.read(term.body, not holds, depth)
        if term.kind == "call":
            return self._read_call(term, holds, depth)
        if term.kind != "binary":
            return []
        left, right = term.parts
        if term.text == ("and" if holds else "or"):
            both = [
                a + b for a in self.read(left, holds, depth)[:20] for b in self.read(right, holds, depth)[:20]
            ]
            narrow = self._narrow_range(left, right) if holds else ()
            return [pins + narrow for pins in both]
        if term.text == "-" and not holds:
            return self._equal(left, right)
        if term.text in ("and", "or"):
            return self.read(left, holds, depth) + self.read(right, holds, depth)
        if (
            left.kind == "call"
            and self._scopes.value(right) in (0, -1)
            and left.last_name.lower().startswith("index")
        ):
            return self.read(left, True, depth)
        if term.text == ("==" if holds else "!="):
            return self._equal(left, right)
        if term.text == ("in" if holds else "not in"):
            return self._search(right, left)
        if holds and term.text in ("<", "<=") and left.last_name.lower() == "abs":
            # `abs(x - 2.5) < 1e-9`
            differences = [part for part in left.find("binary") if part.text == "-"]
            tolerance = self._scopes.value(right)
            if differences and isinstance(tolerance, int | float) and tolerance <= 1:
                return self._equal(*differences[0].parts)
        return []

    def _read_call(self, call: Term, holds: bool, depth: int) -> list[tuple[Pin, ...]]:
        helper = self._scopes.resolved(call.parts[0])
        if helper.kind == "function":
            body = statements(helper.body)
            if body and body[-1].kind == "return":
                return self.read(body[-1].body, holds, depth)
            return []
        name = call.last_name.lower().replace("_", "")
        operands = call.arguments[:2]
        if call.parts[0].kind == "member" and len(operands) < 2:
            operands = [call.parts[0].parts[0], *operands]
        if not holds or len(operands) != 2:
            return []
        if name in _EQUALS:
            return self._equal(*operands)
        if name in _SEARCHES:
            return self._search(*operands)
        return []

    def _equal(self, left: Term, right: Term) -> list[tuple[Pin, ...]]:
        if (
            right.text in ("range_pattern", "range_expression")
            and len({part.value for part in right.parts}) == 1
        ):
            right = right.body
        subject, value = left, self._constant(right)
        if value is UNKNOWN:
            subject, value = right, self._constant(left)
        if value is UNKNOWN or self._scopes.value(subject) is not UNKNOWN:
            return []
        return self._pinned(subject, value)

    def _search(self, haystack: Term, needle: Term) -> list[tuple[Pin, ...]]:
        """Read a test of whether one thing is in another, of which either may be the constant."""
        collection = self._constant(haystack)
        if isinstance(collection, tuple):
            is_map = any(part.kind == "pair" for part in self._scopes.resolved(haystack).parts)
            # The rows of a map are read as a table's.
            if is_map or self._scopes.value(needle) is not UNKNOWN:
                return []
            return [pins for item in collection[:_MAX_ALTERNATIVES] for pins in self._pinned(needle, item)]
        for piece in (self._constant(needle), collection):
            if piece is not UNKNOWN and isinstance(piece, str | int):
                return [(Pin("piece", (str(piece).strip("^$").replace("\\", ""),)),)]
        return []

    def _constant(self, term: Term) -> Value | Unknown:
        term = self._scopes.resolved(term)
        if term.last_name in ("RegExp", "compile", "MustCompile", "stringify", "dumps") and term.arguments:
            term = term.arguments[0]
        return self._scopes.value(term)

    def _pinned(self, subject: Term, value: Value) -> list[tuple[Pin, ...]]:
        subject = self._scopes.resolved(subject)
        if subject.text in ("-", "^") and value == 0:
            return self._equal(*subject.parts) if subject.kind == "binary" else []
        if subject.kind != "name" and subject.last_name.lower() in _LENGTHS:
            return [(Pin("length", atoms(value)),)]
        if any(_DIGESTS.search(call.dotted) for call in subject.find("call")):
            return [(Pin("digest", atoms(value)),)]
        # Many values have the same remainder, or type.
        if subject.text in ("%", "&", "/", "//", "typeof") and subject.kind in ("binary", "unary"):
            return []
        if subject.kind == "binary" and isinstance(value, int):
            return [(Pin("digest", atoms(value)),)]
        if subject.kind == "index":
            return [(Pin("piece", atoms(value)),)]
        return [(Pin("value", atoms(value)),)] if atoms(value) else []

    def _narrow_range(self, left: Term, right: Term) -> tuple[Pin, ...]:
        """Read two bounds between which there is only one whole number, such as `10 < n and n < 12`."""
        bounds = {}
        subjects = set()
        for term in (left, right):
            if term.kind != "binary" or term.text not in ("<", "<=", ">", ">="):
                return ()
            subject, limit, is_upper = term.parts[0], self._scopes.value(term.body), "<" in term.text
            if limit is UNKNOWN:
                subject, limit, is_upper = term.body, self._scopes.value(term.parts[0]), not is_upper
            if not isinstance(limit, int):
                return ()
            if "=" not in term.text:
                limit += -1 if is_upper else 1
            bounds[is_upper] = limit
            subjects.add(subject.shape())
        if len(subjects) == 1 and len(bounds) == 2 and bounds[True] == bounds[False]:
            return (Pin("value", (str(bounds[True]),)),)
        return ()
