"""What each kind of project's detection is given, reads with, and gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harnessd.config.project import Check

_MAX_FILE_BYTES = 16 * 1024 * 1024


@dataclass
class Detected:
    checks: dict[str, Check] = field(default_factory=dict)
    setup: str | None = None
    caches: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Machine:
    """What a run's children would find on their PATH. `has_pytest` starts that Python."""

    python: str
    has_pytest: Callable[[], bool]
    path: str = ""


def one_check(command: str, setup: str | None = None) -> Detected:
    return Detected({"tests": Check(run=command)}, setup)


def text_of(path: Path) -> str:
    is_fit = path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES
    return path.read_text(encoding="utf-8-sig", errors="replace") if is_fit else ""


def manifest(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    """A manifest that its own tool would reject tells nothing; that tool will say why."""
    try:
        return table(parse(text_of(path)))
    except (ValueError, RecursionError):
        return {}


def table(value: object, *keys: str) -> dict[str, Any]:
    """The table under these keys, or an empty one."""
    for key in keys:
        value = table(value).get(key)
    return value if isinstance(value, dict) else {}
