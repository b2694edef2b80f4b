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
_EDITORS = ("edit", "write", "multiedit", "notebookedit", "apply_patch")
# A host sends these as prompts, but no person typed them.
_NOT_TYPED = (
    *(
        "<task-notification>",
        "<command-name>",
        "<command-message>",
        "<local-command-std",
        "<local-command-caveat>",
    ),
    *("<bash-input>", "<bash-stdout>", "<hook_prompt", "[Request interrupted by user"),
)


def report_of(host: str, payload: dict[str, Any]) -> dict[str, Any] | None:
    """The params of `conversation.report`, if the event is worth one."""
    if host not in HOSTS:
        raise ValueError(f"{host!r} is not one of {', '.join(HOSTS)}")
    report = {"cwd": payload["cwd"], "host": host, "conversation": payload["session_id"]}
    match payload["hook_event_name"]:
        case "SessionStart":
            return report | {"event": "start", "source": payload.get("source") or "startup"}
        case "UserPromptSubmit" if is_typed(payload["prompt"]):
            return report | {"event": "prompt", "text": bounded(payload["prompt"])}
        case "Stop":
            return report | {"event": "answer", "text": bounded(payload.get("last_assistant_message") or "")}
        case "PostToolUse" | "PostToolUseFailure":
            tool, arguments = payload["tool_name"], payload.get("tool_input")
            output = payload.get("error") or payload.get("tool_response")
            if call := tool_call(tool, arguments, output, payload["cwd"], has_failed="error" in payload):
                return report | {
                    "event": "tool",
                    "text": call[0],
                    "output": call[1],
                    "skill": skill_of(tool, arguments),
                }
    return None


def is_typed(prompt: str) -> bool:
    return not prompt.lstrip().startswith(_NOT_TYPED)


def tool_call(
    tool: str, arguments: Any, output: Any, cwd: str, *, has_failed: bool
) -> tuple[str, str] | None:
    """A call in a line, and its output. Reading and searching leave nothing worth keeping, and nor do our own tools."""
    arguments = arguments if isinstance(arguments, dict) else {}
    name = tool.lower()
    if name == "bash" and arguments.get("command"):
        if isinstance(output, dict):
            output = "\n".join(str(output.get(stream) or "") for stream in ("stdout", "stderr"))
        return f"$ {bounded(str(arguments['command']))}", bounded(output if isinstance(output, str) else "")
    if name in _EDITORS and not has_failed:
        patch = str(arguments.get("command") or arguments.get("patchText") or "")
        paths = re.findall(r"(?m)^\*\*\* (?:\w+ File|Move to): (.*)$", patch) if patch else []
        paths += [arguments[key] for key in ("file_path", "filePath", "notebook_path") if arguments.get(key)]
        return (edited(paths, cwd), "") if paths else None
    if name == "webfetch" and arguments.get("url"):
        return f"Fetched {arguments['url']}", ""
    if name == "skill" and (skill := skill_of(tool, arguments)):
        return f"Used the skill {skill}", ""
    return None


def edited(paths: list[str], cwd: str) -> str:
    inside = cwd.rstrip("/") + "/"
    return "Edited " + ", ".join(
        sorted({os.path.join(cwd, path.strip()).removeprefix(inside) for path in paths})
    )


def skill_of(tool: str, arguments: Any) -> str | None:
    """Codex has no tool for it, and reads the file."""
    if not isinstance(arguments, dict):
        return None
    if tool.lower() == "skill":
        return str(arguments.get("skill") or arguments.get("name") or "")[:64] or None
    command = str(arguments.get("command")) if tool.lower() == "bash" else ""
    read = re.search(r"skills/([a-z0-9-]{1,64})/SKILL\.md", command) if "SKILL.md" in command else None
    return read[1] if read else None


def bounded(text: str) -> str:
    """Cut at a space, so that no half of a secret is left to escape redaction."""
    return text if len(text) <= _MAX_CHARS else text[:_MAX_CHARS].rpartition(" ")[0]
