"""What an agent is told. Each prompt stands alone, since the agent may remember nothing."""

import re
from collections.abc import Sequence

from harness_protocol.projects import Evidence
from harnessd.config.values import as_text
from harnessd.policy.commands import plain_form
from harnessd.runs.contract import Contract

_RULES = (
    "When you finish, your files are committed for you and these checks run in a clean checkout, where "
    "ignored files do not exist. Only their result counts. Do not weaken, skip or drop tests to pass."
)


def build(
    contract: Contract, phase: str, task: str, failures: Sequence[Evidence], notes: Sequence[str]
) -> str:
    checks = [f"- {name}: {plain_form(as_text(check.run))}" for name, check in contract.config.checks.items()]
    sections = [contract.workflow.phases[phase].prompt, "# Task", task, "# Checks", _RULES, "\n".join(checks)]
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
