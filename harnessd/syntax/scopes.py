"""Follows names to their definitions, and works out the values of constant expressions."""

import enum
import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from harnessd.syntax.terms import Scalar, Term, statements


class Unknown(enum.Enum):
    """The value of what is not constant."""

    UNKNOWN = enum.auto()


UNKNOWN = Unknown.UNKNOWN
# Any collection is a tuple. An entry of a map is a tuple of its key and its value.
Value = Scalar | tuple["Value", ...]

_STEPS_PER_TIME_CHECK = 64
_MAX_FOLD_DEPTH = 60
_MAX_VALUE_SIZE = 10_000
_MAX_EXPANDED_TERMS = 400
_MAX_COMPARED_BINDINGS = 200
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "^": operator.xor,
    "|": operator.or_,
    "&": operator.and_,
}
# Calls that hand on their one argument, or the object that they are called on, as another type.
_CONVERSIONS = frozenset(
    "Some Ok from new String str Number int float float64 int64 uint uint64 bytes Decimal list tuple set frozenset "
    "dict Set Map freeze resolve MappingProxyType approx to_string to_owned to_vec into as_str as_bytes as_slice "
    "as_ref clone copy iter into_iter cloned copied collect encode unwrap items entries".split()
)


class Scopes:
    """The definitions of some modules. A name that its own module does not define is looked for in the others."""

    def __init__(self, modules: Sequence[Term], check_time: Callable[[], None]) -> None:
        """`check_time` is called now and then, and may raise to end work that has taken too long."""
        self._check_time = check_time
        self._steps = 0
        self._bindings: dict[Term, dict[str, list[Term]]] = {}
        self._uses: dict[Term, list[Term]] = {}
        self._values: dict[Term, Value | Unknown] = {}
        self._shared: dict[str, list[Term]] = defaultdict(list)
        for module in modules:
            for name, bindings in self._bindings_in(module).items():
                self._shared[name] += bindings

    def count_step(self) -> None:
        self._steps += 1
        if self._steps % _STEPS_PER_TIME_CHECK == 0:
            self._check_time()

    def bindings(self, use: Term) -> list[Term]:
        """List what may give a name or a member its value: assignments, loops, parameters, functions and imports."""
        self.count_step()
        if use.kind == "member":
            return self._shared.get(use.text, [])[:_MAX_COMPARED_BINDINGS]
        if use.kind != "name":
            return []
        if use not in self._uses:
            self._uses[use] = self._look_up(use)
        return self._uses[use]

    def _look_up(self, use: Term) -> list[Term]:
        for scope in use.ancestors():
            if scope.kind == "function" or scope.parent is None:
                found = self._bindings_in(scope).get(use.text, [])[:_MAX_COMPARED_BINDINGS]
                if found and found[0].kind == "pair":
                    defined = self._shared.get(found[0].body.text, [])[:_MAX_COMPARED_BINDINGS]
                    return [binding for binding in defined if binding.kind != "pair"] or found
                if found:
                    return found
        return self._shared.get(use.text, [])[:_MAX_COMPARED_BINDINGS]

    def definition(self, use: Term) -> Term | None:
        """Return the one expression or function that a name stands for at this place, if that is certain."""
        bindings = self.bindings(use)
        if not bindings:
            return None
        if use.kind == "member":
            bindings = [binding for binding in bindings if self._is_fixed_member(use, binding)]
        if any(binding.kind == "assign" and binding.text not in ("let", "=") for binding in bindings):
            return None
        if len(bindings) > 1:
            bindings = _last_before(use, bindings)
        if not bindings:
            return None
        if bindings[0].kind == "function":
            return bindings[0]
        if bindings[0].kind != "assign":
            return None
        target, value = bindings[0].parts
        if target.kind == value.kind == "list" and len(target.parts) == len(value.parts):
            return next(
                (item for name, item in zip(target.parts, value.parts, strict=True) if name.text == use.text),
                None,
            )
        if value.is_empty or (target.kind == "list" and value.kind != "call"):
            return None
        return value

    def _is_fixed_member(self, use: Term, binding: Term) -> bool:
        """Return whether a binding is of a method, a constant or a module's own name, and not of an object's field."""
        if binding.kind != "assign":
            return binding.kind == "function"
        owner = use.parts[0]
        is_module = owner.kind == "name" and owner.text not in ("self", "this")
        is_module = is_module and all(
            other.kind == "pair" or (other.parts and other.body.dotted == "require")
            for other in self.bindings(owner)
        )
        return (
            use.text.isupper()
            or binding.body.kind == "function"
            or (is_module and binding.enclosing("class") is None)
        )

    def resolved(self, term: Term) -> Term:
        """Follow a name through its definitions, as far as they are certain."""
        for _ in range(5):
            definition = self.definition(term)
            if definition is None:
                break
            term = definition
        return term

    def expanded(self, term: Term, *, into_functions: bool = True) -> Iterator[Term]:
        """Yield the terms of an expression and those that flow into it, up to a limit."""
        pending = [term]
        seen = {term}
        count = 0
        while pending:
            for part in pending.pop().walk():
                count += 1
                if count > _MAX_EXPANDED_TERMS:
                    return
                yield part
                for binding in self.bindings(part):
                    source = binding
                    if binding.kind in ("assign", "loop"):
                        source = binding.parts[1]
                    if source not in seen and (into_functions or source.kind != "function"):
                        seen.add(source)
                        pending.append(source)

    def full_name(self, term: Term) -> str:
        """Return a term's dotted name, with an import or an alias at its start replaced by what it stands for."""
        root = term
        while root.kind in ("member", "call", "index"):
            root = root.parts[0]
        rest = term.dotted.removeprefix(root.dotted)
        for binding in self.bindings(root)[:1]:
            if binding.kind == "pair" and binding.parent is not None:
                return ".".join(filter(None, [binding.parent.text, binding.body.text])) + rest
            if binding.kind == "assign" and binding.body.kind in ("name", "member"):
                return binding.body.dotted + rest
            if binding.kind == "assign" and binding.body.dotted == "require":
                root = binding.body
        if root.text == "require" and root.parent is not None:
            root = root.parent
        if root is not term and root.kind == "call" and root.arguments:
            return f"{root.arguments[0].value}{rest}"
        return term.dotted

    def constant_named(self, name: str) -> Value | Unknown:
        """Return the value of the one constant of this name at the top of any module."""
        bindings = self._shared.get(name, [])
        if len(bindings) != 1 or bindings[0].kind != "assign":
            return UNKNOWN
        return self.value(bindings[0].body)

    def value(self, term: Term, depth: int = 0) -> Value | Unknown:
        """Work out the value of an expression that is the same on every run."""
        self.count_step()
        if term.kind == "literal":
            return term.value
        if term not in self._values:
            # A definition may refer to itself.
            self._values[term] = UNKNOWN
            if depth < _MAX_FOLD_DEPTH:
                value = self._fold(term, depth + 1)
                if value is not UNKNOWN and _size(value) <= _MAX_VALUE_SIZE:
                    self._values[term] = value
        return self._values[term]

    def _fold(self, term: Term, depth: int) -> Value | Unknown:
        if term.kind in ("name", "member"):
            definition = self.definition(term)
            if definition is None:
                return UNKNOWN
            return self.value(definition, depth)
        if term.kind == "call":
            return self._fold_call(term, depth)
        if term.kind == "pair" and term.parts[0].kind == "other":
            return self.value(term.body, depth)
        if term.kind not in ("list", "pair", "template", "unary", "binary"):
            return UNKNOWN
        parts = [self.value(part, depth) for part in term.parts]
        known = tuple(part for part in parts if part is not UNKNOWN)
        if term.kind == "binary" and term.text in ("or", "and"):
            deciding = term.text == "or"
            if any(part is deciding for part in known):
                return deciding
            return parts[1] if parts[0] is (not deciding) else UNKNOWN
        if len(known) < len(parts):
            return UNKNOWN
        if term.kind == "template":
            return "".join(map(str, known))
        if term.kind == "unary":
            return (not known[0]) if term.text == "not" else UNKNOWN
        if term.kind == "binary":
            return _computed(term.text, known[0], known[1])
        return known

    def _fold_call(self, call: Term, depth: int) -> Value | Unknown:
        callee = call.parts[0]
        operands = call.arguments
        function = self.resolved(callee)
        if function.kind == "function":
            body = statements(function.body)
            # A function with parameters is what tests call, so its result must not pass for a constant.
            if (
                len(body) == 1
                and body[0].kind == "return"
                and not function.parameters
                and not function.receiver
            ):
                return self.value(body[0].body, depth)
            return UNKNOWN
        if callee.kind == "member" and (not operands or call.last_name == "join"):
            operands = [callee.parts[0], *operands]
        if call.last_name in _CONVERSIONS and len(operands) == 1:
            return self.value(operands[0], depth)
        if call.last_name in ("format", "format!", "Sprintf"):
            if call.last_name == "format" and callee.kind == "member":
                operands = [callee.parts[0], *call.arguments]
            return _formatted([self.value(operand, depth) for operand in operands])
        if call.last_name.lower() in ("join", "concat", "concat!"):
            values = [self.value(operand, depth) for operand in operands]
            pieces = next((value for value in values if isinstance(value, tuple)), None)
            glue = next((value for value in values if isinstance(value, str)), "")
            if call.last_name == "concat!" and UNKNOWN not in values:
                return "".join(map(str, values))
            if pieces is not None and len(glue) * len(pieces) <= _MAX_VALUE_SIZE:
                return glue.join(map(str, pieces))
        return UNKNOWN

    def _bindings_in(self, scope: Term) -> dict[str, list[Term]]:
        if scope not in self._bindings:
            self._bindings[scope] = _collect_bindings(scope)
        return self._bindings[scope]


def _collect_bindings(scope: Term) -> dict[str, list[Term]]:
    """Map the names of a function or module to what binds them, including assignments from its inner functions."""
    found: dict[str, list[Term]] = defaultdict(list)
    if scope.kind == "function":
        for parameter in scope.parts[0].find("name"):
            found[parameter.text].append(parameter)
    own = dict.fromkeys(scope.walk(into_functions=False))
    for term in own:
        if term.kind == "loop" or (term.kind == "assign" and term.text == "let"):
            for name in term.parts[0].find("name"):
                found[name.text].append(term)
        elif term.kind == "import":
            for pair in term.parts:
                found[pair.parts[0].text].append(pair)
        elif term.kind == "function" and term is not scope and term.parent and term.parent.text != "let":
            found[term.text].append(term)
    for term in scope.find("assign"):
        if term.text == "let":
            continue
        target = term.parts[0]
        for name in target.parts if target.kind == "list" else [target]:
            is_module_member = name.kind == "member" and scope.parent is None
            if is_module_member or (name.kind == "name" and (name.text in found or scope.parent is None)):
                found[name.text].append(term)
    return found


def _last_before(use: Term, bindings: Sequence[Term]) -> list[Term]:
    """Pick the binding that comes last before a use in its own function, if no branch can skip it."""
    function = use.enclosing("function")
    if use.kind == "member" or any(binding.enclosing("function") is not function for binding in bindings):
        return []
    holders = set(use.ancestors())
    earlier = [binding for binding in bindings if binding.line <= use.line and binding not in holders]
    if not earlier:
        return []
    last = max(reversed(earlier), key=lambda binding: binding.line)
    branch = next((term for term in last.ancestors() if term.kind != "block"), None)
    if branch is not None and branch not in holders:
        return []
    return [last]


def _computed(name: str, left: Value, right: Value) -> Value | Unknown:
    is_repetition = name == "*" and not (isinstance(left, int | float) and isinstance(right, int | float))
    if name not in _OPERATORS or is_repetition:
        return UNKNOWN
    try:
        result: Value = _OPERATORS[name](left, right)
    except (TypeError, ArithmeticError):
        return UNKNOWN
    return result


def _formatted(values: Sequence[Value | Unknown]) -> Value | Unknown:
    """Fill the plain holes of a format string, which comes first, with the other values."""
    if not values or UNKNOWN in values or not isinstance(values[0], str):
        return UNKNOWN
    pieces = re.split(r"\{\}|%[sdv]", values[0])
    if len(pieces) != len(values) or "{" in "".join(pieces):
        return UNKNOWN
    return "".join(f"{piece}{value}" for piece, value in zip(pieces, [*values[1:], ""], strict=True))


def _size(value: Value) -> int:
    if isinstance(value, tuple):
        return 1 + sum(map(_size, value))
    if isinstance(value, str):
        return len(value)
    if isinstance(value, int):
        return 1 + value.bit_length() // 8
    return 1


def atoms(value: Value) -> tuple[str, ...]:
    """Flatten a value into texts, so that `3`, `3.0`, `"3"` and `[3]` compare equal. A null gives none."""
    if isinstance(value, tuple):
        return tuple(atom for item in value for atom in atoms(item))
    if value is None:
        return ()
    if isinstance(value, float) and math.isfinite(value) and value.is_integer():
        return (str(int(value)),)
    return (str(value),)
