"""Finds the tests that live inside source files: Rust's test items, doctests, and vitest's in-source blocks."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from harnessd.syntax.trees import Language, line_of, text_of, walk

if TYPE_CHECKING:
    from tree_sitter import Node

# `#[test]`, `#[tokio::test]`, `#[cfg(test)]`, `#[cfg(all(test, unix))]` and their like, with the spaces taken out.
_TEST_ATTRIBUTE = re.compile(
    r"#!?\[(?:(?:\w+::)*(?:test|rstest|bench|test_case|quickcheck|wasm_bindgen_test)\b"
    r"|cfg\((?:all\((?:[^()]*,)?)?test[,)])"
)
_RUST_COMMENTS = ("line_comment", "block_comment")
_RUST_DOC_LINE = re.compile(r"\s*//[/!]\s?(.*)")
# What may follow the fence of a block that rustdoc takes for Rust.
_RUST_FENCE_WORD = re.compile(r"rust|ignore.*|no_run|should_panic|compile_fail|edition\d+|E\d+")


class InlineTest(NamedTuple):
    """Some lines of a source file that belong to its tests."""

    lines: range  # counted from 1
    is_doctest: bool


def inline_tests(language: Language, root: "Node") -> list[InlineTest]:
    """List the inline tests of a file, in order. A module of tests is one entry, with its attributes."""
    if language == "rust":
        return sorted([*_rust_items(root), *_rust_doctests(root)], key=lambda test: test.lines.start)
    if language == "python":
        return list(_python_doctests(root))
    if language == "javascript":
        return list(_vitest_blocks(root))
    return []


def inline_test_lines(language: Language, root: "Node") -> frozenset[int]:
    """Return the lines of a file, counted from 1, that are tests and not source."""
    return frozenset(line for test in inline_tests(language, root) for line in test.lines)


def _rust_items(root: "Node") -> Iterator[InlineTest]:
    pending = [root]
    while pending:
        scope = pending.pop()
        attributes: list[Node] = []
        for node in scope.named_children:
            if node.type == "inner_attribute_item" and _marks_a_test(node):
                yield InlineTest(range(line_of(scope), scope.end_point.row + 2), False)
                break
            if node.type == "attribute_item":
                attributes.append(node)
            elif node.type not in _RUST_COMMENTS:
                if any(map(_marks_a_test, attributes)):
                    yield InlineTest(range(line_of(attributes[0]), node.end_point.row + 2), False)
                elif node.type in ("mod_item", "impl_item", "declaration_list"):
                    pending.append(node)
                attributes = []


def _marks_a_test(attribute: "Node") -> bool:
    return bool(_TEST_ATTRIBUTE.match("".join(text_of(attribute).split())))


def _rust_doctests(root: "Node") -> Iterator[InlineTest]:
    start = None
    is_rust = False
    for number, line in enumerate(text_of(root).split("\n"), line_of(root)):
        comment = _RUST_DOC_LINE.match(line)
        if not comment:
            start = None
        elif not comment[1].lstrip().startswith(("```", "~~~")):
            continue
        elif start is None:
            start = number
            words = re.findall(r"[\w-]+", comment[1])
            is_rust = all(_RUST_FENCE_WORD.fullmatch(word) for word in words)
        else:
            if is_rust:
                yield InlineTest(range(start, number + 1), True)
            start = None


def _python_doctests(root: "Node") -> Iterator[InlineTest]:
    """Yield each example of a docstring: from its `>>>` to the end of the output that it expects."""
    if b">>>" not in (root.text or b""):
        return
    for node in walk(root):
        if node.type != "string" or node.parent is None or node.parent.type != "expression_statement":
            continue
        lines = text_of(node).split("\n")
        first = line_of(node)
        start = None
        for number, line in enumerate([*lines, ""], first):
            content = line.strip()
            is_example = content.startswith(">>>")
            if start is not None and (is_example or not content.strip("\"'")):
                yield InlineTest(range(start, number), True)
                start = None
            if is_example:
                start = number


def _vitest_blocks(root: "Node") -> Iterator[InlineTest]:
    for node in root.named_children:
        condition = node.child_by_field_name("condition")
        if condition is not None and text_of(condition).strip("( )") == "import.meta.vitest":
            yield InlineTest(range(line_of(node), node.end_point.row + 2), False)
