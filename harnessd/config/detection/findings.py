"""What the detection of every ecosystem shares: its input, its result, and lenient readers of manifests."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import UNSET, UnsetType

from harness_protocol import user_text
from harnessd.config.project import Check, Install

JUSTFILES = ("justfile", "Justfile", ".justfile")
# A recipe's name, what it needs, and its lines.
JUST_RECIPE = re.compile(r"^@?([A-Za-z_][\w-]*+)[^:\n]*+:(?!=)(.*)((?:\n+[ \t].*)*)", re.MULTILINE)
_MAX_FILE_BYTES = 16 * 1024 * 1024
_MAX_GLOB_CHARS = 500


@dataclass
class Detected:
    """The checks, install, setup and caches of one project, or of all that were found.

    Within one project, a check for a member of its workspace is named `tests:FOLDER`.
    """

    checks: dict[str, Check] = field(default_factory=dict)
    setup: str | None = None
    caches: list[str] = field(default_factory=list)
    install: Install | UnsetType = UNSET

    @property
    def has_tests(self) -> bool:
        return any("tests" in name for name in self.checks)


@dataclass(frozen=True)
class Machine:
    """The tools that a run's children would find on their PATH. `has_pytest` and `has_pip` start that Python."""

    python: str
    has_pytest: Callable[[], bool]
    path: str = ""
    has_pip: Callable[[], bool] = lambda: False


def one_check(
    command: str,
    setup: str | None = None,
    *,
    install: Install | UnsetType = UNSET,
    allow_no_tests: bool = False,
) -> Detected:
    """Describe a project whose only check is `tests`."""
    return Detected(
        {"tests": Check(run=command, allow_no_tests=allow_no_tests or UNSET)}, setup, install=install
    )


def text_of(path: Path) -> str:
    """Read a file. One that is missing or huge counts as empty."""
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        return ""
    return user_text.read(path, errors="replace")


def manifest(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    """Parse a manifest. A malformed one counts as empty, since its own tool will report it."""
    try:
        return table(parse(text_of(path)))
    except (ValueError, RecursionError):
        return {}


def table(value: object, *keys: str) -> dict[str, Any]:
    """The table under these keys, or an empty one."""
    for key in keys:
        value = table(value).get(key)
    return value if isinstance(value, dict) else {}


def texts(value: object) -> list[str]:
    """The texts in a manifest's list, or none if it is no list."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def workspace_members(root: Path, patterns: list[str], manifest_name: str) -> set[Path]:
    """The folders with a manifest that a workspace's globs name. A glob with `!` takes folders out again."""
    folders: set[Path] = set()
    for pattern in patterns:
        relative = re.sub(r"[^/]*\*\*[^/]*", "**", pattern[:_MAX_GLOB_CHARS].removeprefix("!").strip("/"))
        if ".." in relative:
            continue
        matches = {path.parent for path in root.glob(f"./{relative}/{manifest_name}")}
        if pattern.startswith("!"):
            folders -= matches
        else:
            folders |= matches
    return {folder for folder in folders - {root} if "node_modules" not in folder.relative_to(root).parts}
