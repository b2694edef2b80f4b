"""The method table. Dispatch, the JSON Schema and the reference page are derived from it."""

from typing import Any

from harness_protocol import (
    attached,
    batches,
    capsules,
    consumers,
    conversations,
    daemon,
    decisions,
    delivery,
    documents,
    erasing,
    evals,
    events,
    learning,
    memories,
    merging,
    policy,
    projects,
    proposals,
    recall,
    registry,
    reports,
    runs,
    specs,
    symbols,
    threads,
    timeline,
    upkeep,
)
from harness_protocol.calls import Call

# In the order of the reference page.
_MODULES = (
    daemon,
    projects,
    runs,
    batches,
    merging,
    attached,
    timeline,
    decisions,
    specs,
    delivery,
    policy,
    registry,
    threads,
    learning,
    memories,
    recall,
    symbols,
    conversations,
    capsules,
    events,
    documents,
    reports,
    evals,
    proposals,
    consumers,
    upkeep,
    erasing,
)


def _declares_a_method(member: object) -> bool:
    return isinstance(member, type) and issubclass(member, Call) and "method" in vars(member)


METHODS: dict[str, type[Call[Any]]] = {
    member.method: member
    for module in _MODULES
    for member in vars(module).values()
    if _declares_a_method(member)
}
