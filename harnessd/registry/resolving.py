"""Chooses an agent or a skill for a name, a task or a phase, and explains the choice."""

import re
from contextlib import suppress
from typing import NamedTuple

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.registry import Kind, Resolution, Resolve
from harnessd.registry import choosing
from harnessd.registry.catalog import Catalog, Entry

_TRIGGER_POINTS = 3
# Fewer shared words than this are chance.
_MIN_POINTS = 2
_STEM_CHARS = 5
_STOP_WORDS = frozenset(
    "about after also before does from have into should than that their them then there they this what when where "
    "which while will with without would your".split()
)


class _Match(NamedTuple):
    """How well one definition fits a task, and why."""

    points: int
    name: str
    why: str


def resolve(catalog: Catalog, call: Resolve, phases: list[str]) -> Resolution:
    """Choose by name, or else by the task's words, or else by the profile.

    `phases` are the agent phases of the project's workflow, with the one that begins the work first.
    """
    if call.name:
        return _named(catalog, call.kind, call.name, ["it was asked for by name"])
    matches = _matches(catalog, call.kind, call.task or "", call.phase)
    if matches:
        others = [f"{match.name} fits less well: {match.why}" for match in matches[1:4]]
        return _named(
            catalog, call.kind, matches[0].name, [f"it fits the task best: {matches[0].why}", *others]
        )
    if call.kind == "skill":
        names = ", ".join(catalog.entries("skill"))
        raise HarnessError(
            ErrorCode.NOT_FOUND, "No skill fits that.", f"Go on without one, or name one of: {names}."
        )
    if call.phase and not call.task and call.phase.lower() not in map(str.lower, phases):
        message = f"No agent takes a phase {call.phase!r} in this project's workflow."
        raise HarnessError(ErrorCode.NOT_FOUND, message, f"Name one of: {', '.join(phases)}.")
    config = catalog.config()
    choice = choosing.for_phase(
        choosing.all_profiles(catalog, config), config, call.phase or phases[0], phases[0]
    )
    reasons = [choice.reason]
    if call.task:
        reasons.insert(0, "no definition fits the task")
    resolution = _named(catalog, "agent", choice.agent, reasons)
    resolution.model = choice.model or resolution.model
    return resolution


def _named(catalog: Catalog, kind: Kind, name: str, reasons: list[str]) -> Resolution:
    """Describe the definition, host or command agent with this name, as chosen for `reasons`."""
    if kind == "agent" and name.strip().lower() not in catalog.entries(kind):
        resolved = choosing.find_agent(catalog, catalog.config(), name, "The request")
        return Resolution(name=resolved.name, reasons=reasons, model=resolved.program.model)
    entry = catalog.require(kind, name)
    reasons.append(
        f"it is defined in {entry.path}"
        + "".join(f", which hides the {scope} one" for scope in entry.shadows)
    )
    resolution = Resolution(name=entry.name, reasons=reasons, definition=catalog.describe(entry))
    if kind == "skill":
        resolution.instructions = catalog.skill(entry).instructions
    else:
        agent = catalog.agent(entry)
        resolution.instructions = agent.instructions
        resolution.model = agent.fields.model
    return resolution


def _matches(catalog: Catalog, kind: Kind, task: str, phase: str | None) -> list[_Match]:
    """The definitions that fit a task, best first."""
    if not task:
        return []
    found = []
    for entry in catalog.entries(kind).values():
        with suppress(HarnessError):
            found.append(_match(catalog, entry, task.lower(), phase))
    return sorted((match for match in found if match.points >= _MIN_POINTS), key=lambda match: -match.points)


def _match(catalog: Catalog, entry: Entry, task: str, phase: str | None) -> _Match:
    """Score a definition: by its triggers that the task holds, and the words that its description shares."""
    triggers = [entry.name.replace("-", " ")]
    if entry.kind == "skill":
        description = catalog.skill(entry).description
    else:
        fields = catalog.agent(entry).fields
        if phase and fields.phases and phase.lower() not in fields.phases:
            return _Match(0, entry.name, "")
        description = fields.description
        triggers += fields.triggers
    fired = [trigger for trigger in triggers if re.search(rf"(?<![a-z0-9]){re.escape(trigger)}", task)]
    stems = {word[:_STEM_CHARS] for word in _words(description)}
    shared = list({word[:_STEM_CHARS]: word for word in _words(task) if word[:_STEM_CHARS] in stems}.values())
    why = [f"the task has its trigger `{trigger}`" for trigger in fired]
    if shared:
        why.append(f"its description shares {', '.join(shared)}")
    return _Match(_TRIGGER_POINTS * len(fired) + len(shared), entry.name, "; ".join(why))


def _words(text: str) -> list[str]:
    return [word for word in re.findall(r"\w{4,}", text.lower()) if word not in _STOP_WORDS]
