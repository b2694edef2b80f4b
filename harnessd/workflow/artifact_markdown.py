"""Writes the data of each kind of artifact as Markdown, for people and for prompts. Pure."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct, structs

from harness_protocol.artifacts import Criterion, Question, ReviewFinding, Trace
from harness_protocol.remotes import Draft
from harnessd.workflow.artifact_kinds import (
    SHAPES,
    Blocker,
    DesignDecision,
    Intent,
    PlannedTask,
    Progress,
    Repair,
)


def markdown(kind: str, value: Any) -> str:
    """The Markdown of an artifact's typed data."""
    if isinstance(value, Draft):
        where = f"{value.branch} -> {value.base}, in {value.repository} ({value.remote_url})"
        if value.fork:
            where += f", from {value.fork.repository} ({value.fork.remote_url})"
        return f"# {value.title}\n\n{where}\n\n{value.body}"
    if isinstance(value, Intent):
        return "\n\n".join([f"# {value.title}", *sections(value)])
    if kind not in SHAPES:
        return fenced(msgspec.json.format(msgspec.json.encode(value).decode()))
    return "\n".join(map(_entry, value)) or "None."


def sections(intent: Intent) -> list[str]:
    """A section for each list of an intent that has entries."""
    points = {name: lines for name, lines in structs.asdict(intent).items() if name != "title" and lines}
    return [
        f"## {name.capitalize()}\n\n" + "\n".join(f"- {line}" for line in lines)
        for name, lines in points.items()
    ]


def _entry(entry: Struct) -> str:
    match entry:
        case Question():
            options = []
            for number, option in enumerate(entry.options, 1):
                mark = " (recommended)" if option.label == entry.recommended else ""
                options.append(f"{number}. {option.label}{mark}: {option.consequence}")
            return _item(f"**{entry.id}** {entry.question}", *options, entry.reason)
        case DesignDecision():
            return _item(f"**{entry.topic}** {entry.decision}", entry.reason)
        case Criterion():
            return _item(
                f"**{entry.id}** {entry.text}", _named("Checks", entry.checks), _named("Tests", entry.tests)
            )
        case PlannedTask():
            return _item(
                f"**{entry.id}** {entry.title} (about {entry.changed_lines} lines)",
                _named("Files", entry.files),
            )
        case Progress():
            return _item(
                entry.summary, _named("Done", entry.tasks_done), _named("Claimed", entry.criteria_met)
            )
        case ReviewFinding():
            rating = ", ".join(
                filter(None, [entry.status, entry.severity, f"{entry.confidence} confidence", entry.lens])
            )
            reproduction = f"Reproduction:\n{fenced(entry.reproduction)}" if entry.reproduction else ""
            return _item(
                f"**{entry.title}** at {entry.location} ({rating})", entry.evidence, reproduction, entry.basis
            )
        case Repair():
            return _item(f"**Attempt {entry.attempt}, {entry.phase}** {entry.cause}", entry.answer)
        case Blocker():
            return _item(entry.reason, entry.fix)
    assert isinstance(entry, Trace)
    links = (f"{link.test or link.check}: {link.status}" for link in entry.links)
    return _item(f"**{entry.id}** {entry.status.replace('_', ' ')}: {entry.text}", *links)


def _item(*lines: str) -> str:
    return "- " + "\n".join(line.strip() for line in lines if line.strip()).replace("\n", "\n  ")


def _named(title: str, names: Iterable[str]) -> str:
    return f"{title}: {', '.join(names)}" if names else ""


def fenced(text: str) -> str:
    """The text as a code block. The fence is longer than any run of backticks in it, so that it cannot break out."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}"
