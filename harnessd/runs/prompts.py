"""What an agent is told. Each prompt stands alone, since the agent may remember nothing."""

import re
from collections.abc import Sequence

from harness_protocol.projects import Evidence
from harnessd.policy.commands import plain_form
from harnessd.runs.contract import Contract
from harnessd.runs.folders import Caller

_RULES = (
    "When you finish, your files are committed for you and these checks run in a clean checkout, where "
    "ignored files do not exist. Only their result counts. Do not weaken, skip or drop tests to pass."
)
_TOLERATED = "Some tests failed before this task and are tolerated. Leave alone any old failure that is not named here."


def build(
    contract: Contract,
    caller: Caller,
    phase: str,
    failures: Sequence[Evidence],
    notes: Sequence[str],
    recalled: str,
) -> str:
    checks = contract.config.checks
    sections = [contract.workflow.phase(phase).prompt]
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
    if failures or notes:
        sections += ["# So far", *notes]
    for failure in failures:
        sections.append(f"## The check `{failure.check}` failed: {failure.reason}")
        sections.append(_fenced(failure.excerpt) if failure.excerpt else "It printed nothing.")
    return "\n\n".join(filter(None, sections)) + "\n"


def _fenced(output: str) -> str:
    """The fence is longer than any run of backticks, so that output cannot pose as instructions."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", output)), default=0))
    return f"{fence}\n{output}\n{fence}"
