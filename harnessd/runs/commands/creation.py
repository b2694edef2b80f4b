"""Makes a run: the part that `run`, `retry`, `attach start` and an eval's trials have in common."""

import difflib
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import CheckSummary
from harness_protocol.redaction import redact
from harness_protocol.runs import Instruction, Plan, RouteStep, RunState
from harnessd.config.project import Check, ProjectConfig
from harnessd.config.values import as_text, seconds
from harnessd.execution import environment
from harnessd.execution.verdicts import command_of
from harnessd.git.repository import Checkout, Git, Saved, printable
from harnessd.projects.quotas import over_quota
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.state import candidates, dependencies, merge_queue, records, run_queue, transitions
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.worktrees import run_branch
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Reader, Transaction, Verbatim
from harnessd.work.pools import Pool
from harnessd.workflow import states
from harnessd.workflow.contract import Choices, Contract, Ticket
from harnessd.workflow.freezing import freeze, has_pre_commit
from harnessd.workflow.states import Trigger
from harnessd.workspace.agents import Agent
from harnessd.workspace.client_env import ClientEnv, client_env_for

_MAX_NAMED_PATHS = 1000


@dataclass(frozen=True)
class RunRequest:
    """What a new run is asked to do. The texts are as they were typed, and so may hold secrets."""

    task: str
    choices: Choices
    env: Mapping[str, str]
    detach: bool
    instructions: Sequence[Instruction] = ()
    ticket: Ticket | None = None
    # Called with the run's id, inside the transaction that makes it.
    on_creation: Callable[[Transaction, str], None] | None = None
    land: bool = False
    # The ids of the runs that it comes after.
    after: Sequence[str] = ()
    goes_first: bool = False


@dataclass(frozen=True)
class StartPoint:
    """Where in its repository a run starts."""

    checkout: Checkout
    target: str | None
    base: Saved
    # It differs from `base` only for a retry.
    head: Saved
    # Set if `base` is a commit of ours, which holds the user's uncommitted changes.
    base_parent: str | None = None
    uncommitted: Sequence[str] = ()
    retry_of: str | None = None
    is_attached: bool = False
    # A person has named the base, so it does not become the target's tip while the run waits.
    is_base_named: bool = False
    after: Sequence[str] = ()


class NewRun(Struct):
    """The plan of a run, and its id unless it was a dry run."""

    plan: Plan
    run_id: str | None


@dataclass(frozen=True)
class RunCreator:
    """Freezes contracts, and records new runs. The engine starts each when its turn comes."""

    store: Store
    catalogs: Catalogs
    worktrees: Worktrees
    run_envs: RunEnvs
    agents: Mapping[str, Agent]
    interactive: Pool
    slots: Pool
    max_worktrees: int

    def freeze(self, request: RunRequest, root: Path, cwd: str | None = None) -> Contract:
        """The contract for a request. Does blocking I/O.

        `cwd` is where a new run was asked for, which decides its project in a repository that has several.
        """
        catalog = self.catalogs.of(root, cwd)
        contract = freeze(request.task, catalog, request.choices, environment.for_run(request.env, root))
        contract.has_pre_commit = has_pre_commit(
            contract.config, self.worktrees.git_runner.at(root, request.env)
        )
        contract.ticket = request.ticket
        contract.instructions = [
            structs.replace(instruction, text=redact(instruction.text))
            for instruction in request.instructions
        ]
        return contract

    async def plan(self, start: StartPoint, contract: Contract) -> Plan:
        return _plan(contract, start, await self.interactive.run(lambda: self._warnings(contract.config)))

    async def create(
        self, commit: Commit, start: StartPoint, contract: Contract, request: RunRequest
    ) -> NewRun:
        """Record a run or, in the mode `dry-run`, only plan it."""
        plan = await self.plan(start, contract)
        if contract.config.mode == "dry-run":
            return NewRun(plan, None)
        self.slots.require_room()
        client_env = await self.interactive.run(lambda: client_env_of(start, request))
        [run_id] = await self.interactive.run(lambda: self.unused_ids(1))
        project_git = self.worktrees.git_runner.at(start.checkout.git_dir, request.env)
        [branch_name] = await self.interactive.run(lambda: run_branch.names_for(project_git, [run_id]))

        def create_run(db: Transaction) -> NewRun:
            self.require_admissible(db, start, contract)
            record_run(db, run_id, branch_name, start, contract, plan, request)
            return NewRun(plan, run_id)

        async with self.run_envs.saving(run_id, client_env):
            return await commit(create_run)

    def unused_ids(self, count: int) -> list[str]:
        """Does blocking I/O."""
        run_ids: set[str] = set()
        while len(run_ids) < count:
            run_id = secrets.token_hex(4)
            if not self.worktrees.folders.logs(run_id).parent.exists():
                run_ids.add(run_id)
        return list(run_ids)

    def require_admissible(self, db: Reader, start: StartPoint, contract: Contract, count: int = 1) -> None:
        """An issue has one live run, and a project only so many worktrees. `count` runs are to be made."""
        if contract.ticket:
            issue = contract.ticket.issue.key
            for run_id in records.ids_of_issue(db, issue):
                other = records.get(db, run_id)
                if other.state not in states.FINAL and not other.has_lost:
                    message = f"{issue} has a live run already: {run_id}, which is {other.state}."
                    fix = f"See it with `hctl show {run_id}`, or end it with `hctl cancel {run_id}`."
                    raise HarnessError(ErrorCode.CONFLICT, message, fix)
        if start.is_attached:
            return
        require_room_in_queue(db, count)
        if (
            not start.after
            and records.count_worktrees(db, start.checkout.git_dir) + count > self.max_worktrees
        ):
            fix = "merge or cancel some runs, and run `hctl gc`"
            raise over_quota("worktrees", "worktrees", self.max_worktrees, fix)

    def _warnings(self, config: ProjectConfig) -> list[str]:
        """Settings that will not do what they seem to. Does blocking I/O."""
        warnings = []
        known = [name.lower() for name in (*self.agents, *config.agents)]
        for name in (*self.catalogs.settings_file.current().policy.agents, *config.policy.agents):
            close = difflib.get_close_matches(name.lower(), known, 1, 0.8)
            if close and name.lower() not in known:
                warnings.append(
                    f"The rules under [policy.agents.{name}] apply to no agent here. Did you mean {close[0]}?"
                )
        for name, definition in config.agents.items():
            abilities = self.agents[definition.host].abilities
            if config.max_cost_usd and abilities.cost == "no":
                warnings.append(f"{name} does not report cost, so max_cost_usd cannot stop it")
            if config.max_tokens and not abilities.tokens:
                warnings.append(f"{name} does not report tokens, so max_tokens cannot stop it")
        return warnings

    def budget_warnings(
        self, contract: Contract, max_cost_usd: float | None, max_tokens: int | None
    ) -> list[str]:
        """The agents that a batch's budget cannot stop."""
        warnings = []
        for name, definition in contract.config.agents.items():
            abilities = self.agents[definition.host].abilities
            if max_cost_usd and abilities.cost == "no":
                warnings.append(f"{name} does not report cost, so --budget-usd cannot stop it")
            if max_tokens and not abilities.tokens:
                warnings.append(f"{name} does not report tokens, so --budget-tokens cannot stop it")
        return warnings


def require_room_in_queue(db: Reader, count: int) -> None:
    waiting = run_queue.count_waiting(db)
    if count and waiting + count > run_queue.MAX_QUEUED_RUNS:
        raise HarnessError(
            ErrorCode.BUSY,
            f"The queue is full: it has {waiting:,} runs, and may have {run_queue.MAX_QUEUED_RUNS:,}.",
            "Try again when some have begun, or cancel some.",
        )


def record_run(
    db: Transaction,
    run_id: str,
    branch_name: str | None,
    start: StartPoint,
    contract: Contract,
    plan: Plan,
    request: RunRequest,
    **queue_columns: object,
) -> None:
    """Record a new run, and put it in the queue."""
    _insert_run(db, run_id, branch_name, start, contract, plan)
    if start.retry_of:
        run_queue.enter_retry(db, run_id, start.retry_of)
    elif not start.is_attached:
        run_queue.enter(db, run_id, is_base_named=start.is_base_named, **queue_columns)
    for parent in request.after:
        run_queue.come_after(db, run_id, dependencies.standing_for(db, candidates.stand_in_for(db, parent)))
    transitions.move(db, run_id, Trigger.PLAN)
    if request.goes_first:
        run_queue.put_first(db, [run_id])
    db.publish(records.RunCreated(run_id, start.retry_of))
    if request.land:
        merge_queue.add_automatic(db, run_id)
    if request.on_creation:
        request.on_creation(db, run_id)


def find_start_point(git: Git, base: str | None) -> StartPoint:
    """The start of a run from `base`, or else from HEAD. Does blocking I/O."""
    checkout = git.locate()
    commit = git.commit_of(base or "HEAD")
    if commit is None and base:
        raise HarnessError(
            ErrorCode.NOT_FOUND, f"{base!r} is not a commit.", "Name a branch, a tag or a hash."
        )
    if commit is None:
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"{checkout.root} has no commits yet, and a run starts from one.",
            'Make the first: git add -A && git commit --allow-empty -m "Start"',
        )
    is_a_branch = base and git.commit_of(f"refs/heads/{base}") == commit
    saved = Saved(commit, git.tree_of(commit))
    return StartPoint(checkout, base if is_a_branch else git.current_branch(), base=saved, head=saved)


def summarize_checks(checks: Mapping[str, Check]) -> list[CheckSummary]:
    return [CheckSummary(name=name, command=command_of(check)) for name, check in checks.items()]


def client_env_of(start: StartPoint, request: RunRequest) -> ClientEnv:
    client_env = client_env_for(start.checkout, request.env)
    client_env.task = request.task
    client_env.detach = request.detach
    client_env.instructions = {
        redact(instruction.text): instruction.text for instruction in request.instructions
    }
    return client_env


def _insert_run(
    db: Transaction, run_id: str, branch_name: str | None, start: StartPoint, contract: Contract, plan: Plan
) -> None:
    contract_hash = records.store_contract(db, contract)
    records.insert(
        db,
        id=run_id,
        git_dir=start.checkout.git_dir,
        root=start.checkout.root,
        branch_name=branch_name,
        target=start.target and Verbatim(start.target),
        base=start.base.commit,
        base_tree=start.base.tree,
        base_parent=start.base_parent,
        head=start.head.commit,
        tree=start.head.tree,
        contract_hash=contract_hash,
        state=RunState.CLARIFYING,
        retry_of=start.retry_of,
        is_attached=start.is_attached,
        issue=contract.ticket and contract.ticket.issue.key,
    )
    summary = f"Created, to retry {start.retry_of}" if start.retry_of else "Created"
    records.record_event(
        db, run_id, "run.created", summary, plan=plan, contract_hash=contract_hash, retry_of=start.retry_of
    )


def _plan(contract: Contract, start: StartPoint, warnings: list[str]) -> Plan:
    config = contract.config
    phases = contract.workflow.phases
    plan = Plan(
        task=contract.task,
        project=str(start.checkout.root),
        base=start.base.commit,
        target=start.target,
        agent=config.agent,
        workflow=config.workflow,
        mode=config.mode,
        route=[
            RouteStep(phase=name, kind=phases[name].kind, repair=phases[name].repair)
            for name in contract.workflow.route
        ],
        install=redact(as_text(config.install.run)) if config.install else None,
        setup=redact(as_text(config.setup)) if config.setup else None,
        copy=config.copy,
        checks=summarize_checks(contract.all_checks),
        checks_from=contract.checks_from,
        max_attempts=config.max_attempts,
        max_time_s=seconds(config.max_time),
        max_cost_usd=config.max_cost_usd,
        must_pass=contract.choices.must_pass,
        uncommitted=[printable(path) for path in start.uncommitted[:_MAX_NAMED_PATHS]],
        includes_dirty=start.base_parent is not None,
        fallback=config.fallback,
        max_tokens=config.max_tokens,
        warnings=warnings,
        model=contract.choices.model,
        after=list(start.after),
    )
    if contract.ticket:
        plan.issue = contract.ticket.issue
        plan.warnings += contract.ticket.warnings
    return plan
