"""Finds the tests and checks that fail on the base and pass on the work, and says whether the change is why. Pure."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from harnessd.config.patterns import matcher
from harnessd.execution.verdicts import CheckOutcome
from harnessd.proof.changed_code import ChangedCode
from harnessd.proof.measuring.measurement import Witness
from harnessd.proof.tampering.reported_tests import function_of, lacks_a_name
from harnessd.syntax.trees import text_of

if TYPE_CHECKING:
    from tree_sitter import Node

_is_prose = matcher(["*.md", "*.rst", "*.adoc", "README*", "CHANGELOG*", "LICENSE*", "NOTES*", "TODO*"])
# A comment that speaks to a tool, or that may hold a Rust doctest.
_DIRECTIVE = re.compile(r"\A(?://go:|// \+build|//[/!]|#!)|coding[:=]|@\w|noqa|type:|lint|pragma")


@dataclass
class Repairs:
    """What has turned from red to green."""

    # Each with what it said on the base.
    failures: dict[Witness, str] = field(default_factory=dict)

    @property
    def of_behaviour(self) -> list[Witness]:
        """Those that failed by what the code did, and not for a name that it lacked."""
        return [witness for witness, failure in self.failures.items() if not lacks_a_name(failure)]


def find_repairs(
    on_base: Mapping[str, CheckOutcome],
    on_work: Mapping[str, CheckOutcome],
    replayed: Mapping[str, CheckOutcome],
) -> Repairs:
    """Compare each check's outcomes. `replayed` are those of the base's tests on the new code, where they were run.

    A test that passes only because it was edited, or only at a later try, is not repaired.
    """
    repairs = Repairs()
    for name, now in on_work.items():
        before = on_base.get(name)
        if not before or not before.could_start or before.ran_no_test:
            continue
        replay = replayed.get(name)
        if before.tests and now.tests:
            repairs.failures |= _repaired_tests(name, before, now, replay)
        elif before.status != 0 and now.status == 0 and now.tries == 1 and (not replay or replay.status == 0):
            repairs.failures[Witness(name)] = before.output_excerpt
    return repairs


def _repaired_tests(
    name: str, before: CheckOutcome, now: CheckOutcome, replay: CheckOutcome | None
) -> dict[Witness, str]:
    failed = {test.id: test.detail for test in before.tests if test.has_failed}
    unloaded = {test.file for test in before.tests if test.has_failed and test.is_whole_file}
    known = {function_of(test) for test in before.tests}
    still_failing = [test for test in (replay.tests if replay else []) if test.has_failed]
    edited = {test.id for test in still_failing} | set(now.failed_earlier)
    edited_files = {test.file for test in still_failing if test.is_whole_file}
    why_unloaded = {test.file: test.detail for test in before.tests if test.is_whole_file}
    repaired = {}
    for test in now.tests:
        if test.status != "passed" or test.id in edited or test.file in edited_files:
            continue
        if test.id in failed:
            repaired[Witness(name, test.id)] = failed[test.id]
        elif test.file in unloaded and function_of(test) not in known:
            repaired[Witness(name, test.id)] = why_unloaded[test.file]
    return repaired


def cannot_explain(failure: str, paths: Sequence[str], code: Sequence[ChangedCode]) -> bool:
    """Return whether changes to these files, none of which is a test, cannot be why a test no longer fails.

    That is so if they alter only comments and prose, and the failure speaks of none of the prose.
    """
    by_path = {each.path: each for each in code}
    for path in paths:
        if _is_prose(path):
            if PurePosixPath(path).stem.lower() in failure.lower():
                return False
        elif path not in by_path or not _alters_only_comments(by_path[path]):
            return False
    return True


def _alters_only_comments(code: ChangedCode) -> bool:
    if not code.old or not code.new or code.old == code.new:
        return False
    return _without_comments(code.old_tree) == _without_comments(code.new_tree)


def _without_comments(root: "Node") -> list[object]:
    """Flatten a syntax tree, less the comments that no tool reads."""
    flat: list[object] = []
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        is_comment = node.type.endswith("comment")
        if is_comment and not _DIRECTIVE.search(text_of(node)):
            continue
        if is_comment or node.type == "string_content" or not node.child_count:
            flat.append(text_of(node))
        else:
            flat.append((node.type, depth))
            pending += [(child, depth + 1) for child in node.children]
    return flat
