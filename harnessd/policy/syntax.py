"""Takes a shell command apart. Whatever the parser and a shell might read differently becomes a doubt."""

import glob
import os
import re
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

MAX_COMMAND_CHARS = 100_000
_MAX_DEPTH = 150
_MAX_FOLDERS = 16

Folders = frozenset[str]

_SEQUENCES = {"program", "compound_statement", "if_statement", "elif_clause", "else_clause", "do_group"}
_SUBSTITUTIONS = {"command_substitution", "process_substitution"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
# These evaluate text as code, as in `${x@P}` and `$((x))`.
_EVALUATING = re.compile(r"\$\(\(|\$\[|\$\{(?!\w+\})")
_PIECE = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|.""", re.DOTALL)
_EXPANSION = re.compile(r"`|\$[\w{(\[@*#$!'\"-]")
_ODD_SPACING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]|[^ \t]\\\n\S")
_ONE_LINE = {"command", "file_redirect", "herestring_redirect", "declaration_command", "redirected_statement"}
_TEXTS = {"string", "heredoc_body", "heredoc_redirect", "expansion"}
_BLANK = re.compile(rb"(?:[ \t\n]|\\\n)*")
_BLANK_IN_A_LINE = re.compile(rb"(?:[ \t]|\\\n)*")


class Word(NamedTuple):
    """Unless it `is_known`, `text` is as written. `pattern` is set if the shell would match it to files."""

    text: str
    is_known: bool = True
    pattern: str | None = None


@dataclass
class SimpleCommand:
    """One command, or one redirection. It runs in one of `folders`."""

    folders: Folders
    words: list[Word] = field(default_factory=list)
    assignments: list[Word] = field(default_factory=list)
    reads: list[Word] = field(default_factory=list)
    writes: list[Word] = field(default_factory=list)


@dataclass
class Script:
    commands: list[SimpleCommand] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


class _After(NamedTuple):
    """Where the shell may be after a statement."""

    success: Folders
    anyhow: Folders


@cache
def _parser() -> "Parser":
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def parse(command: str, folders: Folders, home: str) -> Script:
    if len(command) > MAX_COMMAND_CHARS:
        return Script(doubts=[f"it has over {MAX_COMMAND_CHARS:,} characters"])
    source = command.replace("\0", " ").encode(errors="replace")
    root = _parser().parse(source).root_node
    reader = _Reader(source, home)
    if root.has_error:
        reader.doubt("its syntax is not understood")
    if _ODD_SPACING.search(command):
        reader.doubt("it holds a control character, or a line break inside a word")
    if _skips_text(root, source):
        reader.doubt("its words are not set apart plainly")
    reader.visit(root, folders, 0)
    return reader.script


def _skips_text(root: "Node", source: bytes) -> bool:
    """The parser passes over an escaped space, and at times the end of a line, where a shell does not."""
    unseen = [root]
    while unseen:
        node = unseen.pop()
        unseen += (children := node.children)
        if node is root or (children and node.type not in _TEXTS):
            start, end = (0, len(source)) if node is root else node.byte_range
            edges = [start, *(edge for child in children for edge in child.byte_range), end]
            blank = _BLANK_IN_A_LINE if node.type in _ONE_LINE else _BLANK
            if not all(blank.fullmatch(source, *gap) for gap in zip(edges[::2], edges[1::2], strict=True)):
                return True
    return False


class _Reader:
    def __init__(self, source: bytes, home: str) -> None:
        self.script = Script()
        self._source = source
        self._home = home
        # The parser hangs what follows `a && b` on the whole list, though it belongs to `b`.
        self._latest: Folders = frozenset()

    def doubt(self, why: str) -> None:
        self.script.doubts.append(why)

    def visit(self, node: "Node", folders: Folders, depth: int) -> _After:
        if depth > _MAX_DEPTH or len(folders) > _MAX_FOLDERS:
            self.doubt("it is too intricate")
            return _After(folders, folders)
        after = self._statement(node, folders, depth + 1)
        if node.type not in ("list", "redirected_statement", "pipeline"):
            self._latest = folders
        return after

    def _statement(self, node: "Node", folders: Folders, depth: int) -> _After:
        kind, parts = node.type, [part for part in node.named_children if part.type != "comment"]
        if kind == "command":
            return self._command(parts, folders, depth)
        if kind == "list" and len(parts) == 2:
            left = self.visit(parts[0], folders, depth)
            is_and = any(child.type == "&&" for child in node.children)
            right = self.visit(parts[1], left.success if is_and else left.anyhow, depth)
            return _After(
                right.success if is_and else left.success | right.success, left.anyhow | right.anyhow
            )
        if kind == "redirected_statement":
            return self._redirected(parts, folders, depth)
        if kind == "pipeline":
            reached = there = folders
            for part in parts:
                reached |= self.visit(part, there, depth).anyhow
                there = self._latest
            return _After(reached, reached)
        if kind in ("variable_assignment", "variable_assignments"):
            return self._command([node] if kind == "variable_assignment" else parts, folders, depth)
        if kind == "declaration_command" and all(part.type == "variable_assignment" for part in parts):
            return self._command(parts, folders, depth)
        if kind == "test_command" and node.children[0].type == "[":
            self._word([node], folders, depth, is_checked=False)
            # To a shell `[` is a command like any other, so `>` redirects. `-v` evaluates a subscript.
            bare = self._less_substitutions([node])[0]
            if (
                set(_PIECE.findall(bare)) & set("<>|&;()\n")
                or "-v" in re.sub(r"""['"\\]""", "", bare).split()
            ):
                self.doubt("its test holds an operator of the shell's")
            return _After(folders, folders)
        is_loop = kind in ("for_statement", "while_statement")
        if kind == "for_statement":
            # Its variable is set like any other.
            self.script.commands.append(
                SimpleCommand(folders, assignments=[Word(f"{self._text(parts[0])}=")])
            )
            for value in node.children_by_field_name("value"):
                self._word([value], folders, depth)
            parts = parts[-1:]
        elif kind not in {*_SEQUENCES, *_SUBSTITUTIONS, "subshell", "negated_command", "while_statement"}:
            self.doubt(f"it holds a {kind.replace('_', ' ')}")
        elif node.children and node.children[0].type == "((":
            self.doubt("it holds arithmetic")
        reached = folders
        for part in parts:
            if part.type in _REDIRECTS:
                self._redirect(part, reached, depth)
            else:
                reached = self.visit(part, reached, depth).anyhow
        if is_loop and reached != folders:
            self.doubt("it changes folder in a loop")
        return _After(folders, folders) if kind in {*_SUBSTITUTIONS, "subshell"} else _After(reached, reached)

    def _redirected(self, parts: list["Node"], folders: Folders, depth: int) -> _After:
        after, self._latest = _After(folders, folders), folders
        if parts[0].type not in _REDIRECTS:
            after = self.visit(parts.pop(0), folders, depth)
        there = self._latest
        for part in parts:
            self._redirect(part, there, depth)
        self._latest = there
        return after

    def _command(self, parts: list["Node"], folders: Folders, depth: int) -> _After:
        simple = SimpleCommand(folders)
        groups: list[list[Node]] = []
        for left, right in pairwise(parts):
            if left.type in _REDIRECTS and right.type not in _REDIRECTS and left.end_byte == right.start_byte:
                self.doubt("the end of its redirection is unclear")
        for part in parts:
            if part.type in _REDIRECTS:
                self._redirect(part, folders, depth)
            elif groups and groups[-1][-1].end_byte == part.start_byte:
                groups[-1].append(part)
            else:
                groups.append([part])
        for group in groups:
            is_assignment = group[0].type == "variable_assignment"
            (simple.assignments if is_assignment else simple.words).append(self._word(group, folders, depth))
        self.script.commands.append(simple)
        match simple.words:
            case [Word("cd"), Word(path, True, None)] if not path.startswith("-"):
                there = frozenset(os.path.normpath(os.path.join(folder, path)) for folder in folders)
                return _After(there, there | folders)
        return _After(folders, folders)

    def _redirect(self, node: "Node", folders: Folders, depth: int) -> None:
        if node.type == "heredoc_redirect":
            return self._here_document(node, folders, depth)
        targets = [
            self._word([part], folders, depth)
            for part in node.named_children
            if part.type != "file_descriptor"
        ]
        operator = next((child.type for child in node.children if not child.is_named), "")
        # The parser takes the `-9` of `-9> file` for a descriptor.
        if len(targets) > (operator not in (">&-", "<&-")) or self._text(node).startswith("-"):
            self.doubt("it has arguments within or after a redirection")
        is_descriptor = operator in (">&", "<&") and all(
            re.fullmatch(r"\d+-?|-", word.text) for word in targets
        )
        if node.type == "file_redirect" and not is_descriptor:
            is_read = operator == "<"
            self.script.commands.append(
                SimpleCommand(folders, reads=targets * is_read, writes=targets * (not is_read))
            )
        return None

    def _here_document(self, node: "Node", folders: Folders, depth: int) -> None:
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
                if not marker.startswith(("'", '"')) and (_EXPANSION.search(text) or "\\\n" in text):
                    self.doubt("its here-document holds an expansion")
                    self._word([part], folders, depth, is_checked=False)
            elif part.type in _REDIRECTS:
                self._redirect(part, folders, depth)
            elif part.type == "heredoc_end":
                line = self._source[self._source.rfind(b"\n", 0, part.start_byte) + 1 :].partition(b"\n")[0]
                is_indented = any(child.type == "<<-" for child in node.children)
                if (line.lstrip(b"\t") if is_indented else line) != text.encode():
                    self.doubt("the end of its here-document is unclear")
            elif part.type != "file_descriptor" and self.visit(part, folders, depth).anyhow != folders:
                self.doubt("it changes folder beside a here-document")

    def _word(self, nodes: list["Node"], folders: Folders, depth: int, *, is_checked: bool = True) -> Word:
        written = self._source[nodes[0].start_byte : nodes[-1].end_byte].decode()
        rest, substitutions = self._less_substitutions(nodes)
        for node in substitutions:
            self.visit(node, folders, depth)
            # A shell finds the closing backquote, and takes escapes out, before it looks at quotes.
            text = self._text(node).lstrip("$ \t")
            if text.startswith("`") and re.search(r'`|\\[$\\"]', text[1:-1]):
                self.doubt("it holds an escape or a backquote between backquotes")
        word, live = _unquoted(rest, self._home)
        if _EVALUATING.search(live) or "`" in live or "$(" in live:
            self.doubt("it holds an expansion that can run commands")
        elif is_checked and word is None:
            self.doubt("one of its words is not understood")
        return word if word and word.is_known else Word(written, is_known=False)

    def _less_substitutions(self, nodes: list["Node"]) -> tuple[str, list["Node"]]:
        unseen, found = list(nodes), []
        while unseen:
            node = unseen.pop()
            if node.type in _SUBSTITUTIONS:
                found.append(node)
            else:
                unseen += node.named_children
        found.reverse()
        edges = [
            nodes[0].start_byte,
            *(edge for node in found for edge in node.byte_range),
            nodes[-1].end_byte,
        ]
        kept = (self._source[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        return b"$_".join(kept).decode(errors="replace"), found

    def _text(self, node: "Node") -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")


def _unquoted(written: str, home: str) -> tuple[Word | None, str]:
    """The word, or None if it is not one; and those of its characters that the shell would expand."""
    text, pattern, bare, live = [], [], [], []
    for piece in _PIECE.findall(written):
        if len(piece) == 1:
            value = active = piece
        elif piece[0] == '"':
            value = re.sub(r'\\([$`"\\])|\\\n', r"\1", piece[1:-1])
            active = re.sub(r"\\.", " ", piece[1:-1], flags=re.DOTALL) + " "
        else:
            value, active = piece[1:-1] if piece[0] == "'" else piece[1], " "
        text.append(value)
        live.append(active)
        pattern.append(value if len(piece) == 1 else glob.escape(value))
        bare.append(
            value if len(piece) == 1 else piece[0].replace("\\", "_").replace("'", "\0").replace('"', "\0")
        )
    value, unquoted, expanded = "".join(text), "".join(bare), "".join(live)
    if re.search(r"""[\s'";&|<>()]""", unquoted):
        return None, expanded
    # Braces, `$'...'`, and a tilde other than the user's own.
    is_rewritten = re.search(r"^[^{]*+\{(?>.*?(?:,|\.\.)).*\}|\$\0|^~[^/]|[=:]~", unquoted)
    if is_rewritten or _EXPANSION.search(expanded):
        return Word(written, is_known=False), expanded
    glob_pattern = "".join(pattern) if re.search(r"[*?]|^[^\[]*+\[.*\]", unquoted) else None
    if unquoted.startswith("~"):
        value, glob_pattern = home + value[1:], glob_pattern and glob.escape(home) + glob_pattern[1:]
    return Word(value, pattern=glob_pattern), expanded
