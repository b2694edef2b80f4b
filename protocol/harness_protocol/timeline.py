"""A run's trace."""

from msgspec import Struct

from harness_protocol.runs import RunRead, Usage


class Span(Struct, kw_only=True):
    """Something that began `at` a time. A phase has `depth` 0, a turn 1, and what happens in one, one more.

    `kind` is phase, turn, tool, memory, artifact, approval, check, process or state.
    """

    at: str
    kind: str
    title: str
    depth: int = 0
    status: str | None = None
    duration_s: float | None = None
    usage: Usage | None = None
    cpu_s: float | None = None
    peak_memory_bytes: int | None = None


class Timeline(Struct, kw_only=True):
    """It `is_cut` if the run has over 20,000 events, and then covers the latest."""

    run: str
    spans: list[Span]
    usage: Usage
    is_cut: bool = False


class ShowTimeline(RunRead[Timeline], kw_only=True):
    """Trace a run: its phases, turns, tool calls, memory and artifact operations, approvals and checks."""

    method = "run.timeline"
