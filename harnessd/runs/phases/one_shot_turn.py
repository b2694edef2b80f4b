"""One turn of an agent outside any run. It may read, and all that is kept is its answer."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import anyio
from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Usage
from harnessd.config.project import ProjectConfig
from harnessd.config.values import seconds
from harnessd.execution import environment
from harnessd.execution.children import Unstartable
from harnessd.execution.logs import Log, read_logs
from harnessd.execution.views import Access
from harnessd.git import checkouts
from harnessd.policy.acts import AgentFolders
from harnessd.policy.decision import Policy, decide, for_a_reader
from harnessd.policy.rules import Rule
from harnessd.registry import casting
from harnessd.registry.casting import Player
from harnessd.registry.catalog import Catalog
from harnessd.runs.phases.agent_turn import located
from harnessd.runs.services import Services
from harnessd.runs.state import rules
from harnessd.work.waiting import Signal
from harnessd.workflow.contract import Choices, Contract
from harnessd.workflow.definition import Workflow
from harnessd.workspace import benches, workspace
from harnessd.workspace.agents import ToolCall, Turn, TurnResult


@dataclass(frozen=True)
class OneShotAgent:
    """Who answers, under the rules of the project at `root`."""

    root: str
    config: ProjectConfig
    player: Player

    @classmethod
    def find(cls, catalog: Catalog, agent: str | None, model: str | None, named_in: str) -> Self:
        """By default, the project's agent. Blocks."""
        config = catalog.config()
        player = casting.player(catalog, config, agent or config.agent, named_in)
        program = structs.replace(player.program, model=model or player.program.model)
        return cls(str(catalog.root), config, replace(player, program=program))

    @property
    def model(self) -> str:
        return self.player.program.model or self.player.name


@dataclass(frozen=True)
class OneShotRequest:
    """The agent starts in `checkout`. `folder` is for its own files and its log."""

    phase: str
    prompt: str
    checkout: Path
    git_dir: Path
    folder: Path
    env: Mapping[str, str]
    schema: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class _Reader:
    """The steward of such a turn. Nobody is asked: what would need a person's word is denied."""

    policy: Policy
    config: ProjectConfig
    workspace: AgentFolders
    log: Log

    async def permit(self, call: ToolCall) -> str | None:
        acts = await to_thread.run_sync(rules.analyst(self.config, self.workspace).acts_of, call.operation)
        decision = for_a_reader(acts, decide(acts, self.policy))
        is_denied = decision.effect != "allow"
        self.log.line(f"> {call.tool} {call.operation.subject}" + f" [denied: {decision.rule}]" * is_denied)
        return f"That is denied ({decision.rule}). Answer without it." if is_denied else None

    def heartbeat(self) -> None: ...

    async def began(self, session: str) -> None: ...

    def spent(self, usage: Usage, session: str | None = None, *, is_final: bool = False) -> None: ...

    async def finished(self, call: ToolCall, *, is_error: bool) -> None: ...


async def consult(
    services: Services, who: OneShotAgent, ask: OneShotRequest, say: Callable[[str], None]
) -> TurnResult:
    """The caller holds a slot. Raises BLOCKED if there is no answer."""
    player, config, logs = who.player, who.config, ask.folder / "logs"
    variables = {"HARNESS_RUN": "", "HARNESS_PHASE": ask.phase, "HARNESS_ATTEMPT": "1"}
    env = environment.without_redirection(ask.env) | variables
    home = workspace.home_of(env)
    await to_thread.run_sync(checkouts.delete, logs)
    place = benches.Place(
        checkout=str(ask.checkout),
        git_dir=str(ask.git_dir),
        home=str(ask.folder / "home"),
        run=None,
        logs="",
        pass_env=config.pass_env,
    )
    cell = benches.bench_at(services, place, await services.runtime("agents", env), env).cell
    readable = list(map(Path, player.persona.folders if player.persona else ()))
    writable = [workspace.expanded(each, home) for each in player.program.folders]
    access = Access(True, player.program.pass_env, readable, writable)
    # The user's own files may be at stake here, so `yolo` does not apply.
    policy, written, cursor = Policy(await _rules(services, who, ask.checkout, env)), Signal(), ""

    def relay() -> None:
        nonlocal cursor
        while piece := read_logs(logs, cursor):
            cursor = piece.cursor
            say(piece.text.removesuffix("\n"))

    async def keep_relaying() -> None:
        while True:
            upcoming = written.upcoming()
            relay()
            await upcoming.wait()

    failure, result = f"It was stopped at max_time = {config.max_time}.", TurnResult()
    with Log(logs, "answer", written.fire) as log:
        turn = Turn(
            name="answer",
            definition=located(player.program, ask.checkout, Path(who.root)),
            prompt=ask.prompt,
            output_schema=ask.schema,
            session=None,
            max_cost_usd=config.max_cost_usd,
            cell=replace(cell, access=cell.access | access),
            env=env,
            folder=ask.folder / "agent",
            log=log,
            monitor=_Reader(policy, config, AgentFolders(str(ask.checkout), str(home)), log),
        )
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(keep_relaying)
            with services.clock.limit(seconds(config.max_time)):
                try:
                    result = await services.agents[player.program.host].take_turn(turn)
                    failure = f"{result.failure.message} {result.failure.fix}" if result.failure else ""
                except (Unstartable, HarnessError) as error:
                    failure = f"It cannot be started: {error}."
            tasks.cancel_scope.cancel()
    relay()
    if failure:
        message = f"The agent {player.name} gave no response. {failure}".strip()
        raise HarnessError(ErrorCode.BLOCKED, message, "Nothing was changed. Mend that, and try again.")
    return result


async def _rules(services: Services, who: OneShotAgent, checkout: Path, env: Mapping[str, str]) -> list[Rule]:
    player = who.player
    contract = Contract(
        task="",
        config=structs.replace(who.config, agents={player.name: player.program}),
        checks_from="",
        workflow=Workflow(phases={}),
        choices=Choices(),
        personas={player.name: player.persona} if player.persona else {},
    )
    overflow = services.agents[player.program.host].overflow(env, checkout)
    others = rules.reading(overflow, "the agent's own saved output")
    with suppress(HarnessError):
        project = (await services.locate(who.root, env)).project
        others += await services.store.read(lambda db: rules.stored(db, project))
    home = str(workspace.home_of(env))
    return await to_thread.run_sync(
        lambda: rules.in_force(services.settings().policy, contract, others, player.name, home)
    )
