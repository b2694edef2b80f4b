"""Claude Code, driven through its two-way stream of JSON lines. Every tool call is put to the policy."""

import json
import os
import re
from typing import Any

import anyio
import msgspec
from anyio.streams.memory import MemoryObjectSendStream

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.framing import LineSplitter
from harness_protocol.runs import Usage
from harnessd.config.project import AgentDefinition
from harnessd.execution.agents import Turn, TurnResult
from harnessd.execution.children import Children, Launch, Unstartable, describe_exit
from harnessd.policy.tools import ToolUse

_FLAGS = (
    *("-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
    *("--permission-prompt-tool", "stdio", "--permission-mode", "manual"),
    # The user's settings may hold their login or provider. A repository's could run hooks.
    *("--setting-sources", "user", "--strict-mcp-config"),
    # An ask rule beats the user's allow rules, and makes read-only tools ask too.
    *("--settings", json.dumps({"disableAllHooks": True, "permissions": {"ask": ["*"]}})),
    *("--tools", "Bash,Read,Glob,Grep,Edit,Write,NotebookEdit"),
)
# Set when hctl is called from inside Claude Code. They describe that session, not this one.
_OUTER_SESSION = ("CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_SSE_PORT")
_VARIABLES = {
    # Otherwise `@/any/file` in a task, or in a check's output, is read into the prompt without asking.
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
    # The policy reads every command as starting at the worktree's root.
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
}
_INSTRUCTION_FILES = ("CLAUDE.md", "AGENTS.md")
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_MAX_UNSENT_ANSWERS = 1024
_EXIT_TIMEOUT_S = 10.0


class _Session(msgspec.Struct):
    """Claude Code reports the cost of a whole session, so a turn's cost is the rise since the last."""

    id: str
    cost_usd: float


class ClaudeAgent:
    def __init__(self, children: Children) -> None:
        self._children = children

    async def take_turn(self, turn: Turn) -> TurnResult:
        session = msgspec.json.decode(turn.session, type=_Session) if turn.session else None
        conversation = await self._converse(turn, session)
        if session and not conversation.has_begun:
            turn.log.line("[the earlier conversation cannot be resumed; starting a new one]")
            conversation = await self._converse(turn, None)
        return conversation.outcome()

    def conversation(self, definition: AgentDefinition, session: str) -> list[str]:
        return [
            *(definition.command or ["claude"]),
            f"--resume={msgspec.json.decode(session, type=_Session).id}",
        ]

    async def _converse(self, turn: Turn, session: _Session | None) -> "_Conversation":
        env = {name: value for name, value in turn.env.items() if name not in _OUTER_SESSION}
        launch = Launch(_argv(turn, session), turn.worktree, env | _VARIABLES)
        answers, stdin = anyio.create_memory_object_stream[bytes](_MAX_UNSENT_ANSWERS)
        with answers, stdin, anyio.CancelScope() as scope:
            conversation = _Conversation(turn, session, answers, scope)
            conversation.exit_status = await self._children.run(
                launch, conversation.feed, turn.log.write, stdin
            )
        return conversation


def _argv(turn: Turn, session: _Session | None) -> list[str]:
    argv = [*(turn.definition.command or ["claude"]), *_FLAGS]
    if turn.definition.model:
        argv.append(f"--model={turn.definition.model}")
    if turn.max_cost_usd is not None:
        argv.append(f"--max-budget-usd={max(turn.max_cost_usd, 1e-6):.6f}")
    if session:
        argv.append(f"--resume={session.id}")
    # Without the repository's settings, Claude Code does not load these itself.
    if name := next((name for name in _INSTRUCTION_FILES if (turn.worktree / name).is_file()), None):
        argv.append(
            f"--append-system-prompt=Read {name} before you start: it holds the project's conventions."
        )
    return argv


class _Conversation:
    """One process of Claude Code, from the prompt to the result. Unknown messages are ignored."""

    def __init__(
        self,
        turn: Turn,
        earlier: _Session | None,
        answers: MemoryObjectSendStream[bytes],
        scope: anyio.CancelScope,
    ) -> None:
        self.has_begun = False
        self.exit_status = 0
        self._turn = turn
        self._earlier_usd = earlier.cost_usd if earlier else 0.0
        self._answers = answers
        self._scope = scope
        self._lines = LineSplitter()
        self._result: dict[str, Any] | None = None
        self._send({"type": "user", "message": {"role": "user", "content": turn.prompt}})

    def feed(self, data: bytes) -> None:
        for line in filter(None, self._lines.feed(data)):
            try:
                message = msgspec.json.decode(line)
            except (msgspec.DecodeError, RecursionError):
                self._turn.log.write(line + b"\n")
            else:
                self._receive(message)

    def outcome(self) -> TurnResult:
        result = self._result
        if not self.has_begun:
            raise Unstartable(f"Claude Code {describe_exit(self.exit_status)} before it began a conversation")
        if result is None:
            return TurnResult(
                problem=f"Claude Code {describe_exit(self.exit_status)} before it had finished."
            )
        tokens, total_usd = result.get("usage") or {}, result.get("total_cost_usd")
        before_usd = self._earlier_usd if total_usd and total_usd >= self._earlier_usd else 0.0
        usage = Usage(
            input_tokens=sum(tokens.get(name) or 0 for name in _INPUT_TOKENS) if tokens else None,
            output_tokens=tokens.get("output_tokens"),
            cost_usd=None if total_usd is None else total_usd - before_usd,
        )
        session = msgspec.json.encode(_Session(result["session_id"], total_usd or 0.0)).decode()
        if not result.get("is_error"):
            return TurnResult(usage, session)
        said = str(result.get("result") or "; ".join(result.get("errors") or ["no reason given"]))[:1000]
        if result.get("terminal_reason") == "api_error":
            return TurnResult(usage, session, blocked=_api_failure(said, result))
        out_of_budget = result.get("subtype") == "error_max_budget_usd"
        return TurnResult(usage, session, f"Claude Code stopped: {said}", out_of_budget=out_of_budget)

    def _receive(self, message: Any) -> None:
        match message:
            case {"type": "system", "subtype": "init", "session_id": str(session_id)}:
                self.has_begun = True
                self._turn.on_session(msgspec.json.encode(_Session(session_id, self._earlier_usd)).decode())
            case {"type": "system", "subtype": "api_retry"}:
                self._turn.log.line(f"[the model's API failed ({message.get('error')}); retrying]")
            case {"type": "assistant" | "user", "message": {"content": [*blocks]}}:
                for block in blocks:
                    self._log_block(block)
            case {"type": "control_request", "request_id": request_id, "request": request}:
                self._send(
                    {
                        "type": "control_response",
                        "response": {"request_id": request_id, **self._answer(request)},
                    }
                )
            case {"type": "result", "session_id": str()}:
                self._result = message
                # It exits when its input ends. The deadline is for one that does not.
                self._answers.close()
                self._scope.deadline = anyio.current_time() + _EXIT_TIMEOUT_S

    def _answer(self, request: Any) -> dict[str, Any]:
        match request:
            case {"subtype": "can_use_tool", "tool_name": str(tool), "input": dict(arguments)}:
                denial = self._turn.denial(_tool_use(tool, arguments))
                verdict = {"behavior": "deny", "message": denial} if denial else {"behavior": "allow"}
                return {"subtype": "success", "response": verdict}
        return {"subtype": "error", "error": "harnessd does not support this request"}

    def _log_block(self, block: Any) -> None:
        match block:
            case {"type": "text", "text": str(text)}:
                self._turn.log.line(text)
            case {"type": "tool_use", "name": str(tool), "input": dict(arguments)}:
                subject = _tool_use(tool, arguments).subject.replace(f"{self._turn.worktree}/", "")
                self._turn.log.line(f"> {tool} {subject}")
            case {"type": "tool_result", "is_error": True, "content": str(text)}:
                self._turn.log.line("\n".join(f"  {line}" for line in text.splitlines()[-20:]))

    def _send(self, message: dict[str, Any]) -> None:
        if self._result is None:
            self._answers.send_nowait(msgspec.json.encode(message) + b"\n")


def _tool_use(tool: str, arguments: dict[str, Any]) -> ToolUse:
    path = str(arguments.get("file_path") or arguments.get("notebook_path") or arguments.get("path") or ".")
    match tool:
        case "Bash":
            return ToolUse("shell", str(arguments.get("command", "")))
        case "Read" | "Grep":
            return ToolUse("read", path)
        case "Glob":
            # A pattern can lead out of its folder just as a path can.
            pattern = str(arguments.get("pattern", ""))
            is_plain = not re.search(r"\.\.|[{,][/~]", pattern)
            return ToolUse("read", os.path.join(path, pattern) if is_plain else os.path.join("..", pattern))
        case "Edit" | "Write" | "NotebookEdit":
            return ToolUse("edit", path)
    return ToolUse("other", tool)


def _api_failure(said: str, result: dict[str, Any]) -> HarnessError:
    is_login = result.get("api_error_status") in (401, 403) or result.get("api_error") == "no_credential"
    fix = (
        "Log in by running `claude`, or set ANTHROPIC_API_KEY."
        if is_login
        else "Wait for its API to recover."
    )
    return HarnessError(ErrorCode.BLOCKED, f"Claude Code cannot use its model: {said}", fix)
