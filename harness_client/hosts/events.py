"""Reads a hook's payload. Our OpenCode plugin sends the format that Claude Code and Codex share.

A hook loads this, so it imports next to nothing.
"""

from __future__ import annotations

import os
import re

from harness_client.hosts import decisions, scripted, transcript_end, wrappers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from harness_client.hosts.decisions import Said

HOSTS = ("claude", "codex", "opencode")
_MAX_CHARS = 1_000_000
_EDITING_TOOLS = ("edit", "write", "multiedit", "notebookedit", "apply_patch")
_PROMPT_SOURCES = (None, "user", "sdk")


def make_report(host: str, payload: dict[str, Any]) -> dict[str, Any] | None:
    """Convert a payload into the params of `conversation.report`, or None if the event is not worth keeping."""
    if host not in HOSTS:
        raise ValueError(f"{host!r} is not one of {', '.join(HOSTS)}")
    report = {"cwd": payload["cwd"], "host": host, "conversation": payload["session_id"], "event": "other"}
    said: list[Said] = []
    bytes_to_check = 0
    match payload["hook_event_name"]:
        case "SessionStart":
            report |= {"event": "start", "source": payload.get("source") or "startup"}
        # A subagent's prompt is written by its parent.
        case "UserPromptSubmit" if not payload.get("agent_id"):
            said = wrappers.unwrap(
                payload["prompt"], is_from_a_person=payload.get("source") in _PROMPT_SOURCES
            )
            if said and said[-1][0] == "typed":
                report |= {"event": "prompt", "text": truncate(said.pop()[1])}
            elif any(said_as == "plan" for said_as, _ in said):
                report["event"] = "prompt"
            if wrappers.has_private_part(payload["prompt"]):
                report["has_private_part"] = True
            bytes_to_check = transcript_end.PROMPT_BYTES
        case "Stop":
            from harness_client.hosts import host_titles

            report |= {"event": "answer", "text": truncate(payload.get("last_assistant_message") or "")}
            bytes_to_check = transcript_end.TURN_BYTES
            title = host_titles.usable(payload.get("session_title")) or host_titles.find(
                host, payload.get("transcript_path"), payload["session_id"]
            )
            if title:
                report["title"] = title
        case "PostToolUse" | "PostToolUseFailure":
            call, said = _read_tool_event(payload)
            report |= call
        # An agent without a type is the host's own, which writes a summary or suggests a prompt.
        case "SubagentStop" if payload.get("agent_type") != "":
            said = [("report", payload.get("last_assistant_message") or "")]
        case "PostCompact" if payload.get("compact_summary"):
            said = [("summary", wrappers.read_summary(payload["compact_summary"]))]
        case "PostCompact" | "SessionEnd":
            bytes_to_check = transcript_end.TURN_BYTES
    said = [(said_as, text) for said_as, text in said if text.strip()]
    if said:
        report["said"] = [{"said_as": said_as, "text": truncate(text)} for said_as, text in said]
    if bytes_to_check and not payload.get("agent_id"):
        missed = transcript_end.find_missed(host, payload.get("transcript_path"), bytes_to_check)
        # The event's own message may have been written there already.
        own = [report.get("text"), *(text for _, text in said)]
        missed = [row for row in missed if row["text"] not in own]
        if missed:
            report["missed"] = missed
    if report["event"] == "other" and not report.keys() & {"said", "missed", "has_private_part"}:
        return None
    has_a_prompt = report["event"] == "prompt" or report.keys() & {"said", "missed"}
    if has_a_prompt and scripted.is_event(host, payload):
        report["is_scripted"] = True
    return report


def _read_tool_event(payload: dict[str, Any]) -> tuple[dict[str, Any], list[Said]]:
    """Return the fields of a report for a tool call, and what was decided or reported in that call."""
    tool = payload["tool_name"]
    arguments = payload.get("tool_input")
    has_failed = "error" in payload
    result = payload.get("error") or payload.get("tool_response")
    if has_failed and decisions.is_refusal(str(result)):
        return {}, decisions.read_refusal(str(result))
    call = summarize_tool_call(tool, arguments, result, payload["cwd"], has_failed=has_failed)
    if call:
        return {"event": "tool", "text": call[0], "output": call[1], "skill": find_skill(tool, arguments)}, []
    if has_failed:
        return {}, []
    if isinstance(result, dict):
        return {}, decisions.read_result(tool, arguments, result, "")
    return {}, decisions.read_result(tool, arguments, None, decisions.text_of(result))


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
