"""How far a run has come: which phases and artifacts still hold. It is pure, and worked out on reading."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from harness_protocol.artifacts import Envelope, PhaseStatus
from harness_protocol.events import digest
from harnessd.workflow.artifact_kinds import ACCUMULATING, CRITERIA, PULL_REQUEST
from harnessd.workflow.definition import Workflow


class PhaseRecord(Struct, kw_only=True):
    """One attempt of a phase. A worker's turn has `passed` once it is over, since only checks judge it.

    `kind` is the phase's role, and `basis` stands for the artifacts that it was given.
    """

    id: int
    name: str
    kind: str
    attempt: int
    contract_hash: str
    status: Literal["running", "passed", "failed", "interrupted", "crashed"]
    is_recheck: bool = False
    tree: str | None = None
    problem: str | None = None
    duration_s: float = 0.0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cached_tokens: int | None = None
    started_at: str = ""
    session: str | None = None
    agent: str | None = None
    failure: str | None = None
    resets_at: float | None = None
    answer: str | None = None
    output: str | None = None
    basis: str = ""

    @property
    def is_finished(self) -> bool:
        return self.status in ("passed", "failed")


@dataclass(frozen=True)
class WorkflowProgress:
    """`artifacts` holds the latest revisions. `decisions` says of each gate's digest whether it was approved."""

    workflow: Workflow
    history: Sequence[PhaseRecord]
    contract_hash: str
    artifacts: Mapping[str, Envelope] = field(default_factory=dict)
    decisions: Mapping[str, bool] = field(default_factory=dict)
    has_questions: bool = False
    is_merged: bool = False

    @cached_property
    def finished(self) -> list[PhaseRecord]:
        """A new revision of the contract voids what was said of the work, but not the work that was done."""
        return [
            record
            for record in self.history
            if record.is_finished
            and (
                record.contract_hash == self.contract_hash
                or record.kind in ("agent", "reading")
                or (record.kind == "review" and record.status == "passed" and not record.tree)
            )
        ]

    @cached_property
    def latest(self) -> dict[str, PhaseRecord]:
        return {record.name: record for record in self.finished}

    @cached_property
    def passed_tree(self) -> str | None:
        """The tree on which the proof passed, if no agent has worked since."""
        proof = self.latest.get(self.workflow.proof)
        if not proof or proof.status != "passed" or proof.basis != self.basis(proof.name):
            return None
        return None if any(r.kind == "agent" and r.id > proof.id for r in self.finished) else proof.tree

    def basis(self, name: str) -> str:
        heads = self.artifacts
        given = {each: heads[each].digest for each in self.workflow.dependencies(name) if each in heads}
        return digest(given) if given else ""

    def staleness(self, artifact: str, tree: str | None) -> str | None:
        """Why the latest revision no longer holds, if the work is `tree`."""
        return self._stale(tree).get(artifact)

    def _stale(self, tree: str | None) -> dict[str, str]:
        stale = {name: why for name in self.artifacts if (why := self._own_staleness(name, tree))}
        while more := {
            name: f"`{source.name}` is stale"
            for name, head in self.artifacts.items()
            for source in head.inputs
            if name not in stale and source.name in stale
        }:
            stale |= more
        return stale

    def _own_staleness(self, artifact: str, tree: str | None) -> str | None:
        head = self.artifacts[artifact]
        if head.tree and (head.tree, head.contract_hash) != (tree, self.contract_hash):
            return f"the {'work' if head.contract_hash == self.contract_hash else 'contract'} has changed"
        changed = (
            s.name
            for s in head.inputs
            if s.name in self.artifacts and self.artifacts[s.name].digest != s.digest
        )
        return next((f"`{name}` has changed" for name in changed), None)

    def wanted(self, name: str) -> list[str]:
        """The outputs by which a read-only phase is done, whoever saved them."""
        return [output for output in self.workflow.phase(name).outputs if output not in ACCUMULATING]

    def settled_by_the_user(self, name: str) -> list[str]:
        """The outputs of a phase that a person has written, and that still hold. Its agent does not replace them."""
        if name not in self.workflow.route or self.decisions.get(self.gate(name) or "") is False:
            return []
        heads = (
            self.artifacts[each] for each in self.wanted(name) if each in self.artifacts and each != CRITERIA
        )
        return [
            head.name
            for head in heads
            if head.phase is None and not self.staleness(head.name, self.passed_tree)
        ]

    def holds(self, record: PhaseRecord) -> bool:
        """Whether a pass or a failure is about things as they are."""
        is_judge = record.name in self.workflow.judges
        return record.basis == self.basis(record.name) and (not is_judge or record.tree == self.passed_tree)

    def is_done(self, name: str) -> bool:
        """By itself: a phase that it needs may have to be repeated, and so void it."""
        phase, record, heads = self.workflow.phases[name], self.latest.get(name), self.artifacts
        if self._is_moot(name):
            return True
        if phase.kind == "qa":
            return self.decisions.get(self.gate(name) or "", False)
        if phase.kind != PULL_REQUEST and self.decisions.get(self.gate(name) or "") is False:
            return False
        if name == self.workflow.proof:
            return self.passed_tree is not None
        if phase.read_only and (wanted := self.wanted(name)):
            return all(each in heads and not self._own_staleness(each, self.passed_tree) for each in wanted)
        if phase.read_only and any(heads[each].phase == name for each in phase.outputs if each in heads):
            return True
        if phase.role == "agent" and not record:
            return self._is_done_by_hand
        return bool(record and record.status == "passed" and self.holds(record))

    @property
    def _is_done_by_hand(self) -> bool:
        """A person took the work over once it was planned, and what they did has passed."""
        planned = max((r.id for r in self.history if r.kind == "reading" and not r.tree), default=0)
        return any(r.is_recheck and r.status == "passed" and r.id > planned for r in self.history)

    def gate(self, name: str) -> str | None:
        """The digest of what a person must approve before the run goes past this phase."""
        phase, record = self.workflow.phases[name], self.latest.get(name)
        if phase.kind == PULL_REQUEST:
            draft = self.artifacts.get(PULL_REQUEST)
            return draft.digest if draft and not self._own_staleness(PULL_REQUEST, self.passed_tree) else None
        if phase.kind == "qa":
            return self.passed_tree and digest([name, self.passed_tree, self.contract_hash])
        if "approval" not in phase.gates:
            return None
        revisions = [self.artifacts[each].revision for each in self.wanted(name) if each in self.artifacts]
        return digest([name, record and record.id, revisions])

    def is_gated(self, name: str) -> bool:
        return bool(gate := self.gate(name)) and gate not in self.decisions and not self._is_moot(name)

    def _is_moot(self, name: str) -> bool:
        return self.is_merged and self.workflow.phases[name].kind == PULL_REQUEST

    def failure(self, name: str) -> PhaseRecord | None:
        """One that still awaits its repair."""
        record, repair = self.latest.get(name), self.workflow.phases[name].repair
        if not record or record.status != "failed" or not self.holds(record) or self._is_moot(name):
            return None
        # Only a person has the same tree checked again, and so asks for a second look at what followed.
        later = (r for r in self.finished if r.id > record.id and r.status == "passed")
        return None if any(r.kind == "agent" or r.name == repair or r.is_recheck for r in later) else record

    def is_last_try(self, name: str) -> bool:
        """A turn that is cut short ends a row of failures, so `resume` brings a fresh allowance."""
        tries = (
            r for r in reversed(self.history) if r.name == name and r.status not in ("crashed", "running")
        )
        return len(list(takewhile(lambda r: r.status == "failed", tries))) >= (
            self.workflow.phase(name).retries or 0
        )

    def statuses(self) -> list[PhaseStatus]:
        running = {record.name for record in self.history if record.status == "running"}
        found: dict[str, PhaseStatus] = {}
        for name in self.workflow.route:
            phase, record = self.workflow.phases[name], self.latest.get(name)
            missing = [needed for needed in phase.needs if found[needed].status != "done"]
            present = [each for each in self.wanted(name) if each in self.artifacts]
            reason = next(filter(None, (self.staleness(each, self.passed_tree) for each in present)), None)
            if name in running:
                status, reason = "running", None
            elif self.is_done(name) and not missing:
                is_asking = self.has_questions and "questions" in phase.outputs
                status, reason = "gated" if self.is_gated(name) or is_asking else "done", None
            elif record and record.status == "failed":
                status, reason = "failed", record.problem
            elif reason or any(r.name == name and r.status == "passed" for r in self.history):
                status = "stale"
            else:
                status = "waiting" if missing else "ready"
            found[name] = PhaseStatus(
                phase=name,
                kind=phase.kind,
                status=status,
                outputs=phase.outputs,
                missing=missing,
                reason=reason,
            )
        return list(found.values())
