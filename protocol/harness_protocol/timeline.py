"""The method that lists what happened when in a run."""

from msgspec import Struct

from harness_protocol.runs import RunRead, Usage


class Span(Struct, kw_only=True):
    """One entry of a timeline, which began `at` a time.

    `kind` is phase, turn, tool, memory, artifact, approval, check, process or state. A phase has `depth` 0 and a
    turn 1. What happens inside either is one deeper.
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
    """What happened when in a run. If the run has over 20,000 events, `is_cut` is true and only the latest are
    covered.
    """

    run: str
    spans: list[Span]
    usage: Usage
    is_cut: bool = False


class ShowTimeline(RunRead[Timeline], kw_only=True):
    """Trace a run: its phases, turns, tool calls, memory and artifact operations, approvals and checks."""

    method = "run.timeline"
