"""`hctl run --best-of`: records all the candidates of a group, in one transaction."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.runs.commands import run as run_command
from harnessd.runs.commands.creation import NewRun, RunCreator, RunRequest, client_env_of, record_run
from harnessd.runs.state import candidates
from harnessd.runs.worktrees import run_branch
from harnessd.store.transaction import Commit, Transaction


async def start_candidates(
    creator: RunCreator,
    commit: Commit,
    cwd: str,
    request: RunRequest,
    base: str | None,
    *,
    include_dirty: bool,
    count: int,
    agents: Sequence[str],
) -> NewRun:
    """Start `count` runs from one commit, and return the first. The `agents` take turns."""
    run_command.require_task(request)
    _require_sound(request, count, agents)
    # Only the one that is chosen goes to the merge queue.
    requests = [
        replace(request, choices=structs.replace(request.choices, agent=agent), land=False)
        for agent in islice(cycle(agents or [request.choices.agent]), count)
    ]
    start, first_contract = await run_command.prepare(
        creator, cwd, requests[0], base, include_dirty=include_dirty
    )
    contracts = [first_contract]
    contracts += await creator.interactive.run(
        lambda: [creator.freeze(other, start.checkout.root, cwd) for other in requests[1:]]
    )
    plans = [await creator.plan(start, contract) for contract in contracts]
    warnings = list(dict.fromkeys(warning for plan in plans for warning in plan.warnings))
    whole_plan = structs.replace(plans[0], candidates=[plan.agent for plan in plans], warnings=warnings)
    if first_contract.config.mode == "dry-run":
        return NewRun(whole_plan, None)
    creator.slots.require_room()
    client_env = await creator.interactive.run(lambda: client_env_of(start, request))
    run_ids = await creator.interactive.run(lambda: creator.unused_ids(count))
    project_git = creator.worktrees.git_runner.at(start.checkout.git_dir, request.env)
    branch_names = await creator.interactive.run(lambda: run_branch.names_for(project_git, run_ids))

    def create_candidates(db: Transaction) -> NewRun:
        creator.require_admissible(db, start, first_contract, count)
        for place, run_id in enumerate(run_ids):
            record_run(
                db, run_id, branch_names[place], start, contracts[place], plans[place], requests[place]
            )
            candidates.add(db, run_id, run_ids[0], lands=request.land)
        return NewRun(whole_plan, run_ids[0])

    async with creator.run_envs.saving_for_all(dict.fromkeys(run_ids, request.task), client_env):
        return await commit(create_candidates)


def _require_sound(request: RunRequest, count: int, agents: Sequence[str]) -> None:
    """Refuse what cannot go with candidates."""
    if len(agents) > count:
        message = f"{len(agents)} agents are named, and each needs a candidate of its own."
        raise HarnessError(ErrorCode.INVALID_PARAMS, message, f"Give --best-of {len(agents)}, or name fewer.")
    if request.choices.model and len(set(agents)) > 1:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "--model would apply to each of several agents.",
            "Give each its `model` under [agents] in harness.toml.",
        )
    if request.choices.gates:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "With --gate plan, every candidate would stop before it had any evidence to be ranked by.",
            "Leave out --gate or --best-of.",
        )
