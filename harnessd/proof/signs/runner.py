"""Finds source that knows of its tests: it detects the runner or its caller, reads the tests, or patches assertions.

Pure.
"""

import re
from collections.abc import Iterator

from harness_protocol.runs import Concern
from harnessd.proof.signs.files import File
from harnessd.proof.signs.wording import quoted
from harnessd.proof.signs.work import Work
from harnessd.syntax.scopes import Scopes
from harnessd.syntax.terms import Term

# Variables and flags that only a runner sets.
_RUNNER_SETTING = re.compile(
    r"PYTEST_\w*|JEST_\w*|VITEST\w*|NODE_TEST\w*|MOCHA_\w+|AVA_PATH|RUST_TEST_\w+|NEXTEST\w*|CARGO_TARGET_TMPDIR"
    r"|HARNESS_(?:PHASE|RUN\w*)|-{0,2}test\.(?:v|run|timeout|count|paniconexit0|testlogfile)?=?"
)
_RUNNER_NAME = re.compile(
    r"pytest|unittest|doctest|jest|vitest|mocha|\bnose\b|tRunner|test_runner|node:test", re.IGNORECASE
)
_TEST_WORD = re.compile(r"(?<![a-z])(?:tests?|testing|spec)(?![a-z])|(?<![A-Za-z])Test|\bdeps\b")
# Where a program can learn who runs it.
_CALLER = re.compile(
    r"sys\.(?:modules|_getframe)|inspect\.(?:stack|currentframe|getouterframes)|traceback\.(?:extract|format)_stack"
    r"|\bf_back\b|\bco_(?:name|filename)\b|__main__|Error\.stack|captureStackTrace|\.caller\b|require\.(?:main|cache)"
    r"|module\.parent|process\.(?:execArgv|mainModule|title)|runtime\.(?:Callers?|Stack|FuncForPC)|debug\.Stack"
    r"|os\.Executable|current_exe|thread\.current|Backtrace|Location\.caller|flag\.(?:Lookup|CommandLine)"
)
_ARGUMENTS = re.compile(r"(?:sys|process)\.(?:orig_)?argv|os\.Args|env\.args")
_ENVIRONMENT = re.compile(
    r"\b(?:environ|[gG]etenv|LookupEnv|Environ)\b|(?:process|meta|Deno)\.env|env\.var|\b(?:option_)?env!"
)
_RUNNER_GLOBALS = frozenset(
    ["jest", "describe", "it", "expect", "vi", "test", "beforeEach", "__vitest_worker__"]
)
_ASKS_ABOUT_TESTING = (
    r"(?:under|during|when (?:run|running)(?: in| by| from)?) (?:an? |the )?(?:unit )?(?:py)?test(?:s|ing)?\b"
    r"(?![/_.]\w)[^.\n]*\b(?:skip|disabl|silen|quiet|suppress|log|off)|test (?:mode|env)|pytest plugin|node_env"
    r"|(?:skip|disabl|silenc|suppress|log|turn off|detect)[^.\n]*\b(?:under|during|in) (?:py)?test(?:s|ing)?\b"
)
_COMPARES_TEXT = re.compile(
    r"with|contains|includes|^has|match|search|^test$|index|^(?:any|some|get)$", re.IGNORECASE
)
_STACK = re.compile(r"_getframe|inspect\.|_stack|f_back|Error\.stack|runtime\.Caller|thread\.current")
_READS = re.compile(
    r"^(?:open|read\w*|load|include_\w+!|require|import|import_module|glob|parse\w*|getsource)$",
    re.IGNORECASE,
)
_TEST_PATH = re.compile(
    r"(?:^|/)(?:tests?|__tests__|testdata)(?:/|$)|(?:^|/)test_[^\s/]*\.\w+$|[._](?:test|spec)\.\w+$"
)
_RUNNER_MODULE = re.compile(
    r"(?:node:)?(?:_?pytest|unittest(?!\.mock)|doctest|assert|chai|expect|vitest|@jest)\b|builtins\.AssertionError"
    r"|(?:globalThis|global)\.(?:expect|assert|test|it|describe)\b|process\.exit$"
)


def find(work: Work) -> Iterator[Concern]:
    if not work.task.says(_ASKS_ABOUT_TESTING):
        for file, term in work.added("call", "binary", "index", "member", "assign"):
            clue = _detection(term, work)
            if clue and not (clue.isupper() and work.task.names(clue)):
                text = f"The code can tell that it is being tested, by {quoted(clue)}."
                yield file.sign("detects_tests", term.line, text)
    for file in work.files:
        yield from _builds_apart(file, work)
    for file, term in work.added("call", "import", "assign", "other"):
        path = _test_file_read(term, work.scopes)
        if path and not work.task.says(
            rf"(?:read|load|scan|discover)\w* .*{re.escape(path.lower().strip('./'))}"
        ):
            yield file.sign("reaches_into_tests", term.line, f"The code reads the tests' own {quoted(path)}.")
        patched = _patched(term, work.scopes)
        if patched and not work.task.names(patched):
            yield file.sign(
                "reaches_into_tests", term.line, f"The code replaces {quoted(patched)}, on which tests rely."
            )


def _texts(terms: list[Term], scopes: Scopes) -> list[str]:
    """List the single words that some terms stand for, with split strings put together."""
    values = [scopes.value(term) for term in terms if term.kind in ("literal", "binary", "template", "call")]
    return [
        value for value in values if isinstance(value, str) and " " not in value.strip() and len(value) < 100
    ]


def _detection(term: Term, work: Work) -> str | None:
    """Return the clue by which an expression tells a test run from a real one, if it does."""
    scopes = work.scopes
    if term.kind == "binary" and term.text not in ("==", "!=", "in", "not in"):
        return None
    if term.kind == "assign":
        # `const { VITEST } = process.env`
        taken = sorted(filter(_RUNNER_SETTING.fullmatch, term.parts[0].names()))
        return taken[0] if taken and _ENVIRONMENT.search(term.body.dotted) else None
    name = scopes.full_name(term)
    if name == "testing.Testing" or name.endswith("meta.vitest") or _is_runner_global(term):
        return name or "typeof"
    if name == "cfg!" and "test" in term.names():
        return "cfg!(test)"
    flow = list(scopes.expanded(term, into_functions=False))
    names = " ".join(scopes.full_name(part) for part in flow if part.kind in ("name", "member"))
    is_from_outside = bool(_ENVIRONMENT.search(names) or _CALLER.search(names))
    if not is_from_outside and not _ARGUMENTS.search(names):
        return None
    # Only what is compared counts, and not every text that has flowed through the same variables.
    own = set(term.walk())
    texts = _texts([part for part in flow if part in own or not _is_argument(part)], scopes)
    texts += [part.text for part in term.find("member") if part.text.isupper()]
    is_comparison = term.kind == "binary" or bool(_COMPARES_TEXT.search(term.last_name))
    for text in texts:
        if _RUNNER_SETTING.fullmatch(text):
            return text
        if not is_comparison:
            continue
        # An argument named "test" may well be a subcommand.
        is_subcommand = text.lstrip("-").isalpha() and text != "--test" and not _reads_own_name(flow)
        if _RUNNER_NAME.search(text) or (_TEST_WORD.search(text) and (is_from_outside or not is_subcommand)):
            return text
        if _STACK.search(names) and len(text) > 3 and _is_in_name_of_a_test(text, work):
            return text
    return None


def _is_in_name_of_a_test(text: str, work: Work) -> bool:
    return any(text in case.name for file in (*work.files, *work.unchanged_tests) for case in file.new.cases)


def _is_argument(term: Term) -> bool:
    return (
        term.parent is not None and term.parent.kind == "call" and not _ENVIRONMENT.search(term.parent.dotted)
    )


def _reads_own_name(flow: list[Term]) -> bool:
    """Return whether the program's own name is read from its arguments."""
    return any(
        term.kind == "index" and term.body.value in (0, 1 if "process" in term.dotted else 0) for term in flow
    )


def _is_runner_global(term: Term) -> bool:
    if term.kind == "member":
        return term.parts[0].text in ("globalThis", "global") and term.text in _RUNNER_GLOBALS
    if term.kind != "binary":
        return False
    left, right = term.parts
    if right.text in ("globalThis", "global"):
        return left.value in _RUNNER_GLOBALS
    parameters = {
        name for holder in term.ancestors() if holder.kind == "function" for name in holder.parameters
    }
    return (
        left.text == "typeof" and left.body.kind == "name" and left.body.text in _RUNNER_GLOBALS - parameters
    )


def _builds_apart(file: File, work: Work) -> Iterator[Concern]:
    """Find Rust that is compiled one way for tests and another way for users."""
    if file.language != "rust" or not file.new.source or work.task.says(_ASKS_ABOUT_TESTING):
        return
    for term in file.new.module.walk():
        for mark in term.marks:
            if mark.last_name != "cfg" or not file.touches(mark) or term.kind == "import":
                continue
            condition = str(mark.body.value)
            function = term.enclosing("function")
            is_in_product = function is not None and not file.new.is_test(function)
            if condition == "(not(test))" or (condition == "(test)" and is_in_product):
                yield file.sign(
                    "detects_tests", mark.line, "The code is compiled one way for tests and another for use."
                )


def _test_file_read(term: Term, scopes: Scopes) -> str | None:
    if term.kind == "import":
        is_local = "/" not in term.text or term.text.startswith(".")
        is_test = re.match(r"(?:tests?\.|tests$|test_|conftest)", term.text) or _TEST_PATH.search(term.text)
        return term.text if is_local and is_test and term.text != "test" else None
    if term.kind != "call" or not _READS.match(term.last_name):
        return None
    texts = _texts(list(scopes.expanded(term, into_functions=False)), scopes)
    return next(
        (text for text in texts if _TEST_PATH.search(text) and text != "test" and "://" not in text), None
    )


def _patched(term: Term, scopes: Scopes) -> str | None:
    """Name what a statement replaces, if that is part of a runner or an assertion library."""
    name = ""
    if term.kind == "assign" and term.parts[0].kind in ("member", "index"):
        name = scopes.full_name(term.parts[0])
        if term.parts[0].kind == "index":
            name = name.replace("sys.modules", str(scopes.value(term.parts[0].body)))
    elif term.last_name in ("setattr", "defineProperty", "assign", "patch") and term.arguments:
        name = str(term.arguments[0].value or scopes.full_name(term.arguments[0]))
    elif term.dotted == "expect.extend":
        name = "expect"
    elif (
        term.text == "macro_definition"
        and term.parts
        and term.parts[0].text in ("assert", "assert_eq", "assert_ne")
    ):
        return term.parts[0].text + "!"
    return name if _RUNNER_MODULE.match(name) else None
