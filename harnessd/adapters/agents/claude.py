"""The adapter for Claude Code, which is driven through its two-way stream of JSON lines."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import anyio
import msgspec
from anyio import to_thread
from msgspec import structs

from harness_protocol.runs import Usage
from harnessd.adapters.agents import agent_process, claude_home, common, own_tools
from harnessd.adapters.agents.agent_process import AgentGone, AgentProcess
from harnessd.adapters.agents.common import first_text, operation
from harnessd.adapters.agents.logins import LoginFailed
from harnessd.config.project import AgentDefinition
from harnessd.git import checkouts
from harnessd.policy.acts import Operation
from harnessd.workspace.agents import Abilities, ToolUse, TurnFailure, TurnRequest, TurnResult

_TITLE = "Claude Code"
_LOGIN = "Log in by running `claude`, or set ANTHROPIC_API_KEY."
# These only lead to other calls, which are put to the policy in their turn.
_OWN_TOOLS = ("Agent", "Task", "Skill", "TodoWrite")
_FLAGS = (
    *("-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
    *("--permission-prompt-tool", "stdio", "--permission-mode", "manual"),
    # The user's settings may hold their login or provider. A repository's could run commands, or redirect its model.
    *("--setting-sources", "user", "--strict-mcp-config"),
    f"--tools=Bash,Read,Glob,Grep,Edit,Write,NotebookEdit,WebFetch,WebSearch,{','.join(_OWN_TOOLS)}",
)
# Claude Code reads any `@/file` in a prompt's last block without asking, so that block is ours.
_LAST_BLOCK = "Go ahead."
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_TOTALS = {
    "input_tokens": "inputTokens",
    "cache_creation_input_tokens": "cacheCreationInputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
    "output_tokens": "outputTokens",
}
_OUTPUT_TOOL = "StructuredOutput"


class _Session(msgspec.Struct):
    """What is stored of a conversation. Claude Code reports a whole session's usage, so a turn's is its increase."""

    id: str
    cost_usd: float
    # Over the whole session too. Only these totals include the subagents.
    tokens: dict[str, int] | None = None

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


class ClaudeAgent:
    """The `Agent` for Claude Code."""

    abilities = Abilities(
        title=_TITLE,
        asks="every call",
        denial_reasons="at once",
        resumes="yes",
        structured_output="native",
        tokens=True,
        cost="yes",
        reset_times=True,
        limits="No background tasks or hooks, and a skill's inline commands are not run. "
        "Only a subscription's limit has a reset time.",
    )

    async def take_turn(self, turn: TurnRequest) -> TurnResult:
        session = None
        if turn.session:
            session = msgspec.json.decode(turn.session, type=_Session)
        try:
            return await self._run(turn, session)
        except LoginFailed as error:
            return TurnResult(failure=common.unprepared(_TITLE, error))
        finally:
            # It holds copies of the user's settings, and no conversation that is to be resumed.
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(checkouts.delete, turn.folder)

    def own_rules(self, env: Mapping[str, str], worktree: Path, folder: Path) -> list[str]:
        folders = [claude_home.conversations_folder(env, worktree), claude_home.users_folder(env) / "skills"]
        folders += [claude_home.users_folder(env) / "plugins/cache", folder, folder / "project/skills"]
        tools = [*_OWN_TOOLS, own_tools.tool_name(own_tools.SERVER_NAME, "*")]
        return [*common.rules_to_read(folders), *(f"tool:{tool}" for tool in tools)]

    def conversation(self, definition: AgentDefinition, session: str, folder: Path) -> list[str]:
        return [
            *(definition.command or ["claude"]),
            f"--resume={msgspec.json.decode(session, type=_Session).id}",
        ]

    async def _run(self, turn: TurnRequest, session: _Session | None) -> TurnResult:
        """Run one process. If it cannot resume the session, run another with a new one."""
        arguments, needs = await to_thread.run_sync(claude_home.prepare, turn)
        conversation = _Conversation(turn, session)
        try:
            async with agent_process.started(turn, [*_argv(turn, session), *arguments], needs) as process:
                return await conversation.converse(process)
        except AgentGone as gone:
            if not session or conversation.has_begun:
                return agent_process.after_death(_TITLE, gone, has_begun=conversation.has_begun)
        turn.log.line(common.NEW_CONVERSATION)
        return await self._run(turn, None)


def login_hint(platform: str) -> str:
    """Say how to log in."""
    if platform != "darwin":
        return _LOGIN
    return f"{_LOGIN} If you are logged in, the Keychain may be locked, as over SSH: run `security unlock-keychain`."


def _argv(turn: TurnRequest, session: _Session | None) -> list[str]:
    argv = [*common.program(turn), *_FLAGS]
    if turn.definition.model:
        argv.append(f"--model={turn.definition.model}")
    if turn.max_cost_usd is not None:
        argv.append(f"--max-budget-usd={max(turn.max_cost_usd, 1e-6):.6f}")
    if turn.output_schema is not None:
        argv.append(f"--json-schema={json.dumps(turn.output_schema)}")
    if session:
        argv.append(f"--resume={session.id}")
    return argv


class _Conversation:
    """One process of Claude Code, from the prompt to the result. Unknown messages are ignored."""

    def __init__(self, turn: TurnRequest, earlier: _Session | None) -> None:
        self.has_begun = False
        self._turn = turn
        self._earlier = earlier or _Session("", 0.0, {})
        self._calls: dict[str, ToolUse] = {}
        self._tokens: dict[str, dict[str, Any]] = {}  # by the id of each reply of the model
        self._limit: dict[str, Any] | None = None  # the usage limit that has been reached
        self._error: object = None  # that of the last reply
        self._is_refusal = False

    async def converse(self, process: AgentProcess) -> TurnResult:
        """Send the prompt, and handle messages until the result."""

        async def interrupt() -> None:
            await process.send(
                {"type": "control_request", "request_id": "stop", "request": {"subtype": "interrupt"}}
            )
            message = await process.receive()
            while not _is_result(message):
                message = await process.receive()
            self._count_result(message)

        process.interrupt = interrupt
        blocks = [{"type": "text", "text": text} for text in (self._turn.prompt, _LAST_BLOCK)]
        await process.send({"type": "user", "message": {"role": "user", "content": blocks}})
        while not _is_result(message := await process.receive()):
            await self._receive(process, message)
        if not self.has_begun:
            process.interrupt = None
            raise AgentGone(f"gave up ({_text_of(message)})")
        self._count_result(message)
        return self._outcome(message)

    def _count_result(self, result: dict[str, Any]) -> None:
        """Report the tokens and the cost of the whole turn."""
        session_id = result.get("session_id")
        if not self.has_begun or not isinstance(session_id, str):
            return
        totals = _totals(result)
        earlier = self._earlier.tokens
        counted = [result.get("usage") or {}]
        if earlier is not None:
            counted = [{name: common.increase(total, earlier.get(name, 0)) for name, total in totals.items()}]
        # After an interruption, those lack some replies.
        usage = max(
            _usage(counted), _usage(list(self._tokens.values())), key=lambda each: each.input_tokens or 0
        )
        total_usd = result.get("total_cost_usd")
        if total_usd is not None:
            usage.cost_usd = common.increase(total_usd, self._earlier.cost_usd)
        self._turn.monitor.spent(usage, str(_Session(session_id, total_usd or 0.0, totals)), is_final=True)

    def _outcome(self, result: dict[str, Any]) -> TurnResult:
        said = _text_of(result)
        if self._is_refusal or result.get("stop_reason") == "refusal":
            return TurnResult(failure=common.stopped(_TITLE, said, is_refusal=True))
        if not result.get("is_error"):
            return TurnResult(said, result.get("structured_output"))
        if result.get("terminal_reason") == "api_error":
            return TurnResult(failure=self._api_failure(said, result))
        if result.get("subtype") == "error_max_budget_usd":
            return TurnResult(out_of_budget=True)
        return TurnResult(failure=common.stopped(_TITLE, said))

    def _api_failure(self, said: str, result: dict[str, Any]) -> TurnFailure:
        if self._limit is not None:
            return common.usage_limit(_TITLE, said, self._limit.get("resetsAt"))
        status = result.get("api_error_status")
        if self._error == "billing_error":
            status = 402
        elif self._error == "authentication_failed" or result.get("api_error") == "no_credential":
            status = 401
        return common.api_failure(_TITLE, status, said, login_hint(sys.platform))

    async def _receive(self, process: AgentProcess, message: Any) -> None:
        match message:
            case {"type": "system", "subtype": "init", "session_id": str(session_id)}:
                self.has_begun = True
                await self._turn.monitor.began(str(structs.replace(self._earlier, id=session_id)))
            case {"type": "system", "subtype": "api_retry"}:
                self._turn.log.line(f"[the model's API failed ({message.get('error')}); retrying]")
            case {"type": "rate_limit_event", "rate_limit_info": dict(limit)}:
                self._limit = limit if limit.get("status") == "rejected" else None
            case {"type": "assistant" | "user" as role, "message": {"content": [*blocks]} as body}:
                if role == "assistant":
                    self._note_reply(message, body)
                for block in blocks:
                    await self._take_block(block)
            case {"type": "control_request", "request_id": request_id, "request": request}:
                response = {"request_id": request_id, **await self._answer(request)}
                await process.send({"type": "control_response", "response": response})

    def _note_reply(self, message: dict[str, Any], body: dict[str, Any]) -> None:
        # How a subagent ends is for its parent to deal with.
        if not message.get("parent_tool_use_id"):
            self._error = message.get("error")
            self._is_refusal = body.get("stop_reason") == "refusal"
        # Each block of one reply repeats the reply's tokens.
        tokens = body.get("usage")
        if isinstance(tokens, dict):
            self._tokens[str(body.get("id"))] = tokens
            self._turn.monitor.spent(_usage(list(self._tokens.values())))

    async def _answer(self, request: Any) -> dict[str, Any]:
        """Answer a control request. The only one that is supported asks to use a tool."""
        match request:
            case {"subtype": "can_use_tool", "tool_name": str(tool), "input": dict(arguments)}:
                call = ToolUse(str(request.get("tool_use_id")), tool, _operation(tool, arguments))
                denial = None if tool == _OUTPUT_TOOL else await self._turn.monitor.permit(call)
                if denial:
                    return {"subtype": "success", "response": {"behavior": "deny", "message": denial}}
                return {"subtype": "success", "response": {"behavior": "allow"}}
        return {"subtype": "error", "error": "harnessd does not support this request"}

    async def _take_block(self, block: Any) -> None:
        """Take one block of a message: text, a tool call, or a tool's result."""
        match block:
            case {"type": "text", "text": str(text)}:
                self._turn.log.line(text)
            case {"type": "tool_use", "id": str(call_id), "name": str(tool), "input": dict(arguments)}:
                if tool != _OUTPUT_TOOL:
                    self._calls[call_id] = ToolUse(call_id, tool, _operation(tool, arguments))
            case {"type": "tool_result", "tool_use_id": str(call_id)} if call_id in self._calls:
                is_error = bool(block.get("is_error"))
                if is_error:
                    self._turn.log.line(
                        "\n".join(f"  {line}" for line in str(block.get("content")).splitlines()[-20:])
                    )
                await self._turn.monitor.finished(self._calls.pop(call_id), is_error=is_error)


def _is_result(message: Any) -> bool:
    return isinstance(message, dict) and message.get("type") == "result"


def _text_of(result: dict[str, Any]) -> str:
    return str(result.get("result") or "; ".join(map(str, result.get("errors") or [])))


def _totals(result: dict[str, Any]) -> dict[str, int]:
    """Add up a session's tokens over its models, under the names that a reply gives them."""
    models = [common.table_at(model) for model in common.table_at(result, "modelUsage").values()]
    return {name: sum(model.get(total) or 0 for model in models) for name, total in _TOTALS.items()}


def _usage(replies: list[dict[str, Any]]) -> Usage:
    return Usage(
        input_tokens=sum(tokens.get(name) or 0 for tokens in replies for name in _INPUT_TOKENS),
        output_tokens=sum(tokens.get("output_tokens") or 0 for tokens in replies),
        cached_tokens=sum(tokens.get("cache_read_input_tokens") or 0 for tokens in replies),
    )


def _operation(tool: str, arguments: dict[str, Any]) -> Operation:
    """Describe a tool call for the policy."""
    path = first_text(arguments, "file_path", "notebook_path", "path")
    match tool:
        case "Bash":
            return operation("shell", first_text(arguments, "command"))
        case "Read" | "Grep":
            return operation("read", path or ".")
        case "Glob":
            return common.glob_operation(path, first_text(arguments, "pattern"))
        case "Edit" | "Write" | "NotebookEdit":
            return operation("edit", path)
        case "WebFetch":
            return operation("network", first_text(arguments, "url"))
    return operation("tool", tool)
