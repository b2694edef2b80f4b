"""Records the rounds of a session document in memory, as the messages of a thread."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness_protocol import capture, capture_choices
from harness_protocol.errors import HarnessError
from harness_protocol.repositories import locate
from harness_protocol.threads import AppendMessage, Role
from harnessd.documents import cycles
from harnessd.documents.text.answering import Round
from harnessd.memory import threads, withdrawals
from harnessd.projects import project_records
from harnessd.projects.project_records import KnownFolders
from harnessd.projects.quotas import ProjectQuotas
from harnessd.store.transaction import Transaction


@dataclass(frozen=True)
class RoundRecorder:
    """Turns a round into messages, which the caller appends in the transaction that records the round."""

    known_folders: KnownFolders
    quotas: ProjectQuotas
    state_folder: Path

    def draft_messages(self, path: Path, round_: Round) -> list[threads.MessageDraft]:
        """Draft the prompts and the answer. Does blocking I/O.

        There are none if the project is unknown, is not captured, or is over its quota.
        """
        location = locate(str(path.parent))
        place = self.known_folders.place(location)
        if place.project == project_records.UNKNOWN:
            return []
        if not capture_choices.is_captured(str(self.state_folder), location):
            return []
        messages: list[tuple[Role, str]] = []
        if round_.answer:
            messages += [("user", prompt.text) for prompt in round_.prompts]
        messages.append(("assistant", "\n".join(round_.answer)))
        thread = cycles.thread_name(path, place.root)
        drafts = []
        for role, text in messages:
            cleaned = capture.cleaned(text)
            if cleaned:
                message = AppendMessage(cwd=place.cwd, thread=thread, role=role, text=cleaned)
                drafts.append(threads.draft(message, place.project))
        try:
            self.quotas.admit(place.project, 0)
        except HarnessError:
            return []
        return drafts

    def withdrawal_of(self, path: Path, round_: Round) -> Callable[[Transaction], None]:
        """Make the write that takes a round's answer out of recall, even if capture is now off. Does blocking I/O."""
        place = self.known_folders.place(locate(str(path.parent)))
        text = capture.cleaned("\n".join(round_.answer))

        def withdraw(db: Transaction) -> None:
            project = project_records.find_id(db, place.project)
            withdrawals.withdraw_answer(
                db, threads.find(db, project, cycles.thread_name(path, place.root)), text
            )

        return withdraw
