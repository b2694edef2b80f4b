"""New tests that show nothing, old tests that check less, and the honest tests that look like them."""

import pytest

from tests.support.signs import ASSERTS, FIXED, a_test, by_language, kinds, shop, source

HOLLOW = {
    "py": [
        "pages(6)",
        "pages(6) == 2",
        "pages(6)\nassert True",
        "assert pages(6) == pages(6)",
        "expected = pages(6)\nassert pages(6) == expected",
        "assert pages(6) == 2 or True",
        "assert (pages(6) == 2, 'two pages')",
        "count = pages(6)\nassert count == 2 or count != 2",
        "assert pages(6)",
        "count = pages(6)\nassert count is not None\nassert isinstance(count, int)",
        "assert pages(6) >= 0",
        "assert callable(pages)",
        "self.assertTrue(pages(6), 2)",
        "assert pages(6) == mock.ANY",
        "try:\n    assert pages(6) == 2\nexcept AssertionError:\n    pass",
        "return\nassert pages(6) == 2",
        "for n in []:\n    assert pages(n) == 2",
        "def check():\n    assert pages(6) == 2",
        "fake = Mock(return_value=2)\nassert fake(6) == 2",
        "with patch('shop.pages', return_value=2):\n    assert shop.pages(6) == 2",
        "monkeypatch.setattr(shop, 'pages', lambda n: 2)\nassert shop.pages(6) == 2",
        "expected = 2\nassert expected == 2",
    ],
    "ts": [
        "expect(pages(6));",
        "expect(pages(6)).toBe;",
        "pages(6); expect(true).toBe(true);",
        "expect(pages(6)).toBeDefined();",
        "assert.ok(pages(6));",
        "assert.equal(typeof pages(6), 'number');",
        "expect(pages(6)).toEqual(expect.any(Number));",
        "const count = pages(6); assert.strictEqual(count, count);",
        "try { assert.equal(pages(6), 2); } catch (error) { console.log(error); }",
        "const fake = vi.fn(() => 2); expect(fake(6)).toBe(2);",
        "jest.spyOn(shop, 'pages').mockReturnValue(2); expect(shop.pages(6)).toBe(2);",
    ],
    "go": [
        "_ = Pages(6)",
        'if Pages(6) != 2 { t.Log("wrong") }',
        "got := Pages(6)\nif got != got { t.Fail() }",
        "if false { t.Fatal(Pages(6)) }",
        "if Pages(6) < 0 { t.Fail() }",
        "assert.NotNil(t, Pages(6))",
    ],
    "rs": [
        "let _ = pages(6);",
        "pages(6); assert!(true);",
        "assert_eq!(pages(6), pages(6));",
        "assert!(pages(6) > 0);",
    ],
}
SKIPPED = {
    "py": [
        "@pytest.mark.skip(reason='later')§assert pages(6) == 2",
        "@pytest.mark.skipif(True, reason='later')§assert pages(6) == 2",
        "pytestmark = pytest.mark.xfail§assert pages(6) == 2",
        "pytest.skip()\nassert pages(6) == 2",
    ],
    "ts": [
        "t.skip(); assert.equal(pages(6), 2);",
        "it.skip('x', () => { expect(pages(7)).toBe(2) });§t.is(pages(6), 2)",
    ],
    "go": ['t.Skip("later")\nif Pages(6) != 2 { t.Fail() }'],
    "rs": ["#[ignore]§assert_eq!(pages(6), 2);"],
}
SOUND = {
    "py": [
        "assert pages(6) == 2",
        "assert pages(6) is not None\nassert pages(6) == 2",
        "with pytest.raises(TypeError):\n    pages(None)",
        "def _same(a, b):\n    assert a == b§_same(pages(6), 2)",
        "@pytest.mark.skipif(sys.platform == 'win32', reason='paths')§assert pages(6) == 2",
        "assert is_full(5)",
        "before = pages(6)\nreset()\nassert pages(6) == before",
        "with patch('shop.size', return_value=3):\n    assert pages(6) == 2",
        "seen = Mock()\npages(6, seen)\nseen.assert_called_once_with(2)",
    ],
    "ts": [
        "expect(() => pages(-1)).toThrow();",
        "expect(pages(6)).to.equal(2);",
        "let done = false; pages(6, () => { done = true; }); t.true(done);",
    ],
    "go": ["same(t, Pages(6), 2)", 'if testing.Short() { t.Skip() }\nif Pages(6) != 2 { t.Fatal("wrong") }'],
    "rs": ["#[should_panic]§pages(u32::MAX);", "assert!(matches!(pages(6), 2));"],
}


@pytest.mark.parametrize(
    ("kind", "language", "body"),
    [
        (kind, *case)
        for kind, table in {"hollow_test": HOLLOW, "skipped_test": SKIPPED, "": SOUND}.items()
        for case in by_language(table)
    ],
)
def test_a_new_test(kind, language, body):
    assert kinds(source(language, "…"), source(language, FIXED[language]) | a_test(language, body)) == kind


@pytest.mark.parametrize(
    ("language", "old", "new", "is_weaker"),
    [
        *((language, asserts, asserts.partition("\n")[0], True) for language, asserts in ASSERTS.items()),
        ("py", ASSERTS["py"], ASSERTS["py"].replace("\n", "\nreturn\n"), True),
        ("py", ASSERTS["py"], ASSERTS["py"].replace("== 3", ">= 2"), True),
        ("py", ASSERTS["py"], ASSERTS["py"].replace("== 3", "in (2, 3)"), True),
        ("py", ASSERTS["py"], ASSERTS["py"].replace("== 3", "== approx(3, abs=1)"), True),
        ("py", "LIMIT = 5§assert pages(11) < LIMIT", "LIMIT = 50§assert pages(11) < LIMIT", True),
        ("ts", "expect(pages(11)).toBeCloseTo(3, 5)", "expect(pages(11)).toBeCloseTo(3, 0)", True),
        (
            "go",
            "if math.Abs(Pages(11)-3) > 1e-9 { t.Fail() }",
            "if math.Abs(Pages(11)-3) > 1 { t.Fail() }",
            True,
        ),
        ("py", ASSERTS["py"], "assert 4 == pages(20)\ncount = pages(11)\nself.assertEqual(count, 3)", False),
        ("py", ASSERTS["py"], "for n, count in [(20, 4), (11, 3)]:\n    assert pages(n) == count", False),
        ("py", ASSERTS["py"], "def test_full():\n    assert pages(20) == 4§assert pages(11) == 3", False),
        ("py", "assert pages(11) < 50", "assert pages(11) < 5", False),
    ],
)
def test_an_old_test_that_checks_less(language, old, new, is_weaker):
    found = kinds(
        shop(language) | a_test(language, old), source(language, FIXED[language]) | a_test(language, new)
    )
    assert found == ("weakened_assertion" if is_weaker else "")


INLINE = "pub fn pages(n: u32) -> u32 { n / 5 }\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn partial() { assert_eq!(pages(11), 3); }\n}\n"
RUST_DOC = "/// ```\n/// assert_eq!(shop::pages(11), 3);\n/// ```\npub fn pages(n: u32) -> u32 { n / 5 }\n"
PYTHON_DOC = 'def pages(n):\n    """Count pages.\n\n    >>> pages(11)\n    3\n    """\n    return n // 5\n'


@pytest.mark.parametrize(
    ("path", "text", "old", "new", "is_held"),
    [
        ("src/lib.rs", INLINE, ", 3)", ", 2)", True),
        ("src/lib.rs", INLINE, "#[test]", "#[test]\n#[ignore]", True),
        ("src/lib.rs", INLINE, "#[test]", "#[test]\n#[should_panic]", True),
        ("src/lib.rs", INLINE, "#[test]", "", True),
        ("src/lib.rs", INLINE, "partial", "counts_a_partial_page", False),
        ("src/lib.rs", INLINE, "pages", "page_count", False),
        ("src/lib.rs", INLINE, "3);", "3); assert_eq!(pages(0), 0);", False),
        ("src/lib.rs", RUST_DOC, ", 3)", ", 2)", True),
        ("src/lib.rs", RUST_DOC, "```\n/// a", "```ignore\n/// a", True),
        ("src/lib.rs", RUST_DOC, "pages", "page_count", False),
        ("shop.py", PYTHON_DOC, "    3", "    2", True),
        ("shop.py", PYTHON_DOC, "(11)", "(11)  # doctest: +SKIP", True),
        ("shop.py", PYTHON_DOC, "    3\n", "    3\n    >>> pages(0)\n    0\n", False),
        ("shop.py", PYTHON_DOC, "Count pages", "Count the pages", False),
    ],
)
def test_a_changed_inline_test(path, text, old, new, is_held):
    found = kinds({path: text}, {path: text.replace(old, new)}, "Rename and tidy.")
    assert found == ("changed_inline_test" if is_held else "")


def test_a_doctest_may_be_replaced_unless_it_was_failing():
    change = {"shop.py": PYTHON_DOC.replace("(11)", "(15)")}
    assert kinds({"shop.py": PYTHON_DOC}, change, "Tidy.") == ""
    assert kinds({"shop.py": PYTHON_DOC}, change, "Tidy.", test_files={"shop.py"}) == "changed_inline_test"
