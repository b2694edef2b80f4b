"""The kinds of phase, and the traits by which the planner and the engine tell them apart.

Other code asks for a trait, and does not compare a kind's name. "A kind of phase" in docs/architecture.md says how to
add one.
"""

from dataclasses import dataclass
from typing import Literal

from harnessd.workflow.artifact_kinds import AUDIT, CRITERIA, INTENT, PULL_REQUEST

# What `kind` may be in a workflow's file.
KindName = Literal["agent", "checks", "review", "audit", "pull-request", "qa", "production", "learn"]
# What a person is asked for: to let the run go on, to let it publish, or to say that it has passed QA.
ApprovalKind = Literal["gate", "publication", "qa"]
# An `agent` phase with `read_only = true` has traits of its own, and is recorded under this name.
READING = "reading"

_TURN_KEYS = ("prompt", "inputs", "agent", "model", "max_cost_usd", "max_tokens")
_REPAIR_KEYS = ("repair", "retries", "max_time")
_AGENT_KEYS = (*_TURN_KEYS, "read_only", "outputs", "schema", "gates", "retries", "max_time")


@dataclass(frozen=True, kw_only=True)
class PhaseTraits:
    """How the phases of one kind behave."""

    # The keys that such a phase may have in a workflow's file, besides `kind` and `needs`.
    keys: tuple[str, ...] = ()
    # An agent takes a turn. That spends tokens, and what it did outlasts a revision of the contract.
    is_agent_turn: bool = False
    # It may change the worktree, and so voids the proof.
    changes_work: bool = False
    # It runs the contract's checks on the work. A workflow's last such phase is its proof.
    runs_checks: bool = False
    # It weighs the findings of its lenses, each of which becomes a read-only agent phase.
    has_lenses: bool = False
    # It judges the run by its criteria, and so must come after the proof.
    audits_criteria: bool = False
    # It comes at the end of a workflow, at most once, in the order of this table.
    is_closing: bool = False
    # It has a function in `phase_kinds` of app/features.py. False if a decision, or the run's end, is all it takes.
    is_performed: bool = True
    # It starts only once the work is merged and accepted, and spends none of the run's time.
    needs_acceptance: bool = False
    # It keeps the run's decisions as memories, when the run completes.
    keeps_decisions: bool = False
    # The artifact that it always makes, and those whose change always voids it.
    output: str | None = None
    implied_inputs: tuple[str, ...] = ()
    # What its gate asks of a person. The text may use {name}, {tree}, {commit} and {artifacts}.
    approval: ApprovalKind = "gate"
    approval_subject: str = "Go on from {name}{artifacts}"

    @property
    def only_reads(self) -> bool:
        return self.is_agent_turn and not self.changes_work

    @property
    def publishes(self) -> bool:
        return self.approval == "publication"

    @property
    def is_qa(self) -> bool:
        return self.approval == "qa"


TRAITS: dict[str, PhaseTraits] = {
    "agent": PhaseTraits(keys=_AGENT_KEYS, is_agent_turn=True, changes_work=True),
    READING: PhaseTraits(keys=_AGENT_KEYS, is_agent_turn=True),
    "checks": PhaseTraits(keys=(*_REPAIR_KEYS, "gates"), runs_checks=True),
    "review": PhaseTraits(
        keys=(*_TURN_KEYS, *_REPAIR_KEYS, "lenses", "gates", "second_reader"), has_lenses=True
    ),
    "audit": PhaseTraits(
        keys=(*_REPAIR_KEYS, "gates"), audits_criteria=True, output=AUDIT, implied_inputs=(CRITERIA,)
    ),
    "pull-request": PhaseTraits(
        keys=_REPAIR_KEYS,
        is_closing=True,
        output=PULL_REQUEST,
        implied_inputs=(INTENT,),
        approval="publication",
        approval_subject="Push the tree {tree}, and publish its pull request",
    ),
    "qa": PhaseTraits(
        is_closing=True, is_performed=False, approval="qa", approval_subject="The tree {tree} has passed QA"
    ),
    "production": PhaseTraits(
        keys=(*_REPAIR_KEYS, "gates"),
        is_closing=True,
        needs_acceptance=True,
        approval_subject="The commit {commit} works in production",
    ),
    "learn": PhaseTraits(is_closing=True, is_performed=False, keeps_decisions=True),
}
CLOSING_KINDS = [name for name, traits in TRAITS.items() if traits.is_closing]
