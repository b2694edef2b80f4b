"""Says what a measurement finds wanting. Pure.

Most gaps are ordinary, and get only a sentence among what is not shown. Two are concerns:

- New behaviour that no test runs, in a place where the project's tests do run code.
- A function whose changed lines are run, while no mutant of them is noticed.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from harness_protocol.runs import Concern
from harnessd.config.patterns import matcher
from harnessd.git.repository import listed, printable
from harnessd.proof.measuring.measurement import Measurement, Mutant
from harnessd.proof.measuring.targets import ChangedStatement
from harnessd.syntax import side_paths
from harnessd.syntax.trees import Language

# Code that projects seldom test, unless they are seen to.
is_peripheral = matcher(
    [
        *(
            "doc/",
            "docs/",
            "example/",
            "examples/",
            "_examples/",
            "samples/",
            "demo/",
            "playground/",
            "fuzz/",
        ),
        *("scripts/", "tools/", "tasks/", "bin/", "cmd/", "xtask/", "migrations/", "bench*", ".*"),
        *("setup.py", "noxfile.py", "tasks.py", "manage.py", "__main__.py", "build.rs", "main.rs", "main.go"),
        *("*.config.*", "*.conf.*", "*.stories.*", "gulpfile.*", "Gruntfile.*"),
    ]
)
_FOR_ONE_PLATFORM = re.compile(
    r"(?:\b|_)(?:win(?:32|dows|console)?|darwin|macos|\w*bsd|wasm|plan9|compat)(?:\b|_)"
)
_CONDITIONAL_FILE = re.compile(r"^(?://go:build |// \+build |#!\[cfg\()", re.MULTILINE)
_MAX_SENTENCES = 10
# In a function with more changed statements than this, two survivors are too small a sample.
_SMALL_CHANGE_STATEMENTS = 6


@dataclass
class Gaps:
    """What the tests leave unseen of a change."""

    signs: list[Concern] = field(default_factory=list)
    sentences: list[str] = field(default_factory=list)


def find_gaps(
    measurement: Measurement, tested_languages: Collection[Language], optional: Collection[str] = ()
) -> Gaps:
    """Sort a measurement's gaps.

    `tested_languages` are those in which the checks have tests, and `optional` files are built only for some feature.
    """
    gaps = Gaps()
    unreached = defaultdict(list)
    ordinary = defaultdict(list)
    # Good tests try some rows of a table, and seldom all.
    tried_tables = {
        target.unit for target in measurement.reached if side_paths.is_table_row(target.statement)
    }
    for target in measurement.unreached:
        is_further_row = target.unit in tried_tables and side_paths.is_table_row(target.statement)
        is_within_reach = target.source.path not in optional and _is_within_reach(
            target, measurement, tested_languages
        )
        if is_within_reach and _is_behaviour(target) and not is_further_row:
            unreached[target.unit].append(target)
        elif not side_paths.is_incidental(target.statement):
            ordinary[target.source.path].append(target)
    for targets in unreached.values():
        text = f"No test runs {_lines(targets)}{_place(targets[0])}."
        gaps.signs.append(_sign("untested", targets[0], targets[0].line, text))
    for path, targets in ordinary.items():
        if path in measurement.loaded_files or targets[0].source.language == "rust":
            gaps.sentences.append(f"{printable(path)}: no test runs {_lines(targets)}.")
        elif not any(sign.path == printable(path) for sign in gaps.signs):
            gaps.sentences.append(f"{printable(path)}: no test was seen to load it.")

    by_unit = defaultdict(list)
    for mutant in measurement.mutants:
        by_unit[mutant.target.unit].append(mutant)
    for mutants in by_unit.values():
        survivors = sorted(
            (each for each in mutants if each.fate == "survived"), key=lambda each: each.mutation.line
        )
        if goes_unchecked(mutants, measurement):
            text = (
                f"Tests run the change{_place(survivors[0].target)}, but do not notice when it is wrong. "
                f"They still pass with {'; or with '.join(map(_described, survivors))}."
            )
            gaps.signs.append(_sign("unchecked", survivors[0].target, survivors[0].mutation.line, text))
        else:
            gaps.sentences += [
                f"{printable(each.target.source.path)}: the tests still pass with {_described(each)}."
                for each in survivors
            ]
    if len(gaps.sentences) > _MAX_SENTENCES:
        gaps.sentences[_MAX_SENTENCES:] = [
            f"There are {len(gaps.sentences) - _MAX_SENTENCES} more such gaps."
        ]
    gaps.sentences += measurement.obstacles + _unjudged(measurement)
    return gaps


def _is_behaviour(target: ChangedStatement) -> bool:
    statement = target.statement
    if target.is_moved or not statement.is_in_function:
        return False
    return not side_paths.is_incidental(statement) and not side_paths.is_defensive(statement)


def _is_within_reach(
    target: ChangedStatement, measurement: Measurement, tested_languages: Collection[Language]
) -> bool:
    """Return whether the checks could be expected to run a statement, if only there were a test of it."""
    source = target.source
    if _FOR_ONE_PLATFORM.search(source.path):
        return False
    if source.path in measurement.loaded_files:
        return True
    if is_peripheral(source.path) or _CONDITIONAL_FILE.search(source.text):
        return False
    if source.language in ("go", "rust"):
        return source.language in tested_languages
    # Tests of Python or JavaScript may run a copy that `setup` has built, which has no probes.
    folder = PurePosixPath(source.path).parent
    if str(folder) in measurement.loaded_folders:
        return True
    # A folder at the top may be another program altogether.
    return len(folder.parts) > 1 and str(folder.parent) in measurement.loaded_folders


def goes_unchecked(mutants: Sequence[Mutant], measurement: Measurement) -> bool:
    """Return whether one function's mutants show that its tests check nothing of the change."""
    if any(mutant.fate == "killed" for mutant in mutants):
        return False
    survivors = [
        mutant
        for mutant in mutants
        if mutant.fate == "survived" and mutant.target in measurement.reached and _is_behaviour(mutant.target)
    ]
    if not any(mutant.mutation.is_telling for mutant in survivors):
        return False
    if len(survivors) == len(mutants) and survivors[0].target.is_in_new_function:
        return True
    size = sum(target.unit == survivors[0].target.unit for target in measurement.targets)
    needed = 3 if size > _SMALL_CHANGE_STATEMENTS else 2
    return len(survivors) >= needed and 2 * len(survivors) >= len(mutants)


def _unjudged(measurement: Measurement) -> list[str]:
    """Name the changed functions that tests run, and of which no mutant was either killed or missed."""
    judged = {mutant.target.unit for mutant in measurement.mutants if mutant.fate in ("killed", "survived")}
    first_lines: dict[object, str] = {}
    for target in measurement.targets:
        if target in measurement.reached and target.unit not in judged and target.statement.is_in_function:
            first_lines.setdefault(target.unit, f"{target.source.path}:{target.line}")
    if not first_lines:
        return []
    return [
        f"Whether the tests would notice a fault was not measured at {listed(list(first_lines.values()), 5)}."
    ]


def _sign(kind: str, target: ChangedStatement, line: int, text: str) -> Concern:
    return Concern(kind=kind, path=printable(target.source.path), line=line, text=text)


def _place(target: ChangedStatement) -> str:
    name = target.statement.function.name
    return f" in `{name}`" if name else ""


def _described(mutant: Mutant) -> str:
    return f"{mutant.mutation.description} on line {mutant.mutation.line}"


def _lines(targets: Sequence[ChangedStatement]) -> str:
    """Word the lines of some statements, as in "lines 3-5, 9"."""
    lines = sorted({line for target in targets for line in target.lines})
    if len(lines) == 1:
        return f"line {lines[0]}"
    spans: list[list[int]] = []
    for line in lines:
        if spans and line == spans[-1][-1] + 1:
            spans[-1][1:] = [line]
        else:
            spans.append([line])
    return "lines " + listed(["-".join(map(str, span)) for span in spans])
