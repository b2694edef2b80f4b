"""Every type of event. The names are public: protocol/README.md gives the payload of each."""

from typing import Literal, get_args

EventType = Literal[
    "agent.handed_off", "agent.held",
    "approval.approved", "approval.rejected", "approval.requested",
    "artifact.saved",
    "base.checked", "base.moved",
    "branch.pushed",
    "check.finished",
    "checks.distrusted", "checks.queued", "checks.trusted",
    "child.finished",
    "context.built",
    "contract.revised",
    "delivery.delayed", "delivery.warning",
    "eval.finished", "eval.started",
    "issue.moved",
    "item.finished",
    "job.quarantined",
    "mcp.called",
    "memory.learned", "memory.used",
    "merge.abandoned", "merge.intended",
    "notification.failed",
    "phase.finished", "phase.started",
    "policy.changed",
    "proposal.changed",
    "pull.changed",
    "review.finished",
    "run.created", "run.dismissed", "run.queued", "run.recovered", "run.state_changed", "run.taken_over",
    "setup.failed", "teardown.failed",
    "tests.replayed", "tests.tried",
    "tool.allowed", "tool.denied", "tool.finished",
    "turn.finished", "turn.started",
    "value.erased",
    "work.kept", "work.refused", "work.saved", "work.unchanged",
    "worktree.removed",
]  # fmt: skip
EVENT_TYPES: list[str] = list(get_args(EventType))
