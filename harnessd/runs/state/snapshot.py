"""A run as it was read from the database, and what follows from that. Pure; `records` has the SQL."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, structs

from harness_protocol.artifacts import Envelope
from harness_protocol.candidates import Candidacy
from harness_protocol.remotes import PullRequest
from harness_protocol.runs import RunState
from harnessd.config.values import seconds
from harnessd.git.repository import Checkout
from harnessd.workflow import planner, states
from harnessd.workflow.artifact_kinds import PULL_REQUEST
from harnessd.workflow.budgets import Budgets
from harnessd.workflow.conclusions import Conclusion
from harnessd.workflow.contract import Contract
from harnessd.workflow.definition import Workflow
from harnessd.workflow.progress import PhaseRecord, UpdateMark, WorkflowProgress

_MAX_TITLE_CHARS = 200

# Why a run may not begin. Only the first ends without a person.
Hold = Literal["parents", "stopped_parent", "quota", "budget"]


class RunRecord(Struct, kw_only=True):
    """A row of the `runs` table, with the few facts from other tables that every reader of a run needs."""

    id: str
    git_dir: str  # git's common directory
    root: str  # the user's checkout
    target: str | None  # the branch on which it is to land
    base: str
    base_tree: str
    base_parent: str | None  # set if `base` is a commit of ours, which holds the user's uncommitted changes
    base_evidence: str  # JSON
    changed_paths: str  # JSON
    head: str  # the last commit of its work that was saved
    tree: str
    contract_hash: str
    state: RunState
    resume_state: RunState | None
    reason: str | None
    hint: str | None
    # A person has asked for the checks, and this says what follows if they fail.
    recheck: Literal["then_repair", "then_pause"] | None
    takeover_tree: str | None  # the work as it was when a person took over
    retry_of: str | None
    landing: str | None  # JSON: a merge that has been decided on, and may not be finished
    merged_commit: str | None
    merged_tree: str | None
    worktree_removed: bool
    created_at: str
    updated_at: str
    resumes_at: float | None = None  # when it goes on by itself, after a limit
    is_attached: bool = False  # an interactive agent works on it, in the user's own checkout
    agent_pid: int | None = None  # that agent
    holds: int = 0  # how often that agent has been kept from stopping
    issue: str | None = None
    merged_head: str | None = None  # the run's own commit whose work `merged_commit` holds
    # No person is behind it: it is not listed, asks nothing, notifies nobody and leaves no memory.
    is_trial: bool = False
    branch_name: str | None = None
    # The contract's `copy` and `withheld`, which whatever stores the run's files must know.
    copy_json: str | None = None
    withheld_json: str | None = None
    # From `pull_requests`, which only `delivery/` writes.
    pull: str | None = None
    is_publishing: bool = False
    # From `merge_queue`. None if the run is not in it.
    queue_status: str | None = None
    # From `queue`, the table of `run_queue.py`.
    has_begun: bool = True
    hold: Hold | None = None
    held_by: str | None = None
    hold_reason: str | None = None
    hold_hint: str | None = None
    awaits_parents: bool = False  # it has begun, and a parent is at work again
    has_follow_job: bool = False  # a parent has changed, and its new base is being worked out
    batch: str | None = None
    # Set for one of several runs for one task. `candidates.py` explains the values.
    candidacy: Candidacy | None = None

    @property
    def is_following(self) -> bool:
        """Whether it is about to take in newer work of its parents, with no word from a person."""
        return self.awaits_parents or self.has_follow_job

    @property
    def is_held(self) -> bool:
        """Whether it has not begun, and will not until a person does something."""
        return self.is_driven and self.hold not in (None, "parents")

    @property
    def is_driven(self) -> bool:
        """Whether the engine has work to do on it."""
        return states.is_driven(self.state, is_attached=self.is_attached)

    @property
    def is_working(self) -> bool:
        """Whether it goes on without a person. A candidate that has stopped still has its ranking to come."""
        if self.candidacy == "competing" and self.state not in (RunState.CANCELLED, RunState.COMPLETE):
            return True
        return self.has_work_of_its_own

    @property
    def has_lost(self) -> bool:
        """Whether it is a candidate that another has been put before."""
        return self.candidacy in ("passed_over", "discarded")

    @property
    def is_sidelined(self) -> bool:
        """Whether it is a candidate that does not stand for its group, and so neither lands nor asks for attention."""
        return self.candidacy == "competing" or self.has_lost

    @property
    def has_work_of_its_own(self) -> bool:
        """Whether it would go on without a person, were it no candidate."""
        if self.state == RunState.READY_FOR_QA:
            return self.is_publishing or self.is_following or self.queue_status == "queued"
        return (self.is_driven and not self.is_held) or self.resumes_at is not None

    @property
    def pull_request(self) -> PullRequest | None:
        return msgspec.json.decode(self.pull, type=PullRequest) if self.pull else None

    @property
    def branch(self) -> str:
        return self.branch_name or f"harness/{self.id}"

    @property
    def copied(self) -> list[str]:
        """The contract's `copy`."""
        return msgspec.json.decode(self.copy_json or "[]", type=list[str])

    @property
    def outside_git(self) -> list[str]:
        """As in `ProjectConfig`."""
        return self.copied + msgspec.json.decode(self.withheld_json or "[]", type=list[str])

    @property
    def files(self) -> list[str]:
        """The first thousand paths that its saved work changes."""
        return msgspec.json.decode(self.changed_paths, type=list[str])

    @property
    def checkout(self) -> Checkout:
        return Checkout(Path(self.root), Path(self.git_dir))


class UpdateRecord(Struct, kw_only=True):
    """A row of the `updates` table: the request that `onto` be merged into a run's work, and what came of it."""

    id: int
    onto: str
    reason: str
    status: Literal["requested", "made"]
    # These four are set just before the worktree is changed.
    old_base: str | None
    old_head: str | None
    new_base: str | None
    merged: str | None  # the commit that joins the two, with any conflict markers
    conflicts: str  # JSON
    after_phase: int
    counted_after: int
    was_proved: bool
    resolution: str | None  # JSON
    since: str | None = None  # stands for the run's base in deciding what is carried over

    @property
    def conflicted_paths(self) -> list[str]:
        paths: list[str] = json.loads(self.conflicts)
        return paths

    @property
    def mark(self) -> UpdateMark:
        return UpdateMark(self.after_phase, bool(self.conflicted_paths), self.was_proved, self.counted_after)


@dataclass(frozen=True)
class RunSnapshot:
    """All that is needed to decide about a run, read from the database at one moment."""

    run: RunRecord
    contract: Contract
    history: list[PhaseRecord]
    # The latest revision of each artifact.
    artifacts: dict[str, Envelope]
    # Whether a person approved or rejected, by the digest of the gate.
    decisions: dict[str, bool]
    has_questions: bool
    # Oldest first.
    updates: Sequence[UpdateRecord] = ()

    @property
    def requested_update(self) -> UpdateRecord | None:
        return next((update for update in self.updates if update.status == "requested"), None)

    @property
    def last_update(self) -> UpdateRecord | None:
        """The latest update that has changed the work."""
        return next((update for update in reversed(self.updates) if update.status == "made"), None)

    @cached_property
    def workflow(self) -> Workflow:
        """The contract's workflow, with a `pull-request` phase if the run has been proposed by hand."""
        if PULL_REQUEST in self.artifacts or self.run.pull:
            return self.contract.workflow.with_pull_request()
        return self.contract.workflow

    @cached_property
    def progress(self) -> WorkflowProgress:
        return WorkflowProgress(
            workflow=self.workflow,
            history=self.history,
            contract_hash=self.run.contract_hash,
            artifacts=self.artifacts,
            decisions=self.decisions,
            has_questions=self.has_questions,
            is_merged=bool(self.run.merged_commit),
            update=self.last_update.mark if self.last_update else None,
        )

    def with_pull_request(self) -> "RunSnapshot":
        """The snapshot as it will be once the run has a draft of a pull request."""
        workflow = self.workflow.with_pull_request()
        return replace(self, contract=structs.replace(self.contract, workflow=workflow))

    def next_step(self) -> planner.Step:
        is_accepted = RunState.PRODUCTION_VALIDATING in (self.run.state, self.run.resume_state)
        return planner.next_step(
            self.progress, self.budgets, recheck=self.run.recheck is not None, is_accepted=is_accepted
        )

    @property
    def budgets(self) -> Budgets:
        config = self.contract.config
        self_funded = [
            name
            for name, phase in self.workflow.phases.items()
            if phase.repair and phase.retries is not None and not self.workflow.phase(phase.repair).read_only
        ]
        return Budgets(
            attempts=config.max_attempts,
            time_s=seconds(config.max_time),
            cost_usd=config.max_cost_usd,
            fresh_after=self.contract.instructed_after,
            tokens=config.max_tokens,
            self_funded=self_funded,
            resolutions=config.max_resolutions,
            time_fresh_after=max(
                (update.after_phase for update in self.updates if update.was_proved), default=0
            ),
        )

    @property
    def max_attempts(self) -> int:
        """The N of "attempt 2 of N"."""
        return max([self.budgets.last_attempt(self.history), *(record.attempt for record in self.history)])

    @property
    def passed_tree(self) -> str | None:
        return self.progress.passed_tree

    def candidate_agents(self, phase: str) -> tuple[list[str], list[PhaseRecord]]:
        """The agents that may take a phase, in order, and the earlier turns that were offered to the same agents."""
        first = self.contract.agent_for(phase).agent
        turns = [
            record
            for record in self.history
            if record.agent and self.contract.agent_for(record.name).agent == first
        ]
        return list(dict.fromkeys([first, *self.contract.config.fallback])), turns

    @property
    def agent(self) -> str:
        """The latest agent to have had a conversation, or else the contract's."""
        for record in reversed(self.history):
            if record.session and record.agent and record.agent in self.contract.config.agents:
                return record.agent
        return self.contract.config.agent

    def session(self, agent: str) -> str | None:
        """The id of an agent's latest conversation, unless harness.toml has since given the agent another host."""
        prefix = f"{self.contract.config.agents[agent].host}:"
        for record in reversed(self.history):
            if record.session and record.agent == agent:
                return record.session.removeprefix(prefix) if record.session.startswith(prefix) else None
        return None

    @property
    def last_finished(self) -> PhaseRecord | None:
        """The latest finished attempt of any phase."""
        return next(iter(self._finished_newest_first), None)

    @property
    def last_turn(self) -> PhaseRecord | None:
        """The latest finished turn that could change the work."""
        return next((record for record in self._finished_newest_first if record.traits.changes_work), None)

    @property
    def declining_turn(self) -> PhaseRecord | None:
        return self.progress.declining_turn(self.contract.instructed_after)

    @property
    def last_answer(self) -> Conclusion | None:
        """What the agent said when it last worked, or when it declined to."""
        answered = [
            record
            for record in self.history
            if self._does_the_task(record) and (record.answer or record.output)
        ]
        turn = self.declining_turn or next(reversed(answered), None)
        return turn.conclusion if turn else None

    @property
    def last_titled(self) -> Conclusion | None:
        """The latest account of the work that has a title."""
        for record in self._finished_newest_first:
            if self._does_the_task(record):
                conclusion = record.conclusion
                if conclusion.title and conclusion.outcome == "done":
                    return conclusion
        return None

    @property
    def title(self) -> str:
        """The change's name: the one that it was given, the agent's, or else the first line of the task."""
        if self.contract.choices.title:
            return self.contract.choices.title
        titled = self.last_titled
        if titled and titled.title:
            return titled.title
        return self.contract.task.strip().partition("\n")[0].strip()[:_MAX_TITLE_CHARS]

    @property
    def last_verdict(self) -> PhaseRecord | None:
        """The latest finished run of the checks."""
        return next((record for record in self._finished_newest_first if record.traits.runs_checks), None)

    def _does_the_task(self, record: PhaseRecord) -> bool:
        """Whether a turn is work on the task itself. What is said of a resolution does not describe the change."""
        return record.traits.changes_work and record.name != self.workflow.resolver

    @property
    def _finished_newest_first(self) -> list[PhaseRecord]:
        return [record for record in reversed(self.history) if record.is_finished]
