"""Which checks a change calls for, and in what order. Pure."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from harnessd.config import runner_names
from harnessd.config.patterns import matcher
from harnessd.config.project import Check
from harnessd.config.values import as_text, seconds

_STATIC = re.compile(
    r"lint|format|fmt|type|build|\b(?:ruff|mypy|pyright|flake8|black|tsc|prettier|clippy|vet)\b"
)
# For checks that have never been timed.
_STATIC_GUESS_S = 5.0
_TESTS_GUESS_S = 30.0


def is_static(name: str, check: Check) -> bool:
    """Return whether a check reads code and runs no tests, as a linter does, going by its words."""
    if check.only_new_problems:
        return True
    words = f"{name} {as_text(check.run)}".lower()
    return (
        not check.has_reports
        and not runner_names.RUNNER.search(words)
        and bool(_STATIC.search(words))
        and not re.search(r"test\b|tests$", name.lower())
    )


def applicable(checks: Mapping[str, Check], changed: Collection[str], *, must_report: bool) -> set[str]:
    """Name the checks that the changed paths call for. With `must_report`, all that may list their tests do.

    If a change touches no check's paths, all apply: with none, nothing would be proved.
    """
    touched = [
        name
        for name, check in checks.items()
        if not check.paths
        or (must_report and check.may_list_tests)
        or any(map(matcher(check.paths), changed))
    ]
    return with_needs(checks, touched or checks)


def with_needs(checks: Mapping[str, Check], names: Iterable[str]) -> set[str]:
    """Return these checks and all that they need, directly or not."""
    wanted = set()
    unseen = list(names)
    while unseen:
        name = unseen.pop()
        if name not in wanted:
            wanted.add(name)
            unseen += checks[name].needs
    return wanted


def in_order(
    checks: Mapping[str, Check], names: Collection[str], durations_s: Mapping[str, float]
) -> list[str]:
    """Sort checks so that each comes after those that it needs, and otherwise the cheapest first."""

    def cost(name: str) -> tuple[int, float]:
        check = checks[name]
        guess_s = _STATIC_GUESS_S if is_static(name, check) else _TESTS_GUESS_S
        # Within a tenth of a second, timing is noise, and the file's order is kept.
        return int(10 * durations_s.get(name, guess_s)), seconds(check.timeout)

    waiting = sorted((name for name in checks if name in names), key=cost)
    ordered: list[str] = []
    while waiting:
        unmet = set(waiting)
        ordered.append(next(name for name in waiting if unmet.isdisjoint(checks[name].needs)))
        waiting.remove(ordered[-1])
    return ordered


def independent_groups(checks: Mapping[str, Check], ordered: Sequence[str]) -> list[list[str]]:
    """Part checks that are in order into groups with no `needs` between them, sorted by their last checks."""
    groups: list[list[str]] = []
    for name in ordered:
        needed = [group for group in groups if not set(checks[name].needs).isdisjoint(group)]
        groups = [group for group in groups if group not in needed]
        groups.append([*(other for group in needed for other in group), name])
    return groups
