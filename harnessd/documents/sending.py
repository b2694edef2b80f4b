"""A whole round with an agent, which reads the project and writes nothing but its response."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import structs

from harness_protocol.documents import Preflight, Sent
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import digest
from harness_protocol.memories import Scope
from harness_protocol.repositories import Place, locate
from harness_protocol.runs import Usage
from harnessd.config.project import FILE_NAME, ProjectConfig
from harnessd.config.values import seconds
from harnessd.context import building
from harnessd.documents.rounds import Rounds
from harnessd.documents.text import lines
from harnessd.documents.text.structure import Document
from harnessd.execution import cells, environment
from harnessd.execution.agents import ToolCall, Turn
from harnessd.execution.children import Unstartable
from harnessd.execution.logs import Log, read_logs
from harnessd.execution.views import Access
from harnessd.policy.acts import Workspace
from harnessd.policy.decision import Policy, decide, for_a_reader
from harnessd.policy.rules import Rule
from harnessd.registry import casting
from harnessd.registry.casting import Player
from harnessd.runs import benches, checkouts, prompts, rules
from harnessd.runs.contents import fenced
from harnessd.runs.contract import Choices, Contract
from harnessd.runs.services import Services
from harnessd.runs.workflow import Workflow
from harnessd.work.waiting import Signal

_MAX_DOCUMENT_CHARS = 150_000
_MAX_QUERY_CHARS = 4000
_TASK = """The user talks to you through the Markdown document {path}. Answer what is new in it. You may read the \
project. Change no file: your final message is your response, and is merged into the document for you."""
_FORMAT = """Respond with patch blocks and nothing else. Your answer goes in this one:

<!-- patch:exchange -->
### Re: TOPIC \u2014 {model}

Your answer, in Markdown.
<!-- /patch:exchange -->

To change another component of the document, add a block with its name. It replaces that component's text, unless the \
component appends or prepends. In `backlog`, keep every open item; mark one [x] if it is done, or [/] if it awaits \
review; and give a new one no id."""


@dataclass(frozen=True)
class Voice:
    """Who answers, and in which project."""

    place: Place
    config: ProjectConfig
    player: Player

    @property
    def model(self) -> str:
        return self.player.program.model or self.player.name


def voice_for(
    services: Services, path: Path, document: Document, agent: str | None, model: str | None
) -> Voice:
    """The command's choice wins over the document's, and that over the project's. Blocks."""
    place = locate(str(path.parent))
    catalog = services.catalog(Path(place.root))
    config, own = catalog.config(), document.fields.get("agent")
    player = casting.player(
        catalog, config, agent or own or config.agent, "--agent" if agent else str(path) if own else FILE_NAME
    )
    if model := model or (None if agent else document.fields.get("model")):
        player = replace(player, program=structs.replace(player.program, model=model))
    return Voice(place, config, player)


async def send(rounds: Rounds, agent: str | None, model: str | None, say: Callable[[str], None]) -> Sent:
    services, path = rounds.desk.services, rounds.path
    async with services.locks.hold(("send", path)):
        found, seen = await rounds.preflight()
        if found.no_changes:
            return Sent(preflight=found, outcome=None)
        voice = await rounds.desk.work(lambda: voice_for(services, path, seen, agent, model))
        prompt = _prompt(path, seen, found, voice, await _recalled(services, voice, found))
        async with services.slot(say):
            response = await _converse(services, path, voice, prompt, rounds.env, say)
        # The agent has been paid for, so a client that goes away now does not lose its response.
        with anyio.CancelScope(shield=True):
            outcome = await rounds.finalize(response, found.cycle, voice.model)
    return Sent(preflight=found, outcome=outcome)


async def _recalled(services: Services, voice: Voice, found: Preflight) -> str:
    query, persona = ("\n".join(found.prompts) or found.diff)[:_MAX_QUERY_CHARS], voice.player.persona
    scopes = list(persona.memory if persona else ("project", "personal"))
    with suppress(HarnessError):
        if voice.config.context_tokens and scopes:
            scope: Scope | None = None if scopes[1:] else "personal" if scopes == ["personal"] else "project"
            request = building.Request(voice.place, query, voice.config.context_tokens, scope=scope)
            return (await building.build(services.library, request)).text
    return ""


def _prompt(path: Path, seen: Document, found: Preflight, voice: Voice, recalled: str) -> str:
    text, half = lines.joined(seen.visible), _MAX_DOCUMENT_CHARS // 2
    if len(text) > _MAX_DOCUMENT_CHARS:
        text = f"{text[:half]}\n[The middle is left out. Read the file for it.]\n{text[-half:]}"
    sections = [_TASK.format(path=path), *prompts.role(voice.player.persona)]
    sections += ["# What is remembered of this project", recalled.rstrip()] if recalled else []
    sections += [
        "# The document",
        fenced(text),
        f"# What is new ({found.diff_type})",
        fenced(found.diff[:_MAX_DOCUMENT_CHARS]),
    ]
    sections += ["# The prompts to answer", *map(fenced, found.prompts)] if found.prompts else []
    shape = (
        "Respond in Markdown, with no heading for yourself."
        if seen.is_inline
        else _FORMAT.format(model=voice.model)
    )
    return "\n\n".join([*sections, "# Your response", shape]) + "\n"


@dataclass(frozen=True)
class _Reader:
    """The steward of such a turn. Nobody is asked: what would need a person's word is denied."""

    policy: Policy
    config: ProjectConfig
    workspace: Workspace
    log: Log

    async def permit(self, call: ToolCall) -> str | None:
        acts = await to_thread.run_sync(rules.analyst(self.config, self.workspace).acts_of, call.operation)
        decision = for_a_reader(acts, decide(acts, self.policy))
        self.log.line(
            f"> {call.tool} {call.operation.subject}"
            + f" [denied: {decision.rule}]" * (decision.effect != "allow")
        )
        return None if decision.effect == "allow" else f"That is denied ({decision.rule}). Answer without it."

    def stir(self) -> None: ...

    async def began(self, session: str) -> None: ...

    def spent(self, usage: Usage, session: str | None = None, *, is_final: bool = False) -> None: ...

    async def finished(self, call: ToolCall, *, is_error: bool) -> None: ...


async def _converse(
    services: Services,
    path: Path,
    voice: Voice,
    prompt: str,
    given: Mapping[str, str],
    say: Callable[[str], None],
) -> str:
    player, config, root = voice.player, voice.config, Path(voice.place.root)
    env = environment.without_redirection(given) | {
        "HARNESS_RUN": "",
        "HARNESS_PHASE": "document",
        "HARNESS_ATTEMPT": "1",
    }
    folder, home = services.folders.state / "documents" / digest(str(path))[:12], cells.home_of(env)
    await to_thread.run_sync(checkouts.delete, folder / "logs")
    place = benches.Place(
        checkout=str(root),
        git_dir=str(root / ".git"),
        home=str(folder / "home"),
        run=None,
        logs="",
        pass_env=config.pass_env,
    )
    cell = benches.bench_at(services, place, await services.runtime("agents", env), env).cell
    folders = [cells.expanded(each, home) for each in player.program.folders]
    access = Access(
        True,
        player.program.pass_env,
        list(map(Path, player.persona.folders if player.persona else ())),
        folders,
    )
    # The user's own files are at stake here, so `yolo` does not apply.
    policy, written, cursor = Policy(await _rules(services, voice, env)), Signal(), ""

    def relay() -> None:
        nonlocal cursor
        while piece := read_logs(folder / "logs", cursor):
            cursor = piece.cursor
            say(piece.text.removesuffix("\n"))

    async def keep_relaying() -> None:
        while True:
            upcoming = written.upcoming()
            relay()
            await upcoming.wait()

    failure, answer = f"It was stopped at max_time = {config.max_time}.", ""
    with Log(folder / "logs", "answer", written.fire) as log:
        turn = Turn(
            name="answer",
            definition=player.program,
            prompt=prompt,
            output_schema=None,
            session=None,
            max_cost_usd=config.max_cost_usd,
            cell=replace(cell, access=cell.access | access),
            env=env,
            folder=folder / "agent",
            log=log,
            steward=_Reader(policy, config, Workspace(str(root), str(home)), log),
        )
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(keep_relaying)
            with services.clock.limit(seconds(config.max_time)):
                try:
                    result = await services.agents[player.program.host].take_turn(turn)
                    failure, answer = (
                        f"{result.failure.message} {result.failure.fix}" if result.failure else "",
                        result.answer,
                    )
                except (Unstartable, HarnessError) as error:
                    failure = f"It cannot be started: {error}."
            tasks.cancel_scope.cancel()
    relay()
    if failure:
        message = f"The agent {player.name} gave no response. {failure}".strip()
        raise HarnessError(
            ErrorCode.BLOCKED, message, "The document is as it was. Mend that, and send it again."
        )
    return answer


async def _rules(services: Services, voice: Voice, env: Mapping[str, str]) -> list[Rule]:
    player, root = voice.player, Path(voice.place.root)
    contract = Contract(
        task="",
        config=structs.replace(voice.config, agents={player.name: player.program}),
        checks_from="",
        workflow=Workflow(phases={}),
        choices=Choices(),
        personas={player.name: player.persona} if player.persona else {},
    )
    others = rules.reading(
        services.agents[player.program.host].overflow(env, root), "the agent's own saved output"
    )
    with suppress(HarnessError):
        project = (await services.locate(str(root), env)).project
        others += await services.store.read(lambda db: rules.stored(db, project))
    return await to_thread.run_sync(
        lambda: rules.in_force(
            services.settings().policy, contract, others, player.name, str(cells.home_of(env))
        )
    )
