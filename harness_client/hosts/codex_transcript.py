"""Reads the rows of a Codex transcript. A hook may load this, so it imports next to nothing.

Codex has had three formats. The first has only what was sent to the model (`response_item`), where the host's own
text has the user's role too. The second adds `user_message` and `agent_message` events. The third has
`item_completed` events in their place. A conversation that was resumed after an update has two of them.
"""

from __future__ import annotations

import re

from harness_client.hosts import decisions, events, scripted, wrappers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from harness_client.hosts.collecting import Collector

_SHELL_TOOLS = ("shell", "shell_command", "exec_command", "container.exec", "local_shell")
_MODEL_ITEMS = ("message", "reasoning", "function_call", "function_call_output", "local_shell_call")
_BOOKKEEPING = frozenset(
    """turn_context world_state token_usage_record token_count task_started task_complete turn_aborted
    thread_settings_applied thread_name_updated error""".split()
)
_APPROVAL = (
    r"(?i)(?:(?:yes|ok|okay|please|great|lgtm)\W+)*(?:implement (?:the|this|that|it)\b|go ahead\W*$|$)"
)


class CodexReader:
    """Adds each row of one transcript to a collector. With `has_events`, messages are read from events alone."""

    def __init__(self, collector: Collector, *, has_events: bool = True) -> None:
        self._collector = collector
        self._has_events = has_events
        self._has_items = False
        self._is_subagent = False
        self._header: dict[str, Any] = {}
        self._at: Any = None
        self._turn = ""
        self._repeats: dict[str, int] = {}
        self._calls: dict[str, tuple[str, Any]] = {}  # those that await their results, by id
        self._plan = ("", "")  # the id and text of a plan that awaits approval
        self._last_message = ("", "", False)  # its role and text, and whether it was an item
        self._last_added: list[dict[str, Any]] = []

    def read(self, row: Any) -> None:
        kind = row.get("type")
        payload = row.get("payload") or {}
        self._at = row.get("timestamp") or self._at
        if self._is_subagent:
            return
        if kind == "session_meta" or (kind is None and "id" in row):
            self._read_header(payload or row)
        elif kind == "compacted":
            summary = wrappers.read_summary(payload.get("message") or "")
            self._collector.add_said(f"compacted:{summary}", [("summary", summary)], self._at)
        elif kind == "response_item" or kind in _MODEL_ITEMS:
            self._read_model_item(payload or row)
        elif kind == "event_msg":
            self._read_event(payload)
        elif kind not in _BOOKKEEPING and "record_type" not in row:
            self._collector.unknown.add(str(kind or "rows with no type"))

    def _read_header(self, facts: Any) -> None:
        if self._collector.conversation:
            return
        git = facts.get("git") or {}
        self._collector.identify(facts["id"], facts.get("cwd") or "", git.get("branch"))
        self._collector.remote = str(git.get("repository_url") or "")
        self._header = facts
        self._collector.is_scripted = scripted.is_codex_turn(facts, {})
        source = facts.get("source")
        self._is_subagent = source == "mcp" or (isinstance(source, dict) and "custom" not in source)

    def _read_event(self, event: Any) -> None:
        self._turn = event.get("turn_id") or self._turn
        match event.get("type"):
            case "task_started":
                self._collector.is_scripted = scripted.is_codex_turn(self._header, event)
            case "item_completed":
                self._read_item(f"{event.get('turn_id')}:{event['item']['id']}", event["item"])
            case "user_message" if event.get("kind") in (None, "plain"):
                self._add_message("user", event["message"], None)
            case "agent_message":
                self._add_message("assistant", event["message"], None)
            case other if other and str(other) not in _BOOKKEEPING:
                self._collector.unknown.add(str(other))

    def _read_item(self, row_id: str, item: Any) -> None:
        match item["type"]:
            case "UserMessage":
                self._add_message("user", decisions.text_of(item["content"]), row_id)
            case "AgentMessage":
                self._add_message("assistant", decisions.text_of(item["content"]), row_id)
            case "Plan":
                self._plan = row_id, item["text"]
            case "CommandExecution":
                self._add_command(row_id, item["command"], item.get("aggregated_output"))
            case "FileChange" if item.get("status") == "completed":
                edit = events.summarize_edit(list(item["changes"]), self._collector.cwd)
                self._collector.add_call(row_id, (edit, ""), self._at)

    def _read_model_item(self, item: Any) -> None:
        match item["type"]:
            case "message" if item["role"] in ("user", "assistant"):
                self._read_model_message(item["role"], decisions.text_of(item["content"]))
            case "agent_message":
                heading, _, report = decisions.text_of(item["content"]).partition("\nPayload:\n")
                if "FINAL_ANSWER" in heading:
                    self._collector.add_said(f"{item.get('id')}:{report}", [("report", report)], self._at)
            case "function_call":
                self._calls[item["call_id"]] = item["name"], decisions.parse(item["arguments"], dict)
            case "custom_tool_call":
                self._calls[item["call_id"]] = item["name"], {"command": item["input"]}
            case "local_shell_call":
                self._calls[item["call_id"]] = "local_shell", item["action"]
            case "function_call_output" | "custom_tool_call_output" if item["call_id"] in self._calls:
                output = item["output"]
                if isinstance(output, dict):
                    output = output.get("content")
                self._read_output(item["call_id"], decisions.text_of(output))

    def _read_model_message(self, role: str, text: str) -> None:
        if role == "user" and text.startswith("<environment_context>") and not self._collector.cwd:
            folder = re.search(r"(?:<cwd>|Current working directory: )([^<\n]+)", text)
            if folder:
                self._collector.identify(self._collector.conversation, folder[1], self._collector.branch)
        elif role == "user" and text.startswith("<subagent_notification>"):
            self._collector.add_said(text, wrappers.unwrap(text), self._at)
        elif not self._has_events:
            self._add_message(role, text, None)

    def _read_output(self, call_id: str, output: str) -> None:
        tool, arguments = self._calls.pop(call_id)
        tool = tool.removeprefix("functions.")
        said = decisions.read_result(tool, arguments, None, output)
        if said:
            self._collector.note_work()
            self._collector.add_said(call_id, said, self._at)
        if self._has_items:
            return
        command = arguments.get("cmd") or arguments.get("command")
        output = decisions.parse(output, dict).get("output") or output.partition("Output:\n")[2] or output
        if tool in _SHELL_TOOLS and command and command[0] != "apply_patch":
            self._add_command(call_id, command, output)
        elif tool == "apply_patch" or (tool in _SHELL_TOOLS and command):
            patch = {
                "command": command[-1] if isinstance(command, list) else command or arguments.get("input")
            }
            call = events.summarize_tool_call(
                "apply_patch", patch, "", self._collector.cwd, has_failed="Success" not in output
            )
            self._collector.add_call(call_id, call, self._at)

    def _add_command(self, row_id: str, command: Any, output: Any) -> None:
        if not isinstance(command, str):
            import shlex

            command = command[-1] if command[1:-1] in (["-c"], ["-lc"]) else shlex.join(command)
        call = events.summarize_tool_call("bash", {"command": command}, output, "", has_failed=False)
        self._collector.add_call(row_id, call, self._at)

    def _add_message(self, role: str, text: str, item_id: str | None) -> None:
        """Add a prompt or the agent's words. Of an event and an item that tell the same one, the item is kept."""
        is_item = item_id is not None
        if self._last_message == (role, text.strip(), not is_item):
            self._last_message = ("", "", False)
            if not is_item:
                return
            if role == "user":
                self._collector.take_back(self._last_added)
        else:
            self._last_message = (role, text.strip(), is_item)
        row_id = item_id or self._name_message(role, text)
        if role == "assistant":
            self._collector.add_answer(row_id, text, self._at)
            return
        self._has_items = is_item
        plan_id, plan = self._plan
        if plan and text.strip() and re.match(_APPROVAL, text.strip()):
            self._collector.add_said(plan_id, [("plan", plan)], self._at)
            self._plan = ("", "")
        before = len(self._collector.messages)
        self._collector.add_prompt(row_id, text, self._at)
        self._last_added = self._collector.messages[before:]

    def _name_message(self, role: str, text: str) -> str:
        """Make an id for a message that has none. A fork repeats its parent's turns, under new times."""
        name = f"{self._turn or self._at}:{role}:{text}"
        self._repeats[name] = self._repeats.get(name, 0) + 1
        return f"{name}:{self._repeats[name]}"
