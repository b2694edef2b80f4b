"""Reads the messages and parts of an OpenCode conversation."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness_client.hosts import decisions, events
from harness_client.hosts.collecting import Collector
from harness_protocol import user_text

_KNOWN_PARTS = frozenset(
    "text tool file agent subtask reasoning step-start step-finish snapshot patch compaction retry".split()
)
_PLAN_APPROVED = re.compile(r"The plan at (.+) has been approved")
_PLACEHOLDER = re.compile(r"\$ARGUMENTS|\$\d+|!`[^`]+`")
_FRONT_MATTER = re.compile(r"\A---\r?\n.*?\n---\r?\n", re.DOTALL)
# The prompts of `/init` and `/review`, and a skill that is run as a command.
_BUILT_IN_COMMAND = re.compile(
    r"\A(?:Create or update `AGENTS\.md`|Please analyze this codebase and create an AGENTS\.md"
    r"|You are a code reviewer\. Your job is)|^Base directory for this skill: ",
    re.MULTILINE,
)
_MIN_TEMPLATE_CHARS = 20
_MAX_TEMPLATE_BYTES = 256 * 1024


def read_commands(folders: Iterable[Path]) -> dict[str, str]:
    """Read the templates of the user's slash commands, by name, from OpenCode's config folders."""
    templates = {}
    for folder in folders:
        for path in (*folder.glob("command/**/*.md"), *folder.glob("commands/**/*.md")):
            with suppress(OSError), path.open("rb") as file:
                text = user_text.decode(file.read(_MAX_TEMPLATE_BYTES), errors="replace")
                templates[path.stem] = _FRONT_MATTER.sub("", text).strip()
    return templates


class OpenCodeReader:
    """Adds each part of one conversation to a collector. `commands` are the templates of slash commands."""

    def __init__(self, collector: Collector, commands: dict[str, str]) -> None:
        self._collector = collector
        self._commands = commands
        self._plans: dict[str, str] = {}  # the text of each plan's file, as the agent wrote it

    def read(self, message: Any, part: Any) -> None:
        at = datetime.fromtimestamp(message["time"]["created"] / 1000, UTC).isoformat()
        if message["role"] not in ("user", "assistant"):
            raise ValueError(message["role"])
        # A fork copies its parent's parts under new ids, so a part is identified by its time and content.
        part_id = ascii([at, part.get("callID") or part.get("text")])
        if part["type"] == "tool":
            self._read_call(part_id, part["tool"], part["state"], at)
        elif part["type"] not in _KNOWN_PARTS:
            self._collector.unknown.add(str(part["type"]))
        elif part["type"] != "text":
            return
        elif part.get("synthetic"):
            self._read_hosts_text(part_id, part["text"], at)
        elif message["role"] == "user":
            typed = (part.get("metadata") or {}).get("harnessdTyped")
            self._collector.add_prompt(part_id, self._as_typed(part["text"]) if typed is None else typed, at)
        elif "end" not in part.get("time", {"end": 0}):
            self._collector.note_work()
        elif message.get("summary") is True:
            self._collector.add_said(part_id, [("summary", part["text"])], at)
        else:
            self._collector.add_answer(part_id, part["text"], at)

    def _read_call(self, part_id: str, tool: str, state: Any, at: str) -> None:
        if state["status"] == "error" and decisions.is_refusal(state["error"]):
            self._collector.note_work()
            self._collector.add_said(part_id, decisions.read_refusal(state["error"]), at)
        if state["status"] != "completed":
            return
        arguments = state["input"]
        output = state.get("output") or ""
        call = events.summarize_tool_call(tool, arguments, output, self._collector.cwd, has_failed=False)
        self._collector.add_call(part_id, call, at)
        self._collector.add_said(
            part_id, decisions.read_result(tool, arguments, state.get("metadata"), output), at
        )
        if tool in ("write", "edit") and "/plans/" in arguments.get("filePath", ""):
            name = Path(arguments["filePath"]).name
            if tool == "write":
                self._plans[name] = arguments["content"]
            elif name in self._plans:
                self._plans[name] = self._plans[name].replace(arguments["oldString"], arguments["newString"])

    def _read_hosts_text(self, part_id: str, text: str, at: str) -> None:
        """Read what OpenCode tells the model in the user's name: that a plan is approved, or a subagent done."""
        approved = _PLAN_APPROVED.match(text)
        if approved:
            self._collector.add_said(part_id, [("plan", self._plans.get(Path(approved[1]).name, ""))], at)
        elif text.startswith("<task id=") and "<task_result>" in text:
            self._collector.add_said(part_id, decisions.read_result("task", {}, None, text), at)

    def _as_typed(self, text: str) -> str:
        """Undo the expansion of a slash command. OpenCode stores only the result, as if the user had typed it."""
        if _BUILT_IN_COMMAND.search(text):
            return ""
        for name, template in self._commands.items():
            arguments = _find_arguments(template, text.strip())
            if arguments is not None:
                return f"/{name} {arguments}"
        return text


def _find_arguments(template: str, text: str) -> str | None:
    """Return the arguments with which a template gives this text, or None if it does not give it."""
    fixed = [piece.strip() for piece in _PLACEHOLDER.split(template)]
    if len("".join(fixed)) < _MIN_TEMPLATE_CHARS or not text.startswith(fixed[0]):
        return None
    rest = text.removeprefix(fixed[0])
    arguments = []
    for placeholder, piece in zip(_PLACEHOLDER.findall(template), fixed[1:], strict=True):
        if piece not in rest:
            return None
        value = rest
        rest = ""
        if piece:
            value, _, rest = value.partition(piece)
        if placeholder.startswith("$"):
            arguments.append(value.strip())
    return " ".join(dict.fromkeys([*arguments, rest.strip()])).strip()
