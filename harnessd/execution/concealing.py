"""Takes out of a hidden check's results all that an agent must not learn. Pure.

Whatever a suite, a baseline or the database hands out has been through here, so a new prompt or tool cannot leak by
default. The whole evidence is stored inside the concealed one, under a key that only `revealed` reads.
"""

from typing import Any

import msgspec

from harness_protocol.projects import Evidence
from harnessd.config.project import Check
from harnessd.execution.verdicts import HIDDEN_COMMAND, CheckOutcome

_WHOLE = "for_a_person"


def evidence(result: Evidence) -> Evidence:
    """Return evidence as an agent may see it. Of a hidden check, that is little more than its status."""
    if not result.hidden:
        return result
    return Evidence(
        check=result.check,
        status=result.status,
        command=HIDDEN_COMMAND,
        hidden=True,
        id=result.id,
        tree=result.tree,
        contract_hash=result.contract_hash,
        duration_s=result.duration_s,
        runtime=result.runtime,
        reason="it is a hidden check" if result.status == "failed" else result.reason,
    )


def outcome(check: Check, whole: CheckOutcome) -> CheckOutcome:
    """Return an outcome as the search for a faked pass may see it, since what that finds is told to the agent."""
    if not check.hidden:
        return whole
    return CheckOutcome(
        status=whole.status and 1,
        ending="ended",
        duration_s=whole.duration_s,
        log="",
        output_excerpt="",
        could_start=whole.could_start,
        ran_no_test=whole.ran_no_test,
    )


def for_storage(result: Evidence) -> dict[str, Any]:
    """Return the JSON of some evidence. Read as `Evidence`, it is concealed."""
    stored: dict[str, Any] = msgspec.to_builtins(evidence(result))
    if result.hidden:
        stored[_WHOLE] = msgspec.to_builtins(result)
    return stored


def revealed(stored: dict[str, Any]) -> Evidence:
    """Return the whole evidence from what `for_storage` gave. It is for a person's eyes alone."""
    return msgspec.convert(stored.get(_WHOLE, stored), Evidence)
