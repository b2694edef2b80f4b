"""The adapter for Codex, which is driven through `codex app-server`."""

import json
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
import msgspec
from anyio import to_thread

from harness_protocol.runs import Usage
from harness_protocol.version import VERSION
from harnessd.adapters.agents import agent_process, codex_home, common, own_tools, strict_schema
from harnessd.adapters.agents.agent_process import AgentGone, AgentProcess
from harnessd.adapters.agents.common import first_text, operation
from harnessd.adapters.agents.logins import LoginFailed
from harnessd.adapters.agents.rpc import Refused, Rpc
from harnessd.config.project import AgentDefinition
from harnessd.policy.acts import Operation
from harnessd.workspace.agents import Abilities, ToolUse, TurnFailure, TurnRequest, TurnResult

_TITLE = "Codex"
_LOGIN = "Log in with `codex login`, and have it keep the login in a file rather than a keyring."
# Not in its config, which it can fail to read as it starts, while a token is being renewed.
_SERVE = ("app-server", "-c", "analytics.enabled=false", "-c", 'otel.metrics_exporter="none"')
# Under `untrusted`, every command and patch is asked about. The policy decides and the runtime confines.
_THREAD = {"approvalPolicy": "untrusted", "approvalsReviewer": "user", "sandbox": "read-only"}
_NO_SANDBOX_OF_ITS_OWN = {"type": "externalSandbox", "networkAccess": "enabled"}
# The answers that decline each other kind of request.
_DECLINED = {
    "item/permissions/requestApproval": {"permissions": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
    "item/tool/requestUserInput": {"answers": {}},
}
# The HTTP status that each kind of error stands for.
_STATUSES = {"unauthorized": 401, "rateLimitExceeded": 429, "serverOverloaded": 503}
_REFUSALS = ("cyberPolicy", "bioPolicy", "misalignmentPolicyViolation")
_SYSTEM_FOLDERS = ("/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin")
_COUNTS = ("input_tokens", "output_tokens", "cached_tokens")
_OWN_FAULTS = ("contextWindowExceeded", "tooManyDenials")


class _Session(msgspec.Struct):
    """What is stored of a conversation. Codex counts tokens over a whole thread, so a turn's are their increase."""

    id: str
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


class CodexAgent:
    """The `Agent` for Codex."""

    abilities = Abilities(
        title=_TITLE,
        asks="every call",
        denial_reasons="at once",
        resumes="yes",
        structured_output="native",
        tokens=True,
        cost="no",
        reset_times=True,
        limits="No hooks, plugins or web search. A login in the keyring is not found. Starting a subagent is not "
        "put to the policy. Its calls are, but it does not hear why one is denied. "
        "What it types into a program that was allowed, such as a shell, is not put to the policy.",
    )

    async def take_turn(self, turn: TurnRequest) -> TurnResult:
        try:
            servers, needs = await to_thread.run_sync(codex_home.prepare, turn)
        except (LoginFailed, common.Misconfigured) as error:
            return TurnResult(failure=common.unprepared(_TITLE, error))
        conversation = None
        try:
            async with agent_process.started(turn, [*common.program(turn), *_SERVE], needs) as process:
                conversation = _Conversation(turn, process, servers)
                return await conversation.converse()
        except AgentGone as gone:
            return agent_process.after_death(
                _TITLE, gone, has_begun=bool(conversation and conversation.turn_id)
            )
        finally:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(codex_home.prepare_for_takeover, turn)

    def own_rules(self, env: Mapping[str, str], worktree: Path, folder: Path) -> list[str]:
        skills = common.rules_to_read([*codex_home.users_skill_folders(env), folder / "skills"])
        return [*skills, f"tool:{own_tools.tool_name(own_tools.SERVER_NAME, '*')}"]

    def conversation(self, definition: AgentDefinition, session: str, folder: Path) -> list[str]:
        thread = msgspec.json.decode(session, type=_Session).id
        return ["env", f"CODEX_HOME={folder}", *(definition.command or ["codex"]), "resume", thread]


class _Conversation:
    """One process of Codex, from the first request to the end of its turn."""

    def __init__(self, turn: TurnRequest, process: AgentProcess, servers: Mapping[str, Any]) -> None:
        self.turn_id: str | None = None
        self._turn = turn
        self._process = process
        self._rpc = Rpc(process, self._handle)
        self._earlier = _Session("")
        self._servers = servers  # its MCP servers
        # The totals of each thread, a subagent's too, as they were before this turn and as they are now.
        self._totals_before: dict[str, _Session] = {}
        self._totals_now: dict[str, _Session] = {}
        self._calls: dict[str, ToolUse] = {}
        self._answer = ""
        self._resets_at: float | None = None
        self._ending: dict[str, Any] | None = None
        self._is_stopping = False

    async def converse(self) -> TurnResult:
        """Open a thread, start a turn in it, and handle messages until that ends."""
        turn = self._turn
        rpc = self._rpc
        await rpc.call("initialize", clientInfo={"name": "harnessd", "version": VERSION})
        await rpc.notify("initialized")
        account = await rpc.call("account/read")
        if account.get("requiresOpenaiAuth") and not account.get("account"):
            return TurnResult(failure=TurnFailure("auth", "Codex is not logged in.", _LOGIN))
        self._earlier = await self._open_thread()
        await turn.monitor.began(str(self._earlier))
        self._totals_before[self._earlier.id] = self._earlier
        prompt = turn.prompt
        schema = strict_schema.to_strict(turn.output_schema) if turn.output_schema else None
        if turn.output_schema and not schema and json.dumps(turn.output_schema) not in prompt:
            prompt += (
                f"\nAnswer with one JSON object that fits this schema: {json.dumps(turn.output_schema)}\n"
            )
        started = await rpc.call(
            "turn/start",
            threadId=self._earlier.id,
            input=[{"type": "text", "text": prompt}],
            outputSchema=schema,
            sandboxPolicy=_NO_SANDBOX_OF_ITS_OWN,
        )
        self.turn_id = _id_of(started, "turn")
        self._process.interrupt = self._interrupt
        await rpc.serve_until(lambda: self._ending is not None)
        assert self._ending is not None
        if self._ending.get("status") == "completed":
            return TurnResult(self._answer, self._output() if schema else None)
        return TurnResult(self._answer, failure=self._failure(self._ending.get("error") or {}))

    def _output(self) -> Any:
        """Return the answer as its own schema would have it, or None if it is no JSON."""
        with suppress(ValueError, RecursionError):
            return strict_schema.without_added_nulls(json.loads(self._answer), self._turn.output_schema)
        return None

    async def _open_thread(self) -> _Session:
        """Resume the earlier thread if Codex can, or else start a new one."""
        turn = self._turn
        options: dict[str, Any] = {**_THREAD, "cwd": str(turn.worktree), "model": turn.definition.model}
        if turn.session:
            earlier = msgspec.json.decode(turn.session, type=_Session)
            with suppress(Refused):
                await self._call_for_thread(
                    "thread/resume", threadId=earlier.id, excludeTurns=True, **options
                )
                return earlier
            turn.log.line(common.NEW_CONVERSATION)
        return _Session(_id_of(await self._call_for_thread("thread/start", **options), "thread"))

    async def _call_for_thread(self, method: str, **options: Any) -> dict[str, Any]:
        """Start or resume a thread with its MCP servers. If one is broken or slow, go on without waiting for them."""
        # Unless they are required, the model is first called before they have listed their tools.
        required = {name: server | {"required": True} for name, server in self._servers.items()}
        try:
            return await self._rpc.call(method, config={"mcp_servers": required}, **options)
        except Refused as refused:
            if "required MCP server" not in refused.said:
                raise
            self._turn.log.line(f"[{refused.said}; going on without it]")
        return await self._rpc.call(method, config={"mcp_servers": self._servers}, **options)

    async def _interrupt(self) -> None:
        self._is_stopping = True
        await self._rpc.call("turn/interrupt", threadId=self._earlier.id, turnId=self.turn_id)
        await self._rpc.serve_until(lambda: self._ending is not None)

    async def _handle(self, method: str, params: Any) -> object:
        """Take a notification, or answer a request."""
        thread = common.table_at(params).get("threadId", self._earlier.id)
        is_subagent = thread != self._earlier.id
        match method, params:
            case "thread/tokenUsage/updated", {"tokenUsage": {"total": dict(total), "last": dict(last)}}:
                if self._earlier.id:
                    self._count_tokens(_totals(str(thread), total), _totals(str(thread), last))
            case "turn/completed", {"turn": dict(ending)} if not is_subagent:
                self._ending = ending
            case "account/rateLimits/updated", {"rateLimits": dict(limits)}:
                self._resets_at = _reset_time(limits)
            case "error", {"willRetry": True, "error": {"message": said}}:
                self._turn.log.line(f"[the model's API failed ({said}); retrying]")
            case _ if self._is_stopping:
                return _DECLINED.get(method, {"decision": "cancel"})
            case "item/started" | "item/completed", {"item": {"id": str(), "type": str()} as item}:
                await self._take_item(item, is_over=method == "item/completed", is_subagent=is_subagent)
            case "item/commandExecution/requestApproval", {"itemId": str(item_id)}:
                call = ToolUse(item_id, "shell", _command_operation(params))
                return {"decision": await self._decide(call, params)}
            case "item/fileChange/requestApproval", {"itemId": str(item_id)}:
                call = self._calls.get(item_id) or ToolUse(item_id, "apply_patch", operation("edit"))
                return {"decision": await self._decide(call, params)}
            case "mcpServer/elicitation/request", {
                "serverName": str(server),
                "_meta": {"codex_approval_kind": "mcp_tool_call", "tool_name": str(tool)},
            }:
                # The request does not say which of the open calls it is about.
                name = own_tools.tool_name(server, tool)
                waiting = [call for call in self._calls.values() if call.tool == name]
                call = waiting[0] if waiting else ToolUse(name, name, operation("tool", name))
                self._calls.pop(call.id, None)
                return {"action": await self._decide(call, params), "content": {}}
        return _DECLINED.get(method)

    def _count_tokens(self, total: _Session, last: _Session) -> None:
        """Report this turn's tokens over all its threads, given one thread's totals and those of its last reply."""
        before_last = [getattr(total, name) - getattr(last, name) for name in _COUNTS]
        self._totals_before.setdefault(total.id, _Session(total.id, *before_last))
        self._totals_now[total.id] = total
        counts = dict.fromkeys(_COUNTS, 0)
        for thread, now in self._totals_now.items():
            for name in _COUNTS:
                counts[name] += int(
                    common.increase(getattr(now, name), getattr(self._totals_before[thread], name))
                )
        self._turn.monitor.spent(Usage(**counts), str(self._totals_now.get(self._earlier.id, self._earlier)))

    async def _take_item(self, item: dict[str, Any], *, is_over: bool, is_subagent: bool) -> None:
        """Take the start or the end of a message or a tool call."""
        call = None
        match item:
            case {"type": "agentMessage", "text": str(text)} if is_over:
                if not is_subagent:
                    self._answer = text
                self._turn.log.line(text)
            case {"type": "commandExecution"}:
                call = ToolUse(item["id"], "shell", _command_operation(item))
            case {"type": "mcpToolCall", "server": str(server), "tool": str(tool)}:
                name = own_tools.tool_name(server, tool)
                call = ToolUse(item["id"], name, operation("tool", name))
            case {"type": "fileChange", "changes": [*changes]}:
                paths = []
                for change in changes:
                    paths += [change.get("path"), (change.get("kind") or {}).get("move_path")]
                call = ToolUse(item["id"], "apply_patch", operation("edit", *paths))
        if call and is_over:
            self._calls.pop(call.id, None)
            await self._turn.monitor.finished(call, is_error=item.get("status") != "completed")
        elif call:
            self._calls[call.id] = call

    async def _decide(self, call: ToolUse, request: Mapping[str, Any]) -> str:
        """Put a tool call to the monitor, and return the answer to Codex's request for approval."""
        denial = await self._turn.monitor.permit(call)
        if denial is None:
            return "accept"
        # A decline cannot carry a reason, so that goes into the turn as a message. A subagent takes none.
        with suppress(Refused):
            await self._rpc.call(
                "turn/steer",
                is_nested=True,
                threadId=request.get("threadId"),
                expectedTurnId=request.get("turnId"),
                input=[{"type": "text", "text": denial}],
            )
        return "decline"

    def _failure(self, error: dict[str, Any]) -> TurnFailure:
        said = str(error.get("message") or "")
        # It is the name of a kind, or else an object that holds details under that name.
        info = error.get("codexErrorInfo")
        kind = str(info)
        details = None
        if isinstance(info, dict) and info:
            kind, details = next(iter(info.items()))
        if common.is_out_of_credit(said):
            return common.api_failure(_TITLE, 402, said, _LOGIN)
        if kind == "usageLimitExceeded" or kind.endswith("SpendLimitExceeded"):
            return common.usage_limit(_TITLE, said, self._resets_at)
        if not error or kind in (*_REFUSALS, *_OWN_FAULTS):
            return common.stopped(_TITLE, said, is_refusal=kind in _REFUSALS)
        status = _STATUSES.get(kind) or (details or {}).get("httpStatusCode")
        return common.api_failure(_TITLE, status, said, _LOGIN, self._resets_at)


def _totals(thread: str, tokens: Mapping[str, Any]) -> _Session:
    return _Session(
        thread, *(tokens.get(name) or 0 for name in ("inputTokens", "outputTokens", "cachedInputTokens"))
    )


def _reset_time(limits: dict[str, Any]) -> float | None:
    """Return when the last of the limits that are used up is lifted."""
    windows = [limits[name] for name in ("primary", "secondary") if limits.get(name)]
    used_up = [window for window in windows if window.get("usedPercent", 0) >= 100]
    return max((window["resetsAt"] for window in used_up if window.get("resetsAt")), default=None)


def _id_of(result: dict[str, Any], name: str) -> str:
    match result.get(name):
        case {"id": str(found)}:
            return found
    raise AgentGone(f"named no {name}")


def _command_operation(facts: dict[str, Any]) -> Operation:
    """Describe a command for the policy, less the shell that Codex wraps it in.

    A request of any other kind gets no subject, and so counts as unclear.
    """
    network = facts.get("networkApprovalContext")
    if network:
        return operation("network", first_text(network, "host"))
    command = None
    if facts.get("kind", "command") == "command":
        command = first_text(facts, "command")
    with suppress(ValueError):
        match shlex.split(command or ""):
            case [shell, "-c" | "-lc", inner] if _is_system_shell(shell):
                command = inner
    return operation("shell", command, folder=first_text(facts, "cwd"))


def _is_system_shell(path: str) -> bool:
    folder, name = os.path.split(path)
    return folder in _SYSTEM_FOLDERS and name in ("sh", "bash", "zsh")
