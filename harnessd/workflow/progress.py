"""How far a run has come: which of its phases and artifacts still hold. Pure.

Nothing is marked stale when something changes. Each record says what it was based on, and staleness is worked
out here on every reading, so that no edit, crash or revision can leave a stale pass looking fresh.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Literal

import msgspec
from msgspec import Struct

from harness_protocol.artifacts import Envelope, PhaseStatus
from harness_protocol.events import digest
from harnessd.workflow import conclusions
from harnessd.workflow.artifact_kinds import ACCUMULATING, CRITERIA, PULL_REQUEST, QUESTIONS
from harnessd.workflow.conclusions import Conclusion
from harnessd.workflow.definition import REVISE, Workflow, is_lens
from harnessd.workflow.phase_kinds import TRAITS, PhaseTraits


class PhaseRecord(Struct, kw_only=True):
    """One attempt of a phase, as a row of the `phases` table holds it.

    A turn that changes the work has `passed` once it is over, since only the checks judge it. Checks that passed have
    a `problem` if the proof found something that the agent could put right.
    """

    id: int
    name: str
    kind: str  # its key in `TRAITS`: the `kind` in the workflow's file, or `reading` for a read-only agent
    attempt: int
    contract_hash: str
    status: Literal["running", "passed", "failed", "interrupted", "crashed"]
    is_recheck: bool = False  # a person asked for these checks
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
    resets_at: float | None = None  # when the limit that the turn met should end
    answer: str | None = None
    output: str | None = None
    basis: str = ""  # the digest of the artifacts that it was given

    @property
    def is_finished(self) -> bool:
        return self.status in ("passed", "failed")

    @property
    def traits(self) -> PhaseTraits:
        return TRAITS[self.kind]

    @property
    def sends_back(self) -> bool:
        """Whether these checks passed, and have a request for the agent all the same."""
        return self.traits.runs_checks and self.status == "passed" and self.problem is not None

    @property
    def conclusion(self) -> Conclusion:
        """What the agent said at the end of its turn."""
        return conclusions.read(self.answer or "", msgspec.json.decode(self.output or "null"))

    @property
    def no_change_digest(self) -> str:
        """What a person approves when they accept that this turn found nothing to change."""
        return digest(["no change", self.id])


@dataclass(frozen=True)
class UpdateMark:
    """Where in a run's history another commit was last merged into its work."""

    after_phase: int
    has_conflicts: bool
    was_proved: bool
    # The turns after this phase record count against `max_resolutions`.
    counted_after: int


@dataclass(frozen=True)
class WorkflowProgress:
    """A run's workflow beside what has happened in it, and the questions that the planner asks of the two."""

    workflow: Workflow
    history: Sequence[PhaseRecord]
    contract_hash: str
    # The latest revision of each artifact.
    artifacts: Mapping[str, Envelope] = field(default_factory=dict)
    # Whether a person approved or rejected, by the digest of the gate.
    decisions: Mapping[str, bool] = field(default_factory=dict)
    has_questions: bool = False
    is_merged: bool = False
    update: UpdateMark | None = None

    @cached_property
    def finished(self) -> list[PhaseRecord]:
        """The finished attempts that still count under the present contract."""
        return [record for record in self.history if record.is_finished and self._still_counts(record)]

    def _still_counts(self, record: PhaseRecord) -> bool:
        """An update, or a new revision of the contract, voids what was said of the work, but not the work done."""
        if record.traits.is_agent_turn:
            return True
        if self.update and record.id <= self.update.after_phase and record.tree:
            return False
        if record.contract_hash == self.contract_hash:
            return True
        is_review_of_a_plan = record.traits.has_lenses and not record.tree
        return is_review_of_a_plan and record.status == "passed"

    @cached_property
    def latest(self) -> dict[str, PhaseRecord]:
        """The latest finished attempt of each phase."""
        return {record.name: record for record in self.finished}

    @cached_property
    def passed_tree(self) -> str | None:
        """The tree on which the proof passed, if no agent has worked since."""
        proof = self.latest.get(self.workflow.proof)
        if not proof or proof.status != "passed" or proof.basis != self.basis(proof.name):
            return None
        if any(record.traits.changes_work and record.id > proof.id for record in self.finished):
            return None
        return proof.tree

    @property
    def has_untouched_conflicts(self) -> bool:
        """Whether an update has left conflicts, and neither an agent nor a person has worked on them yet."""
        if not self.update or not self.update.has_conflicts:
            return False
        return not any(
            record.id > self.update.after_phase and (record.traits.changes_work or record.is_recheck)
            for record in self.finished
        )

    @property
    def is_fitting_to_update(self) -> bool:
        """Whether the work had passed before its last update, and has since only been fitted to that."""
        if not self.update or not self.update.was_proved:
            return False
        return not any(
            record.id > self.update.after_phase
            and record.traits.changes_work
            and record.name != self.workflow.resolver
            for record in self.history
        )

    @property
    def has_resolved(self) -> bool:
        """Whether an agent has had a turn at fitting the work to its last update."""
        after_phase = self.update.after_phase if self.update else 0
        return any(
            record.id > after_phase and record.name == self.workflow.resolver for record in self.history
        )

    @property
    def resolutions_spent(self) -> int:
        counted_after = self.update.counted_after if self.update else 0
        return sum(
            record.id > counted_after and record.name == self.workflow.resolver for record in self.finished
        )

    def pass_to_send_back(self, instructed_after: int) -> PhaseRecord | None:
        """The proof's present pass, if it is the first since the latest instruction with a request for the agent."""
        proof = self.latest.get(self.workflow.proof)
        asking = (record for record in self.history if record.id > instructed_after and record.sends_back)
        if self.passed_tree and proof is next(asking, None):
            return proof
        return None

    def declining_turn(self, instructed_after: int) -> PhaseRecord | None:
        """The turn in which an agent gave up or found nothing to change, if no person has answered that yet.

        A person answers with an instruction, by having the work checked, or by accepting that nothing changes.
        """
        for record in reversed(self.history):
            if record.id <= instructed_after or not record.traits.is_agent_turn:
                return None
            if (
                record.name == self.workflow.resolver
                and self.update
                and record.id <= self.update.counted_after
            ):
                return None
            if record.is_finished and self._declines(record):
                return record
            # Turns that only read may have run side by side, so all of the last ones are heard.
            if record.traits.changes_work:
                return None
        return None

    def _declines(self, turn: PhaseRecord) -> bool:
        if is_lens(turn.name) or turn.tree:
            return False
        outcome = turn.conclusion.outcome
        if outcome != "no change":
            return outcome == "gave up"
        # The checks say whether anything was left to resolve.
        if turn.name == self.workflow.resolver:
            return False
        # Work that has passed may need no repair: the review or production that objected is then asked again.
        verdicts = [
            record.status for record in self.history if record.traits.runs_checks and record.is_finished
        ]
        if turn.name != REVISE and turn.name in self.workflow.repairs and verdicts[-1:] == ["passed"]:
            return False
        return not self.decisions.get(turn.no_change_digest)

    def basis(self, name: str) -> str:
        """The digest of the artifacts that a phase would be given now. It is empty if there are none."""
        given = {
            artifact: self.artifacts[artifact].digest
            for artifact in self.workflow.dependencies(name)
            if artifact in self.artifacts
        }
        return digest(given) if given else ""

    def staleness(self, artifact: str, tree: str | None) -> str | None:
        """Why an artifact's latest revision no longer holds if the work is `tree`, or None if it does."""
        reasons = {name: self._own_staleness(name, tree) for name in self.artifacts}
        stale = {name: reason for name, reason in reasons.items() if reason}
        while dependents := self._made_from_stale(stale):
            stale |= dependents
        return stale.get(artifact)

    def _made_from_stale(self, stale: Mapping[str, str]) -> dict[str, str]:
        return {
            name: f"`{source.name}` is stale"
            for name, envelope in self.artifacts.items()
            for source in envelope.inputs
            if name not in stale and source.name in stale
        }

    def _own_staleness(self, artifact: str, tree: str | None) -> str | None:
        """As `staleness`, but by what the artifact itself was made from, and not by what those were."""
        envelope = self.artifacts[artifact]
        if envelope.tree and envelope.contract_hash != self.contract_hash:
            return "the contract has changed"
        if envelope.tree and envelope.tree != tree:
            return "the work has changed"
        for source in envelope.inputs:
            if source.name in self.artifacts and self.artifacts[source.name].digest != source.digest:
                return f"`{source.name}` has changed"
        return None

    def _is_fresh(self, artifact: str) -> bool:
        return artifact in self.artifacts and not self._own_staleness(artifact, self.passed_tree)

    def required_outputs(self, name: str) -> list[str]:
        """The outputs by which a read-only phase is done, whoever saved them."""
        return [output for output in self.workflow.phase(name).outputs if output not in ACCUMULATING]

    def saved_outputs(self, name: str) -> list[str]:
        """Those of a phase's required outputs that the run has."""
        return [output for output in self.required_outputs(name) if output in self.artifacts]

    def settled_by_the_user(self, name: str) -> list[str]:
        """The outputs of a phase that a person has written, and that still hold. Its agent does not replace them."""
        if name not in self.workflow.route or self._decision(name) is False:
            return []
        return [
            output
            for output in self.saved_outputs(name)
            if output != CRITERIA
            and self.artifacts[output].phase is None
            and not self.staleness(output, self.passed_tree)
        ]

    def holds(self, record: PhaseRecord) -> bool:
        """Whether a pass or a failure is about things as they are now."""
        if record.name in self.workflow.after_proof and record.tree != self.passed_tree:
            return False
        return record.basis == self.basis(record.name)

    def is_done(self, name: str) -> bool:
        """Whether a phase is done by itself. One that it needs may yet have to be repeated, and so void it."""
        phase = self.workflow.phases[name]
        if self._is_moot(name):
            return True
        if phase.traits.is_qa:
            return self._decision(name) is True
        # A refusal to publish is no objection to the work.
        if self._decision(name) is False and not phase.traits.publishes:
            return False
        if name == self.workflow.proof:
            return self.passed_tree is not None
        if phase.read_only:
            if self.required_outputs(name):
                return all(self._is_fresh(output) for output in self.required_outputs(name))
            saved = (self.artifacts[output] for output in phase.outputs if output in self.artifacts)
            if any(envelope.phase == name for envelope in saved):
                return True
        record = self.latest.get(name)
        if record is None:
            return phase.traits.changes_work and self._is_done_by_hand
        return record.status == "passed" and self.holds(record)

    @property
    def _is_done_by_hand(self) -> bool:
        """Whether a person took the work over once it was planned, and what they did has passed."""
        planning = (record.id for record in self.history if record.traits.only_reads and not record.tree)
        last_planning = max(planning, default=0)
        return any(
            record.is_recheck and record.status == "passed" and record.id > last_planning
            for record in self.history
        )

    def gate(self, name: str) -> str | None:
        """The digest of what a person must approve before the run goes past this phase, if there is any."""
        phase = self.workflow.phases[name]
        if phase.traits.publishes:
            return self.artifacts[PULL_REQUEST].digest if self._is_fresh(PULL_REQUEST) else None
        if phase.traits.is_qa:
            return self.passed_tree and digest([name, self.passed_tree, self.contract_hash])
        if "approval" not in phase.gates:
            return None
        record = self.latest.get(name)
        revisions = [self.artifacts[output].revision for output in self.saved_outputs(name)]
        return digest([name, record and record.id, revisions])

    def _decision(self, name: str) -> bool | None:
        """Whether a person approved the phase's gate as it is now. None if nobody has decided."""
        return self.decisions.get(self.gate(name) or "")

    def is_gated(self, name: str) -> bool:
        """Whether the phase has a gate that waits for a person."""
        return bool(self.gate(name)) and self._decision(name) is None and not self._is_moot(name)

    def _is_moot(self, name: str) -> bool:
        """Work that is merged already needs no pull request, and checks that a person asked for no second reader."""
        phase = self.workflow.phases[name]
        if not phase.second_reader:
            return self.is_merged and phase.traits.publishes
        proof = self.latest.get(self.workflow.proof)
        if proof and proof.is_recheck:
            return True
        record = self.latest.get(name)
        gave_no_verdict = record is not None and record.status == "failed" and self.holds(record)
        return is_lens(name) and gave_no_verdict

    @property
    def judged(self) -> Literal["passed", "failed"] | None:
        """The second reader's verdict on the tree that passed, if it gave one."""
        names = [name for name in self.workflow.route if self.workflow.phases[name].second_reader]
        held = {
            name: self.latest[name] for name in names if name in self.latest and self.holds(self.latest[name])
        }
        if any(record.status == "failed" and not is_lens(name) for name, record in held.items()):
            return "failed"
        if names and all(name in held and held[name].status == "passed" for name in names):
            return "passed"
        return None

    def failure(self, name: str) -> PhaseRecord | None:
        """The phase's latest attempt, if it failed and still awaits its repair."""
        record = self.latest.get(name)
        if not record or record.status != "failed" or not self.holds(record) or self._is_moot(name):
            return None
        repair = self.workflow.phases[name].repair
        for later in self.finished:
            # Only a person has the same tree checked again, and so asks for a second look at what followed.
            is_an_answer = later.traits.changes_work or later.name == repair or later.is_recheck
            if later.id > record.id and later.status == "passed" and is_an_answer:
                return None
        return record

    def is_last_try(self, name: str) -> bool:
        """Whether a phase has used up its retries.

        A turn that is cut short ends a row of failures, so `resume` brings a fresh allowance.
        """
        newest_first = (
            record
            for record in reversed(self.history)
            if record.name == name and record.status not in ("crashed", "running")
        )
        failures_in_a_row = len(list(takewhile(lambda record: record.status == "failed", newest_first)))
        return failures_in_a_row >= (self.workflow.phase(name).retries or 0)

    def statuses(self) -> list[PhaseStatus]:
        """Where each phase of the route stands, as clients see it."""
        statuses: dict[str, PhaseStatus] = {}
        for name in self.workflow.route:
            phase = self.workflow.phases[name]
            missing = [needed for needed in phase.needs if statuses[needed].status != "done"]
            status, reason = self._status(name, has_missing_needs=bool(missing))
            statuses[name] = PhaseStatus(
                phase=name,
                kind=phase.kind,
                status=status,
                outputs=phase.outputs,
                missing=missing,
                reason=reason,
                is_second_reader=phase.second_reader,
            )
        return list(statuses.values())

    def _status(self, name: str, *, has_missing_needs: bool) -> tuple[str, str | None]:
        """A phase's status, and the reason for it."""
        own_statuses = {record.status for record in self.history if record.name == name}
        if "running" in own_statuses:
            return "running", None
        if self.is_done(name) and not has_missing_needs:
            is_asking = self.has_questions and QUESTIONS in self.workflow.phases[name].outputs
            return ("gated" if self.is_gated(name) or is_asking else "done"), None
        record = self.latest.get(name)
        if record and record.status == "failed":
            return "failed", record.problem
        for output in self.saved_outputs(name):
            reason = self.staleness(output, self.passed_tree)
            if reason:
                return "stale", reason
        if "passed" in own_statuses:
            return "stale", None
        return ("waiting" if has_missing_needs else "ready"), None
