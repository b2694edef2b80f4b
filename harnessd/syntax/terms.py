"""One small tree for all our languages, so that a rule about code is written once.

`lowering` makes it from a syntax tree. Types, comments, parentheses and borrows are left out.

| Kind       | `text`                 | `parts`                                                         |
|------------|------------------------|-----------------------------------------------------------------|
| literal    |                        | none: see `value`                                               |
| name       | the name               | none. A Rust macro's name ends in `!`                           |
| member     | the member's name      | the object, module or type                                      |
| call       |                        | the callee, then the arguments                                  |
| pair       |                        | a key and a value: of a map, a struct or a keyword argument     |
| list       | a struct's type        | the items of any list, tuple, set, map or struct                |
| template   |                        | the pieces of a string that has holes                           |
| index      |                        | the object and the key                                          |
| binary     | the operator           | both sides. Python's spelling is used, and `is` becomes `==`    |
| unary      | the operator           | the operand                                                     |
| assign     | `let`, `=`, `+=`, ...  | the target and the value. `let` declares                        |
| if         |                        | the condition and both branches, of a statement or an expression |
| switch     |                        | an `if` for each case, with `subject == pattern` for condition  |
| loop       |                        | the target, the iterable or condition, and the body             |
| try        |                        | the body, each `catch`, and any further blocks                  |
| catch      | the error's name       | the types and the body                                          |
| with       |                        | a list of the managers, and the body                            |
| return, throw, assert |             | the value, which may be an empty block                          |
| function   | its name, if any       | a list of the parameters, and the body                          |
| class      | its name               | a list of the bases, and the body. Also a Rust `impl` or `trait` |
| import     | the module             | a pair of the local and the original name, for each name        |
| block      | a Rust module's name   | the statements                                                  |
| other      | the grammar's own type | whatever is below it                                            |
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal[
    "literal", "name", "member", "call", "pair", "list", "template", "index", "binary", "unary", "assign", "if",
    "switch", "loop", "try", "catch", "with", "return", "throw", "assert", "function", "class", "import", "block",
    "other",
]  # fmt: skip
Scalar = str | int | float | bool | None


@dataclass(eq=False, slots=True, repr=False)
class Term:
    """An expression, a statement or a definition."""

    kind: Kind
    text: str
    parts: list["Term"]
    line: int  # counted from 1
    end_line: int
    value: Scalar = None
    parent: "Term | None" = None
    marks: list["Term"] = field(default_factory=list)  # its decorators or attributes
    is_public: bool = False  # of a definition: other modules may use it
    receiver: str = ""  # of a method: its name for its own object

    def walk(self, *, into_functions: bool = True) -> Iterator["Term"]:
        """Yield this term and all below it, in the order of the text."""
        pending = [self]
        while pending:
            term = pending.pop()
            yield term
            if term.parts and (into_functions or term is self or term.kind != "function"):
                pending += term.parts[::-1]

    def find(self, *kinds: Kind, into_functions: bool = True) -> list["Term"]:
        return [term for term in self.walk(into_functions=into_functions) if term.kind in kinds]

    def ancestors(self) -> Iterator["Term"]:
        """Yield the terms that hold this one, innermost first."""
        term = self.parent
        while term is not None:
            yield term
            term = term.parent

    def enclosing(self, kind: Kind) -> "Term | None":
        return next((term for term in self.ancestors() if term.kind == kind), None)

    @property
    def lines(self) -> range:
        return range(self.line, self.end_line + 1)

    @property
    def body(self) -> "Term":
        """The last part, which is the body of whatever has one."""
        return self.parts[-1]

    @property
    def arguments(self) -> list["Term"]:
        return self.parts[1:]

    @property
    def is_empty(self) -> bool:
        return self.kind == "block" and not self.parts

    @property
    def last_name(self) -> str:
        """The `c` of `a.b.c` and of `a.b.c()`, or "" for what has no name."""
        if self.kind == "call":
            return self.parts[0].last_name
        if self.kind in ("name", "member"):
            return self.text
        return ""

    @property
    def dotted(self) -> str:
        """The `a.b.c` of `a.b.c`, `a::b::c` and `a(1).b[2].c()`."""
        if self.kind in ("call", "index"):
            return self.parts[0].dotted
        if self.kind == "member":
            return f"{self.parts[0].dotted}.{self.text}"
        return self.last_name

    @property
    def parameters(self) -> list[str]:
        """The names of a function's parameters, less its receiver."""
        return [name.text for name in self.parts[0].find("name")]

    def names(self) -> set[str]:
        """Return every name and member's name that is used in this term."""
        return {term.text for term in self.walk() if term.kind in ("name", "member")}

    def shape(self, renames: Mapping[str, str] | None = None, *, with_numbers: bool = True) -> str:
        """Return a text that two terms share exactly if they are the same code, however it is laid out."""
        words = []
        for term in self.walk():
            word = term.text
            if term.kind == "literal" and (with_numbers or not isinstance(term.value, int | float)):
                word = repr(term.value)
            elif renames:
                word = renames.get(word, word)
            words.append(f"{term.kind}{len(term.parts)}:{word}")
        return " ".join(words)


def statements(term: Term) -> list[Term]:
    """List the statements of a block that can run, less docstrings: none after it returns or throws."""
    if term.kind != "block":
        return [term]
    found = []
    for part in term.parts:
        found += [statement for statement in statements(part) if not _is_docstring(statement, term)]
        if found and found[-1].kind in ("return", "throw"):
            break
    return found


def _is_docstring(statement: Term, block: Term) -> bool:
    is_body = block.parent is None or block.parent.kind in ("function", "class")
    return is_body and statement.kind == "literal"
