"""Collects a conversation's messages while its transcript is read, row by row.

A hook loads this when it reads the end of a transcript, so it imports next to nothing.
"""

from __future__ import annotations

from harness_client.hosts import wrappers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from harness_client.hosts.decisions import Said

# What a reader raises for a row that is not as it expects.
ROW_ERRORS = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)
_ROLES = {"typed": "user", "choice": "user", "plan": "user", "tool": "tool"}


class Collector:
    """The messages of one conversation so far, each as the fields of a `Row` whose id is not hashed yet.

    Only a message that is no plain prompt, answer or tool call has `said_as`. `unreadable` counts the rows that were
    skipped, and `unknown` names the kinds of row that no reader knows. `is_scripted` is for the messages that follow.
    """

    def __init__(self, conversation: str = "", cwd: str = "") -> None:
        self.conversation = conversation
        self.cwd = cwd
        self.branch = ""
        self.remote = ""
        self.messages: list[dict[str, Any]] = []
        self.has_private_part = False
        self.is_scripted = False
        self.unreadable = 0
        self.unknown: set[str] = set()
        self._has_answer_last = False

    def identify(self, conversation: Any, cwd: Any, branch: Any) -> None:
        """Set the conversation's id and folder, and the branch of the messages that follow."""
        self.conversation = conversation
        self.cwd = self.cwd or cwd
        self.branch = "" if branch == "HEAD" else branch or ""

    def add_prompt(self, row_id: str, text: str, at: Any, *, is_from_a_person: bool = True) -> None:
        """Add what is worth keeping of a message that has the user's role."""
        self.has_private_part |= wrappers.has_private_part(text)
        parts = wrappers.unwrap(text, is_from_a_person=is_from_a_person)
        self._has_answer_last = False
        # The row's own id stays with its main part, under which an earlier import has taken the whole row.
        main = next((part for part in parts if part[0] == "plan"), parts[-1] if parts else None)
        for number, part in enumerate(parts):
            said_as, words = part
            is_plain = said_as == "typed" and words == text.strip()
            self._add(row_id if part is main else f"{row_id}:{number}", said_as, words, at, is_plain=is_plain)

    def add_said(self, row_id: str, said: list[Said], at: Any) -> None:
        """Add what was decided or reported apart from a prompt."""
        for number, (said_as, text) in enumerate(said):
            if text.strip():
                self._has_answer_last = False
                self._add(f"{row_id}:{said_as}:{number}", said_as, text.strip(), at, is_plain=False)

    def add_answer(self, row_id: str, text: str, at: Any) -> None:
        """Add the agent's words. They stay only if they are its last of the turn."""
        is_blank = not text.strip()
        self.note_work()
        if not is_blank:
            self._add(row_id, "answer", text, at, is_plain=True)
            self._has_answer_last = True

    def add_call(self, row_id: str, call: tuple[str, str] | None, at: Any) -> None:
        self.note_work()
        if call:
            self._add(row_id, "tool", call[0], at, is_plain=True)
            self.messages[-1]["output"] = call[1]

    def note_work(self) -> None:
        """Note that the agent went on working. What it said just before was then not its answer, and is dropped."""
        if self._has_answer_last:
            self.messages.pop()
        self._has_answer_last = False

    def note_unreadable(self) -> None:
        """Count a row that was not understood. It may have been a prompt, so the message before it stays an answer."""
        self.unreadable += 1
        self._has_answer_last = False

    def take_back(self, messages: list[dict[str, Any]]) -> None:
        """Remove messages that turn out to be in the transcript twice."""
        if messages:
            self.messages = [kept for kept in self.messages if not any(kept is each for each in messages)]

    def _add(self, row_id: str, said_as: str, text: str, at: Any, *, is_plain: bool) -> None:
        message: dict[str, Any] = {"id": str(row_id), "role": _ROLES.get(said_as, "assistant"), "text": text}
        if isinstance(at, str):
            message["at"] = at
        if self.branch:
            message["branch"] = self.branch
        if not is_plain:
            message["said_as"] = said_as
        if self.is_scripted and said_as == "typed":
            message["is_scripted"] = True
        self.messages.append(message)


def short_hash(name: str) -> str:
    """Make the id of a row, or of a transcript, from its name."""
    import hashlib

    return hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:24]
