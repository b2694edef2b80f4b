"""Turns a run's events into its timeline: nested spans of phases, turns, tool calls and checks."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from harness_protocol.events import Event
from harness_protocol.runs import Run, Usage
from harness_protocol.timeline import Span, Timeline
from harnessd.clock import rfc3339
from harnessd.runs.state import records
from harnessd.store import events
from harnessd.store.transaction import Reader
from harnessd.workflow import states, usage

_MAX_EVENTS = 20_000
_MAX_TITLE_CHARS = 300
# The events that make a span with no duration, and the kind of that span.
_MOMENTS = {
    "context.built": "memory",
    "memory.used": "memory",
    "memory.learned": "memory",
    "artifact.saved": "artifact",
    "pull.changed": "artifact",
    "issue.moved": "state",
    "base.moved": "state",
    "work.saved": "artifact",
    "worktree.removed": "artifact",
    "installs.freed": "artifact",
    "agent.handed_off": "state",
    "contract.revised": "state",
}


def read(db: Reader, run_id: str) -> Timeline:
    """The timeline of a run's latest events."""
    scope = events.Scope(run_id)
    after = events.cursor_before_last(db, scope, _MAX_EVENTS)
    return Timeline(
        run=run_id,
        spans=trace(events.page(db, scope, after, _MAX_EVENTS)),
        usage=usage.of_run(records.load(db, run_id).history),
        is_cut=bool(after),
    )


def from_export(run: Run, history: Sequence[Event]) -> Timeline:
    """The timeline of an imported run."""
    return Timeline(
        run=run.id, spans=trace(history[-_MAX_EVENTS:]), usage=run.usage, is_cut=len(history) > _MAX_EVENTS
    )


def trace(history: Iterable[Event]) -> list[Span]:
    """The spans of some events, in order of their start. An event whose payload was erased makes none."""
    tracer = _Tracer()
    for event in history:
        if event.payload:
            tracer.take(event, event.payload)
    return sorted(tracer.spans, key=lambda span: span.at)


class _Tracer:
    """Takes events in order. One that begins something opens a span under a key, and a later one closes it."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._open: dict[str, Span] = {}
        # A child whose name starts with this is a check, and is shown by its evidence instead.
        self._checks = "check-"

    def take(self, event: Event, facts: dict[str, Any]) -> None:
        summary = facts["summary"]
        match event.type:
            case "phase.started":
                self._end(f"phase {facts['phase']}", event, "interrupted")
                self._checks = f"{facts['phase']}-{facts['attempt']}-check-"
                self._begin(
                    f"phase {facts['phase']}", event, "phase", f"{facts['phase']}, attempt {facts['attempt']}"
                )
            case "phase.finished":
                self._end(f"phase {facts['phase']}", event, facts["status"], facts.get("duration_s"))
            case "turn.started":
                title = facts["agent"]
                if sum(key.startswith("phase ") for key in self._open) > 1:
                    title += f", in {facts['phase']}"
                self._begin(f"turn {facts['phase']}", event, "turn", title)
            case "turn.finished":
                turn = self._end(
                    f"turn {facts['phase']}", event, facts["failure"] or "ended", facts["duration_s"]
                )
                if turn:
                    turn.usage = msgspec.convert(facts["usage"], Usage)
                if facts["has_output"]:
                    self._add(event, "artifact", "Kept the structured output")
            case "tool.allowed" | "tool.denied":
                title = f"{facts['tool']} {facts['subject']}"
                status = event.type.removeprefix("tool.")
                self._open[f"call {facts['call']}"] = self._add(event, "tool", title, status=status)
            case "tool.finished" if facts["was_asked"]:
                self._end(
                    f"call {facts['call']}",
                    event,
                    "failed" if facts["is_error"] else "done",
                    facts["duration_s"],
                )
            case "tool.finished":
                self._add(event, "tool", summary, status="unasked")
            case "approval.requested":
                self._begin(facts["approval"], event, "approval", summary).status = "pending"
            case "approval.approved" | "approval.rejected":
                if not self._end(
                    facts["approval"], event, f"{event.type.removeprefix('approval.')} by {event.actor}"
                ):
                    self._add(event, "approval", summary)
            case "check.finished":
                self._add_check(event, facts["evidence"])
            case "child.finished" if not facts["name"].startswith(self._checks):
                status = "stopped" if facts["exit_status"] is None else f"exit {facts['exit_status']}"
                self._add_process(event, "process", facts["name"], status, facts)
            case "run.state_changed" if facts["state"] not in states.ATTENDED:
                self._interrupt(event)
                self._add(event, "state", summary)
            case "run.recovered":
                self._interrupt(event)
                self._add(event, "state", summary)
            case _ if event.type in _MOMENTS:
                kind = _MOMENTS[event.type]
                self._add(
                    event, kind, summary, duration_s=facts.get("duration_s"), status=facts.get("status")
                )

    def _add(self, event: Event, kind: str, title: str, **details: Any) -> Span:
        around = {"state": (), "phase": (), "turn": ("phase ",)}.get(kind, ("phase ", "turn "))
        depth = len([outer for outer in around if any(key.startswith(outer) for key in self._open)])
        if len(title) > _MAX_TITLE_CHARS:
            title = f"{title[:_MAX_TITLE_CHARS]}..."
        self.spans.append(Span(at=event.time, kind=kind, title=title, depth=depth, **details))
        return self.spans[-1]

    def _add_check(self, event: Event, evidence: dict[str, Any]) -> None:
        self._add_process(event, "check", evidence["check"], evidence["status"], evidence)

    def _add_process(self, event: Event, kind: str, title: str, status: str, facts: dict[str, Any]) -> None:
        """Add the span of a process, whose event was recorded when it ended."""
        figures = {name: facts.get(name) for name in ("duration_s", "cpu_s", "peak_memory_bytes")}
        span = self._add(event, kind, title, status=status, **figures)
        # The base is checked beside whatever else goes on.
        if title.startswith("base-"):
            span.depth = 0
        span.at = rfc3339(_seconds(event.time) - (span.duration_s or 0))

    def _begin(self, key: str, event: Event, kind: str, title: str) -> Span:
        self._open[key] = self._add(event, kind, title, status="running")
        return self._open[key]

    def _end(self, key: str, event: Event, status: str, duration_s: float | None = None) -> Span | None:
        span = self._open.pop(key, None)
        if span is None:
            return None
        span.status = status
        if duration_s is None:
            duration_s = round(_seconds(event.time) - _seconds(span.at), 3)
        span.duration_s = duration_s
        return span

    def _interrupt(self, event: Event) -> None:
        # A cancelled turn is recorded just after the change of state that ended it.
        ended = ("phase ",) if event.type == "run.state_changed" else ("phase ", "turn ")
        for key in [key for key in self._open if key.startswith(ended)]:
            self._end(key, event, "interrupted")


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()
