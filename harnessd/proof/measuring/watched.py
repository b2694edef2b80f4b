"""Says what to watch in the verdict's own run of the checks, and what was seen there. Pure.

Only Python and JavaScript can be watched. The coverage of Go and Rust is built into a program by the compiler, so the
verdict would rest on another build than the project's, and it names no test.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from harnessd.execution.junit import TestResult
from harnessd.execution.runners.watching import WatchedStatement
from harnessd.execution.verdicts import CheckOutcome
from harnessd.proof.measuring.attribution import Attribution
from harnessd.proof.measuring.measurement import ReachingTests
from harnessd.proof.measuring.targets import ChangedStatement
from harnessd.syntax.probes import Note
from harnessd.syntax.statements import FUNCTIONS

if TYPE_CHECKING:
    from tree_sitter import Node


@dataclass
class Seen:
    """What the verdict's run of one check tells of the changed statements."""

    reached: dict[ChangedStatement, ReachingTests] = field(default_factory=dict)
    loaded_files: set[str] = field(default_factory=set)
    # The tests that may run statements unseen. None stands for any.
    blind_tests: list[TestResult] | None = None


def statements_to_watch(targets: Sequence[ChangedStatement]) -> list[WatchedStatement]:
    watched = []
    lines_by_path: dict[str, list[bytes]] = {}
    for target in targets:
        source = target.source
        if source.path not in lines_by_path:
            lines_by_path[source.path] = source.text.encode(errors="replace").split(b"\n")
        lines = lines_by_path[source.path]
        start = target.statement.node.start_point
        # Python tells only the line, which a statement must therefore start.
        if source.language == "python" and not lines[start.row][: start.column].strip():
            own = sorted({target.statement.line, *target.statement.lines})
            watched.append(WatchedStatement(_name(target), source.path, own))
        elif source.language == "javascript":
            first, last = (_in_utf16(lines, *point) for point in (start, _end_of_head(target)))
            watched.append(WatchedStatement(_name(target), source.path, start=first, end=last))
    return watched


def seen_in(outcome: CheckOutcome, targets: Sequence[ChangedStatement]) -> Seen:
    by_name = {_name(target): target for target in targets}
    attribution = Attribution(outcome.tests)
    seen = Seen()
    blind = ReachingTests()
    names = defaultdict(set)
    for kind, statement, file, test in outcome.sightings:
        names[kind].add(statement)
        if kind == "blind":
            attribution.add(Note(0, file, test), blind)
        elif statement in by_name:
            seen.loaded_files.add(by_name[statement].source.path)
            if kind == "reached":
                reach = seen.reached.setdefault(by_name[statement], ReachingTests())
                attribution.add(Note(0, file, test), reach)
    if not blind.has_others and names["watched"] - names["missed"] >= by_name.keys():
        seen.blind_tests = sorted(blind.tests, key=lambda test: test.id)
    return seen


def _name(target: ChangedStatement) -> str:
    node = target.statement.node
    return f"{target.source.path!a}:{node.start_byte}-{node.end_byte}"


def _end_of_head(target: ChangedStatement) -> tuple[int, int]:
    """Return where the first body inside a statement starts, which need not run when the statement does."""
    bodies: list[Node | None] = []
    for part in target.statement.parts:
        if part.type in FUNCTIONS or part.type.endswith("_statement") or part.type == "class":
            bodies += map(part.child_by_field_name, ("body", "consequence"))
    return min([target.statement.node.end_point, *(body.start_point for body in bodies if body)])


def _in_utf16(lines: Sequence[bytes], row: int, column: int) -> tuple[int, int]:
    return row, len(lines[row][:column].decode(errors="replace").encode("utf-16-le")) // 2
