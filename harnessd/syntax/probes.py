"""Puts probes into source code: calls that note in a file that a statement was reached, and by which test.

They need no tool and no variable, since the file's path is written into the code. So they work however the tests are
started, and in the processes that those start. A probe keeps the line numbers, and never fails.

Each note is a line of three fields, with tabs between: the probe's number, the test's file and the test's name. A
probe leaves empty what it cannot tell.
"""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from harnessd.syntax.mutations import Mutation
from harnessd.syntax.statements import Statement
from harnessd.syntax.trees import Language, is_typescript, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

# It keeps its own references, since tests replace such functions. A walk up the stack is slow, so in a busy loop it
# is made only now and then.
_PYTHON = """
def _harness_probe():
    import os, sys
    open_, write, close, variable, frame_at = os.open, os.write, os.close, os.environ.get, sys._getframe
    seen, calls = set(), {}
    def running_test(number):
        current = variable("PYTEST_CURRENT_TEST")
        if current:
            file, _, name = current.partition("::")
            return (file, name[:-7]) if name.endswith(" (call)") else ("", "")
        count = calls[number] = calls.get(number, 0) + 1
        frame = frame_at() if count < 500 or count % 97 == 0 else None
        found = "", ""
        while frame:
            if frame.f_code.co_name.startswith("test"):
                found = frame.f_code.co_filename, frame.f_code.co_name
            frame = frame.f_back
        return found
    def probe(number):
        try:
            note = (number, *running_test(number))
            if note not in seen:
                seen.add(note)
                file = open_(NOTES, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
                write(file, ("%d\\t%s\\t%s\\n" % note).encode())
                close(file)
        except Exception:
            pass
    return probe
_harness_probe = _harness_probe()
"""
# It is given to `eval`, so that no bundler or type checker reads it.
_JAVASCRIPT = """(function () {
  var seen = {}, append;
  try {
    append = (process.getBuiltinModule ? process.getBuiltinModule("fs") : require("fs")).appendFileSync;
  } catch (error) {}
  return function (number) {
    try {
      var vitest = globalThis.__vitest_worker__, jest = globalThis[Symbol.for("$$jest-matchers-object")];
      var file = "", name = "";
      if (vitest) {
        file = vitest.filepath;
        name = vitest.current && vitest.current.type === "test" && vitest.current.name;
      } else if (jest) {
        file = jest.state.testPath;
        name = jest.state.currentTestName;
      } else if (process.env.NODE_TEST_CONTEXT) {
        file = process.argv[1];
      }
      var note = number + "\\t" + (file || "") + "\\t" + (name || "") + "\\n";
      if (!seen[note]) {
        seen[note] = true;
        append(NOTES, note);
      }
    } catch (error) {}
  };
})()"""
_GO_IMPORTS = "".join(f'; import harness_{name} "{name}"' for name in ("os", "runtime", "strings", "sync"))
_GO = """
var PROBELock harness_sync.Mutex
var PROBECalls = map[string]int{}

func PROBE(number string) {
	PROBELock.Lock()
	defer PROBELock.Unlock()
	PROBECalls[number]++
	name := ""
	if count := PROBECalls[number]; count < 500 || count%97 == 0 {
		var stack [256]uintptr
		for _, caller := range stack[:harness_runtime.Callers(2, stack[:])] {
			for _, part := range harness_strings.Split(harness_runtime.FuncForPC(caller-1).Name(), ".") {
				isTest := harness_strings.HasPrefix(part, "Test") && part != "TestMain"
				if isTest || harness_strings.HasPrefix(part, "Example") {
					name = part
				}
			}
		}
	} else if count > 500 {
		return
	}
	note := number + "\\t\\t" + name + "\\n"
	if PROBECalls[note]++; PROBECalls[note] == 1 {
		flags := harness_os.O_WRONLY | harness_os.O_APPEND | harness_os.O_CREATE
		if file, err := harness_os.OpenFile(NOTES, flags, 0600); err == nil {
			_, _ = file.WriteString(note)
			_ = file.Close()
		}
	}
}
"""
# Each stands alone, so that it works in any module, and without `std`. A test has a thread that is named after it.
_RUST = (
    "#[allow(warnings, unused, unused_extern_crates, unused_qualifications, unused_results)] {"
    " extern crate std as harness_std;"
    " harness_std::thread_local!(static SEEN: harness_std::cell::Cell<bool> = harness_std::cell::Cell::new(false));"
    " if !SEEN.try_with(|seen| seen.replace(true)).unwrap_or(true) {"
    " let thread = harness_std::thread::current();"
    ' let note = harness_std::format!("NUMBER\\t\\t{}\\n", thread.name().unwrap_or(""));'
    " let _ = harness_std::fs::OpenOptions::new().append(true).create(true).open(NOTES)"
    ".and_then(|mut file| harness_std::io::Write::write_all(&mut file, note.as_bytes())); } }"
)


class ParsedFile(NamedTuple):
    """A source file, and its syntax tree."""

    path: str
    language: Language
    text: str
    root: "Node"


class Note(NamedTuple):
    """What a probe has written."""

    probe: int
    file: str
    test: str


class _Edit(NamedTuple):
    """Text to put in place of some bytes. Those at one place sort so that brackets nest."""

    start: int
    order: tuple[int, int]
    end: int
    text: str


def with_probes(
    source: ParsedFile,
    probes: Mapping[int, Statement],
    on_load: int,
    notes: str,
    mutation: Mutation | None = None,
) -> str:
    """Return a file's text with a probe before each of these statements, by its number, and perhaps a mutation.

    The probe `on_load` is reached when the file is loaded, except in Rust. `notes` is the path that probes write to.
    """
    name = "_harness_probe" if source.language == "python" else f"harnessProbe{on_load}"
    path = json.dumps(notes, ensure_ascii=False)
    edits = _preamble(source, name, on_load, path)
    for number, statement in probes.items():
        call = {
            "go": f'{name}("{number}")',
            "rust": _RUST.replace("NUMBER", str(number)).replace("NOTES", path),
        }.get(source.language, f"{name}({number})")
        edits += _before(statement, call)
    if mutation:
        edits.append(_replacing(mutation))
    return _edited(source.text, edits) + _appendix(source, name, on_load, path)


def without_probes(source: ParsedFile, mutation: Mutation) -> str:
    """Return a file's text with a mutation alone."""
    return _edited(source.text, [_replacing(mutation)])


def read_notes(text: str) -> set[Note]:
    """Parse what probes have written. The code under test can write there too, so other lines are ignored."""
    rows = (line.split("\t") for line in text.split("\n"))
    return {
        Note(int(row[0]), row[1], row[2])
        for row in rows
        if len(row) == 3 and row[0].isdecimal() and len(row[0]) < 9
    }


def _before(statement: Statement, call: str) -> list[_Edit]:
    node = statement.node
    if statement.position == "listed":
        return _around(node, f"{call}; ", "")
    if statement.position == "alone":
        return _around(node, f"{{ {call}; ", " }")
    if statement.position == "expression":
        return _around(node, f"({call}, ", ")")
    if statement.position == "head":
        return _around(_first_evaluated(statement), f" {call} or (", ")")
    return []


def _first_evaluated(statement: Statement) -> "Node":
    """Return the expression with which a compound statement of Python's starts."""
    value = statement.node.child_by_field_name("condition") or statement.node.child_by_field_name("right")
    if value is not None:
        return value
    value = next(part for part in statement.parts if part.type == "with_item")
    while (
        value.type in ("with_item", "as_pattern", "parenthesized_expression", "tuple")
        and value.named_children
    ):
        value = value.named_children[0]
    return value


def _preamble(source: ParsedFile, name: str, on_load: int, path: str) -> list[_Edit]:
    """Return what a file needs at its start, on a line that it already has."""
    top = [node for node in source.root.named_children if node.type not in ("comment", "hash_bang_line")]
    if source.language == "rust" or (not top and source.language != "python"):
        return []
    if source.language == "go":
        return _around(top[0], "", _GO_IMPORTS)
    if source.language == "javascript":
        return [_Edit(top[0].start_byte, (0, 0), top[0].start_byte, "/* eslint-disable */ ")]
    define = f"exec({_PYTHON.replace('NOTES', path)!a}); {name}({on_load})"
    if not top:
        end = len(source.text.encode(errors="replace"))
        return [_Edit(end, (0, 0), end, f"\n{define}\n")]
    # A docstring and `from __future__` must stay first.
    header = [node for node in top if node.type == "future_import_statement"]
    if (
        not header
        and top[0].type == "expression_statement"
        and top[0].named_children[0].type.endswith("string")
    ):
        header = top[:1]
    if header:
        return _around(header[-1], "", f"; {define}")
    # Nothing can share a line with a definition, so a file that starts with one does move down by a line.
    is_compound = any(child.type in ("block", "decorator") for child in top[0].children)
    separator = "\n" if is_compound else "; "
    return [_Edit(top[0].start_byte, (0, 0), top[0].start_byte, define + separator)]


def _appendix(source: ParsedFile, name: str, on_load: int, path: str) -> str:
    """Return what a file needs at its end."""
    if source.language == "go":
        return (
            _GO.replace("PROBE", name).replace("NOTES", path) + f'\nfunc init() {{ {name}("{on_load}") }}\n'
        )
    if source.language != "javascript":
        return ""
    untyped = ": any" if is_typescript(source.path) else ""
    code = json.dumps(_JAVASCRIPT.replace("NOTES", path))
    return (
        f"\n;var {name}Note{untyped};"
        f" function {name}(number{untyped}) {{ ({name}Note = {name}Note || eval({code}))(number); }}"
        f" {name}({on_load});\n"
    )


def _around(node: "Node", opening: str, closing: str) -> list[_Edit]:
    return [
        _Edit(node.start_byte, (1, -node.end_byte), node.start_byte, opening),
        _Edit(node.end_byte, (-1, -node.start_byte), node.end_byte, closing),
    ]


def _replacing(mutation: Mutation) -> _Edit:
    lost_lines = text_of(mutation.node).count("\n") - mutation.text.count("\n")
    return _Edit(mutation.node.start_byte, (2, 0), mutation.node.end_byte, mutation.text + "\n" * lost_lines)


def _edited(text: str, edits: list[_Edit]) -> str:
    original = text.encode(errors="replace")
    pieces = []
    done = 0
    for edit in sorted(edits):
        pieces += [original[done : edit.start], edit.text.encode(errors="replace")]
        done = edit.end
    return b"".join([*pieces, original[done:]]).decode(errors="replace")
