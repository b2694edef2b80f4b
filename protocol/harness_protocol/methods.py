"""The method table. Dispatch, the JSON Schema and the reference page are derived from it."""

from typing import Any

from harness_protocol import (
    daemon,
    decisions,
    events,
    memories,
    policy,
    projects,
    recall,
    runs,
    threads,
    timeline,
    upkeep,
)
from harness_protocol.calls import Call

METHODS: dict[str, type[Call[Any]]] = {
    declared.method: declared
    for module in (
        daemon,
        projects,
        runs,
        timeline,
        decisions,
        policy,
        threads,
        memories,
        recall,
        events,
        upkeep,
    )
    for declared in vars(module).values()
    if isinstance(declared, type) and issubclass(declared, Call) and "method" in vars(declared)
}
