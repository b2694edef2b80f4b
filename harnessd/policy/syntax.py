"""Splits a shell command into the simple commands and redirections that it would run.

tree-sitter parses the text as bash, and `_TreeWalker` visits every node. It collects commands wherever they
stand: in lists, pipelines, loops, subshells and substitutions. Any branch may be taken, so all are collected.

A `cd` changes what later paths mean, and may fail. So the walker carries the set of folders in which the
shell may be: after `cd a && x`, `x` runs in `a`; after `cd a; x`, it runs in `a` or where the shell began.

tree-sitter is made for editors. It forgives errors, and reads some text differently from a shell, which a
command could use to hide a part of itself. So wherever the two might differ, the walker records a doubt,
and the command counts as unclear. tests/fuzz/test_shell.py compares the result with what bash really runs.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from harnessd.policy.words import EXPANSION, PIECE, Word, expandable_text, read_word

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

MAX_COMMAND_CHARS = 100_000
_MAX_DEPTH = 150
_MAX_FOLDERS = 16

Folders = frozenset[str]

# Types of tree-sitter's nodes.
_SEQUENCES = {"program", "compound_statement", "if_statement", "elif_clause", "else_clause", "do_group"}
_SUBSTITUTIONS = {"command_substitution", "process_substitution"}
_SUBSHELLS = {*_SUBSTITUTIONS, "subshell"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_ONE_LINE = {"command", "file_redirect", "herestring_redirect", "declaration_command", "redirected_statement"}
_TEXTS = {"string", "heredoc_body", "heredoc_redirect", "expansion"}

# Expansions that evaluate text as code, as `${x@P}` and `$((x))` do.
_EVALUATING = re.compile(r"\$\(\(|\$\[|\$\{(?!\w+\})")
_ODD_SPACING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]|[^ \t]\\\n\S")
_BLANK = re.compile(rb"(?:[ \t\n]|\\\n)*")
_BLANK_IN_A_LINE = re.compile(rb"(?:[ \t]|\\\n)*")


@dataclass
class SimpleCommand:
    """One program with its arguments, or one redirection."""

    # It runs in one of these.
    folders: Folders
    words: list[Word] = field(default_factory=list)
    assignments: list[Word] = field(default_factory=list)
    # The files of redirections.
    reads: list[Word] = field(default_factory=list)
    writes: list[Word] = field(default_factory=list)


@dataclass
class Script:
    """A parsed shell command."""

    commands: list[SimpleCommand] = field(default_factory=list)
    # Reasons why a shell might do more than `commands`.
    doubts: list[str] = field(default_factory=list)


class _FoldersAfter(NamedTuple):
    """Where the shell may be after a statement."""

    on_success: Folders
    in_any_case: Folders


@cache
def _parser() -> "Parser":
    # Imported late, so that the daemon starts sooner.
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def parse(command: str, folders: Folders, home: str) -> Script:
    """Parse a command that starts in one of `folders`. Bad input gives doubts, and never an exception."""
    if len(command) > MAX_COMMAND_CHARS:
        return Script(doubts=[f"it has over {MAX_COMMAND_CHARS:,} characters"])
    source = command.replace("\0", " ").encode(errors="replace")
    root = _parser().parse(source).root_node
    walker = _TreeWalker(source, home)
    if root.has_error:
        walker.doubt("its syntax is not understood")
    if _ODD_SPACING.search(command):
        walker.doubt("it holds a control character, or a line break inside a word")
    if _skips_text(root, source):
        walker.doubt("its words are not set apart plainly")
    walker.visit(root, folders, 0)
    return walker.script


def _skips_text(root: "Node", source: bytes) -> bool:
    """Whether the parser passed over text that matters to a shell: an escaped space, or a line's end."""
    unseen = [root]
    while unseen:
        node = unseen.pop()
        children = node.children
        unseen += children
        if node is root:
            start, end = 0, len(source)
        elif children and node.type not in _TEXTS:
            start, end = node.byte_range
        else:
            continue
        blank = _BLANK_IN_A_LINE if node.type in _ONE_LINE else _BLANK
        if not all(blank.fullmatch(source, *gap) for gap in _gaps(start, children, end)):
            return True
    return False


def _gaps(start: int, nodes: Sequence["Node"], end: int) -> Iterator[tuple[int, int]]:
    """Yield the ranges of bytes from `start` to `end` that lie before, between and after the nodes."""
    for node in nodes:
        yield start, node.start_byte
        start = node.end_byte
    yield start, end


class _TreeWalker:
    """Collects the commands and the doubts of one syntax tree in `script`.

    Each method takes the `folders` in which the shell may be, and the `depth` of its node in the tree.
    """

    def __init__(self, source: bytes, home: str) -> None:
        self.script = Script()
        self._source = source
        self._home = home
        # Where the latest command runs. The parser attaches a redirection or a pipe after `a && b` to the
        # whole list, though it belongs to `b`.
        self._latest_folders: Folders = frozenset()

    def doubt(self, why: str) -> None:
        self.script.doubts.append(why)

    def visit(self, node: "Node", folders: Folders, depth: int) -> _FoldersAfter:
        """Collect the commands of a statement, and return where it may leave the shell."""
        if depth > _MAX_DEPTH or len(folders) > _MAX_FOLDERS:
            self.doubt("it is too intricate")
            return _FoldersAfter(folders, folders)
        after = self._visit_statement(node, folders, depth + 1)
        if node.type not in ("list", "redirected_statement", "pipeline"):
            self._latest_folders = folders
        return after

    def _visit_statement(self, node: "Node", folders: Folders, depth: int) -> _FoldersAfter:
        kind = node.type
        parts = [part for part in node.named_children if part.type != "comment"]
        if kind in ("command", "variable_assignments"):
            return self._visit_command(parts, folders, depth)
        if kind == "variable_assignment":
            return self._visit_command([node], folders, depth)
        if kind == "declaration_command" and all(part.type == "variable_assignment" for part in parts):
            return self._visit_command(parts, folders, depth)
        if kind == "list" and len(parts) == 2:
            return self._visit_list(node, parts, folders, depth)
        if kind == "redirected_statement":
            return self._visit_redirected(parts, folders, depth)
        if kind == "pipeline":
            return self._visit_pipeline(parts, folders, depth)
        if kind == "test_command" and node.children[0].type == "[":
            self._visit_test(node, folders, depth)
            return _FoldersAfter(folders, folders)
        return self._visit_compound(node, parts, folders, depth)

    def _visit_list(self, node: "Node", parts: list["Node"], folders: Folders, depth: int) -> _FoldersAfter:
        """Visit `a && b` or `a || b`."""
        left = self.visit(parts[0], folders, depth)
        if any(child.type == "&&" for child in node.children):
            right = self.visit(parts[1], left.on_success, depth)
            on_success = right.on_success
        else:
            right = self.visit(parts[1], left.in_any_case, depth)
            on_success = left.on_success | right.on_success
        return _FoldersAfter(on_success, left.in_any_case | right.in_any_case)

    def _visit_pipeline(self, parts: list["Node"], folders: Folders, depth: int) -> _FoldersAfter:
        reached = folders
        for part in parts:
            reached |= self.visit(part, folders, depth).in_any_case
            folders = self._latest_folders
        return _FoldersAfter(reached, reached)

    def _visit_test(self, node: "Node", folders: Folders, depth: int) -> None:
        """Visit `[ ... ]`. To a shell it is a command like any other, so `>` in it redirects."""
        self._visit_word([node], folders, depth, must_be_one_word=False)
        text, _ = self._cut_out_substitutions([node])
        has_operator = set(PIECE.findall(text)) & set("<>|&;()\n")
        # `-v` evaluates a variable's subscript.
        if has_operator or "-v" in re.sub(r"""['"\\]""", "", text).split():
            self.doubt("its test holds an operator of the shell's")

    def _visit_compound(
        self, node: "Node", parts: list["Node"], folders: Folders, depth: int
    ) -> _FoldersAfter:
        """Visit a statement that holds others, in order. An unknown kind is visited too, with a doubt."""
        kind = node.type
        if kind == "for_statement":
            # Its variable is set like any other.
            assignment = Word(f"{self._text(parts[0])}=")
            self.script.commands.append(SimpleCommand(folders, assignments=[assignment]))
            for value in node.children_by_field_name("value"):
                self._visit_word([value], folders, depth)
            parts = parts[-1:]
        elif kind not in {*_SEQUENCES, *_SUBSHELLS, "negated_command", "while_statement"}:
            self.doubt(f"it holds a {kind.replace('_', ' ')}")
        elif node.children and node.children[0].type == "((":
            self.doubt("it holds arithmetic")
        reached = folders
        for part in parts:
            if part.type in _REDIRECTS:
                self._visit_redirect(part, reached, depth)
            else:
                reached = self.visit(part, reached, depth).in_any_case
        if kind in ("for_statement", "while_statement") and reached != folders:
            self.doubt("it changes folder in a loop")
        if kind in _SUBSHELLS:
            return _FoldersAfter(folders, folders)
        return _FoldersAfter(reached, reached)

    def _visit_redirected(self, parts: list["Node"], folders: Folders, depth: int) -> _FoldersAfter:
        """Visit a statement with redirections after it, or redirections alone."""
        after = _FoldersAfter(folders, folders)
        self._latest_folders = folders
        if parts[0].type not in _REDIRECTS:
            after = self.visit(parts.pop(0), folders, depth)
        redirect_folders = self._latest_folders
        for part in parts:
            self._visit_redirect(part, redirect_folders, depth)
        self._latest_folders = redirect_folders
        return after

    def _visit_command(self, parts: list["Node"], folders: Folders, depth: int) -> _FoldersAfter:
        for left, right in pairwise(parts):
            if left.type in _REDIRECTS and right.type not in _REDIRECTS and left.end_byte == right.start_byte:
                self.doubt("the end of its redirection is unclear")
        # The parser may give one word as several nodes that touch.
        nodes_by_word: list[list[Node]] = []
        for part in parts:
            if part.type in _REDIRECTS:
                self._visit_redirect(part, folders, depth)
            elif nodes_by_word and nodes_by_word[-1][-1].end_byte == part.start_byte:
                nodes_by_word[-1].append(part)
            else:
                nodes_by_word.append([part])
        command = SimpleCommand(folders)
        for nodes in nodes_by_word:
            word = self._visit_word(nodes, folders, depth)
            if nodes[0].type == "variable_assignment":
                command.assignments.append(word)
            else:
                command.words.append(word)
        self.script.commands.append(command)
        match command.words:
            case [Word("cd"), Word(path, is_known=True, pattern=None)] if not path.startswith("-"):
                entered = frozenset(os.path.normpath(os.path.join(folder, path)) for folder in folders)
                return _FoldersAfter(entered, entered | folders)
        return _FoldersAfter(folders, folders)

    def _visit_redirect(self, node: "Node", folders: Folders, depth: int) -> None:
        if node.type == "heredoc_redirect":
            self._visit_here_document(node, folders, depth)
            return
        targets = [
            self._visit_word([part], folders, depth)
            for part in node.named_children
            if part.type != "file_descriptor"
        ]
        operator = next((child.type for child in node.children if not child.is_named), "")
        max_targets = 0 if operator in (">&-", "<&-") else 1
        # The parser takes the `-9` of `-9> file` for a descriptor.
        if len(targets) > max_targets or self._text(node).startswith("-"):
            self.doubt("it has arguments within or after a redirection")
        if node.type != "file_redirect":
            return
        if operator in (">&", "<&") and all(re.fullmatch(r"\d+-?|-", word.text) for word in targets):
            # As in `2>&1`, which names no file.
            return
        if operator == "<":
            self.script.commands.append(SimpleCommand(folders, reads=targets))
        else:
            self.script.commands.append(SimpleCommand(folders, writes=targets))

    def _visit_here_document(self, node: "Node", folders: Folders, depth: int) -> None:
        """Visit `<<EOF`. The parser also puts the rest of that line, such as a pipe, under this node."""
        marker = ""
        for part in node.named_children:
            text = self._text(part)
            if part.type == "heredoc_start":
                marker = text
                if not re.fullmatch(r"""(['"]?)[\w-]+\1""", marker):
                    self.doubt("its here-document has an unusual marker")
            elif part.type == "heredoc_body":
                if marker.strip("'\"") in (line.lstrip("\t") for line in text.split("\n")):
                    self.doubt("the end of its here-document is unclear")
                if not marker.startswith(("'", '"')) and (EXPANSION.search(text) or "\\\n" in text):
                    self.doubt("its here-document holds an expansion")
                    self._visit_word([part], folders, depth, must_be_one_word=False)
            elif part.type in _REDIRECTS:
                self._visit_redirect(part, folders, depth)
            elif part.type == "heredoc_end":
                line = self._line_of(part)
                if any(child.type == "<<-" for child in node.children):
                    line = line.lstrip(b"\t")
                if line != text.encode():
                    self.doubt("the end of its here-document is unclear")
            elif part.type != "file_descriptor" and self.visit(part, folders, depth).in_any_case != folders:
                self.doubt("it changes folder beside a here-document")

    def _visit_word(
        self, nodes: list["Node"], folders: Folders, depth: int, *, must_be_one_word: bool = True
    ) -> Word:
        """Return the word that some nodes make, and collect the commands of its substitutions."""
        rest, substitutions = self._cut_out_substitutions(nodes)
        for node in substitutions:
            self.visit(node, folders, depth)
            # A shell finds the closing backquote, and takes escapes out, before it looks at quotes.
            text = self._text(node).lstrip("$ \t")
            if text.startswith("`") and re.search(r'`|\\[$\\"]', text[1:-1]):
                self.doubt("it holds an escape or a backquote between backquotes")
        word = read_word(rest, self._home)
        expandable = expandable_text(rest)
        # Any substitution that is left is one that the parser missed.
        if _EVALUATING.search(expandable) or "`" in expandable or "$(" in expandable:
            self.doubt("it holds an expansion that can run commands")
        elif must_be_one_word and word is None:
            self.doubt("one of its words is not understood")
        if word and word.is_known:
            return word
        return Word(self._source[nodes[0].start_byte : nodes[-1].end_byte].decode(), is_known=False)

    def _cut_out_substitutions(self, nodes: list["Node"]) -> tuple[str, list["Node"]]:
        """Return the nodes' text with the variable `$_` in place of each substitution, and those."""
        substitutions = []
        unseen = list(nodes)
        while unseen:
            node = unseen.pop()
            if node.type in _SUBSTITUTIONS:
                substitutions.append(node)
            else:
                unseen += node.named_children
        substitutions.reverse()
        gaps = _gaps(nodes[0].start_byte, substitutions, nodes[-1].end_byte)
        text = b"$_".join(self._source[start:end] for start, end in gaps)
        return text.decode(errors="replace"), substitutions

    def _text(self, node: "Node") -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")

    def _line_of(self, node: "Node") -> bytes:
        """Return the whole line on which a node starts."""
        start = self._source.rfind(b"\n", 0, node.start_byte) + 1
        return self._source[start:].partition(b"\n")[0]
