"""Finds the functions, classes and modules that a change renames. Pure."""

import posixpath
from collections.abc import Mapping, Sequence

from harnessd.proof.signs.files import File, Version
from harnessd.syntax import trees
from harnessd.syntax.terms import Term


def renamed_in_source(files: Sequence[File]) -> dict[str, str]:
    """Map each name that the source no longer defines to the new name that has taken its place."""
    old_names = {name for file in files for name in _definitions(file.old)}
    new_names = {name for file in files for name in _definitions(file.new)}
    gone = {
        name: term for file in files for name, term in _definitions(file.old).items() if name not in new_names
    }
    arrived = {
        name: term for file in files for name, term in _definitions(file.new).items() if name not in old_names
    }
    by_body = {_body(term, name): name for name, term in arrived.items()}
    renames = {
        name: by_body[_body(term, name)] for name, term in gone.items() if _body(term, name) in by_body
    }
    # One that is altered as well is known by its place among the others.
    for file in files:
        left = [name for name in _definitions(file.old) if name in gone and name not in renames]
        right = [name for name in _definitions(file.new) if name in arrived and name not in renames.values()]
        if len(left) == len(right):
            renames.update(zip(left, right, strict=True))
    return renames | _renamed_modules(files, renames)


def _definitions(version: Version) -> dict[str, Term]:
    found = {}
    for term in version.source:
        if term.enclosing("function") is not None:
            continue
        if term.kind in ("function", "class") and term.text:
            found[term.text] = term
        elif term.kind == "assign" and term.parts[0].kind == "name":
            found[term.parts[0].text] = term
    return found


def _body(definition: Term, name: str) -> str:
    return definition.shape({name: ""})


def _renamed_modules(files: Sequence[File], renames: Mapping[str, str]) -> dict[str, str]:
    """Map the name of each Python or Rust file that is gone to that of a new one which defines the same."""
    candidates = [file for file in files if file.language in ("python", "rust")]
    arrived = {frozenset(_definitions(file.new)): _stem(file) for file in candidates if not file.code.old}
    found = {}
    for file in candidates:
        names = frozenset(renames.get(name, name) for name in _definitions(file.old))
        if names and not file.code.new and names in arrived:
            found[_stem(file)] = arrived[names]
    return found


def _stem(file: File) -> str:
    return posixpath.splitext(posixpath.basename(file.path))[0]


def with_renames(version: Version, renames: Mapping[str, str]) -> str:
    """Return a version's text with these names replaced. Strings and comments stay as they are."""
    data = "\n".join(version.lines).encode(errors="replace")
    pieces = []
    end = 0
    for token in version.tokens:
        if "identifier" in token.type and trees.text_of(token) in renames:
            pieces += [data[end : token.start_byte], renames[trees.text_of(token)].encode()]
            end = token.end_byte
    return b"".join([*pieces, data[end:]]).decode(errors="replace")
