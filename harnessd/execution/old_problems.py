"""Tells a linter's new problems from those that the base has, for a check with `only_new_problems`.

Linters word their problems in many ways, and lines move. But each names a file for a problem, so the times that each
file is named are counted.
"""

import os
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from msgspec import structs

from harness_protocol.projects import Evidence
from harnessd.execution import excerpts
from harnessd.execution.verdicts import CheckOutcome

_FILE_NAME = re.compile(r"(?<![\w./@+-])[\w./@+-]{1,500}\.[A-Za-z]\w{0,10}\b")
_MAX_NAMES = 20_000


def count_mentions(output: str, checkout: Path, cwd: Path) -> dict[str, int]:
    """Count how often an output names each of a checkout's files, by its path from the root. Does blocking I/O."""
    mentions: Counter[str] = Counter()
    for name, count in Counter(_FILE_NAME.findall(excerpts.without_escapes(output))).most_common(_MAX_NAMES):
        # A path that was absolute has been made relative to the root.
        for path in (Path(os.path.normpath(folder / name)) for folder in (cwd, checkout)):
            if path.is_relative_to(checkout) and os.path.isfile(path):
                mentions[str(path.relative_to(checkout))] += count
                break
    return dict(mentions)


def are_all_on_base(outcome: CheckOutcome, on_base: CheckOutcome | None) -> bool:
    """Return whether a check fails on the base too, and now names no file more often than there."""
    if on_base is None or on_base.status == 0:
        return False
    return all(count <= on_base.mentions.get(path, 0) for path, count in outcome.mentions.items())


def are_all_elsewhere(outcome: CheckOutcome, changed: Collection[str]) -> bool:
    """Return whether a check cannot start, or complains only of files that are unchanged. It needs no base."""
    return not outcome.could_start or (bool(outcome.mentions) and outcome.mentions.keys().isdisjoint(changed))


def excused(evidence: Evidence, outcome: CheckOutcome) -> Evidence:
    """Turn the failure of a check into no verdict on the change."""
    reason = "it has problems already, and only new ones count"
    if not outcome.could_start:
        reason = "it cannot be started here"
    return structs.replace(
        evidence, status="not_applicable", reason=reason, excerpt=None, locations=[], refusals=[]
    )
