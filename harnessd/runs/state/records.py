"""Runs, their contracts and their phases, as the database holds them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs

from harness_protocol.artifacts import Envelope
from harness_protocol.events import digest
from harness_protocol.remotes import PullRequest
from harness_protocol.runs import RunState
from harnessd.config.values import seconds
from harnessd.git.repository import Checkout
from harnessd.store import events
from harnessd.store.event_types import EventType
from harnessd.store.transaction import Reader, Transaction, Verbatim
from harnessd.workflow import planner, states
from harnessd.workflow.artifact_kinds import ANSWERS, PULL_REQUEST, QUESTIONS
from harnessd.workflow.budgets import Budgets
from harnessd.workflow.contract import Contract
from harnessd.workflow.definition import Workflow
from harnessd.workflow.progress import PhaseRecord, WorkflowProgress

# A repository, and those of its project that a fresh clone has replaced. Their runs must not drop out of sight.
_WITH_PREDECESSORS = """SELECT ?2 UNION SELECT theirs.git_dir FROM project_folders own
    JOIN project_folders theirs USING (project) WHERE own.git_dir = ?2 AND theirs.replaced_at IS NOT NULL"""


class RunRecord(Struct, kw_only=True):
    """A row of `runs`. `copy_json` is its contract's `copy`, which whatever stores its files must know."""

    id: str
    project: str
    root: str
    target: str | None
    base: str
    base_tree: str
    base_parent: str | None
    base_evidence: str
    changed_paths: str
    head: str
    tree: str
    contract_hash: str
    state: RunState
    resume_state: RunState | None
    reason: str | None
    hint: str | None
    recheck: Literal["then_repair", "then_pause"] | None
    takeover_tree: str | None
    retry_of: str | None
    landing: str | None
    merged_commit: str | None
    merged_tree: str | None
    worktree_removed: bool
    created_at: str
    updated_at: str
    resumes_at: float | None = None
    is_attached: bool = False
    agent_pid: int | None = None
    holds: int = 0
    issue: str | None = None
    pull: str | None = None
    is_publishing: bool = False
    merged_head: str | None = None
    item: str | None = None
    eval: str | None = None
    branch_name: str | None = None
    copy_json: str | None = None

    @property
    def is_driven(self) -> bool:
        return states.is_driven(self.state, is_attached=self.is_attached)

    @property
    def is_working(self) -> bool:
        """Whether it goes on without a person."""
        is_publishing = self.is_publishing and self.state == RunState.READY_FOR_QA
        return self.is_driven or self.resumes_at is not None or is_publishing

    @property
    def pull_request(self) -> PullRequest | None:
        return msgspec.json.decode(self.pull, type=PullRequest) if self.pull else None

    @property
    def branch(self) -> str:
        return self.branch_name or f"harness/{self.id}"

    @property
    def copy(self) -> list[str]:
        return msgspec.json.decode(self.copy_json or "[]", type=list[str])

    @property
    def checkout(self) -> Checkout:
        return Checkout(Path(self.root), Path(self.project))


@dataclass(frozen=True)
class RunSnapshot:
    """All that the engine needs to know about a run, read at one moment."""

    run: RunRecord
    contract: Contract
    history: list[PhaseRecord]
    artifacts: dict[str, Envelope]
    decisions: dict[str, bool]
    has_questions: bool

    @cached_property
    def workflow(self) -> Workflow:
        workflow = self.contract.workflow
        return workflow.with_pull_request() if PULL_REQUEST in self.artifacts or self.run.pull else workflow

    @cached_property
    def progress(self) -> WorkflowProgress:
        facts = (self.artifacts, self.decisions, self.has_questions, bool(self.run.merged_commit))
        return WorkflowProgress(self.workflow, self.history, self.run.contract_hash, *facts)

    def with_pull_request(self) -> "RunSnapshot":
        """As it will be once it has a draft."""
        workflow = self.workflow.with_pull_request()
        return replace(self, contract=structs.replace(self.contract, workflow=workflow))

    def next_step(self) -> planner.Step:
        is_accepted = RunState.PRODUCTION_VALIDATING in (self.run.state, self.run.resume_state)
        return planner.next_step(
            self.progress, self.budgets, recheck=self.run.recheck is not None, is_accepted=is_accepted
        )

    @property
    def budgets(self) -> Budgets:
        config, workflow = self.contract.config, self.workflow
        return Budgets(
            config.max_attempts,
            seconds(config.max_time),
            config.max_cost_usd,
            self.contract.instructed_after,
            config.max_tokens,
            [
                name
                for name, phase in workflow.phases.items()
                if phase.repair and phase.retries is not None and not workflow.phase(phase.repair).read_only
            ],
        )

    @property
    def max_attempts(self) -> int:
        return max([self.budgets.last_attempt(self.history), *(record.attempt for record in self.history)])

    @property
    def passed_tree(self) -> str | None:
        return self.progress.passed_tree

    def roster(self, phase: str) -> tuple[list[str], list[PhaseRecord]]:
        """The agents that may take a phase, in order, and the turns in which they could have."""
        first = self.contract.casting(phase).agent
        turns = [r for r in self.history if r.agent and self.contract.casting(r.name).agent == first]
        return list(dict.fromkeys([first, *self.contract.config.fallback])), turns

    @property
    def agent(self) -> str:
        """The latest to have had a conversation."""
        known = self.contract.config.agents
        spoken = (
            record.agent for record in reversed(self.history) if record.session and record.agent in known
        )
        return next(spoken, None) or self.contract.config.agent

    def session(self, agent: str) -> str | None:
        """A session is its host's own, and harness.toml may since have given the agent another."""
        mark = f"{self.contract.config.agents[agent].host}:"
        latest = next((r.session for r in reversed(self.history) if r.session and r.agent == agent), "")
        return latest.removeprefix(mark) if latest.startswith(mark) else None

    def last_finished(self, kind: str | None = None) -> PhaseRecord | None:
        return next((r for r in reversed(self.history) if r.is_finished and kind in (None, r.kind)), None)


def get(db: Reader, run_id: str) -> RunRecord:
    copy = "SELECT json_extract(body, '$.config.copy') FROM contracts WHERE hash = contract_hash"
    [run] = db.records(RunRecord, f"SELECT *, ({copy}) AS copy_json FROM runs WHERE id = ?", run_id)
    return run


def load(db: Reader, run_id: str) -> RunSnapshot:
    run = get(db, run_id)
    body = db.value("SELECT body FROM contracts WHERE hash = ?", run.contract_hash)
    history = db.records(PhaseRecord, "SELECT * FROM phases WHERE run = ? ORDER BY id", run_id)
    sql = "SELECT envelope, max(revision) FROM artifacts WHERE run = ? GROUP BY name ORDER BY id"
    heads = {e.name: e for row in db.rows(sql, run_id) for e in [msgspec.json.decode(row[0], type=Envelope)]}
    sql = """SELECT digest, status = 'approved' FROM approvals
        WHERE run = ? AND subject IS NOT NULL AND status != 'pending' ORDER BY decided_at, number"""
    decisions = {row[0]: bool(row[1]) for row in db.rows(sql, run_id)}
    sql = "SELECT total(json_array_length(content, '$.data')) FROM artifacts WHERE run = ? AND name = ?"
    has_questions = QUESTIONS in heads and db.value(sql, run_id, QUESTIONS) > db.value(sql, run_id, ANSWERS)
    return RunSnapshot(
        run, msgspec.json.decode(body, type=Contract), history, heads, decisions, has_questions
    )


def ids(
    db: Reader, among: Iterable[RunState] = RunState, project: Path | None = None, limit: int = -1
) -> list[str]:
    """Newest first. An eval's runs are not among a project's own."""
    of_project = f"project IN ({_WITH_PREDECESSORS}) AND eval IS NULL" if project else "?2 IS NULL"
    sql = f"""SELECT id FROM runs WHERE state IN (SELECT value FROM json_each(?1))
        AND {of_project} ORDER BY number DESC LIMIT ?3"""
    return [row["id"] for row in db.rows(sql, msgspec.json.encode(list(among)).decode(), project, limit)]


def on_branch(db: Reader, project: str, branch: str | None) -> RunRecord | None:
    """The project's run whose branch this is."""
    sql = "SELECT id FROM runs WHERE project = ? AND coalesce(branch_name, 'harness/' || id) = ?"
    run_id = db.value(sql, Path(project), branch)
    return get(db, run_id) if run_id else None


def ids_with_prefix(db: Reader, prefix: str, limit: int) -> list[str]:
    sql = "SELECT id FROM runs WHERE id >= ?1 AND id < ?1 || '~' ORDER BY number DESC LIMIT ?2"
    return [row["id"] for row in db.rows(sql, prefix, limit)]


def count_by_state(db: Reader) -> dict[RunState, int]:
    return {
        RunState(state): count for state, count in db.rows("SELECT state, count(*) FROM runs GROUP BY state")
    }


def store_contract(db: Transaction, contract: Contract) -> str:
    contract_hash = digest(contract)
    # Not sorted, so that checks keep the order in which they were written.
    body = Verbatim(msgspec.json.encode(contract).decode())
    db.execute("INSERT OR IGNORE INTO contracts VALUES (?, ?)", contract_hash, body)
    return contract_hash


def update(db: Transaction, run_id: str, **columns: object) -> None:
    db.update("runs", run_id, updated_at=db.now, **columns)


def record_event(db: Transaction, run_id: str, event_type: EventType, summary: str, **payload: Any) -> None:
    [(project, head, issue)] = db.rows("SELECT project, head, issue FROM runs WHERE id = ?", run_id)
    events.append(
        db, events.Scope(run_id, Path(project), issue), event_type, head, summary=summary, **payload
    )


def record_phase(
    db: Transaction, snapshot: RunSnapshot, name: str, attempt: int | None = None, problem: str | None = None
) -> None:
    """One that took no slot: it happened elsewhere, or in this very transaction. It failed if it has a `problem`."""
    run, status = snapshot.run, "failed" if problem else "passed"
    db.insert(
        "phases",
        run=run.id,
        name=name,
        kind=snapshot.workflow.phase(name).role,
        attempt=attempt or max((record.attempt for record in snapshot.history), default=1),
        contract_hash=run.contract_hash,
        is_recheck=False,
        status=status,
        tree=snapshot.passed_tree if name in snapshot.workflow.after_proof else None,
        problem=problem,
        basis=snapshot.progress.basis(name),
        started_at=db.now,
    )
