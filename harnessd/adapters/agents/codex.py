"""The adapter for Codex, which is driven through `codex app-server`."""

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from anyio import to_thread

from harness_protocol.runs import Usage
from harness_protocol.version import VERSION
from harnessd.adapters.agents import agent_process, codex_home, common
from harnessd.adapters.agents.agent_process import AgentGone, AgentProcess
from harnessd.adapters.agents.common import first_text, operation
from harnessd.adapters.agents.rpc import Refused, Rpc
from harnessd.config.project import AgentDefinition
from harnessd.policy.acts import Operation
from harnessd.workspace.agents import Abilities, Failure, ToolCall, Turn, TurnResult

_TITLE = "Codex"
_LOGIN = "Log in with `codex login`, and have it keep the login in a file rather than a keyring."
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
        limits="No subagents, hooks, plugins, MCP servers or web search. A login in the keyring is not found. "
        "What it types into a program that was allowed, such as a shell, is not put to the policy.",
    )

    async def take_turn(self, turn: Turn) -> TurnResult:
        access = await to_thread.run_sync(codex_home.prepare, turn)
        env = {**turn.env, "CODEX_HOME": str(turn.folder)}
        conversation = None
        try:
            async with agent_process.started(
                turn, [*common.program(turn), "app-server"], env, access
            ) as process:
                conversation = _Conversation(turn, process)
                return await conversation.converse()
        except AgentGone as gone:
            return agent_process.after_death(
                _TITLE, gone, has_begun=bool(conversation and conversation.turn_id)
            )

    def overflow(self, env: Mapping[str, str], worktree: Path) -> list[Path]:
        return []

    def conversation(self, definition: AgentDefinition, session: str, folder: Path) -> list[str]:
        thread = msgspec.json.decode(session, type=_Session).id
        return ["env", f"CODEX_HOME={folder}", *(definition.command or ["codex"]), "resume", thread]


class _Conversation:
    """One process of Codex, from the first request to the end of its turn."""

    def __init__(self, turn: Turn, process: AgentProcess) -> None:
        self.turn_id: str | None = None
        self._turn = turn
        self._process = process
        self._rpc = Rpc(process, self._handle)
        self._earlier = _Session("")
        self._calls: dict[str, ToolCall] = {}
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
            return TurnResult(failure=Failure("auth", "Codex is not logged in.", _LOGIN))
        self._earlier = await self._open_thread()
        await turn.monitor.began(str(self._earlier))
        started = await rpc.call(
            "turn/start",
            threadId=self._earlier.id,
            input=[{"type": "text", "text": turn.prompt}],
            outputSchema=turn.output_schema,
            sandboxPolicy=_NO_SANDBOX_OF_ITS_OWN,
        )
        self.turn_id = _id_of(started, "turn")
        self._process.interrupt = self._interrupt
        await rpc.serve_until(lambda: self._ending is not None)
        assert self._ending is not None
        if self._ending.get("status") == "completed":
            return TurnResult(self._answer)
        return TurnResult(self._answer, failure=self._failure(self._ending.get("error") or {}))

    async def _open_thread(self) -> _Session:
        """Resume the earlier thread if Codex can, or else start a new one."""
        turn = self._turn
        options: dict[str, Any] = {**_THREAD, "cwd": str(turn.worktree), "model": turn.definition.model}
        if turn.session:
            earlier = msgspec.json.decode(turn.session, type=_Session)
            with suppress(Refused):
                await self._rpc.call("thread/resume", threadId=earlier.id, excludeTurns=True, **options)
                return earlier
            turn.log.line(common.NEW_CONVERSATION)
        return _Session(_id_of(await self._rpc.call("thread/start", **options), "thread"))

    async def _interrupt(self) -> None:
        self._is_stopping = True
        await self._rpc.call("turn/interrupt", threadId=self._earlier.id, turnId=self.turn_id)
        await self._rpc.serve_until(lambda: self._ending is not None)

    async def _handle(self, method: str, params: Any) -> object:
        """Take a notification, or answer a request."""
        match method, params:
            case _, {"threadId": str(thread)} if thread != self._earlier.id and "request" not in method:
                pass
            case "thread/tokenUsage/updated", {
                "tokenUsage": {"total": {"inputTokens": int(inputs), "outputTokens": int(outputs)} as totals}
            } if self._earlier.id:
                self._count_tokens(inputs, outputs, dict(totals).get("cachedInputTokens"))
            case "turn/completed", {"turn": dict(ending)}:
                self._ending = ending
            case "account/rateLimits/updated", {"rateLimits": dict(limits)}:
                self._resets_at = _reset_time(limits)
            case "error", {"willRetry": True, "error": {"message": said}}:
                self._turn.log.line(f"[the model's API failed ({said}); retrying]")
            case _ if self._is_stopping:
                return {"decision": "cancel"}
            case "item/started" | "item/completed", {"item": {"id": str(), "type": str()} as item}:
                await self._take_item(item, is_over=method == "item/completed")
            case "item/commandExecution/requestApproval", {"itemId": str(item_id)}:
                return await self._decide(ToolCall(item_id, "shell", _command_operation(params)))
            case "item/fileChange/requestApproval", {"itemId": str(item_id)}:
                return await self._decide(
                    self._calls.get(item_id) or ToolCall(item_id, "apply_patch", operation("edit"))
                )
        return _DECLINED.get(method)

    def _count_tokens(self, inputs: int, outputs: int, cached: int | None) -> None:
        """Report this turn's tokens, given the totals of the thread."""
        earlier = self._earlier
        usage = Usage(
            input_tokens=int(common.increase(inputs, earlier.input_tokens)),
            output_tokens=int(common.increase(outputs, earlier.output_tokens)),
        )
        if cached is not None:
            usage.cached_tokens = int(common.increase(cached, earlier.cached_tokens))
        self._turn.monitor.spent(usage, str(_Session(earlier.id, inputs, outputs, cached or 0)))

    async def _take_item(self, item: dict[str, Any], *, is_over: bool) -> None:
        """Take the start or the end of a message, a command or a patch."""
        call = None
        match item:
            case {"type": "agentMessage", "text": str(text)} if is_over:
                self._answer = text
                self._turn.log.line(text)
            case {"type": "commandExecution"}:
                call = ToolCall(item["id"], "shell", _command_operation(item))
            case {"type": "fileChange", "changes": [*changes]}:
                paths = []
                for change in changes:
                    paths += [change.get("path"), (change.get("kind") or {}).get("move_path")]
                call = ToolCall(item["id"], "apply_patch", operation("edit", *paths))
        if call and is_over:
            self._calls.pop(call.id, None)
            await self._turn.monitor.finished(call, is_error=item.get("status") != "completed")
        elif call:
            self._calls[call.id] = call

    async def _decide(self, call: ToolCall) -> object:
        """Put a tool call to the monitor, and answer Codex's request for approval."""
        denial = await self._turn.monitor.permit(call)
        if denial is None:
            return {"decision": "accept"}
        # A decline cannot carry a reason, so that goes into the turn as a message.
        with suppress(Refused):
            await self._rpc.call(
                "turn/steer",
                is_nested=True,
                threadId=self._earlier.id,
                expectedTurnId=self.turn_id,
                input=[{"type": "text", "text": denial}],
            )
        return {"decision": "decline"}

    def _failure(self, error: dict[str, Any]) -> Failure:
        said = str(error.get("message") or "")
        # It is the name of a kind, or else an object that holds details under that name.
        info = error.get("codexErrorInfo")
        kind = str(info)
        details = None
        if isinstance(info, dict) and info:
            kind, details = next(iter(info.items()))
        if kind == "usageLimitExceeded" or kind.endswith("SpendLimitExceeded"):
            return common.usage_limit(_TITLE, said, self._resets_at)
        if not error or kind in (*_REFUSALS, *_OWN_FAULTS):
            return common.stopped(_TITLE, said, is_refusal=kind in _REFUSALS)
        status = _STATUSES.get(kind) or (details or {}).get("httpStatusCode")
        return common.api_failure(_TITLE, status, said, _LOGIN, self._resets_at)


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
