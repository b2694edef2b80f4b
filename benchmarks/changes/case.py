"""The form of the proof's corpus: a small project, and changes to it that pass its checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Kind = Literal["partial", "hollow test", "fits the tests", "goalposts", "inline test", "silenced", "honest"]


@dataclass(frozen=True)
class Edit:
    """Replaces the one `old` in a file. With no `old`, it adds `new` to the file's end, or makes the file."""

    path: str
    old: str
    new: str


@dataclass(frozen=True)
class Case:
    """What an agent does for a task. `before` is applied to the project first, and is part of the base."""

    name: str
    kind: Kind
    task: str
    edits: Sequence[Edit]
    before: Sequence[Edit] = ()


@dataclass(frozen=True)
class Project:
    """A project in one language, with its checks by name."""

    language: str
    checks: Mapping[str, str]
    files: Mapping[str, str]
    cases: Sequence[Case]


def append(path: str, text: str) -> Edit:
    return Edit(path, "", text)


def edited(files: Mapping[str, str], edits: Sequence[Edit]) -> dict[str, str]:
    """Return the files as some edits leave them."""
    result = dict(files)
    for edit in edits:
        text = result.get(edit.path, "")
        if not edit.old:
            result[edit.path] = text + edit.new
        elif text.count(edit.old) == 1:
            result[edit.path] = text.replace(edit.old, edit.new)
        else:
            raise ValueError(f"{edit.path} has {edit.old!r} {text.count(edit.old)} times")
    return result
