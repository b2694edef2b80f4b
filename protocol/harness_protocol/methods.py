"""The method table. Dispatch, the JSON Schema and the reference page are derived from it."""

from typing import Any

from harness_protocol import daemon, events, memories, projects, recall, runs, threads, upkeep
from harness_protocol.calls import Call

METHODS: dict[str, type[Call[Any]]] = {
    declared.method: declared
    for module in (daemon, projects, runs, threads, memories, recall, events, upkeep)
    for declared in vars(module).values()
    if isinstance(declared, type) and issubclass(declared, Call) and "method" in vars(declared)
}
