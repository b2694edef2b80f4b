"""Methods on the symbols of a project's code. They read the caller's work tree as it is now, and need no source."""

from typing import Annotated

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cwd

Limit = Annotated[int, Meta(ge=1, le=10_000)]


class Symbol(Struct, kw_only=True):
    """A definition. `path` is from the work tree's root, and `text` is the `line` that has its name.

    `kind` is a word such as class, function, method or variable. `start_line` takes in the comments and decorators
    above it. `within` names the definitions around it, outermost first.
    """

    name: str
    kind: str
    path: str
    line: int
    start_line: int
    end_line: int
    within: list[str]
    text: str


class Reference(Struct, kw_only=True):
    """A line of code that uses a name. The fields are as in a symbol."""

    path: str
    line: int
    within: list[str]
    text: str


class Outline(Struct, kw_only=True):
    """Definitions, by file and line. `omitted` counts those past the limit, `unread_files` those past the time."""

    symbols: list[Symbol]
    omitted: int = 0
    unread_files: int = 0


class ReadOutline(Call[Outline], kw_only=True):
    """List what a file defines, or all the files in a folder. `path` is from `cwd`, and inside its work tree.

    What a source would skip, such as a secret or an ignored file, is never read.
    """

    method = "code.outline"

    cwd: Cwd
    path: Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
    limit: Limit = 1000


class References(Struct, kw_only=True):
    """Where a name is defined and used, by file and line. The counts are as in an outline."""

    definitions: list[Symbol]
    references: list[Reference]
    omitted: int = 0
    unread_files: int = 0


class FindReferences(Call[References], kw_only=True):
    """Find a symbol's definitions, and its uses outside comments and strings, in the work tree of `cwd`.

    It goes by the exact name, not by types. A qualifier, as in `Client.send`, narrows only the definitions.
    """

    method = "code.references"

    cwd: Cwd
    symbol: Annotated[str, Meta(min_length=1, max_length=500)]
    limit: Limit = 200
