"""Runs whose turns an interactive agent takes, in the user's own work tree. All else is as for any run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.config.project import find_config
from harnessd.git import checkouts
from harnessd.git.repository import listed
from harnessd.projects.project_records import Place
from harnessd.runs.commands import starting
from harnessd.runs.commands.starting import Request, StartPoint
from harnessd.runs.services import Services
from harnessd.runs.state import client_envs, closing, records, transitions, trust
from harnessd.runs.state.records import RunRecord, RunSnapshot
from harnessd.runs.worktrees.saving import save_work
from harnessd.runs.worktrees.worktree import UsersWorktree
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.workflow import loader, planner, states
from harnessd.workflow.contract import Choices, Contract
from harnessd.workflow.definition import REVISE
from harnessd.workflow.states import Trigger

ATTACHED_HINT = "Do the work, and then ask for its proof: the `verify` tool, or `hctl attach verify`."
MAX_HOLDS = 3
_VERIFIABLE = (
    RunState.IMPLEMENTING,
    RunState.READY_FOR_QA,
    RunState.AWAITING_HUMAN_APPROVAL,
    RunState.BLOCKED,
)


def contract_at(
    services: Services, root: Path, cwd: str, task: str, env: Mapping[str, str], workflow: str = "quick"
) -> Contract:
    """The workflow is the shipped one: an agent could have written the project's. Blocks."""
    choices = Choices(workflow=str(loader.shipped(workflow)), mode="safe")
    contract = starting.freeze_for(services, Request(task, choices, env, detach=False), root, cwd)
    contract.config.workflow = workflow
    return contract


async def start(
    services: Services,
    commit: Commit,
    cwd: str,
    task: str,
    env: Mapping[str, str],
    agent_pid: int | None,
    workflow: str,
) -> str:
    if not task.strip():
        raise HarnessError(ErrorCode.INVALID_PARAMS, "The task is empty.", "Say what the work is to achieve.")
    git = services.git(cwd, env)

    def prepare() -> tuple[StartPoint, Contract, list[str]]:
        start_point = replace(starting.find_footing(git, None), is_attached=True)
        root = start_point.checkout.root
        contract = contract_at(services, root, cwd, task, env, workflow)
        left_out = checkouts.to_copy(git.at(root), root, start_point.base.commit, contract.config.copy)
        # It has been trusted as it is, whether or not it is committed. If it is, a change to it is part of the work.
        if config := find_config(root / contract.choices.subfolder):
            name = str(config.relative_to(root))
            if not git.at(root).maybe("ls-tree", "HEAD", "--", name):
                left_out.append(name)
        dirty = [
            path
            for path in git.at(root).uncommitted_paths("normal")
            if path.removesuffix("/") not in left_out
        ]
        return replace(start_point, uncommitted=dirty), contract, left_out

    start_point, contract, left_out = await services.interactive.run(prepare)
    root, project = start_point.checkout
    trusted = await services.store.read(lambda db: trust.describe(db, project, contract.config))
    if not trusted.is_trusted:
        raise HarnessError(
            ErrorCode.FORBIDDEN,
            "No person has trusted this project's checks as they are now, so an agent cannot have them run.",
            f"Ask the user to run `hctl trust` in {root / contract.choices.subfolder}, "
            "from a terminal of their own. Then try again.",
        )
    async with services.locks.hold(("attach", root)):
        earlier = await services.store.read(lambda db: _current(db, str(root)))
        if earlier and earlier.contract == contract and earlier.run.base == start_point.base.commit:
            return earlier.run.id

        def attach(db: Transaction, run_id: str) -> None:
            if earlier and (old := records.get(db, earlier.run.id)).state not in states.FINAL:
                _end(db, old, earlier.passed_tree, start_point, run_id)
            records.update(db, run_id, agent_pid=agent_pid)
            dirty = f"These count as its work, and a merge commits them: {listed(start_point.uncommitted)}."
            transitions.move(
                db, run_id, Trigger.IMPLEMENT, dirty if start_point.uncommitted else None, ATTACHED_HINT
            )

        request = Request(task, contract.choices, env, detach=False, on_creation=attach)
        run_id = (await starting.begin(services, commit, start_point, contract, request)).run_id
        assert run_id, "an attached run is never a dry run"
        worktree = services.worktree(await services.store.read(lambda db: records.get(db, run_id)))
        assert isinstance(worktree, UsersWorktree)
        await to_thread.run_sync(worktree.leave_out, left_out)
    return run_id


def _end(
    db: Transaction, old: RunRecord, passed_tree: str | None, start_point: StartPoint, successor: str
) -> None:
    if old.state == RunState.READY_FOR_QA and passed_tree == start_point.base.tree:
        closing.record_merge(
            db, old.id, start_point.base, f"Committed by hand, as {start_point.base.commit[:8]}."
        )
    else:
        transitions.move(db, old.id, Trigger.CANCEL, f"Run {successor} has taken its place.")


async def checkpoint(services: Services, cwd: str) -> str:
    run = (await require_current(services, cwd)).run
    # A run that is being checked has just been committed.
    if not run.is_driven:
        async with services.locks.hold(run.id):
            run = await services.store.read(lambda db: records.get(db, run.id))
            await save_work(services.store, run, services.worktree(run), "Checkpoint")
    return run.id


async def verify(services: Services, commit: Commit, cwd: str, env: Mapping[str, str]) -> str:
    snapshot = await require_current(services, cwd)
    run = snapshot.run
    if run.is_driven:
        return run.id
    tree = await services.interactive.run(services.worktree(run, env).resolved_tree)
    verdict, step = snapshot.last_finished, snapshot.next_step()
    if isinstance(step, planner.Start) and snapshot.workflow.phase(step.phase).read_only:
        lacking = ", ".join(
            name for phase in (step.phase, *step.beside) for name in snapshot.progress.required_outputs(phase)
        )
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"Run {run.id} cannot be verified until these are saved, and up to date: {lacking}.",
            "See what comes next: the `spec` tool, or `hctl spec next`.",
        )
    is_judged = verdict and (verdict.tree, verdict.contract_hash) == (tree, run.contract_hash)
    is_judged = (
        is_judged and verdict and snapshot.progress.holds(verdict) and not _awaits_work(snapshot, step)
    )
    if is_judged and run.state != RunState.BLOCKED:
        return run.id

    def end_turn(db: Transaction) -> str:
        now = records.load(db, run.id)
        if now.run.is_driven:
            return run.id
        if now.run.state not in _VERIFIABLE:
            raise transitions.wrong_state(now.run, "verify")
        _record_turn(db, now)
        transitions.move(db, run.id, Trigger.VERIFY)
        return run.id

    async with client_envs.lending(services, run.id, await client_envs.successor(services, run, env)):
        return await commit(end_turn)


def _record_turn(db: Transaction, snapshot: RunSnapshot) -> None:
    """The one that the planner is waiting for or, after a pass, a further one."""
    if not isinstance(step := snapshot.next_step(), planner.Start):
        step = planner.Start(REVISE, snapshot.history[-1].attempt)
    if snapshot.workflow.phase(step.phase).kind == "agent":
        records.record_phase(db, snapshot, step.phase, step.attempt)


def _awaits_work(snapshot: RunSnapshot, step: planner.Step) -> bool:
    """Whether a phase of the route is to be done again, as after a change to the spec."""
    return isinstance(step, planner.Start) and step.phase in snapshot.workflow.route


async def hold(services: Services, place: Place, agent_pid: int | None) -> str | None:
    """Why the agent that started this work tree's run should not stop yet."""
    snapshot = await services.store.read(lambda db: _current(db, place.root))
    if not snapshot or (run := snapshot.run).holds >= MAX_HOLDS or run.agent_pid not in (None, agent_pid):
        return None
    if run.state == RunState.READY_FOR_QA:
        present = await services.interactive.run(services.worktree(run).present_tree)
        why = None if present == snapshot.passed_tree else "Files have changed since it was checked."
    else:
        why = (
            ((snapshot.last_verdict and run.reason) or "It has not been checked.")
            if run.state in states.WORKING
            else None
        )
    if why is None:
        return None

    def count_hold(db: Transaction) -> None:
        records.update(db, run.id, holds=run.holds + 1)
        records.record_event(
            db, run.id, "agent.held", f"Sent the agent back ({run.holds + 1} of {MAX_HOLDS})"
        )

    await services.store.write(count_hold)
    advice = f"{ATTACHED_HINT} If it cannot be proved, tell the user why."
    return f"<harness-context>\nRun {run.id} is not proved. {why[:2000]}\n{advice}\n</harness-context>"


async def require_current(services: Services, cwd: str) -> RunSnapshot:
    root = (await services.locate(cwd)).root
    if snapshot := await services.store.read(lambda db: _current(db, str(root))):
        return snapshot
    raise HarnessError(
        ErrorCode.NOT_FOUND,
        "This work tree has no attached run under way.",
        'Start one: the `start_run` tool, or `hctl attach start "TASK"`.',
    )


def _current(db: Reader, root: str) -> RunSnapshot | None:
    run_id = db.value(
        "SELECT id FROM runs WHERE is_attached AND root = ? ORDER BY number DESC LIMIT 1", Path(root)
    )
    snapshot = records.load(db, run_id) if run_id else None
    return snapshot if snapshot and snapshot.run.state not in states.FINAL else None
