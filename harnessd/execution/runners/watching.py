"""Has Python and Node tell which changed statements a check runs, while it runs the exact tree for its verdict.

The watchers in `probes/` add lines to one file. Each has four fields, with tabs between: a kind, a statement, a test's
file and a test's name. A field that cannot be told is empty.

| Kind      | Means                                                                  |
|-----------|------------------------------------------------------------------------|
| `watched` | The statement's file was loaded, and to run it would be seen           |
| `missed`  | Its file was loaded, but the statement could not be found in the code  |
| `reached` | The test ran the statement                                             |
| `blind`   | The test may have run any statement unseen, as in a program it started |
"""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harnessd.config.values import Command
from harnessd.execution.runners import gathering
from harnessd.execution.verdicts import Sighting

_MAX_NOTES_BYTES = 32 * 1024 * 1024
_BLIND = [Sighting("blind", "", "", "")]


class WatchedStatement(NamedTuple):
    """A statement to watch, in Python by its `lines`, and in JavaScript by the range in which it begins to run."""

    name: str
    path: str  # from the checkout's root
    lines: Sequence[int] = ()
    # A line and a column in UTF-16, both from 0.
    start: tuple[int, int] | None = None
    end: tuple[int, int] | None = None


class Watch(NamedTuple):
    """What to watch in a check, and how much CPU time may be spent under a tracer or in pauses."""

    statements: Sequence[WatchedStatement]
    traced_cpu_s: float
    may_trace: bool = True  # false if a tracer could not see much within that


def with_watchers(command: Command, watch: Watch, checkout: Path, folder: Path) -> Command:
    """Put the watchers in an empty folder that the check can write to, and return its command. Does blocking I/O."""
    if not gathering.PLAIN_PATH.fullmatch(str(folder)):
        return command
    root = os.path.realpath(checkout)
    lines: dict[str, dict[int, str]] = {}
    ranges: dict[str, list[object]] = {}
    for statement in watch.statements:
        path = os.path.join(root, statement.path)
        if statement.start:
            ranges.setdefault(path, []).append([statement.name, statement.start, statement.end])
        else:
            lines.setdefault(path, {}).update(dict.fromkeys(statement.lines, statement.name))
    settings = []
    if lines:
        code = (gathering.PROBES / "watch.py").read_text()
        code = code.replace(
            "TRACED_CPU_S = 0.0", f"TRACED_CPU_S = {watch.traced_cpu_s if watch.may_trace else 0.0}"
        )
        code = code.replace("FILES: dict[str, dict[int, str]] = {}", f"FILES = {lines!a}")
        (folder / "python").mkdir()
        (folder / "python/sitecustomize.py").write_text(code)
        settings.append(gathering.extend_pythonpath(folder / "python"))
    if ranges:
        (folder / "files.json").write_text(
            json.dumps({"checkout": root, "files": ranges, "allowance_s": watch.traced_cpu_s})
        )
        shutil.copyfile(gathering.PROBES / "watch.cjs", folder / "watch.cjs")
        settings.append(gathering.require_in_node(Path(os.path.realpath(folder)) / "watch.cjs"))
    return gathering.after_settings(settings, command)


def read_sightings(folder: Path) -> list[Sighting]:
    """Read the watchers' notes. The code under test can write there too, so nothing is followed. Does blocking I/O."""
    path = folder / "notes"
    try:
        if path.is_symlink() or not path.is_file() or path.stat().st_size > _MAX_NOTES_BYTES:
            return _BLIND
        text = path.read_bytes().decode(errors="replace")
    except OSError:
        return _BLIND
    # The name of a test may hold a tab.
    rows = (line.split("\t", 3) for line in dict.fromkeys(text.split("\n")))
    return [Sighting(*row) for row in rows if len(row) == 4]
