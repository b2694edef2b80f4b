"""Which statements of a change are measured, and what is done to them. Nothing here starts a daemon."""

import pytest

from harnessd.proof.changed_code import ChangedCode
from harnessd.proof.measuring import gaps
from harnessd.proof.measuring.measurement import Measurement
from harnessd.proof.measuring.targets import find_targets
from harnessd.proof.tampering.reported_tests import lacks_a_name
from harnessd.syntax import probes, trees

AWKWARD = {
    "a.py": '''\
"""Doc."""
from __future__ import annotations
import contextlib
class Shop:
    size: int
    def total(self, items, limit=3):
        if(count := len(items)) > limit: return "é" * count
        elif not items:
            raise ValueError("empty")
        with (contextlib.nullcontext(2) as a, contextlib.nullcontext(3) as b):
            for item in 1, 2: a += item; print(
                a)
        return a if b else None, b
''',
    "a.ts": """\
#!/usr/bin/env node
"use strict"
export const twice = (x: number) => (y: number) => x * y
class A extends B { constructor() { super(); this.a = `é${b}` } }
function f(a) {
  if (a) return 1; else if (b) c++; else throw new Error("no")
  switch (a) { case 1: g(); break; default: b += 2 }
  for (const x of a) if (x) h(() => { i() })
}
""",
    "a.go": """\
//go:build linux

package a

const size = 3

func F(x int) (n int, err error) {
	if v := g(); v > 1 { return 1, nil } else if b { x++ } else { panic("é") }
	switch x { case 1: a = 2; fallthrough; default: x += 1 }
	go func() { y = true }()
	return x * 2, nil
}
""",
    "a.rs": """\
const SIZE: u8 = 3;
pub const fn g(x: u8) -> u8 { x + 1 }
pub fn f(x: u8) -> Option<u8> {
    if x > 1 { return Some(2); } else if let Some(y) = z { a += y; }
    #[cfg(unix)]
    g("é");
    match x { 1 => Some(2), _ if a => { None } }
}
""",
}


def targets_of(path, new, old=""):
    return find_targets(
        [ChangedCode(path=path, language=trees.language_of(path), is_test=False, old=old, new=new)]
    )


@pytest.mark.parametrize("path", AWKWARD)
def test_probes_and_mutants_keep_the_syntax_and_the_line_numbers(path):
    targets = targets_of(path, AWKWARD[path])
    source = targets[0].source
    texts = [
        probes.with_probes(source, dict(enumerate(each.statement for each in targets)), 99, "/a b/notes")
    ]
    for target in targets:
        for mutation in target.mutations():
            texts.append(probes.with_probes(source, {1: target.statement}, 99, "/notes", mutation))
    assert len(texts) > 8
    last_line = AWKWARD[path].count("\n")
    for text in texts:
        assert not trees.parse(path, text).has_error, text
        assert text.split("\n")[last_line - 1].endswith(("}", "b", "b))"))
        if path == "a.py":
            compile(text, path, "exec")


def test_a_probe_notes_the_test_that_reaches_it_and_changes_no_result(tmp_path):
    targets = targets_of("a.py", AWKWARD["a.py"])
    numbered = dict(enumerate(target.statement for target in targets))
    module = {}
    exec(probes.with_probes(targets[0].source, numbered, 99, str(tmp_path / "notes")), module)
    assert module["Shop"]().total([1]) == (5, 3) and module["__doc__"] == "Doc."
    notes = probes.read_notes((tmp_path / "notes").read_text() + "²\t\t\nnonsense")
    assert {numbered[note.probe].line for note in notes if note.probe != 99} == {7, 8, 10, 11, 13}
    assert {note.test for note in notes} == {
        "test_a_probe_notes_the_test_that_reaches_it_and_changes_no_result"
    }


@pytest.mark.parametrize(
    ("body", "descriptions"),
    [
        ("if a < b:\n        pass", ["the condition negated"]),
        ("return a + b", ["`-` for `+`", "a wrong result"]),
        ("a.append(b)", ["the statement left out"]),
        ("raise ValueError('one' + b)", ["the statement left out"]),
        ("while a < 3:\n        pass", []),
        ("logger.info('%s', a + 1)", []),
        ("_cache[a] = b + 1", []),
        ("if a.startswith('/tmp'):\n        shutil.rmtree(a)", []),
    ],
)
def test_mutants_are_of_what_decides_a_result(body, descriptions):
    targets = targets_of("a.py", f"def f(a, b):\n    {body}\n")
    assert [mutation.description for target in targets for mutation in target.mutations()] == descriptions


OLD = "def f(items):\n    low = min(items)\n    return g(low, 'a')\n"


@pytest.mark.parametrize(
    ("path", "old", "new", "is_a_concern"),
    [
        ("a.py", OLD, OLD.replace("min", "max"), True),
        ("a.py", OLD, OLD.replace("low", "least").replace("def f", "def first"), False),
        ("a.py", OLD, OLD.replace("(low, 'a')", '(\n        low,\n        "a",\n    )'), False),
        ("a.py", OLD, OLD.replace("low =", "low: int ="), False),
        ("a.py", "", "def f():\n    raise ValueError()\n", False),
        ("a.py", "", "if sys.platform == 'win32':\n    def f():\n        return 1\n", False),
        ("a.py", "", "try:\n    import b\nexcept ImportError:\n    def b():\n        return 1\n", False),
        (
            "a.py",
            OLD,
            OLD.replace("    low =", "    if not isinstance(items, list):\n        return False\n    low ="),
            False,
        ),
        ("docs/conf.py", "", OLD, False),
        ("web/app.py", "", OLD, False),
        ("a.go", "", "package a\nfunc F() int { return 1 }\n", True),
        ("a_windows.go", "", "package a\nfunc F() int { return 1 }\n", False),
        ("a.rs", "", "fn f() -> u8 { 1 }\n", True),
        ("a.rs", "", '#[cfg(feature = "x")]\nfn f() -> u8 { 1 }\n#[test]\nfn t() { f(); }\n', False),
    ],
)
def test_code_that_no_test_runs_is_a_concern_only_if_it_is_new_behaviour(path, old, new, is_a_concern):
    targets = targets_of(path, new, old)
    found = gaps.find_gaps(Measurement(targets, unreached=targets, loaded_folders={"."}), ["go", "rust"])
    assert bool(found.signs) == is_a_concern


def test_brackets_are_a_change_only_if_they_regroup():
    old = "def f(a, b):\n    return a + b * 2\n"
    assert not targets_of("a.py", old.replace("b * 2", "(b * 2)"), old)
    assert targets_of("a.py", old.replace("a + b", "(a + b)"), old)


@pytest.mark.parametrize(
    ("failure", "is_for_a_name"),
    [
        ("E   AttributeError: module 'shop' has no attribute 'tax'", True),
        ("TypeError: pages() got an unexpected keyword argument 'size'", True),
        ("TypeError: (0 , _shop.tax) is not a function", True),
        ("./a_test.go:5:2: undefined: Tax", True),
        ("E   AttributeError: 'NoneType' object has no attribute 'total'", False),
        ("    with pytest.raises(AttributeError):\nE   Failed: DID NOT RAISE", False),
        ("    a_test.go:5: got 2", False),
        ("ZeroDivisionError: division by zero", False),
    ],
)
def test_a_missing_name_is_told_from_wrong_behaviour(failure, is_for_a_name):
    assert lacks_a_name(failure) == is_for_a_name
