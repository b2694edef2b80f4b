"""The adapter for any agent that speaks version 1 of the Agent Client Protocol on stdio."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from harness_protocol.runs import Usage
from harness_protocol.version import VERSION
from harnessd.adapters.agents import agent_process, common
from harnessd.adapters.agents.agent_process import AgentGone, AgentProcess
from harnessd.adapters.agents.common import first_text, operation
from harnessd.adapters.agents.needs import Needs
from harnessd.adapters.agents.rpc import Refused, Rpc
from harnessd.config.project import AgentDefinition
from harnessd.policy.acts import Operation
from harnessd.workspace.agents import Abilities, ToolUse, TurnFailure, TurnRequest, TurnResult

_TITLE = "the ACP agent"
_LOGIN = "Log in as the agent's own documentation says."
_AUTH_REQUIRED = -32000
_MAX_FURTHER_PROMPTS = 20
_MAX_ANSWER_CHARS = 256 * 1024
# The words by which an error is taken for each HTTP status, since ACP has no codes for these.
_SIGNS = {
    429: ("rate_limit", "rate limit", "too many requests", "429"),
    401: ("unauthorized", "authentication", "api key", "401"),
}


class _Session(msgspec.Struct):
    """What is stored of a conversation. Cost is reported for a whole session, so a turn's is its increase."""

    id: str
    cost_usd: float = 0.0

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


class AcpAgent:
    """The `Agent` for ACP."""

    abilities = Abilities(
        title="ACP",
        asks="as the agent chooses",
        denial_reasons="in a further prompt",
        resumes="if the agent can",
        structured_output="by prompt",
        tokens=False,
        cost="if the agent reports it",
        reset_times=False,
        limits="Agents count tokens differently, so none are recorded. Its own config decides what it asks about.",
    )

    async def take_turn(self, turn: TurnRequest) -> TurnResult:
        conversation = None
        try:
            async with agent_process.started(turn, common.program(turn), Needs(dict(turn.env))) as process:
                conversation = _Conversation(turn, process)
                return await conversation.converse()
        except AgentGone as gone:
            failure = _failure(gone) if isinstance(gone, Refused) else None
            if failure:
                return TurnResult(failure=failure)
            return agent_process.after_death(
                _TITLE, gone, has_begun=bool(conversation and conversation.has_begun)
            )

    def own_rules(self, env: Mapping[str, str], worktree: Path, folder: Path) -> list[str]:
        return []

    def conversation(self, definition: AgentDefinition, session: str, folder: Path) -> None:
        return None


class _Conversation:
    """One process of the agent, from the first request to its last answer."""

    def __init__(self, turn: TurnRequest, process: AgentProcess) -> None:
        # Until then, updates only replay an earlier conversation.
        self.has_begun = False
        self._turn = turn
        self._process = process
        self._rpc = Rpc(process, self._handle)
        self._earlier = _Session("")
        self._calls: dict[str, dict[str, Any]] = {}
        self._untold_denials: list[str] = []
        self._text = ""

    async def converse(self) -> TurnResult:
        """Open a session, and prompt the agent."""
        await self._begin()
        prompt = self._turn.prompt
        # A rejection carries no reason, and ends the turn of some agents. So the reasons follow in a further prompt.
        for _ in range(_MAX_FURTHER_PROMPTS + 1):
            result = await self._rpc.call(
                "session/prompt", sessionId=self._earlier.id, prompt=[{"type": "text", "text": prompt}]
            )
            answer = self._flush_text()
            stop_reason = result.get("stopReason")
            if not self._untold_denials or stop_reason == "refusal":
                break
            prompt = "\n".join([*self._untold_denials, "Go on with the task, if any of it is left."])
            self._untold_denials = []
        if stop_reason == "end_turn":
            return TurnResult(answer)
        failure = common.stopped(
            "The ACP agent", answer or str(stop_reason), is_refusal=stop_reason == "refusal"
        )
        return TurnResult(answer, failure=failure)

    async def _begin(self) -> None:
        """Agree on the protocol's version, open a session, and set its mode and its model."""
        rpc = self._rpc
        definition = self._turn.definition
        agent = await rpc.call(
            "initialize",
            protocolVersion=1,
            clientCapabilities={},
            clientInfo={"name": "harnessd", "version": VERSION},
        )
        if agent.get("protocolVersion") != 1:
            raise AgentGone(f"speaks version {agent.get('protocolVersion')} of ACP, not 1")
        capabilities = agent.get("agentCapabilities") or {}
        self._earlier = await self._open_session(can_load=capabilities.get("loadSession"))
        session = self._earlier.id
        if definition.mode:
            await rpc.call("session/set_mode", sessionId=session, modeId=definition.mode)
        if definition.model:
            await rpc.call(
                "session/set_config_option", sessionId=session, configId="model", value=definition.model
            )
        await self._turn.monitor.began(str(self._earlier))
        self.has_begun = True
        self._process.interrupt = lambda: rpc.notify("session/cancel", sessionId=session)

    async def _open_session(self, *, can_load: object) -> _Session:
        """Load the earlier session if the agent can, or else start a new one."""
        turn = self._turn
        place: dict[str, Any] = {"cwd": str(turn.worktree), "mcpServers": []}
        if turn.session and can_load:
            earlier = msgspec.json.decode(turn.session, type=_Session)
            with suppress(Refused):
                await self._rpc.call("session/load", sessionId=earlier.id, **place)
                return earlier
            turn.log.line(common.NEW_CONVERSATION)
        return _Session(str((await self._rpc.call("session/new", **place)).get("sessionId")))

    async def _handle(self, method: str, params: Any) -> object:
        """Take a notification, or answer a request for permission."""
        match method, params:
            case "session/update", {"update": dict(update)} if self.has_begun:
                await self._take_update(update)
            case "session/request_permission", {
                "toolCall": {"toolCallId": str()} as facts,
                "options": [*options],
            }:
                denial = await self._turn.monitor.permit(self._updated_call(facts))
                if denial:
                    self._untold_denials.append(denial)
                # Never `always`, after which it would stop asking.
                wanted = "reject_once" if denial else "allow_once"
                for option in options:
                    if isinstance(option, dict) and option.get("kind") == wanted:
                        return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
                return {"outcome": {"outcome": "cancelled"}}
        return None

    async def _take_update(self, update: dict[str, Any]) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self._text += text[: _MAX_ANSWER_CHARS - len(self._text)]
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str()}:
                self._flush_text()
                call = self._updated_call(update)
                if update.get("status") in ("completed", "failed"):
                    del self._calls[call.id]
                    await self._turn.monitor.finished(call, is_error=update["status"] == "failed")
            case {
                "sessionUpdate": "usage_update",
                "cost": {"amount": int(usd) | float(usd), "currency": "USD"},
            }:
                usage = Usage(cost_usd=common.increase(usd, self._earlier.cost_usd))
                self._turn.monitor.spent(usage, str(_Session(self._earlier.id, usd)))

    def _flush_text(self) -> str:
        """Log what the agent has said since its last tool call, and return it."""
        text = self._text.strip()
        self._text = ""
        if text:
            self._turn.log.line(text)
        return text

    def _updated_call(self, update: dict[str, Any]) -> ToolUse:
        """Add a message to what is known of a tool call, since each holds only what has changed."""
        facts = self._calls.setdefault(update["toolCallId"], {})
        facts |= {name: value for name, value in update.items() if value}
        return ToolUse(update["toolCallId"], str(facts.get("kind", "other")), _operation(facts))


def _operation(facts: dict[str, Any]) -> Operation:
    """Describe a tool call for the policy."""
    arguments = facts.get("rawInput")
    if not isinstance(arguments, dict):
        arguments = {}
    places = [place for name in ("locations", "content") for place in facts.get(name, [])]
    paths = [first_text(place, "path") for place in places if isinstance(place, dict)]
    paths.append(first_text(arguments, "file_path", "filePath", "filepath", "path"))
    match facts.get("kind"):
        case "read" | "search":
            if not any(paths):
                return operation("read", ".")
            return operation("read", *paths)
        case "edit" | "delete" | "move":
            return operation("edit", *paths)
        case "execute":
            command = first_text(arguments, "command")
            if isinstance(arguments.get("command"), list):
                command = shlex.join(map(str, arguments["command"]))
            return operation("shell", command, folder=first_text(arguments, "cwd", "workdir"))
        case "fetch" if first_text(arguments, "url"):
            return operation("network", arguments["url"])
    return operation("tool", first_text(facts, "title", "kind") or "unnamed")


def _failure(refusal: Refused) -> TurnFailure | None:
    """Tell from a refused request whether the model's API failed, and how."""
    words = f"{refusal.said} {refusal.data}".lower()
    if "usage limit" in words or "usage_limit" in words:
        return common.usage_limit("The ACP agent", refusal.said, None)
    if refusal.code == _AUTH_REQUIRED:
        return common.api_failure("The ACP agent", 401, refusal.said, _LOGIN)
    for status, signs in _SIGNS.items():
        if any(sign in words for sign in signs):
            return common.api_failure("The ACP agent", status, refusal.said, _LOGIN)
    if common.is_unreachable(words):
        return common.unreachable("The ACP agent", refusal.said)
    return None
