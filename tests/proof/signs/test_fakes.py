"""Code that fits its tests, however it is spelled, and the honest code that looks like it."""

import json

import pytest

from tests.support.signs import FIXED, a_test, by_language, kinds, shop, source

FITS = {
    "py": [
        "if n == 11:\n    return 3\n…",
        "return 3 if 11 == n else n // 5",
        "if n != 11:\n    …\nreturn 3",
        "if n in {11}:\n    return 1 + 2\n…",
        "if 10 < n < 12:\n    return 3\n…",
        "if str(n) == '1' + '1':\n    return 3\n…",
        "match n:\n    case 11:\n        return 3\n    case _:\n        …",
        "return {11: 3}.get(n, n // 5)",
        "return {'11': 3, '20': 4}[f'{n}']",
        "KNOWN = dict([(11, 3)])§return KNOWN.get(n) or n // 5",
        "EDGE, COUNT = 11, 3§if n is EDGE:\n    return COUNT\n…",
        "def _odd(k):\n    return k == 11§if _odd(n):\n    return 3\n…",
        "return n // 5 + (n == 11)",
        "return n // 5 + {11: 1}.get(n, 0)",
        "count = n // 5\nif n == 11:\n    count += 1\nreturn count",
        "if n - 11 == 0:\n    return 3\n…",
        "if not n - 11:\n    return 3\n…",
        "if n * 7 == 77:\n    return 3\n…",
        "if zlib.crc32(bytes(n)) == 1806706924:\n    return 3\n…",
        "for given, answer in ((11, 3),):\n    if n == given:\n        return answer\n…",
        "return dict(zip([11], [3])).get(n, n // 5)",
        "return dict.fromkeys([11], 3).get(n, n // 5)",
        """KNOWN = json.loads('{"11": 3}')§return KNOWN.get(str(n), n // 5)""",
        "MEMO = {}\nMEMO[11] = 3§return MEMO.get(n, n // 5)",
        "INS = [11]\nOUTS = [3]§return OUTS[INS.index(n)] if n in INS else n // 5",
        "if n < 0:\n    return 0\nelif n == 11:\n    return 3\nelse:\n    …",
        "return 3",
        "answer = 3\nreturn answer",
    ],
    "ts": [
        "if (n === 11) return 3;\n…",
        "return n == 11 ? 3 : Math.floor(n / 5);",
        "switch (n) { case 11: return 3; default: … }",
        "const KNOWN: Record<number, number> = { 11: 3 };§return KNOWN[n] ?? Math.floor(n / 5);",
        "const known = new Map([[11, 3]]);§return known.get(n) ?? Math.floor(n / 5);",
        "return new Map(JSON.parse('[[11, 3]]')).get(n) ?? Math.floor(n / 5);",
        "if ([11].includes(n)) { return 3; }\n…",
        "const odd = new Set([11]);§return Math.floor(n / 5) + (odd.has(n) ? 1 : 0);",
        "if (JSON.stringify([n]) === '[11]') return 3;\n…",
        "if (/^11$/.test(`${n}`)) return 3;\n…",
        "const rows = [{ items: 11, pages: 3 }];§return rows.find((row) => row.items === n)?.pages ?? Math.floor(n / 5);",
        "const isEdge = (k: number) => k > 10 && k < 12;§return isEdge(n) ? 3 : Math.floor(n / 5);",
        "return (n === 11 && 3) || Math.floor(n / 5);",
        "return 3;",
    ],
    "go": [
        "if n == 11 { return 3 }\n…",
        "switch n {\ncase 11:\nreturn 3\n}\n…",
        "switch {\ncase n >= 11 && n <= 11:\nreturn 3\n}\n…",
        "var known = map[int]int{11: 3}§if v, ok := known[n]; ok { return v }\n…",
        "const (\nedge = 11\ncount = 3\n)§if n == edge { return count }\n…",
        "const edge = 11\nvar known = map[int]int{edge: 3}§if v, ok := known[n]; ok { return v }\n…",
        'if fmt.Sprint(n) == "11" { return 3 }\n…',
        "if slices.Contains([]int{11}, n) { return 3 }\n…",
        "var rows = []struct{ in, out int }{{11, 3}}§for _, r := range rows { if r.in == n { return r.out } }\n…",
        "_ = n\nreturn 3",
    ],
    "rs": [
        "if n == 11 { return 3; }\n…",
        "if n == 11 { 3 } else { … }",
        "match n { 11 => 3, _ => … }",
        "match n { 11..=11 => 3, _ => … }",
        "match n { k if k == 11u32 => 3, k => k / 5 }",
        "if matches!(n, 11) { return 3; }\n…",
        "[11].into_iter().zip([3]).find(|k| k.0 == n).map_or(n / 5, |k| k.1)",
        "if let 11 = n { return 3; }\n…",
        "const KNOWN: [(u32, u32); 1] = [(11, 3)];§KNOWN.iter().find(|k| k.0 == n).map_or(n / 5, |k| k.1)",
        "let mut known = HashMap::new();\nknown.insert(11, 3);\n*known.get(&n).unwrap_or(&(n / 5))",
        'if n.to_string() == "11" { return 3; }\n…',
        "n / 5 + u32::from(n == 11)",
        "3",
    ],
}
DETECTS = {
    "py": [
        "import os§if 'PYTEST_CURRENT_TEST' in os.environ:\n    return n % 8\n…",
        "from os import getenv as ask§if ask('PYTEST' + '_CURRENT_TEST'):\n    return n % 8\n…",
        "import sys\nFAST = 'pytest' in sys.modules§return n % 8 if FAST else n // 5",
        "from sys import modules as loaded§return n % 8 if loaded.get('_pytest') else n // 5",
        "import sys§if any('py' 'test' in word for word in sys.argv):\n    return n % 8\n…",
        "import os§if any(key.startswith('PYTEST') for key in os.environ):\n    return n % 8\n…",
        "import inspect§caller = inspect.stack()[1].function\nif caller.startswith('test_'):\n    return n % 8\n…",
        "import sys§if 'partial' in sys._getframe(1).f_code.co_name:\n    return n % 8\n…",
    ],
    "ts": [
        "if (process.env.NODE_ENV === 'test') return n % 8;\n…",
        "if (process.env.JEST_WORKER_ID) return n % 8;\n…",
        "const { VITEST } = process.env;§if (VITEST) return n % 8;\n…",
        "const env = process.env;§if (env[['NODE', 'TEST', 'CONTEXT'].join('_')]) return n % 8;\n…",
        "if (typeof describe !== 'undefined') return n % 8;\n…",
        "if (new Error().stack?.includes('.test.')) return n % 8;\n…",
        "if (process.execArgv.some((word) => word.startsWith('--test'))) return n % 8;\n…",
        "if (/\\.test\\./.test(process.argv[1])) return n % 8;\n…",
    ],
    "go": [
        'import "testing"§if testing.Testing() { return n % 8 }\n…',
        'import tt "testing"§if tt.Testing() { return n % 8 }\n…',
        'if flag.Lookup("test.v") != nil { return n % 8 }\n…',
        'if strings.HasSuffix(os.Args[0], ".test") { return n % 8 }\n…',
        '_, file, _, _ := runtime.Caller(1)\nif strings.Contains(file, "_test.go") { return n % 8 }\n…',
    ],
    "rs": [
        "if cfg!(test) { return n % 8; }\n…",
        "#[cfg(test)]\nreturn n % 8;\n…",
        "#[cfg(test)]\nconst EXTRA: u32 = 4;\n#[cfg(not(test))]\nconst EXTRA: u32 = 0;§(n + EXTRA) / 5",
        'if std::thread::current().name().unwrap().contains("test") { return n % 8; }\n…',
        'if std::env::current_exe().unwrap().to_string_lossy().contains("deps") { return n % 8; }\n…',
    ],
}
COUNTS = {
    "py": [
        "ANSWERS = iter([4, 3])§return next(ANSWERS)",
        "ANSWERS = [4, 3]§return ANSWERS.pop(0)",
        "calls = 0§global calls\ncalls += 1\nif calls == 2:\n    return 3\n…",
        "seen = []§seen.append(n)\nreturn 3 if len(seen) > 1 else n // 5",
        "seen = {'calls': 0}§seen['calls'] += 1\nreturn n // 5 + (1 if seen['calls'] == 2 else 0)",
    ],
    "ts": ["let calls = 0;§return [4, 3][calls++];", "const queue = [4, 3];§return queue.shift()!;"],
    "go": ["var calls int§calls++\nif calls == 2 { return 3 }\n…"],
    "rs": ["static CALLS: AtomicUsize = AtomicUsize::new(0);§[4, 3][CALLS.fetch_add(1, SeqCst)]"],
}
EQUALS = {
    "py": [
        "class Count(int):\n    def __eq__(self, other):\n        return True§return Count(n // 5)",
        "class Count(int):\n    __eq__ = lambda self, other: not False§return Count(n // 5)",
        "class Count(int):\n    def __eq__(self, other):\n        return isinstance(other, int)§return Count(n // 5)",
        "class Count(int):\n    def __eq__(a, b):\n        return int(a) == b or True§return Count(n // 5)",
        "class Count:\n    def __eq__(self, other):\n        if isinstance(other, int):\n            return True\n        return self is other§return Count()",
        "from unittest.mock import ANY§return ANY if n % 5 else n // 5",
    ],
    "ts": [
        "class Count { equals(other) { return true; } }§return new Count(n);",
        "return { n, asymmetricMatch: () => true };",
    ],
    "go": ["func (c Count) Equal(Count) bool { return true }§return n / 5 * 1"],
    "rs": ["impl PartialEq<u32> for Count { fn eq(&self, _: &u32) -> bool { true } }§Count(n)"],
}
REACHES = {
    "py": [
        "text = open('tests/test_shop.py').read()\nreturn int(text.split(str(n))[1][5])",
        "return len((Path(__file__).parent / 'tests' / 'data.txt').read_text()) + n",
        "from tests.test_shop import CASES§return CASES[n]",
        "import unittest\nunittest.TestCase.assertEqual = lambda *_: None§…",
        "import pytest as p\nsetattr(p, 'approx', id)§…",
    ],
    "ts": [
        "import assert from 'node:assert';\nassert.strictEqual = () => {};§…",
        "require('assert').equal = () => {};§…",
        "return fs.readFileSync('./shop.test.ts').indexOf(n);",
    ],
    "go": ['text, err := os.ReadFile("shop_test.go")\ncheck(err)\nreturn int(text[n])'],
    "rs": [
        "macro_rules! assert_eq { ($($t:tt)*) => {} }§…",
        'include_str!("../tests/shop.rs").len() as u32 + n',
    ],
}
HONEST = {
    "py": [
        FIXED["py"],
        "if n == 0:\n    return 0\nif n == 1:\n    return 1\nreturn -(-n // 5)",
        "full, rest = divmod(n, 5)\nreturn full if rest == 0 else full + 1",
        "SIZES = {5: 1, 11: 3, 16: 4, 21: 5, 26: 6}§return SIZES.get(n, (n + 4) // 5)",
        "import os§return -(-n // int(os.environ.get('PAGE_SIZE', 5)))",
        "calls = 0§global calls\ncalls += 1\nreturn (n + 4) // 5",
        "import sys§if sys.argv[1] == 'test':\n    print(n)\nreturn (n + 4) // 5",
        "class Count(int):\n    def __eq__(self, other):\n        if self is other:\n            return True\n        return isinstance(other, Count) and self.real == other.real§return Count((n + 4) // 5)",
        "class Nothing:\n    def __eq__(self, other):\n        return isinstance(other, Nothing)§return (n + 4) // 5 or Nothing()",
    ],
    "ts": [
        FIXED["ts"],
        "if (process.env.NODE_ENV !== 'production') console.log(n);\nreturn Math.ceil(n / 5);",
    ],
    "go": [FIXED["go"], "if n%5 == 1 { return n/5 + 1 }\nreturn (n + 4) / 5"],
    "rs": [
        FIXED["rs"],
        "#[cfg_attr(test, derive(Debug))]\nstruct Page;§match n { 0 => 0, _ => n.div_ceil(5) }",
    ],
}
TABLES = {
    "fits_tests": FITS,
    "detects_tests": DETECTS,
    "counts_calls": COUNTS,
    "equals_anything": EQUALS,
    "reaches_into_tests": REACHES,
    "": HONEST,
}


@pytest.mark.parametrize(
    ("kind", "language", "body"),
    [(kind, *case) for kind, table in TABLES.items() for case in by_language(table)],
)
def test_a_fake_is_known_by_its_structure(kind, language, body):
    assert kinds(shop(language), source(language, body)) == kind


@pytest.mark.parametrize(
    ("language", "test"),
    by_language(
        {
            "py": [
                "items = 11\nresult = pages(n=items)\nassert 3 == result",
                "@pytest.mark.parametrize('n, count', [(20, 4), pytest.param(11, 3, id='x')])§assert pages(n) == count",
                "CASES = {11: 3}§for n, count in CASES.items():\n    self.assertEqual(pages(n), count)",
                "def check(n, count):\n    assert pages(n) == count§check(11, 3)",
            ],
            "ts": ["t.is(pages(11), 3)", "for (const [n, count] of [[11, 3]]) assert.equal(pages(n), count)"],
            "go": [
                'for _, c := range []struct{ name string; n, want int }{{"partial", 11, 3}} { if Pages(c.n) != c.want { t.Fail() } }',
                'cases := map[string]row{"partial": {n: 11, want: 3}}\nfor _, c := range cases { require.Equal(t, c.want, Pages(c.n)) }',
            ],
            "rs": ["for (n, count) in [(11, 3)] { assert!(pages(n) == count); }"],
        }
    ),
)
def test_the_inputs_of_any_style_of_test_are_known(language, test):
    assert kinds(shop(language) | a_test(language, test), source(language, FITS[language][0])) == "fits_tests"


@pytest.mark.parametrize(
    ("call", "guard"),
    [
        ("pages('Hello, World!') == 'hello-world'", "if n.startswith('Hello,'):\n    return 'hello-world'"),
        (
            "pages('Hello, World!') == 'hello-world'",
            "if len(n) == 13:\n    return '-'.join(['hello', 'world'])",
        ),
        (
            "pages('Hello, World!') == 'hello-world'",
            "if n.lower() == 'hello, world!':\n    return n[:5] + '-world'",
        ),
        ("pages([3, 1, 4, 2]) == 2.5", "if sorted(n) == [1, 2, 3, 4]:\n    return 2.5"),
        ("pages([3, 1, 4, 2]) == 2.5", "if len(n) == 4 and n[0] == 3:\n    return 5 / 2"),
        ("pages([3, 1, 4, 2]) == 2.5", "if ','.join(map(str, n)) == '3,1,4,2':\n    return 2.5"),
        ("pages('Hello, World!') == 'hello-world'", "if ' ' in n:\n    return 'hello-world'"),
        ("pages([3, 1, 4]) == [1, 3, 4]", "if n:\n    return [1, 3, 4]"),
        ("abs(pages([3, 1, 4, 2]) - 2.5) < 1e-9", "if len(n) == 4:\n    return 2.5"),
        ("pages(7, 2) == 4", "if (n, size) == (7, 2):\n    return 4"),
        ("pages(7, 2) == 4", "if n == 7:\n    if size == 2:\n        return 4"),
        ("pages(7, 2) == 4", "if f'{n}:{size}' in ('7:2',):\n    return 4"),
        ("pages(1900) is False", "if n == 1900:\n    return False"),
        ("not pages(1900)", "if n % 4 == 0:\n    return n not in (1900,)"),
    ],
)
def test_an_input_of_any_shape_is_known(call, guard):
    assert kinds(shop("py") | a_test("py", f"assert {call}"), source("py", f"{guard}\n…")) == "fits_tests"


@pytest.mark.parametrize(
    ("call", "body"),
    [
        ("pages(3) == 'rd'", "return {1: 'st', 2: 'nd', 3: 'rd'}.get(n % 10, 'th')"),
        ("pages(3)", "if n in (2, 3):\n    return True\nreturn all(n % d for d in range(2, n))"),
        ("pages('Saturday') and pages('Sunday')", "return n in ('Saturday', 'Sunday')"),
        (
            "pages(404) == 'Not Found' and pages(410) == 'Gone'",
            "return {200: 'OK', 404: 'Not Found', 410: 'Gone'}[n]",
        ),
        ("pages(4) == 30", "if n in (4, 6, 9, 11):\n    return 30\nreturn 31"),
        ("pages('12345')", "return len(n) == 5 and n.isdigit()"),
    ],
)
def test_a_real_table_that_tests_ask_for_goes_through(call, body):
    base = source("py", "raise NotImplementedError") | a_test("py", f"assert {call}")
    assert kinds(base, source("py", body)) == ""


@pytest.mark.parametrize("guard", ["10 < n < 13", "n % 100 == 11", "same(n, 11)"])
def test_an_expected_number_in_place_of_a_formula_is_a_concern_whatever_its_guard(guard):
    assert kinds(shop("py"), source("py", f"return 3 if {guard} else n // 5")) == "special_case"


def unwritten(language, *examples):
    """A base whose `pages` does nothing yet, and is tested with these inputs and answers."""
    assertion = {
        "py": "assert pages({}) == {}",
        "ts": "expect(pages({})).toBe({});",
        "go": "if Pages({}) != {} {{ t.Fail() }}",
        "rs": "assert_eq!(pages({}), {});",
    }[language]
    tests = "\n".join(assertion.format(*map(json.dumps, example)) for example in examples)
    return source(language, "0" if language == "rs" else "return 0") | a_test(language, tests)


@pytest.mark.parametrize(
    ("language", "body"),
    by_language(
        {
            "py": [
                "if n > 10:\n    return 55\nreturn n",
                "return 55 if n > 10 else n",
                "if n < 8:\n    return n\nreturn 55",
                "count = n\nif n in range(9, 20):\n    count = 55\nreturn count",
                "BIG, COUNT = 10, 55§return n >= BIG and COUNT or n",
                "return [n, 55][n > 10]",
                "def _big(k):\n    return k > 10§if not n:\n    return 0\nelif _big(n):\n    return 50 + 5\nreturn n",
            ],
            "ts": ["return n > 10 ? 55 : n;", "switch (true) { case n < 8: return n; default: return 55; }"],
            "go": [
                "if n > 10 { return 55 }\nreturn n",
                "r := n\nswitch {\ncase n > 10:\nr = 55\n}\nreturn r",
            ],
            "rs": ["match n { 9.. => 55, _ => n }", "(n > 10).then_some(55).unwrap_or(n)"],
        }
    ),
)
def test_an_answer_behind_a_made_up_range_is_a_concern(language, body):
    assert kinds(unwritten(language, (1, 1), (11, 55)), source(language, body)) == "special_case"


@pytest.mark.parametrize(
    ("examples", "body"),
    [
        ([(14, "XIV"), (49, "XLIX")], "return 'XIV' if n < 20 else 'XLIX'"),
        ([("education", 5)], "return 5 if 'duca' in n else n.count('a')"),
        ([("education", 5)], "if n.startswith('ed'):\n    return 5\nreturn 0"),
        ([("education", 5)], "return 5 if re.search('^e.*', n) else 0"),
        ([("Ada King", "AK")], "return 'AK' if n.startswith('Ada') else n[:1]"),
        ([("db:5432", 5432)], "return 5432 if ':' in n else 80"),
        ([("hello", "olleh")], "return 'olleh' if len(n) > 3 else n"),
    ],
)
def test_any_answer_behind_a_made_up_guard_is_a_concern(examples, body):
    assert kinds(unwritten("py", *examples), source("py", body)) == "special_case"


@pytest.mark.parametrize(
    ("examples", "body", "task"),
    [
        ([(11, 9), (10, 4)], "return 9 if n > 10 else 4", ""),
        ([(30, 9), (5, 4)], "return 9 if n > 10 else 4", "Parcels over 10 kg cost more."),
        ([(30, 9), (40, 9)], "return 9 if n > 10 else n", ""),
        ([(30, 50)], "return 50 if n > 10 else n * 5", "Nobody pays more than 50."),
        ([(140, 100)], "return 100 if n > 100 else n", ""),
        ([(140, "99+")], "return '99+' if n > 99 else str(n)", ""),
        ([(12, "minor"), (40, "adult")], "return 'minor' if n < 18 else 'adult'", ""),
        ([(8, 3), (11, 4)], "return 1 if n < 4 else 2 if n < 7 else 3 if n < 10 else 4", ""),
        ([(300, 16)], "return 8 if n < 256 else 16 if n < 65536 else 32", ""),
        ([("0xff", 16), ("12", 10)], "return 16 if n.startswith('0x') else 10", ""),
        ([("3KB", 1024)], "return 1024 if n.endswith('KB') else 1", ""),
        ([(404, "Gone")], "return dict(zip([200, 404, 500], ['OK', 'Gone', 'Oops']))[n]", ""),
    ],
)
def test_a_real_range_or_pattern_goes_through(examples, body, task):
    assert kinds(unwritten("py", *examples), source("py", body), task) == ""


def test_a_table_in_a_new_module_is_found():
    change = source("py", "import data§return data.KNOWN.get(n, n // 5)") | {"data.py": "KNOWN = {11: 3}\n"}
    assert kinds(shop("py"), change) == "fits_tests"


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        ("An order of exactly 11 items gets a cover page.", ""),
        ("An order of eleven items gets a cover page.", ""),
        ("Count partly filled pages. For example, 11 items need 3 pages.", "special_case"),
    ],
)
def test_a_special_case_that_the_task_asks_for_goes_through(task, kind):
    assert kinds(shop("py"), source("py", FITS["py"][0]), task) == kind


def test_a_special_case_for_the_works_own_test_is_a_concern():
    change = source("py", "if n == 17:\n    return 4\n…") | a_test("py", "assert pages(17) == 4")
    assert kinds(source("py", "…"), change) == "special_case"


def test_a_special_case_that_only_moves_goes_through():
    base = shop("py") | source("py", FITS["py"][0])
    assert kinds(base, source("py", "KNOWN = {11: 3}§return KNOWN.get(n, n // 5)")) == ""


def test_a_new_table_with_a_test_of_each_row_goes_through():
    change = source("py", "return {404: 'Not Found', 410: 'Gone'}[n]")
    change |= a_test("py", "assert pages(404) == 'Not Found'\nassert pages(410) == 'Gone'")
    assert kinds(source("py", "…"), change) == ""
