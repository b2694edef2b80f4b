"""The reader process: takes one query on stdin, reads the files that a source would, and prints the answer."""

import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.symbols import Outline, Reference, References, Symbol
from harnessd.memory import chunking, file_roles
from harnessd.memory.index import files
from harnessd.memory.symbols.lookup import Answer, Query, Refusal
from harnessd.syntax import definitions, grammars, references
from harnessd.syntax.definitions import Definition

_READING_S = 20
_MAX_LINE_CHARS = 200


class _Code:
    """The files of a query. `unread` is how many are left when the time is up."""

    def __init__(self, query: Query) -> None:
        self._deadline = time.monotonic() + _READING_S
        self._root = query.root
        self._listing = files.listing(
            query.root, ".", query.state_folder, only=query.path, trusts_git=not query.is_confined
        )
        self.paths = sorted(self._listing.stamps)
        self.unread = 0

    def read(self, path: str, containing: str = "") -> files.FileContent:
        return files.read(self._listing.file_at(path), beneath=self._root, containing=containing)

    def texts(self, containing: str = "") -> Iterator[tuple[str, str]]:
        """Yield the path and the text of each file of code."""
        paths = list(filter(file_roles.is_code, self.paths))
        for done, path in enumerate(paths):
            if time.monotonic() > self._deadline:
                self.unread = len(paths) - done
                return
            text = self.read(path, containing).text
            if text:
                yield path, text


def read_outline(query: Query) -> Outline:
    code = _Code(query)
    name = os.path.relpath(query.path, query.root)
    texts = code.texts()
    if not code.paths:
        message = f"There is no file at {name}, or none that a source would read."
        raise HarnessError(ErrorCode.NOT_FOUND, message, "Check the path, and .gitignore.")
    if code.paths == [name]:
        text, skipped = code.read(name)
        if skipped:
            raise HarnessError(
                ErrorCode.FORBIDDEN, f"{name} is not read: it is {skipped}.", "Name a file of code."
            )
        texts = iter([(name, text)])
    outline = Outline(symbols=[])
    for path, text in texts:
        lines = text.split("\n")
        found = chunking.definitions_in(path, text)
        shown = found[: query.limit - len(outline.symbols)]
        outline.symbols += [_symbol(path, lines, each) for each in shown]
        outline.omitted += len(found) - len(shown)
    outline.unread_files = code.unread
    return outline


def find_references(query: Query) -> References:
    *qualifiers, name = definitions.split_name(re.sub(r"(?<=\w)(?:#|->)", ".", query.symbol))
    code = _Code(query)
    result = References(definitions=[], references=[])
    for path, text in code.texts(containing=name):
        grammar = grammars.of_path(path)
        root = None
        if grammar:
            root = grammars.parse(grammar, text)
            defined = definitions.in_tree(grammar, root)
        else:
            defined = chunking.definitions_in(path, text)
        lines = text.split("\n")
        uses = Counter(references.lines_using(name, text, root))
        for each in defined:
            if each.bare_name == name and each.kind != "impl":
                uses[each.line] -= 1
                if _is_qualified_by(path, each, qualifiers):
                    result.definitions.append(_symbol(path, lines, each))
        used_on = list(+uses)
        shown = used_on[: query.limit - len(result.references)]
        result.references += [_reference(path, lines, line, defined) for line in shown]
        result.omitted += len(used_on) - len(shown)
    result.omitted += len(result.definitions[query.limit :])
    del result.definitions[query.limit :]
    result.unread_files = code.unread
    return result


def _is_qualified_by(path: str, definition: Definition, qualifiers: Sequence[str]) -> bool:
    """Whether the innermost qualifier names something around a definition, be that its file or a folder."""
    around = [part for name in (*definition.within, definition.name) for part in definitions.split_name(name)]
    return not qualifiers or qualifiers[-1] in (*around[:-1], *os.path.splitext(path)[0].split("/"))


def _symbol(path: str, lines: Sequence[str], definition: Definition) -> Symbol:
    return Symbol(
        name=definition.name,
        kind=definition.kind,
        path=path,
        line=definition.line,
        start_line=definition.start_line,
        end_line=definition.end_line,
        within=list(definition.within),
        text=_quote(lines, definition.line),
    )


def _reference(path: str, lines: Sequence[str], line: int, defined: Sequence[Definition]) -> Reference:
    within = [each.name for each in defined if each.start_line <= line <= each.end_line]
    return Reference(path=path, line=line, within=within, text=_quote(lines, line))


def _quote(lines: Sequence[str], line: int) -> str:
    return lines[line - 1].strip()[:_MAX_LINE_CHARS]


def main() -> None:
    query = msgspec.json.decode(sys.stdin.buffer.read(), type=Query)
    try:
        result = find_references(query) if query.symbol else read_outline(query)
        answer = Answer(result=msgspec.Raw(msgspec.json.encode(result)))
    except files.SourceUnreadable as error:
        answer = Answer(refusal=Refusal(ErrorCode.BLOCKED, f"{error}.", "Fix that, and ask again."))
    except HarnessError as error:
        answer = Answer(refusal=Refusal(ErrorCode(error.code), error.message, error.hint))
    sys.stdout.buffer.write(msgspec.json.encode(answer))


if __name__ == "__main__":
    main()
