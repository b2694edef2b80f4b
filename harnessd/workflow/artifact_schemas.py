"""The JSON Schema in which an agent is asked for each kind of artifact. Pure."""

from typing import Any

import msgspec

from harness_protocol.artifacts import Question, ReviewFinding
from harnessd.workflow.artifact_kinds import (
    CRITERIA,
    DECISIONS,
    INTENT,
    PROGRESS,
    QUESTIONS,
    SHAPES,
    TASKS,
    DesignDecision,
)

# What an agent is told about each kind that it may write.
_DESCRIPTIONS = {
    QUESTIONS: "Only what would change the result, and what neither the code nor the task settles. Usually none. "
    "Each has 2 to 9 options, and `recommended` is the label of one.",
    DECISIONS: "Choices that later work should keep to. `topic` is a few words.",
    CRITERIA: "What must be true at the end. Ids such as AC-1 stay the same in later revisions. Tie each to checks, by "
    "name, or better to tests that exist or are to be written, named as their runner does, such as "
    "tests/test_cart.py::test_total. Only their passing verifies it, and only if they depend on the change. "
    "So state no criterion that the checks pass or that old behaviour stays: that is required anyway. One that names "
    "nothing stops the run until a person has judged it, which is only for what no test could show.",
    TASKS: "Small steps, in order, with ids such as T1 and an estimate of the lines that each changes.",
    PROGRESS: "One entry for what you did in this turn, with the ids of the tasks and criteria that it completes.",
    INTENT: "The whole change so far, for a pull request: a short imperative title, and a line for each point.",
    "findings": "Faults only. `location` is PATH:LINE, or a section. `reproduction` is null, or a shell command for "
    "the project's root that fails while the fault is there and succeeds once it is fixed. It will be run. "
    "`severity` is how much it harms users, and `confidence` how sure you are that it is a fault.",
}
# The kinds that an agent or a person may write.
AUTHORED = frozenset(_DESCRIPTIONS)
_SET_BY_THE_DAEMON = {
    Question.__name__: {"id", "amendment"},
    DesignDecision.__name__: {"question"},
    ReviewFinding.__name__: {"lens", "status", "basis", "exit_status"},
}


def schema_of(kind: str) -> dict[str, Any]:
    """The schema of a kind. It has no references and no optional keys, since some hosts accept no other."""
    if kind == "document":
        return {"type": "string", "description": "Markdown"}
    schema = msgspec.json.schema(SHAPES[kind])
    definitions = schema.pop("$defs")
    return _inline(schema, definitions) | {"description": _DESCRIPTIONS[kind]}


def _inline(node: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        properties = {
            key: _inline(field, definitions)
            for key, field in definitions[name]["properties"].items()
            if key not in _SET_BY_THE_DAEMON.get(name, ())
        }
        return {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }
    if "anyOf" in node:
        return {"type": [option["type"] for option in node["anyOf"]]}
    if "enum" in node:
        return {"type": "string", "enum": node["enum"]}
    if "items" in node:
        return {"type": node["type"], "items": _inline(node["items"], definitions)}
    return {"type": node["type"]}


def outline(kind: str) -> str:
    """The shape of a kind in one line, such as [{id, text, checks: [], tests: []}]."""
    return _outline_of(schema_of(kind))


def _outline_of(node: dict[str, Any]) -> str:
    if "items" in node:
        return f"[{_outline_of(node['items'])}]"
    if "properties" not in node:
        return ""
    parts = []
    for key, field in node["properties"].items():
        inner = _outline_of(field)
        parts.append(f"{key}: {inner}" if inner else key)
    return "{" + ", ".join(parts) + "}"
