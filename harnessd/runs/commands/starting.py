"""Starts a run: new, or as the retry of one that ended."""

import difflib
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from anyio import to_thread
from msgspec import Struct, structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import CheckSummary
from harness_protocol.redaction import redact
from harness_protocol.runs import Instruction, Plan, RouteStep, RunState
from harnessd.config.project import FILE_NAME, ProjectConfig
from harnessd.config.values import as_text, seconds
from harnessd.execution import environment
from harnessd.execution.verdicts import command_of
from harnessd.git import checkouts, trees, unresolved
from harnessd.git.copies import Copies
from harnessd.git.repository import Checkout, Git, Saved, printable
from harnessd.projects.quotas import over_quota
from harnessd.runs.services import Services
from harnessd.runs.state import artifacts, client_envs, records, transitions, typed_texts
from harnessd.runs.worktrees import roots, run_branch
from harnessd.runs.worktrees.saving import save_unfinished_work
from harnessd.store.transaction import Commit, Transaction, Verbatim
from harnessd.workflow import states
from harnessd.workflow.contract import Choices, Contract, Ticket
from harnessd.workflow.freezing import freeze
from harnessd.workflow.states import Trigger

RETRYABLE = frozenset({RunState.FAILED, RunState.CANCELLED})
_MAX_NAMED_PATHS = 1000


@dataclass(frozen=True)
class Request:
    """What a new run is asked to do. The texts are as they were typed."""

    task: str
    choices: Choices
    env: Mapping[str, str]
    detach: bool
    instructions: Sequence[Instruction] = ()
    ticket: Ticket | None = None
    # Called with the run's id, inside the transaction that makes it.
    on_creation: Callable[[Transaction, str], None] | None = None


@dataclass(frozen=True)
class StartPoint:
    """Where a run starts. `head` differs from `base` only for a retry."""

    checkout: Checkout
    target: str | None
    base: Saved
    head: Saved
    base_parent: str | None = None
    uncommitted: Sequence[str] = ()
    retry_of: str | None = None
    is_attached: bool = False


class Begun(Struct):
    """A dry run has no id."""

    plan: Plan
    run_id: str | None


async def start(
    services: Services, commit: Commit, cwd: str, request: Request, base: str | None, *, include_dirty: bool
) -> Begun:
    if not request.task.strip():
        raise HarnessError(ErrorCode.INVALID_PARAMS, "The task is empty.", 'Say what to do: hctl run "TASK"')

    def prepare() -> tuple[StartPoint, Contract]:
        git = services.git(cwd, request.env)
        start_point = find_footing(git, base)
        contract = freeze_for(services, request, start_point.checkout.root, cwd)
        return _with_uncommitted(
            git.at(start_point.checkout.root), start_point, contract, include_dirty
        ), contract

    start_point, contract = await services.interactive.run(prepare)
    return await begin(services, commit, start_point, contract, request)


async def retry(
    services: Services,
    commit: Commit,
    run_id: str,
    env: Mapping[str, str],
    *,
    detach: bool,
    agent: str | None = None,
    instruction: Instruction | None = None,
    as_typed: Sequence[str] = (),
) -> Begun:
    old = await services.store.read(lambda db: records.load(db, run_id))
    if old.run.state not in RETRYABLE:
        raise transitions.wrong_state(old.run, "retry")
    texts = await to_thread.run_sync(typed_texts.restore, services.env_store, run_id, old.contract, as_typed)
    async with services.locks.hold(run_id):
        run = await services.store.read(lambda db: records.get(db, run_id))
        await to_thread.run_sync(services.worktree(run, env).loan.close)
        head = await save_unfinished_work(services.store, run, services.worktree(run))
    root = await to_thread.run_sync(roots.living_root, services, run)
    checkout = await services.locate(str(root), env)
    start_point = StartPoint(
        checkout, run.target, Saved(run.base, run.base_tree), head, run.base_parent, retry_of=run_id
    )
    choices = structs.replace(old.contract.choices, agent=agent or old.contract.choices.agent)
    if instruction:
        # A revision is never a dry run, whatever harness.toml says by now.
        choices.mode = choices.mode or old.contract.config.mode
    instructions = typed_texts.instructions_of(old.contract, texts) + ([instruction] if instruction else [])
    request = Request(
        texts.task or old.contract.task, choices, env, detach, instructions, old.contract.ticket
    )
    contract = await services.interactive.run(lambda: freeze_for(services, request, checkout.root))

    def inherit(db: Transaction, new_id: str) -> None:
        artifacts.inherit(db, records.load(db, run_id), new_id)

    return await begin(services, commit, start_point, contract, replace(request, on_creation=inherit))


def freeze_for(services: Services, request: Request, root: Path, cwd: str | None = None) -> Contract:
    """`cwd` is where a new run was asked for, which decides its project in a repository that has several."""
    contract = freeze(
        request.task, services.catalog(root, cwd), request.choices, environment.for_run(request.env, root)
    )
    contract.ticket = request.ticket
    contract.instructions = [
        structs.replace(given, text=redact(given.text)) for given in request.instructions
    ]
    return contract


def _with_uncommitted(git: Git, start_point: StartPoint, contract: Contract, include: bool) -> StartPoint:
    """Name the user's uncommitted files and, if they are included, make a base that holds them."""
    head = start_point.base
    if include and git.commit_of("HEAD") != head.commit:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "Your uncommitted changes are on top of HEAD, so --include-dirty cannot go with another --base.",
            "Leave one of the two out.",
        )
    copied = checkouts.to_copy(git, git.cwd, head.commit, contract.config.copy)
    if not include:
        # These reach the run from the user's checkout as they are.
        taken = {str(Path(contract.choices.subfolder, FILE_NAME)), *copied}
        paths = [path for path in git.uncommitted_paths("normal") if path.removesuffix("/") not in taken]
        return replace(start_point, uncommitted=paths)
    if problem := unresolved.in_work_tree(git) or unresolved.copied_content(Copies(git, copied)):
        raise problem
    if (tree := trees.tree_of_checkout(git, copied)) == head.tree:
        return start_point
    base = Saved(trees.commit_as_daemon(git, tree, [head.commit], "Uncommitted changes"), tree)
    paths = git.changed_paths(head.tree, tree)
    return replace(start_point, base=base, head=base, base_parent=head.commit, uncommitted=paths)


def find_footing(git: Git, base: str | None) -> StartPoint:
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
    target = base if base and git.commit_of(f"refs/heads/{base}") == commit else git.current_branch()
    saved = Saved(commit, git.tree_of(commit))
    return StartPoint(checkout, target, saved, saved)


async def begin(
    services: Services,
    commit: Commit,
    start_point: StartPoint,
    contract: Contract,
    request: Request,
) -> Begun:
    root = start_point.checkout.root
    plan = _plan(
        contract, start_point, await services.interactive.run(lambda: _warnings(services, contract.config))
    )
    if contract.config.mode == "dry-run":
        return Begun(plan, None)
    services.slots.require_room()
    client_env = await services.interactive.run(
        lambda: client_envs.client_env_for(start_point.checkout, request.env)
    )
    client_env.task, client_env.detach = request.task, request.detach
    client_env.instructions = {redact(given.text): given.text for given in request.instructions}
    run_id = secrets.token_hex(4)
    while services.folders.logs(run_id).parent.exists():
        run_id = secrets.token_hex(4)

    project = services.git(start_point.checkout.project, request.env)
    branch_name = await services.interactive.run(lambda: run_branch.name_for(project, run_id))
    most_worktrees = services.quotas.limits.worktrees
    issue = contract.ticket.issue.key if contract.ticket else None

    def create_run(db: Transaction) -> Begun:
        for live, state in db.rows("SELECT id, state FROM runs WHERE issue = ?", issue):
            if state not in states.FINAL:
                fix = f"See it with `hctl show {live}`, or end it with `hctl cancel {live}`."
                raise HarnessError(
                    ErrorCode.CONFLICT, f"{issue} has a live run already: {live}, which is {state}.", fix
                )
        sql = "SELECT count(*) FROM runs WHERE project = ? AND NOT worktree_removed AND NOT is_attached"
        if not start_point.is_attached and db.value(sql, start_point.checkout.project) >= most_worktrees:
            raise over_quota(
                "worktrees", "worktrees", most_worktrees, "merge or cancel some runs, and run `hctl gc`"
            )
        contract_hash = records.store_contract(db, contract)
        db.insert(
            "runs",
            id=run_id,
            project=start_point.checkout.project,
            root=root,
            branch_name=branch_name,
            target=start_point.target and Verbatim(start_point.target),
            base=start_point.base.commit,
            base_tree=start_point.base.tree,
            base_parent=start_point.base_parent,
            head=start_point.head.commit,
            tree=start_point.head.tree,
            contract_hash=contract_hash,
            state=RunState.CLARIFYING,
            retry_of=start_point.retry_of,
            is_attached=start_point.is_attached,
            issue=issue,
            created_at=db.now,
            updated_at=db.now,
        )
        summary = f"Created, to retry {start_point.retry_of}" if start_point.retry_of else "Created"
        records.record_event(
            db,
            run_id,
            "run.created",
            summary,
            plan=plan,
            contract_hash=contract_hash,
            retry_of=start_point.retry_of,
        )
        transitions.move(db, run_id, Trigger.PLAN)
        db.publish(records.RunCreated(run_id, start_point.retry_of))
        if request.on_creation:
            request.on_creation(db, run_id)
        return Begun(plan, run_id)

    async with client_envs.lending(services, run_id, client_env):
        return await commit(create_run)


def summarize_checks(config: ProjectConfig) -> list[CheckSummary]:
    return [CheckSummary(name=name, command=command_of(check)) for name, check in config.checks.items()]


def _warnings(services: Services, config: ProjectConfig) -> list[str]:
    known = [name.lower() for name in (*services.agents, *config.agents)]
    warnings = [
        f"The rules under [policy.agents.{name}] apply to no agent here. Did you mean {close[0]}?"
        for name in (*services.settings().policy.agents, *config.policy.agents)
        if name.lower() not in known and (close := difflib.get_close_matches(name.lower(), known, 1, 0.8))
    ]
    for name, definition in config.agents.items():
        abilities = services.agents[definition.host].abilities
        if config.max_cost_usd and abilities.cost == "no":
            warnings.append(f"{name} does not report cost, so max_cost_usd cannot stop it")
        if config.max_tokens and not abilities.tokens:
            warnings.append(f"{name} does not report tokens, so max_tokens cannot stop it")
    return warnings


def _plan(contract: Contract, start_point: StartPoint, warnings: list[str]) -> Plan:
    config, phases = contract.config, contract.workflow.phases
    return Plan(
        task=contract.task,
        project=str(start_point.checkout.root),
        base=start_point.base.commit,
        target=start_point.target,
        agent=config.agent,
        workflow=config.workflow,
        mode=config.mode,
        route=[
            RouteStep(phase=name, kind=phases[name].kind, repair=phases[name].repair)
            for name in contract.workflow.route
        ],
        setup=redact(as_text(config.setup)) if config.setup else None,
        copy=config.copy,
        checks=summarize_checks(config),
        checks_from=contract.checks_from,
        max_attempts=config.max_attempts,
        max_time_s=seconds(config.max_time),
        max_cost_usd=config.max_cost_usd,
        must_pass=contract.choices.must_pass,
        uncommitted=[printable(path) for path in start_point.uncommitted[:_MAX_NAMED_PATHS]],
        includes_dirty=start_point.base_parent is not None,
        fallback=config.fallback,
        max_tokens=config.max_tokens,
        warnings=warnings + (contract.ticket.warnings if contract.ticket else []),
        issue=contract.ticket.issue if contract.ticket else None,
    )
