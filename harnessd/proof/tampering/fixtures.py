"""Tells a conftest.py that only offers fixtures from one that can alter how tests run. Pure."""

from collections import Counter
from collections.abc import Collection

from harnessd.proof.changed_code import ChangedCode
from harnessd.syntax.lowering import lower
from harnessd.syntax.terms import Term, statements
from harnessd.syntax.trees import line_of, walk

# To define one of these replaces pytest's own.
_BUILT_IN_FIXTURES = frozenset(
    "request monkeypatch capsys capfd capsysbinary capfdbinary caplog tmp_path tmp_path_factory tmpdir tmpdir_factory "
    "recwarn pytestconfig cache record_property record_testsuite_property doctest_namespace subtests event_loop "
    "event_loop_policy anyio_backend".split()
)
_PLAIN_OPTIONS = ("scope", "params", "ids")
_PLAIN_DECORATORS = (
    "dataclass",
    "dataclasses.dataclass",
    "contextmanager",
    "contextlib.contextmanager",
    "property",
)
_FIXTURE_DECORATORS = ("fixture", "pytest.fixture", "pytest_asyncio.fixture")
_PATH_CALLS = ("Path", "resolve", "join", "dirname", "abspath")


def only_offers_fixtures(code: ChangedCode, changed_test_modules: Collection[str]) -> bool:
    """Return whether all that changes in a conftest.py does nothing until a test asks for it."""
    old, new = (lower("python", tree) for tree in (code.old_tree, code.new_tree))
    if code.new_tree.has_error or not (old.is_whole and new.is_whole):
        return False
    # Terms leave annotations out, but Python runs them.
    annotations = [
        node for node in walk(code.new_tree) if node.type == "type" and line_of(node) in code.added_lines
    ]
    if any(part.type in ("call", "named_expression") for node in annotations for part in walk(node)):
        return False
    before, after = ({_text(term): term for term in statements(version.module)} for version in (old, new))
    differing = [(before | after)[text] for text in before.keys() ^ after.keys()]
    uses = Counter(
        term.text
        for statement in after.values()
        for part in _with_marks(statement)
        for term in part.find("name")
    )
    # What a hook or an autouse fixture uses is as good as part of it.
    active = [
        statement for statement in after.values() if statement.kind != "import" and not _is_inert(statement)
    ]
    in_use: set[str] = set()
    while active:
        names = {name for statement in active for name in statement.names()} - in_use
        in_use |= names
        active = [statement for statement in after.values() if _defined(statement) in names]
    for statement in differing:
        if statement.kind == "import":
            if not _is_plain_import(statement, uses, changed_test_modules) and _text(statement) in after:
                return False
            if _text(statement) not in after and not _was_used(statement, before.values()):
                return False
        elif not _is_inert(statement) or _defined(statement) in in_use:
            return False
    return True


def _with_marks(statement: Term) -> list[Term]:
    return [statement, *(mark for term in statement.walk() for mark in term.marks)]


def _text(statement: Term) -> str:
    return " ".join(part.shape() for part in _with_marks(statement))


def _defined(statement: Term) -> str:
    return statement.parts[0].text if statement.kind == "assign" else statement.text


def _is_plain_import(statement: Term, uses: Counter[str], changed_test_modules: Collection[str]) -> bool:
    """Return whether an import is for names that the file uses. Any other may be for a hook or an effect."""
    modules = {*statement.text.split("."), *(pair.body.text for pair in statement.parts)}
    names = [pair.parts[0].text for pair in statement.parts]
    if statement.text == "pytest":
        return bool(names) and not any(name.startswith("pytest_") for name in names)
    if "fixture" in names or ("pytest" in names and statement.text != "pytest"):
        return False
    is_used = all(
        uses[pair.parts[0].text] > (pair.parts[0].text == pair.body.text) for pair in statement.parts
    )
    is_hook = any(
        name.startswith(("pytest_", "collect_ignore")) and name != "pytest_asyncio" for name in names
    )
    return bool(names) and is_used and not is_hook and modules.isdisjoint(changed_test_modules)


def _was_used(statement: Term, old: Collection[Term]) -> bool:
    """Return whether an import that is gone had a use in the file, and so was not there for its effects."""
    names = {
        name
        for other in old
        if other.kind != "import"
        for part in _with_marks(other)
        for name in part.names()
    }
    return bool(statement.parts) and all(pair.parts[0].text in names for pair in statement.parts)


def _is_inert(statement: Term) -> bool:
    """Return whether a statement defines something that pytest does not act on by itself, and runs nothing."""
    name = _defined(statement)
    if name.startswith(("pytest", "collect_ignore", "__")) and statement.enclosing("class") is None:
        return False
    if statement.kind == "assign":
        return (
            statement.parts[0].kind == "name"
            and statement.text == "let"
            and name not in ("fixture", *_PATH_CALLS)
            and _is_data(statement.body)
        )
    if statement.kind == "class":
        is_plain = _is_data(statement.parts[0]) and all(map(_is_inert, statements(statement.body)))
        return is_plain and all(map(_is_plain_decorator, statement.marks))
    if statement.kind != "function" or name in (
        *_BUILT_IN_FIXTURES,
        "fixture",
        *_PLAIN_DECORATORS,
        *_PATH_CALLS,
    ):
        return False
    defaults = [mark for parameter in statement.parts[0].parts for mark in parameter.marks]
    return all(map(_is_data, defaults)) and all(map(_is_plain_decorator, statement.marks))


def _is_plain_decorator(mark: Term) -> bool:
    if mark.dotted in _PLAIN_DECORATORS or mark.dotted in ("staticmethod", "classmethod"):
        return all(map(_is_data, mark.arguments))
    if mark.dotted not in _FIXTURE_DECORATORS:
        return False
    options = mark.arguments if mark.kind == "call" else []
    return all(
        option.kind == "pair" and option.parts[0].text in _PLAIN_OPTIONS and _is_data(option)
        for option in options
    )


def _is_data(term: Term) -> bool:
    return not term.find("assign", "function") and all(
        call.last_name in _PATH_CALLS for call in term.find("call")
    )
