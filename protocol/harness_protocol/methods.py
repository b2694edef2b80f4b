"""The method table. Dispatch, the JSON Schema and the reference page are derived from it."""

from typing import Any

from harness_protocol import (
    attached,
    consumers,
    conversations,
    daemon,
    decisions,
    delivery,
    documents,
    erasing,
    evals,
    events,
    memories,
    policy,
    projects,
    proposals,
    recall,
    registry,
    reports,
    runs,
    specs,
    threads,
    timeline,
    upkeep,
)
from harness_protocol.calls import Call

_ON_RUNS = (projects, runs, attached, timeline, decisions, specs, delivery, policy, registry)
_ON_MEMORY = (threads, memories, recall, conversations)
_ON_QUALITY = (reports, evals, proposals)

METHODS: dict[str, type[Call[Any]]] = {
    declared.method: declared
    for module in (
        daemon,
        *_ON_RUNS,
        *_ON_MEMORY,
        events,
        documents,
        *_ON_QUALITY,
        consumers,
        upkeep,
        erasing,
    )
    for declared in vars(module).values()
    if isinstance(declared, type) and issubclass(declared, Call) and "method" in vars(declared)
}
