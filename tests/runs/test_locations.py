"""A failed check says where it failed."""

import pytest

from harnessd.execution import junit
from harnessd.execution.locations import MAX_LOCATIONS, MAX_MESSAGE_CHARS, Locator

FILES = "app.py,tests/test_app.py,src/a.js,src/a.ts,src/lib.rs,my src/a.c,main.go,cart/cart_test.go,cart_test.go,node_modules/x/i.js,web/src/a.js"
OUTPUTS = {
    "pytest": (
        "    def test_a():\n>       total()\n\ntests/test_app.py:4: \n_ _ _ _\n>       assert 1 == 2\nE       assert 1 == 2\nE        +  where 1 = f()\n\napp.py:2: AssertionError",
        [("app.py", 2, "assert 1 == 2"), ("tests/test_app.py", 4, "assert 1 == 2")],
    ),
    "pytest, short": (
        "tests/test_app.py:4: in test_a\n    total()\nE   KeyError: 'a'",
        [("tests/test_app.py", 4, "KeyError: 'a'")],
    ),
    "traceback": (
        'Traceback (most recent call last):\n  File "tests/test_app.py", line 9, in <module>\n    f()\n  File "app.py", line 3, in f\n    g()\n  File "/usr/lib/python3/json.py", line 1, in g\nValueError: no',
        [("app.py", 3, "ValueError: no"), ("tests/test_app.py", 9, "ValueError: no")],
    ),
    "node": (
        "TypeError: x is not a function\n    at f (node_modules/x/i.js:1:1)\n    at Object.<anonymous> (src/a.js:7:3)\n    at src/a.js:9:1\n    at node:internal/main:1:1",
        [
            ("src/a.js", 7, "TypeError: x is not a function"),
            ("src/a.js", 9, "TypeError: x is not a function"),
        ],
    ),
    "node, as TAP": (
        "not ok 1 - x\n  location: 'src/a.js:2:1'\n  error: '1 == 2'\n  stack: |-\n    TestContext.<anonymous> (src/a.js:3:3)\n    Test.run (node:internal/test:796:25)",
        [("src/a.js", 3, "1 == 2")],
    ),
    "vitest": (
        "AssertionError: expected 1\n \u276f total src/a.ts:5:9",
        [("src/a.ts", 5, "AssertionError: expected 1")],
    ),
    "tsc": ("src/a.ts(3,7): error TS2322: No.", [("src/a.ts", 3, "error TS2322: No.")]),
    "go test": (
        "--- FAIL: TestTotal (0.00s)\n    cart_test.go:8: got 1\nFAIL\nFAIL\texample.com/shop/cart\t0.002s",
        [("cart/cart_test.go", 8, "got 1")],
    ),
    "go panic": ("panic: boom\n\nmain.main()\n\tmain.go:4 +0x25", [("main.go", 4, "panic: boom")]),
    "rustc": (
        "warning: unused\n --> src/lib.rs:1:5\nerror[E0308]: mismatched types\n  --> src/lib.rs:12:5",
        [("src/lib.rs", 12, "error[E0308]: mismatched types"), ("src/lib.rs", 1, "warning: unused")],
    ),
    "cargo test": (
        "thread 'tests::a' panicked at src/lib.rs:6:9:\nassertion failed: false",
        [("src/lib.rs", 6, "assertion failed: false")],
    ),
    "gcc, in colour": (
        "\x1b[01m\x1b[K./my src/a.c:3:1:\x1b[m\x1b[K error: expected ';'",
        [("my src/a.c", 3, "error: expected ';'")],
    ),
    "no such place": (
        "gone.py:1: x\nsrc:1: a folder\napp.py:0: x\n12:30:01 began\n" + "a" * 300 + ":1: x",
        [],
    ),
}


@pytest.fixture
def checkout(tmp_path):
    for name in FILES.split(","):
        (tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "checkout" / name).touch()
    return tmp_path / "checkout"


def rows(locations):
    return [(each.path, each.line, each.message) for each in locations]


@pytest.mark.parametrize(("output", "expected"), OUTPUTS.values(), ids=OUTPUTS)
def test_each_tools_failure_is_placed(checkout, output, expected):
    assert rows(Locator(checkout, checkout).in_output(output)) == expected


def test_paths_are_from_the_root_and_never_leave_it(checkout):
    outside = checkout.parent / "outside.c"
    outside.touch()
    (checkout / "link.c").symlink_to(outside)
    output = f"src/a.js:1: near\napp.py:2:1: far\n../../outside.c:1: x\n{outside}:1: x\nlink.c:1: x"
    found = Locator(checkout, checkout / "web").in_output(output)
    assert rows(found) == [("web/src/a.js", 1, "near"), ("app.py", 2, "far")]


def test_locations_are_distinct_and_bounded(checkout):
    output = "".join(f"main.go:{line}: {'x' * 900}\n" * 2 for line in range(1, 500))
    found = Locator(checkout, checkout).in_output(output)
    assert [each.line for each in found] == list(range(1, MAX_LOCATIONS + 1))
    assert len(found[0].message) == MAX_MESSAGE_CHARS


def test_a_reported_test_is_placed_by_its_package_or_else_its_file(checkout):
    tests = [
        junit.TestResult("example.com/shop/cart::TestTotal", "failed", detail="    cart_test.go:8: got 1"),
        junit.TestResult("app.py::test_b", "errored", "app.py", detail="It timed out"),
        junit.TestResult("app.py::test_c", "passed", "app.py"),
    ]
    found = Locator(checkout, checkout).in_tests(tests)
    assert list(map(rows, found.values())) == [
        [("cart/cart_test.go", 8, "got 1")],
        [("app.py", 1, "app.py::test_b")],
    ]


def test_evidence_places_only_the_failures_that_count(world):
    world.project(
        check="python -m pytest -q --junitxml={junit}",
        check_settings='cwd = "api"\nknown_failures = ["test_a.py::test_old"]',
        files={"api/test_a.py": "def test_old():\n    assert 0\n\ndef test_new():\n    assert 1 == 2\n"},
    )
    [evidence] = world.json("verify", status=1)["evidence"]
    assert evidence["locations"] == [{"path": "api/test_a.py", "line": 5, "message": "assert 1 == 2"}]
