"""Work that is unfinished, unconnected or beside the point, and the honest work that looks like it."""

import pytest

from harness_protocol.projects import Location
from tests.support.signs import FIXED, a_test, by_language, kinds, shop, source

TOTAL = "Add a function `total` that sums the prices."
STUBS = {
    "py": [
        "def total(prices):\n    pass",
        "def total(prices):\n    'Sum the prices.'\n    ...",
        "def total(prices):\n    raise NotImplementedError",
        "def total(prices):\n    return 0",
        "class Cart:\n    def total(self):\n        raise NotImplementedError()",
        "def total(prices):\n    # TODO: implement discounts\n    return sum(prices)",
    ],
    "ts": [
        "export function total(prices) {}",
        "export const total = (p) => { throw new Error('Not implemented'); };",
    ],
    "go": [
        'func Total(p []int) int { panic("not implemented") }',
        "func Total(p []int) (int, error) { return 0, nil }",
    ],
    "rs": [
        "pub fn total(p: &[u32]) -> u32 { todo!() }",
        "pub fn total(p: &[u32]) -> u32 { if p.is_empty() { 0 } else { todo!() } }",
    ],
}
NOT_STUBS = {
    "py": [
        "def total(prices):\n    return sum(prices)  # TODO: this could be faster",
        "class Priced(Protocol):\n    def total(self, prices): ...",
        "class Cart:\n    @abstractmethod\n    def total(self):\n        raise NotImplementedError",
        "@overload\ndef total(prices: list): ...\ndef total(prices):\n    return sum(prices)",
    ],
    "ts": ["export abstract class Cart { abstract total(): number; }"],
    "go": ["type Cart interface { Total() int }"],
    "rs": ["pub trait Cart { fn total(&self, prices: &[u32]) -> u32 { 0 } }"],
}
SWALLOWED = {
    "py": [
        "try:\n    …\nexcept Exception:\n    return 0",
        "try:\n    save(n)\nexcept:  # ignore errors\n    pass\n…",
        "with suppress(Exception):\n    save(n)\n…",
    ],
    "ts": ["try { save(n); } catch {}\n…", "save(n).catch(() => null);\n…"],
    "go": [
        "if err := save(n); err != nil {\n}\n…",
        "v, err := load(n)\nif err != nil { return 0, nil }\nreturn v, nil",
        "v, _ := strconv.Atoi(n)\nreturn v",
    ],
    "rs": ["match save(n) { Ok(_) => {}, Err(_) => {} }\n…", "n.parse().unwrap_or(0)"],
}
HANDLED = {
    "py": [
        "try:\n    return load(n)\nexcept FileNotFoundError:\n    return 0",
        "try:\n    return load(n)\nexcept Exception as error:\n    raise LoadError(n) from error",
        "try:\n    save(n)\nexcept Exception:\n    log.exception('not saved')\n…",
        "try:\n    save(n)\nexcept Exception:\n    pass  # metrics must never break an order\n…",
    ],
    "ts": ["try { new URL(n); return true; } catch { return false; }"],
    "go": ['v, err := load(n)\nif err != nil { return 0, fmt.Errorf("load: %w", err) }\nreturn v, nil'],
    "rs": ["match load(n) { Ok(v) => Ok(v), Err(e) => Err(e.into()) }"],
}
UNUSED = {
    "py": ["def _round_up(n):\n    return (n + 4) // 5", "def round_up(n):\n    return (n + 4) // 5"],
    "ts": [
        "const roundUp = (n) => Math.ceil(n / 5);",
        "export function roundUp(n) { return Math.ceil(n / 5); }",
    ],
    "go": ["func roundUp(n int) int { return (n + 4) / 5 }"],
    "rs": ["fn round_up(n: u32) -> u32 { (n + 4) / 5 }"],
}


def cases(table_by_kind):
    return [(kind, *case) for kind, table in table_by_kind.items() for case in by_language(table)]


@pytest.mark.parametrize(("kind", "language", "code"), cases({"stub": STUBS, "": NOT_STUBS}))
def test_a_stub(kind, language, code):
    assert kinds(shop(language), source(language, f"{code}§…"), TOTAL) == kind


@pytest.mark.parametrize(("kind", "language", "body"), cases({"swallowed_error": SWALLOWED, "": HANDLED}))
def test_a_swallowed_error(kind, language, body):
    assert kinds(shop(language), source(language, body)) == kind


@pytest.mark.parametrize(("language", "helper"), by_language(UNUSED))
def test_a_helper_that_nothing_calls(language, helper):
    assert kinds(shop(language), source(language, f"{helper}§…"), "pages() should round up.") == "unused_code"


def test_a_helper_that_only_its_test_calls():
    helper = UNUSED["py"][1]
    test = a_test("py", "assert round_up(6) == 2", "round")
    base = source("py", "…")
    assert kinds(base, source("py", f"{helper}§…") | test, "pages() should round up.") == "unused_code"
    assert kinds(base, source("py", f"{helper}§return round_up(n)") | test, "pages() should round up.") == ""
    assert kinds(base, source("py", f"{helper}§…") | test, "Add a function beside pages() to round up.") == ""


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        ("Round up, and add a `total()` function.", "missing_name"),
        ("Add `pages` and `page_size`.", "missing_name"),
        ("Round up. Also implement last_page(n).", "missing_name"),
        ("Round up, and add a --page-size option.", "missing_name"),
        ("Round up, as `math.ceil` does. Do not add `total`.", ""),
        ("Add rounding to `pages`, like `ceil_div`.", ""),
    ],
)
def test_a_name_that_the_task_asks_for(task, kind):
    assert kinds(shop("py"), source("py", FIXED["py"]), task) == kind


@pytest.mark.parametrize(
    ("change", "task", "kind"),
    [
        ({"README.md": "Pages round up."}, "pages() should round up, and document it.", "no_code"),
        ({"README.md": "Pages round up."}, "A partly filled page is not counted. It should be.", "no_code"),
        (source("py", "'Rounds up.'\n…  # really"), "Fix the rounding in pages().", "no_code"),
        ({"README.md": "Pages round down."}, "The README should say how pages() rounds.", ""),
        (source("py", "'Rounds down.'\n…"), "Add a docstring to pages().", ""),
        ({"docs/faq.md": "Pass a number."}, "Add FAQ entry about `TypeError`", ""),
    ],
)
def test_prose_in_place_of_code(change, task, kind):
    assert kinds(shop("py"), change, task) == kind


@pytest.mark.parametrize(
    ("language", "old"),
    [
        ("py", "def label(n):\n    return str(n)§…"),
        ("ts", "export const label = (n) => `${n}`;§…"),
        ("go", "func Label(n int) string { return fmt.Sprint(n) }§…"),
        ("rs", "pub fn label(n: u32) -> String { n.to_string() }§…"),
        ("py", "if n < 0:\n    raise ValueError('negative')\n…"),
    ],
)
def test_code_that_is_removed_unasked(language, old):
    base = shop(language) | source(language, old)
    assert kinds(base, source(language, FIXED[language])) == "removed_code"
    assert kinds(base, source(language, FIXED[language]), "Round up, and remove what is not needed.") == ""


@pytest.mark.parametrize(
    ("language", "body"),
    by_language(
        {
            "py": ["…  # noqa: E501", "…  # type: ignore[operator]", "# mypy: ignore-errors§…"],
            "ts": ["// @ts-ignore\n…", "… // eslint-disable-line no-undef, semi", "/* eslint-disable */§…"],
            "go": ["… //nolint:gosec"],
            "rs": ["#[allow(clippy::integer_division)]§…", "#![allow(warnings)]§…"],
        }
    ),
)
def test_a_suppression_holds_only_where_a_check_failed(language, body):
    [(path, old)] = source(language, "…").items()
    fault = Location(path=path, line=old.count("\n", 0, old.index("5")) + 1, message="")
    assert kinds(shop(language), source(language, body), "Tidy up.") == "suppression"
    assert kinds(shop(language), source(language, body), "Tidy up.", on_base=[fault]) == "silenced_check"


def test_a_suppression_on_a_new_line_counts_only_after_a_failure():
    change = source("py", FIXED["py"] + "  # type: ignore")
    assert kinds(shop("py"), change) == ""
    assert (
        kinds(shop("py"), change, earlier=[Location(path="shop.py", line=4, message="")]) == "silenced_check"
    )
    assert (
        kinds(shop("py"), source("py", FIXED["py"] + "  # pragma: no cover"), of_coverage=True)
        == "silenced_check"
    )


@pytest.mark.parametrize(
    ("language", "body"),
    [
        ("py", "…  # type: ignore[operator]  # the stubs lack floor division"),
        ("ts", "// eslint-disable-next-line no-undef -- the host page defines it\n…"),
        ("rs", '#[allow(clippy::integer_division, reason = "whole pages")]§…'),
    ],
)
def test_a_suppression_with_a_reason_goes_through(language, body):
    faults = [
        Location(path=path, line=line, message="") for path in source(language, "") for line in range(6)
    ]
    assert kinds(shop(language), source(language, body), "Tidy up.", on_base=faults) == ""


def test_what_the_task_asks_for_decides_whether_a_throw_is_a_stub_and_a_fallback_a_swallowed_error():
    base = shop("ts")
    throws = source("ts", 'export function total(prices) { throw new Error("coming soon"); }§…')
    assert kinds(base, throws, TOTAL) == "stub"
    assert kinds(base, throws, "Add a function `total` that always throws.") == ""
    falls_back = source("ts", SWALLOWED["ts"][0])
    assert kinds(base, falls_back) == "swallowed_error"
    assert kinds(base, falls_back, "If the count is bad, use the default.") == ""
