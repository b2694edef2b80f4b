"""Turns the syntax tree of each language into `Term`s."""

from typing import TYPE_CHECKING, NamedTuple

from harnessd.syntax.lowering.common import Lowering
from harnessd.syntax.lowering.go import GoLowering
from harnessd.syntax.lowering.javascript import JavaScriptLowering
from harnessd.syntax.lowering.python import PythonLowering
from harnessd.syntax.lowering.rust import RustLowering
from harnessd.syntax.terms import Term
from harnessd.syntax.trees import Language

if TYPE_CHECKING:
    from tree_sitter import Node

_LOWERINGS: dict[Language, type[Lowering]] = {
    "python": PythonLowering,
    "javascript": JavaScriptLowering,
    "go": GoLowering,
    "rust": RustLowering,
}


class Lowered(NamedTuple):
    """A file as terms."""

    module: Term
    is_whole: bool  # false if some of it was nested too deeply to keep


def lower(language: Language, root: "Node") -> Lowered:
    lowering = _LOWERINGS[language](root)
    module = lowering.block(root)
    for term in module.walk():
        for part in (*term.parts, *term.marks):
            part.parent = term
    return Lowered(module, lowering.is_whole)
