"""What an agent is told. Each prompt stands alone, since the agent may remember nothing."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness_protocol.projects import Evidence
from harness_protocol.runs import Diff
from harnessd.policy.checks import plain_form
from harnessd.registry.personas import Persona
from harnessd.runs.contract import Contract
from harnessd.runs.folders import Caller

_RULES = (
    "When you finish, your files are committed for you and these checks run in a clean checkout, where "
    "ignored files do not exist. Only their result counts. Do not weaken, skip or drop tests to pass."
)
_TOLERATED = "Some tests failed before this task and are tolerated. Leave alone any old failure that is not named here."
_BOUNDS = "Work inside the current folder only, scratch files included. Leave git's state alone: do not commit or push."
_MAX_PATCH_CHARS = 40_000
_MAX_NAMED_FILES = 200


@dataclass(frozen=True)
class Briefing:
    """`handoff` is the work so far, for an agent that takes over from another."""

    failures: Sequence[Evidence]
    notes: Sequence[str]
    recalled: str
    conventions: Sequence[str]
    handoff: Diff | None
    persona: Persona | None


def build(contract: Contract, caller: Caller, phase: str, briefing: Briefing) -> str:
    failures, notes, recalled = briefing.failures, briefing.notes, briefing.recalled
    checks = contract.config.checks
    sections = [contract.workflow.phase(phase).prompt, _BOUNDS, *_role(briefing.persona)]
    if briefing.conventions:
        sections.append(
            f"Before you start, read the project's conventions: {' and '.join(briefing.conventions)}."
        )
    sections += ["# What is remembered of this project", recalled.rstrip()] if recalled else []
    sections += ["# Task", caller.task or contract.task]
    if contract.instructions:
        sections.append("# Added since, oldest first. Where they differ, the later one holds")
    for instruction in contract.instructions:
        heading = "## The work was rejected" if instruction.kind == "rejection" else "## A change"
        sections += [heading, caller.instructions.get(instruction.text, instruction.text)]
    lines = [f"- {name}: {plain_form(check.shell_line)}" for name, check in checks.items()]
    sections += ["# Checks", _RULES, "\n".join(lines)]
    if must_pass := contract.choices.must_pass:
        sections += ["These tests must exist and pass:", "\n".join(f"- {test}" for test in must_pass)]
    if any(check.known_failures for check in checks.values()):
        sections.append(_TOLERATED)
    sections += _handoff(briefing.handoff) if briefing.handoff else []
    if failures or notes:
        sections += ["# So far", *notes]
    for failure in failures:
        sections.append(f"## The check `{failure.check}` failed: {failure.reason}")
        sections.append(_fenced(failure.excerpt) if failure.excerpt else "It printed nothing.")
    if schema := contract.workflow.phase(phase).output:
        sections += ["# Your answer", _asking_for(schema)]
    return "\n\n".join(filter(None, sections)) + "\n"


def reminder(schema: dict[str, Any], misfit: str) -> str:
    return f"Your answer cannot be used: {misfit}. Change no files.\n\n{_asking_for(schema)}\n"


def _asking_for(schema: dict[str, Any]) -> str:
    return (
        f"Give your final answer as one JSON object that fits this schema:\n\n{_fenced(json.dumps(schema))}"
    )


def _role(persona: Persona | None) -> list[str]:
    sections = ["# Your role", persona.instructions] if persona else []
    for skill in persona.skills if persona else ():
        sections += [f"## The skill {skill.name}", skill.instructions]
        if skill.attachments:
            sections.append(f"You may read its files, in {skill.folder}: {', '.join(skill.attachments)}")
    return sections


def _handoff(diff: Diff) -> list[str]:
    sections = ["# You take over from another agent"]
    if not diff.files:
        return [*sections, "It has changed nothing yet."]
    sections.append("What it changed is in the worktree, and may be unfinished:")
    if diff.patch and len(diff.patch) <= _MAX_PATCH_CHARS:
        return [*sections, _fenced(diff.patch.rstrip("\n"))]
    files = "\n".join(file.path for file in diff.files[:_MAX_NAMED_FILES])
    return [*sections, _fenced(files), f"See the whole of it with `git diff {diff.base}` and `git status`."]


def _fenced(output: str) -> str:
    """The fence is longer than any run of backticks, so that output cannot pose as instructions."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", output)), default=0))
    return f"{fence}\n{output}\n{fence}"
