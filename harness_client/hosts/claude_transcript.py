"""Reads the rows of a Claude Code transcript. A hook may load this, so it imports next to nothing."""

from __future__ import annotations

from harness_client.hosts import decisions, events, scripted, wrappers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from harness_client.hosts.collecting import Collector

# A transcript that has only these is an empty conversation, and not one in an unknown format.
_BOOKKEEPING = frozenset(
    """summary system progress file-history-snapshot last-prompt permission-mode mode custom-title ai-title
    agent-name agent-setting agent-color tag pr-link worktree-state""".split()
)


class ClaudeReader:
    """Adds each row of one transcript to a collector."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._calls: dict[str, tuple[str, Any]] = {}  # those that await their results, by id
        self._queue: list[dict[str, Any]] = []  # the rows of what the user typed while the agent worked
        self._taken_from_queue: list[dict[str, Any]] = []

    def read(self, row: Any) -> None:
        kind = row.get("type")
        if "entrypoint" in row:
            # A program that has a person at it, such as an editor, can say so of each message.
            origin = row.get("origin") or (row.get("attachment") or {}).get("origin") or {}
            is_scripted = scripted.is_claude_entrypoint(row["entrypoint"])
            self._collector.is_scripted = is_scripted and origin.get("kind") != "human"
        if kind == "queue-operation":
            self._read_queue_operation(row)
        elif kind not in ("user", "assistant", "attachment"):
            if kind not in _BOOKKEEPING:
                self._collector.unknown.add(str(kind))
        elif row.get("isSidechain") or row.get("isApiErrorMessage") or row.get("isMeta"):
            return
        elif kind == "attachment":
            self._read_attachment(row)
        else:
            self._collector.identify(row["sessionId"], row.get("cwd"), row.get("gitBranch"))
            self._read_message(row)

    def _read_message(self, row: Any) -> None:
        content = row["message"]["content"]
        at = row.get("timestamp")
        text = decisions.text_of(content)
        blocks = [] if isinstance(content, str) else content
        results = [block for block in blocks if block["type"] == "tool_result"]
        for block in results:
            self._read_result(row, block)
        if text and row["type"] == "assistant":
            self._collector.add_answer(row["uuid"], text, at)
        elif row.get("isCompactSummary"):
            self._collector.add_said(row["uuid"], [("summary", wrappers.read_summary(text))], at)
        elif text:
            self._add_prompt(row["uuid"], text, row, row, is_mid_turn=bool(results))
        for block in blocks:
            if block["type"] == "tool_use":
                self._collector.note_work()
                self._calls[block["id"]] = block["name"], block["input"]

    def _read_result(self, row: Any, block: Any) -> None:
        call_id = block["tool_use_id"]
        at = row.get("timestamp")
        tool, arguments = self._calls.pop(call_id, ("", None))
        output = decisions.text_of(block.get("content"))
        has_failed = bool(block.get("is_error"))
        decision = row.get("permissionDecision") or {}
        if has_failed and decision.get("decision") != "accept":
            if decisions.is_refusal(output):
                self._collector.add_said(call_id, decisions.read_refusal(output), at)
                return
            # An editor, or another program that asks for the host, passes the user's reason on bare.
            if decision.get("source") == "user_reject" and row.get("holdsPersonsWords"):
                self._collector.add_said(call_id, [("typed", output)], at)
                return
        call = events.summarize_tool_call(tool, arguments, output, row["cwd"], has_failed=has_failed)
        self._collector.add_call(call_id, call, at)
        if not has_failed:
            said = decisions.read_result(tool, arguments, row.get("toolUseResult"), output)
            self._collector.add_said(call_id, said, at)

    def _read_attachment(self, row: Any) -> None:
        attachment = row["attachment"]
        if attachment.get("type") == "queued_command":
            text = decisions.text_of(attachment["prompt"])
            self._add_prompt(row["uuid"], text, row, attachment, is_mid_turn=True)

    def _read_queue_operation(self, row: Any) -> None:
        """Follow the queue of typed messages. Older versions keep no other trace of one that joined a running turn."""
        content = decisions.text_of(row.get("content"))
        if row["operation"] == "enqueue":
            if content and not content.startswith(('{"task_id"', "<task-notif", "<agent-notif", "/")):
                self._queue.append(row | {"content": content})
            return
        waiting = [queued for queued in self._queue if content in ("", queued["content"])]
        if row["operation"] == "popAll":
            self._queue = []
        elif waiting:
            self._queue.remove(waiting[0])
            # Versions that give a reason also write an attachment.
            if row["operation"] == "remove" and not row.get("reason"):
                text = waiting[0]["content"]
                at = waiting[0].get("timestamp")
                before = len(self._collector.messages)
                self._collector.add_said(f"{at}:{text}", wrappers.unwrap(text), at)
                self._taken_from_queue += self._collector.messages[before:]

    def _add_prompt(self, row_id: str, text: str, row: Any, facts: Any, *, is_mid_turn: bool) -> None:
        """Add a message of the user's role. `facts` is the part of its row that says who sent it."""
        is_from_a_person = (
            (facts.get("origin") or {}).get("kind", "human") == "human"
            and facts.get("promptSource") != "system"
            and facts.get("commandMode", "prompt") == "prompt"
            and not facts.get("isMeta")
        )
        repeated = [message for message in self._taken_from_queue if message["text"] in text]
        self._collector.take_back(repeated)
        self._taken_from_queue = [
            message for message in self._taken_from_queue if is_mid_turn and message not in repeated
        ]
        before = len(self._collector.messages)
        self._collector.add_prompt(row_id, text, row.get("timestamp"), is_from_a_person=is_from_a_person)
        if is_mid_turn:
            for message in self._collector.messages[before:]:
                message.setdefault("said_as", "typed")
