"""The adapter for Claude Code, which is driven through its two-way stream of JSON lines."""

import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from anyio import to_thread

from harness_protocol.runs import Usage
from harnessd.adapters.agents import agent_process, common
from harnessd.adapters.agents.agent_process import AgentGone, AgentProcess
from harnessd.adapters.agents.common import first_text, operation
from harnessd.config.project import AgentDefinition
from harnessd.execution.sandbox.policy import Access
from harnessd.policy.acts import Operation
from harnessd.workspace.agents import Abilities, Failure, ToolCall, Turn, TurnResult

_TITLE = "Claude Code"
_LOGIN = "Log in by running `claude`, or set ANTHROPIC_API_KEY."
_SETTINGS = {
    "disableAllHooks": True,
    # An ask rule beats the user's allow rules, and makes read-only tools ask too.
    "permissions": {"ask": ["*"]},
    "sandbox": {"autoAllowBashIfSandboxed": False},
}
_FLAGS = (
    *("-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
    *("--permission-prompt-tool", "stdio", "--permission-mode", "manual"),
    # The user's settings may hold their login or provider. A repository's could run hooks.
    *("--setting-sources", "user", "--strict-mcp-config", "--settings", json.dumps(_SETTINGS)),
    *("--tools", "Bash,Read,Glob,Grep,Edit,Write,NotebookEdit,WebFetch,WebSearch"),
)
# Set when hctl is called from inside Claude Code. They describe that session, not this one.
_OUTER_SESSION = ("CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_SSE_PORT")
_VARIABLES = {
    # Otherwise `@/any/file` in a task, or in a check's output, is read into the prompt without asking.
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
    # The policy reads every command as starting at the worktree's root.
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
    # Otherwise a `result` does not mean that the turn is over.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
}
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_OUTPUT_TOOL = "StructuredOutput"


class _Session(msgspec.Struct):
    """What is stored of a conversation. Claude Code reports a whole session's cost, so a turn's is its increase."""

    id: str
    cost_usd: float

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
        limits="No subagents, background tasks, hooks or MCP servers. Only a subscription's limit has a reset time.",
    )

    async def take_turn(self, turn: Turn) -> TurnResult:
        if not turn.session:
            return await self._run(turn, None)
        return await self._run(turn, msgspec.json.decode(turn.session, type=_Session))

    def overflow(self, env: Mapping[str, str], worktree: Path) -> list[Path]:
        return [_conversations_folder(env, worktree)]

    def conversation(self, definition: AgentDefinition, session: str, folder: Path) -> list[str]:
        return [
            *(definition.command or ["claude"]),
            f"--resume={msgspec.json.decode(session, type=_Session).id}",
        ]

    async def _run(self, turn: Turn, session: _Session | None) -> TurnResult:
        """Run one process. If it cannot resume the session, run another with a new one."""
        env = {name: value for name, value in turn.env.items() if name not in _OUTER_SESSION} | _VARIABLES
        access = await to_thread.run_sync(_access, turn)
        conversation = _Conversation(turn, session)
        try:
            async with agent_process.started(turn, _argv(turn, session), env, access) as process:
                return await conversation.converse(process)
        except AgentGone as gone:
            if not session or conversation.has_begun:
                return agent_process.after_death(_TITLE, gone, has_begun=conversation.has_begun)
        turn.log.line(common.NEW_CONVERSATION)
        return await self._run(turn, None)


def login_hint(platform: str, *, is_isolated: bool) -> str:
    """Say how to log in. On macOS the login is in the Keychain, which an isolated child cannot be given."""
    if platform != "darwin":
        return _LOGIN
    if is_isolated:
        return (
            "Log in with a token, since an isolated agent cannot read the Keychain: run `claude setup-token`, "
            "and set CLAUDE_CODE_OAUTH_TOKEN to what it prints. Or set ANTHROPIC_API_KEY."
        )
    return f"{_LOGIN} If you are logged in, the Keychain may be locked, as over SSH: run `security unlock-keychain`."


def _argv(turn: Turn, session: _Session | None) -> list[str]:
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


def _conversations_folder(env: Mapping[str, str], worktree: Path) -> Path:
    """Return where Claude Code keeps the conversations that were held in a worktree."""
    folder = common.folder_named_by(env, "CLAUDE_CONFIG_DIR", ".claude")
    return folder / "projects" / re.sub(r"[^a-zA-Z0-9]", "-", str(worktree))


def _access(turn: Turn) -> Access:
    """Give Claude Code its login, and this worktree's conversations alone. Does blocking I/O.

    It may only read its settings, since writing them could give it hooks.
    """
    folder = common.folder_named_by(turn.env, "CLAUDE_CONFIG_DIR", ".claude")
    conversations = _conversations_folder(turn.env, turn.worktree)
    if turn.workspace.is_isolated:
        conversations.mkdir(parents=True, exist_ok=True)
    return Access(
        pass_env=("ANTHROPIC_*", "CLAUDE_*", "DISABLE_*"),
        readable=[folder / "settings.json", folder / "CLAUDE.md"],
        writable=[folder / ".credentials.json", conversations],
    )


class _Conversation:
    """One process of Claude Code, from the prompt to the result. Unknown messages are ignored."""

    def __init__(self, turn: Turn, earlier: _Session | None) -> None:
        self.has_begun = False
        self._turn = turn
        self._earlier_usd = earlier.cost_usd if earlier else 0.0
        self._calls: dict[str, ToolCall] = {}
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
        await process.send({"type": "user", "message": {"role": "user", "content": self._turn.prompt}})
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
        usage = _usage([result.get("usage") or {}])
        # An interrupted turn reports no tokens of its own.
        if not usage.input_tokens:
            usage = _usage(list(self._tokens.values()))
        total_usd = result.get("total_cost_usd")
        if total_usd is not None:
            usage.cost_usd = common.increase(total_usd, self._earlier_usd)
        self._turn.monitor.spent(usage, str(_Session(session_id, total_usd or 0.0)), is_final=True)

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

    def _api_failure(self, said: str, result: dict[str, Any]) -> Failure:
        if self._limit is not None:
            return common.usage_limit(_TITLE, said, self._limit.get("resetsAt"))
        status = result.get("api_error_status")
        if (
            self._error in ("authentication_failed", "billing_error")
            or result.get("api_error") == "no_credential"
        ):
            status = 401
        login = login_hint(sys.platform, is_isolated=self._turn.workspace.is_isolated)
        return common.api_failure(_TITLE, status, said, login)

    async def _receive(self, process: AgentProcess, message: Any) -> None:
        match message:
            case {"type": "system", "subtype": "init", "session_id": str(session_id)}:
                self.has_begun = True
                await self._turn.monitor.began(str(_Session(session_id, self._earlier_usd)))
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
                call = ToolCall(str(request.get("tool_use_id")), tool, _operation(tool, arguments))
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
                    self._calls[call_id] = ToolCall(call_id, tool, _operation(tool, arguments))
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
