"""The adapter for OpenCode, which is driven through `opencode serve`: HTTP on loopback, with a stream of events."""

import glob
import os
import re
import secrets
import sys
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import AsyncExitStack, aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import msgspec
from anyio import to_thread

from harness_protocol.framing import LineSplitter
from harness_protocol.runs import Usage
from harnessd.adapters.agents import agent_process, common, opencode_config, opencode_home, own_tools
from harnessd.adapters.agents.agent_process import AgentGone, AgentProcess
from harnessd.adapters.agents.common import first_text, operation
from harnessd.adapters.agents.logins import LoginFailed
from harnessd.adapters.agents.opencode_home import OpenCodeHome
from harnessd.config.project import AgentDefinition
from harnessd.git import checkouts
from harnessd.policy.acts import Operation
from harnessd.workspace.agents import Abilities, ToolUse, TurnFailure, TurnRequest, TurnResult

if TYPE_CHECKING:
    import httpx

# conda-forge's Python 3.11 was built against a C library too old to name it.
_O_PATH = getattr(os, "O_PATH", 0o10000000)
_TITLE = "OpenCode"
_LOGIN = "Log in with `opencode auth login`."
_SERVE = ("serve", "--pure", "--hostname=127.0.0.1")
_RELAY = Path(__file__).resolve().with_name("relay.py")
_START_RELAY = '"$1" -I -S "$2" "$3" "$4" </dev/null >/dev/null && shift 4 && exec "$@"'
# Few servers choose a port among these, and the kernel hands out none of them.
_PRIVATE_PORTS = range(61_000, 65_000)
# A session's own rules beat those of every config file. The last one that matches decides.
_RULES = [
    {"permission": "*", "pattern": "*", "action": "ask"},
    {"permission": "question", "pattern": "*", "action": "deny"},
]
# OpenCode reads each such file into a subagent's prompt, without asking.
_MENTIONED_PATH = re.compile(r"(?<![\w`])@(\.?[^\s`,.]*(?:\.[^\s`,.]+)*)", re.ASCII)
# Tools that touch nothing outside the conversation, and so are not put to the policy.
_BOOKKEEPING = ("todowrite", "todoread", "invalid", "StructuredOutput")
_PATCHED_PATH = re.compile(r"(?m)^\s*\*\*\* (?:Add File|Update File|Delete File|Move to):(.*)$")
# OpenCode waits out any Retry-After in silence. A longer wait than this is taken as a usage limit.
_MAX_RETRY_WAIT_S = 60
# It would go on trying a network that is away, in the run's time. After this many tries, the run waits instead.
_MAX_NETWORK_TRIES = 3
_REQUEST_TIMEOUT_S = 120.0
_DEATH_TIMEOUT_S = 3.0


class OpenCodeAgent:
    """The `Agent` for OpenCode."""

    abilities = Abilities(
        title=_TITLE,
        asks="every call",
        denial_reasons="at once",
        resumes="yes",
        structured_output="native",
        tokens=True,
        cost="yes",
        reset_times=True,
        limits="No plugins, formatters or language servers. Cost is by the prices in its config.",
    )

    async def take_turn(self, turn: TurnRequest) -> TurnResult:
        try:
            return await self._serve(turn, await to_thread.run_sync(opencode_home.prepare, turn))
        except (LoginFailed, common.Misconfigured) as error:
            return TurnResult(failure=common.unprepared(_TITLE, error))
        finally:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(checkouts.delete, opencode_home.files_of_turn(turn.folder))

    def own_rules(self, env: Mapping[str, str], worktree: Path, folder: Path) -> list[str]:
        data = (opencode_home.users_data_folder(env), opencode_home.own_data_folder(folder))
        skills = [*opencode_home.users_skill_folders(env), opencode_home.files_of_turn(folder) / "skills"]
        # Its prompt sends the model there for scratch files.
        temporary = os.path.join(env.get("TMPDIR") or "/tmp", "opencode")
        return [
            *common.rules_to_read([*skills, *(each / "tool-output" for each in data)]),
            f"outside:{glob.escape(temporary)}",
            *("tool:task", "tool:skill", f"tool:{own_tools.tool_name(own_tools.SERVER_NAME, '*')}"),
        ]

    def conversation(self, definition: AgentDefinition, session: str, folder: Path) -> list[str]:
        command = [*(definition.command or ["opencode"]), f"--session={session}"]
        database = opencode_home.own_data_folder(folder) / "opencode.db"
        if database.exists():
            return ["env", f"OPENCODE_DB={database}", *command]
        return command

    async def _serve(self, turn: TurnRequest, home: OpenCodeHome) -> TurnResult:
        """Start a server, and hold the conversation with it."""
        conversation = _Conversation(turn, home)
        argv = [*common.program(turn), *_SERVE, "--port=0"]
        socket = None
        try:
            async with AsyncExitStack() as stack:
                if (await turn.workspace.reach(home.needs.access)).network != "open":
                    socket = await stack.enter_async_context(turn.workspace.scratch_folder()) / "server"
                    argv = await to_thread.run_sync(_with_relay, turn, home, socket)
                process = await stack.enter_async_context(
                    agent_process.started(turn, argv, home.needs, exits_by_itself=False)
                )
                return await conversation.converse(process, socket)
        except AgentGone as gone:
            return agent_process.after_death(_TITLE, gone, has_begun=conversation.session is not None)


def _with_relay(turn: TurnRequest, home: OpenCodeHome, socket: Path) -> list[str]:
    """Return the command for a server whose loopback is private, with a relay at `socket`. Does blocking I/O."""
    port = secrets.choice(_PRIVATE_PORTS)
    server = [*common.program(turn), *_SERVE, f"--port={port}"]
    python = Path(sys.executable).resolve()
    home.needs.read(_RELAY, python, *own_tools.own_installation())
    home.needs.write(socket.parent)
    relay = [str(python), str(_RELAY), str(socket), str(port)]
    return ["/bin/sh", "-c", _START_RELAY, "sh", *relay, *server]


class _Conversation:
    """One OpenCode server, from its start to the end of one prompt."""

    def __init__(self, turn: TurnRequest, home: OpenCodeHome) -> None:
        self.session: str | None = None
        self._turn = turn
        self._home = home
        self._calls: dict[str, ToolUse] = {}
        self._inputs: dict[str, dict[str, Any]] = {}
        self._open_questions: dict[str, list[str]] = {}  # the ids of those not yet answered, by their call
        self._denials: dict[str, str | None] = {}  # the denial of each call, or None
        self._permits: dict[str, Path] = {}
        self._steps: dict[str, dict[str, Any]] = {}
        self._subagents: list[str] = []  # those that ask about everything
        self._answer = ""
        self._output: Any = None
        self._failure: TurnFailure | None = None
        self._is_busy = False

    async def converse(self, process: AgentProcess, socket: Path | None) -> TurnResult:
        """Connect to the server once it listens, through a relay's `socket` if it has one, and prompt it.

        A prompt that is cut short is aborted.
        """
        # Imported here, since it adds several megabytes to a daemon that may never need it.
        import httpx

        address = None
        while not address:
            address = re.search(rb"listening on (http://127\.0\.0\.1:\d+)", await process.line())
        # The agent could put a link to any other socket in its place, so the relay's is held on to before it starts.
        held = None
        if socket:
            held = await to_thread.run_sync(os.open, socket, _O_PATH | os.O_NOFOLLOW)
        self._http = httpx.AsyncClient(
            # There is no TLS, so no certificates need be loaded.
            transport=httpx.AsyncHTTPTransport(uds=f"/proc/self/fd/{held}" if socket else None, verify=False),
            base_url=address[1].decode(),
            auth=("opencode", self._home.password),
            timeout=httpx.Timeout(_REQUEST_TIMEOUT_S),
            trust_env=False,
        )
        try:
            return await self._prompt()
        except httpx.HTTPStatusError as error:
            raise AgentGone(f"answered {error.response.status_code} to {error.request.url.path}") from None
        except httpx.HTTPError as error:
            with anyio.move_on_after(_DEATH_TIMEOUT_S):
                await process.ended.wait()
                raise process.cause_of_death() from None
            raise AgentGone(f"stopped answering ({error!r})") from None
        finally:
            with anyio.move_on_after(_DEATH_TIMEOUT_S, shield=True), suppress(httpx.HTTPError):
                async with aclosing(self._http):
                    if self._is_busy:
                        await self._post(f"/session/{self.session}/abort")
            if held is not None:
                os.close(held)

    async def _prompt(self) -> TurnResult:
        """Send the prompt once the stream of events is open, and handle events until the turn is over."""
        import httpx

        turn = self._turn
        self.session = await self._open_session()
        await turn.monitor.began(self.session)
        agents = (await self._http.get("/agent")).raise_for_status().json()
        self._subagents = [
            agent["name"] for agent in agents if opencode_config.always_asks(agent["permission"])
        ]
        message: dict[str, Any] = {"parts": [{"type": "text", "text": turn.prompt}]}
        if turn.output_schema is not None:
            message["format"] = {"type": "json_schema", "schema": turn.output_schema}
        # The monitor's limit on silence bounds this wait.
        timeout = httpx.Timeout(_REQUEST_TIMEOUT_S, read=None)
        async with (
            self._http.stream("GET", "/event", timeout=timeout) as stream,
            aclosing(_events(stream.raise_for_status())) as events,
        ):
            async for kind, facts in events:
                if kind == "server.connected":
                    await self._post(f"/session/{self.session}/prompt_async", **message)
                elif kind != "server.heartbeat":
                    turn.monitor.heartbeat()
                    if await self._is_over_after(kind, facts):
                        return TurnResult(self._answer, self._output, self._failure)
        raise httpx.ReadError("its events ended")

    async def _open_session(self) -> str:
        """Return the earlier session if OpenCode still has it, or else a new one."""
        earlier = self._turn.session
        if earlier:
            if (await self._http.get(f"/session/{earlier}")).is_success:
                return earlier
            self._turn.log.line(common.NEW_CONVERSATION)
        title = f"harness/{self._turn.worktree.name}"
        return str((await self._post("/session", title=title, permission=_RULES)).json()["id"])

    async def _post(self, path: str, **body: object) -> "httpx.Response":
        return (await self._http.post(path, json=body)).raise_for_status()

    async def _is_over_after(self, kind: str, facts: Any) -> bool:
        """Handle one event, and return whether the turn is over."""
        match kind, facts:
            case "permission.asked", {"id": str(question), "tool": {"callID": str(call_id)}}:
                self._open_questions.setdefault(call_id, []).append(question)
                await self._answer_questions(call_id)
            case "permission.asked", {"id": str(question)}:
                await self._reply(question, "harnessd does not support this request")
            case "message.part.updated", {"part": dict(part)}:
                await self._take_part(part)
            case "message.updated", {"info": {"sessionID": self.session, "structured": output}}:
                self._output = output
            case "session.error", {"sessionID": str(session)} if session != self.session:
                pass  # How a subagent ends is for its parent to deal with.
            case "session.compacted", {"sessionID": self.session}:
                # It has recovered from the overflow that it reported as an error.
                self._failure = None
            case "session.error", {"error": dict(error)}:
                self._failure = self._failure or _failure(error)
                return not self._is_busy
            case "session.status", {"sessionID": self.session, "status": {"type": "idle"}}:
                was_busy = self._is_busy
                self._is_busy = False
                return was_busy
            case "session.status", {"status": {"type": "retry", "next": next_ms} as retry}:
                said = str(retry.get("message"))
                if common.is_out_of_credit(said):
                    self._failure = common.api_failure(_TITLE, 402, said, _LOGIN)
                    return True
                if common.is_unreachable(said) and retry.get("attempt", 0) >= _MAX_NETWORK_TRIES:
                    self._failure = common.unreachable(_TITLE, said)
                    return True
                if next_ms / 1000 - time.time() > _MAX_RETRY_WAIT_S:
                    self._failure = common.usage_limit(_TITLE, said, next_ms / 1000)
                    return True
                self._turn.log.line(f"[the model's API failed ({said}); retrying]")
            case "session.status", {"sessionID": self.session}:
                self._is_busy = True
        return False

    async def _take_part(self, part: dict[str, Any]) -> None:
        """Take an update of one part of a message: text, the end of a step, or a tool call."""
        match part:
            case {"type": "text", "text": str(text), "time": {"end": _}}:
                if part.get("sessionID") == self.session:
                    self._answer = text
                self._turn.log.line(text)
            case {"type": "step-finish", "id": str(step), "tokens": dict()}:
                self._steps[step] = part
                self._turn.monitor.spent(_usage(list(self._steps.values())))
            case {
                "type": "tool",
                "callID": str(call_id),
                "tool": str(tool),
                "state": {"input": dict()} as state,
            }:
                tool = self._home.policy_name(tool)
                call = ToolUse(call_id, tool, _operation(tool, state["input"]))
                if state.get("status") == "running":
                    self._calls[call_id] = call
                    self._inputs[call_id] = state["input"]
                    await self._answer_questions(call_id)
                elif state.get("status") in ("completed", "error") and call_id in self._calls:
                    await self._finish(call, state)

    async def _answer_questions(self, call_id: str) -> None:
        """Answer the requests for permission that a call has raised, once its input is known.

        A request can come before that input does, and one call can raise several.
        """
        call = self._calls.get(call_id)
        if call is None:
            return
        for question in self._open_questions.pop(call_id, []):
            if call_id not in self._denials:
                denial = await self._judge(call)
                self._denials[call_id] = denial
                if denial is None and call.operation.action == "shell":
                    self._permits[call_id] = await to_thread.run_sync(
                        self._home.permit, call.operation.subject
                    )
            await self._reply(question, self._denials[call_id])

    async def _judge(self, call: ToolUse) -> str | None:
        """Return the reason to refuse a call, or None to allow it."""
        if call.tool in _BOOKKEEPING:
            return None
        if call.tool == "task":
            arguments = self._inputs[call.id]
            if arguments.get("subagent_type") not in self._subagents:
                return "That subagent is unknown, or would act without asking. Use another, or do the work yourself."
            reading = operation("read", *_MENTIONED_PATH.findall(str(arguments.get("prompt"))))
            if reading.subjects:
                denial = await self._turn.monitor.permit(ToolUse(call.id, "read", reading))
                if denial:
                    return denial
        return await self._turn.monitor.permit(call)

    async def _reply(self, question: str, denial: str | None) -> None:
        reply = {"reply": "reject", "message": denial} if denial else {"reply": "once"}
        # One rejection withdraws the session's other questions, so this one may be gone.
        await self._http.post(f"/permission/{question}/reply", json=reply)

    async def _finish(self, call: ToolUse, state: dict[str, Any]) -> None:
        del self._calls[call.id], self._inputs[call.id]
        self._denials.pop(call.id, None)
        permit = self._permits.pop(call.id, None)
        if permit:
            await to_thread.run_sync(permit.unlink)
        is_error = state["status"] == "error" or bool((state.get("metadata") or {}).get("exit"))
        if call.tool not in _BOOKKEEPING:
            await self._turn.monitor.finished(call, is_error=is_error)


async def _events(stream: "httpx.Response") -> AsyncGenerator[tuple[str, Any], None]:
    """Yield the type and the properties of each server-sent event."""
    # Not by lines: httpx would also split at the separators that JSON leaves unescaped.
    splitter = LineSplitter(agent_process.MAX_LINE_BYTES)
    async for data in stream.aiter_bytes():
        for line in filter(None, splitter.feed(data)):
            with suppress(msgspec.DecodeError):
                match msgspec.json.decode(line.removeprefix(b"data:")):
                    case {"type": str(kind), "properties": facts}:
                        yield kind, facts


def _usage(steps: list[dict[str, Any]]) -> Usage:
    tokens = [step["tokens"] for step in steps]
    return Usage(
        input_tokens=sum(step.get("input", 0) + sum(step.get("cache", {}).values()) for step in tokens),
        output_tokens=sum(step.get("output", 0) + step.get("reasoning", 0) for step in tokens),
        cached_tokens=sum(step.get("cache", {}).get("read", 0) for step in tokens),
        # It says 0 for a model whose prices it does not know.
        cost_usd=sum(step.get("cost") or 0 for step in steps) or None,
    )


def _failure(error: dict[str, Any]) -> TurnFailure | None:
    """Tell a session's error apart. An answer that does not fit its schema is none, since the caller validates that."""
    name = error.get("name")
    data = error.get("data") or {}
    said = str(data.get("message") or name).partition("\n    at ")[0]
    if name == "StructuredOutputError":
        return None
    if name == "ProviderAuthError":
        return common.api_failure(_TITLE, 401, said, _LOGIN)
    if name in ("APIError", "UnknownError"):
        return common.api_failure(_TITLE, data.get("statusCode"), said, _LOGIN)
    return common.stopped(_TITLE, said, is_refusal=name == "ContentFilterError")


def _operation(tool: str, arguments: dict[str, Any]) -> Operation:
    """Describe a tool call for the policy."""
    path = first_text(arguments, "filePath", "path")
    match tool:
        case "bash":
            return operation(
                "shell", first_text(arguments, "command"), folder=first_text(arguments, "workdir")
            )
        case "read" | "grep" | "list":
            return operation("read", path or ".")
        case "glob":
            return common.glob_operation(path, first_text(arguments, "pattern"))
        case "edit" | "write" | "multiedit":
            return operation("edit", path)
        case "apply_patch":
            paths = _PATCHED_PATH.findall(first_text(arguments, "patchText") or "")
            return operation("edit", *(path.strip() for path in paths))
        case "webfetch":
            return operation("network", first_text(arguments, "url"))
    return operation("tool", tool)
