"""One turn of an agent outside any run, for a judge, a drafter or `hctl doc send`.

The agent may only read, nobody is asked anything, and all that is kept is its answer.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import anyio
from anyio import to_thread
from msgspec import Struct, field, structs

from harness_protocol import policy as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Usage
from harnessd.config.project import AgentDefinition, ProjectConfig
from harnessd.config.settings import SettingsFile
from harnessd.config.values import seconds
from harnessd.execution import environment
from harnessd.execution.children import Unstartable
from harnessd.execution.logs import Log, open_log, read_logs
from harnessd.execution.sandbox.policy import Access
from harnessd.git import checkouts
from harnessd.git.repository import without_redirection
from harnessd.policy.acts import AgentFolders
from harnessd.policy.decision import Policy, decide_for_reader
from harnessd.policy.rules import PolicyRule
from harnessd.registry import choosing
from harnessd.registry.catalog import Catalog
from harnessd.registry.choosing import ResolvedAgent
from harnessd.runs.phases import agent_programs
from harnessd.runs.state import rules
from harnessd.store.database import Store
from harnessd.work.waiting import Signal
from harnessd.workflow.contract import Choices, Contract
from harnessd.workflow.definition import Workflow
from harnessd.workspace.agents import Agent, ToolUse, TurnRequest, TurnResult
from harnessd.workspace.instructions import NO_PROJECT_FILES, ProjectFiles
from harnessd.workspace.workspace import ChildReport, Workspace
from harnessd.workspace.workspaces import Workspaces


class OneShotAgent(Struct, frozen=True):
    """The agent that answers, and the project at `root`, whose rules it is under."""

    root: str
    config: ProjectConfig
    resolved: ResolvedAgent = field(name="player")  # the name in an eval's stored plan

    @classmethod
    def find(cls, catalog: Catalog, agent: str | None, model: str | None, named_in: str) -> Self:
        """Look up an agent, by default the project's. Does blocking I/O."""
        config = catalog.config()
        resolved = choosing.find_agent(catalog, config, agent or config.agent, named_in)
        program = structs.replace(resolved.program, model=model or resolved.program.model)
        return cls(str(catalog.root), config, replace(resolved, program=program))

    @property
    def model(self) -> str:
        return self.resolved.program.model or self.resolved.name


@dataclass(frozen=True)
class OneShotRequest:
    """What the agent is asked, and where."""

    phase: str  # the agent sees it as HARNESS_PHASE
    prompt: str
    checkout: Path  # the agent starts here
    git_dir: Path
    folder: Path  # for the agent's own files and its log
    env: Mapping[str, str]
    schema: Mapping[str, Any] | None = None
    project_files: ProjectFiles = NO_PROJECT_FILES


@dataclass(frozen=True)
class OneShotTurns:
    """The part of the daemon that takes such turns."""

    store: Store
    workspaces: Workspaces
    agents: Mapping[str, Agent]
    settings_file: SettingsFile

    async def take(
        self, agent: OneShotAgent, request: OneShotRequest, say: Callable[[str], None]
    ) -> TurnResult:
        """Ask an agent, and `say` its log as it grows. The caller holds a slot. Raises BLOCKED without an answer."""
        definition = await to_thread.run_sync(
            agent_programs.with_program_located, agent.resolved.program, request.checkout, Path(agent.root)
        )
        workspace = await self._make_workspace(agent, definition, request)
        # The user's own files may be at stake here, so `yolo` does not apply.
        in_force = await self._rules_in_force(agent, workspace, request.folder / "agent")
        policy = Policy(in_force, wall=await workspace.wall())
        folders = AgentFolders(str(request.checkout), str(environment.home_of(workspace.env)))
        relay = _LogRelay(workspace.log_folder, say)
        async with open_log(workspace.log_folder, "answer", relay.written.fire) as log:
            turn = TurnRequest(
                name="answer",
                definition=definition,
                prompt=request.prompt,
                output_schema=request.schema,
                session=None,
                max_cost_usd=agent.config.max_cost_usd,
                workspace=workspace,
                folder=request.folder / "agent",
                log=log,
                monitor=_ReadOnlyMonitor(policy, agent.config, folders, log),
                project_files=request.project_files,
            )
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(relay.follow)
                result, problem = await self._prompt(turn, agent.config)
                tasks.cancel_scope.cancel()
        await relay.catch_up()
        if problem:
            message = f"The agent {agent.resolved.name} gave no response. {problem}".strip()
            raise HarnessError(ErrorCode.BLOCKED, message, "Nothing was changed. Fix that, and try again.")
        return result

    async def _make_workspace(
        self, agent: OneShotAgent, definition: AgentDefinition, request: OneShotRequest
    ) -> Workspace:
        variables = {"HARNESS_RUN": "", "HARNESS_PHASE": request.phase, "HARNESS_ATTEMPT": "1"}
        env = without_redirection(request.env) | variables
        log_folder = request.folder / "logs"
        await to_thread.run_sync(checkouts.delete, log_folder)
        access = await to_thread.run_sync(agent_programs.access_for, definition, agent.resolved.persona, env)
        withheld = await to_thread.run_sync(agent.config.withheld_paths, Path(agent.root))
        workspace = self.workspaces.make(
            path=request.checkout,
            git_dir=request.git_dir,
            env=env,
            runtime=await self.workspaces.open_runtime("agents", env),
            access=Access(pass_env=agent.config.pass_env, hosts=agent.config.hosts, hidden=withheld) | access,
            private_home=request.folder / "home",
            log_folder=log_folder,
        )
        if workspace.is_isolated and environment.home_of(env).is_relative_to(request.checkout):
            # A document that lies in the home folder itself must not open all of that.
            return replace(workspace, path=workspace.private_home)
        return replace(workspace, is_read_only=True)

    async def _prompt(self, turn: TurnRequest, config: ProjectConfig) -> tuple[TurnResult, str | None]:
        """Return the turn's result, and why it holds no answer, if it holds none."""
        reports: list[ChildReport] = []
        turn = replace(turn, workspace=turn.workspace.reporting_to(reports))
        with self.workspaces.clock.limit(seconds(config.max_time)):
            try:
                result = await self.agents[turn.definition.host].take_turn(turn)
            except (Unstartable, HarnessError) as error:
                return TurnResult(), f"It cannot be started: {error}."
            result = await to_thread.run_sync(agent_programs.blame_sandbox, result, reports)
            if result.failure:
                return result, f"{result.failure.message} {result.failure.fix}"
            return result, None
        return TurnResult(), f"It was stopped at max_time = {config.max_time}."

    async def _rules_in_force(
        self, agent: OneShotAgent, workspace: Workspace, folder: Path
    ) -> list[PolicyRule]:
        """Gather the rules that the agent would be under in a run of its project."""
        resolved = agent.resolved
        contract = Contract(
            task="",
            config=structs.replace(agent.config, agents={resolved.name: resolved.program}),
            checks_from="",
            workflow=Workflow(phases={}),
            choices=Choices(),
            personas={resolved.name: resolved.persona} if resolved.persona else {},
        )
        stored: list[wire.Rule] = []
        # A folder outside git has no stored rules.
        with suppress(HarnessError):
            checkout = await to_thread.run_sync(
                self.workspaces.git_runner.at(agent.root, workspace.env).locate
            )
            stored = await self.store.read(lambda db: rules.list_stored(db, checkout.git_dir))

        def combine() -> list[PolicyRule]:
            own = self.agents[resolved.program.host].own_rules(workspace.env, workspace.path, folder)
            other_rules = rules.allow_agents_own(own) + stored
            home = str(environment.home_of(workspace.env))
            return rules.in_force(
                self.settings_file.current().policy, contract, other_rules, resolved.name, home
            )

        return await to_thread.run_sync(combine)


class _LogRelay:
    """Passes on what is written to the logs of a folder, once it has been redacted."""

    def __init__(self, folder: Path, say: Callable[[str], None]) -> None:
        self.written = Signal()
        self._folder = folder
        self._say = say
        self._cursor = ""

    async def follow(self) -> None:
        while True:
            upcoming = self.written.upcoming()
            await self.catch_up()
            await upcoming.wait()

    async def catch_up(self) -> None:
        while piece := await to_thread.run_sync(read_logs, self._folder, self._cursor):
            self._cursor = piece.cursor
            self._say(piece.text.removesuffix("\n"))


@dataclass(frozen=True)
class _ReadOnlyMonitor:
    """The `TurnMonitor` of such a turn. What would need a person's approval is denied, and nothing is recorded."""

    policy: Policy
    config: ProjectConfig
    folders: AgentFolders
    log: Log

    async def permit(self, call: ToolUse) -> str | None:
        acts = await to_thread.run_sync(
            lambda: rules.make_analyzer(self.config, self.folders).list_acts(call.operation)
        )
        decision = decide_for_reader(call.operation, acts, self.policy)
        line = f"> {call.tool} {call.operation.subject}"
        if decision.effect == "allow":
            self.log.line(line)
            return None
        self.log.line(f"{line} [denied: {decision.rule}]")
        return f"That is denied ({decision.rule}). Answer without it."

    def heartbeat(self) -> None: ...

    async def began(self, session: str) -> None: ...

    def spent(self, usage: Usage, session: str | None = None, *, is_final: bool = False) -> None: ...

    async def finished(self, call: ToolUse, *, is_error: bool) -> None: ...
