"""Reads a hook's payload. Our OpenCode plugin sends the format that Claude Code and Codex share.

A hook loads this, so it imports next to nothing.
"""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HOSTS = ("claude", "codex", "opencode")
_MAX_CHARS = 1_000_000
_EDITING_TOOLS = ("edit", "write", "multiedit", "notebookedit", "apply_patch")
# A host sends these as prompts, but no person typed them.
_NOT_TYPED = (
    "<task-notification>",
    "<command-name>",
    "<command-message>",
    "<local-command-std",
    "<local-command-caveat>",
    "<bash-input>",
    "<bash-stdout>",
    "<hook_prompt",
    "[Request interrupted by user",
)


def make_report(host: str, payload: dict[str, Any]) -> dict[str, Any] | None:
    """Convert a payload into the params of `conversation.report`, or None if the event is not worth keeping."""
    if host not in HOSTS:
        raise ValueError(f"{host!r} is not one of {', '.join(HOSTS)}")
    report = {"cwd": payload["cwd"], "host": host, "conversation": payload["session_id"]}
    match payload["hook_event_name"]:
        case "SessionStart":
            return report | {"event": "start", "source": payload.get("source") or "startup"}
        case "UserPromptSubmit" if is_typed(payload["prompt"]):
            return report | {"event": "prompt", "text": truncate(payload["prompt"])}
        case "Stop":
            return report | {"event": "answer", "text": truncate(payload.get("last_assistant_message") or "")}
        case "PostToolUse" | "PostToolUseFailure":
            tool = payload["tool_name"]
            arguments = payload.get("tool_input")
            output = payload.get("error") or payload.get("tool_response")
            call = summarize_tool_call(tool, arguments, output, payload["cwd"], has_failed="error" in payload)
            if call:
                return report | {
                    "event": "tool",
                    "text": call[0],
                    "output": call[1],
                    "skill": find_skill(tool, arguments),
                }
    return None


def is_typed(prompt: str) -> bool:
    """Return whether a person typed this prompt."""
    return not prompt.lstrip().startswith(_NOT_TYPED)


def summarize_tool_call(
    tool: str, arguments: Any, output: Any, cwd: str, *, has_failed: bool
) -> tuple[str, str] | None:
    """Summarize a tool call as one line, and its output.

    Return None for reading, searching and our own tools, which leave nothing worth keeping.
    """
    if not isinstance(arguments, dict):
        return None
    name = tool.lower()
    if name == "bash" and arguments.get("command"):
        if isinstance(output, dict):
            output = "\n".join(str(output.get(stream) or "") for stream in ("stdout", "stderr"))
        if not isinstance(output, str):
            output = ""
        return f"$ {truncate(str(arguments['command']))}", truncate(output)
    if name in _EDITING_TOOLS and not has_failed:
        paths = _find_edited_paths(arguments)
        if paths:
            return summarize_edit(paths, cwd), ""
    if name == "webfetch" and arguments.get("url"):
        return f"Fetched {arguments['url']}", ""
    if name == "skill":
        skill = find_skill(tool, arguments)
        if skill:
            return f"Used the skill {skill}", ""
    return None


def _find_edited_paths(arguments: dict[str, Any]) -> list[str]:
    paths = []
    patch = arguments.get("command") or arguments.get("patchText")
    if patch:
        paths = re.findall(r"(?m)^\*\*\* (?:\w+ File|Move to): (.*)$", str(patch))
    return paths + [
        arguments[key] for key in ("file_path", "filePath", "notebook_path") if arguments.get(key)
    ]


def summarize_edit(paths: list[str], cwd: str) -> str:
    """Make the line for an edit, with paths relative to `cwd` where they lie in it."""
    inside = cwd.rstrip("/") + "/"
    return "Edited " + ", ".join(
        sorted({os.path.join(cwd, path.strip()).removeprefix(inside) for path in paths})
    )


def find_skill(tool: str, arguments: Any) -> str | None:
    """Return the name of the skill that a tool call uses, if any. Codex has no tool for skills, and reads the file."""
    if not isinstance(arguments, dict):
        return None
    if tool.lower() == "skill":
        return str(arguments.get("skill") or arguments.get("name") or "")[:64] or None
    command = str(arguments.get("command"))
    if tool.lower() != "bash" or "SKILL.md" not in command:
        return None
    read = re.search(r"skills/([a-z0-9-]{1,64})/SKILL\.md", command)
    return read[1] if read else None


def truncate(text: str) -> str:
    """Cut a long text at a space, so that no half of a secret is left to escape redaction."""
    if len(text) <= _MAX_CHARS:
        return text
    return text[:_MAX_CHARS].rpartition(" ")[0]
