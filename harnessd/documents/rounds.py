"""Takes one round of a session document from its preflight to its commit, or undoes it.

A round changes the database, the user's file and git, which cannot change together. So its cycle records each step:

    open       the agent has been shown what is new
    stored     its response is accepted, and safe in the database
    written    the response is in the document
    committed  the document is in git

An undo goes on through `undoing` to `undone`. Every step may be repeated, and each command first finishes a cycle
that a crash left halfway.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from harness_protocol import capture
from harness_protocol.documents import Outcome, Preflight
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.clock import Clock
from harnessd.documents import committing, cycles
from harnessd.documents.cycles import UNFINISHED, Cycle
from harnessd.documents.document_io import DocumentIO, fingerprint, reporting_malformed
from harnessd.documents.recording import RoundRecorder
from harnessd.documents.text import responses
from harnessd.documents.text.answering import Round, Stamp
from harnessd.documents.text.structure import Document, Malformed
from harnessd.git.runner import GitRunner
from harnessd.memory import threads
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Reader, Transaction


@dataclass(frozen=True)
class Rounds:
    """The rounds of one document, on behalf of one client."""

    store: Store
    clock: Clock
    git_runner: GitRunner
    document_io: DocumentIO
    recorder: RoundRecorder
    path: Path
    env: Mapping[str, str]  # the client's

    async def preflight(self, agent_pid: int | None = None) -> tuple[Preflight, Document]:
        """Say what is new in the document, and open a cycle if anything is. The document is returned too."""
        path = self.path
        warnings = []
        async with self.document_io.lock(path):
            finished = await self.finish_interrupted()
            if finished:
                warnings += [
                    f"Finished cycle {finished.cycle}, which had been interrupted.",
                    *finished.warnings,
                ]
            baseline, seen, changes = await self.document_io.compare(path)

            def open_cycle(db: Transaction) -> str | None:
                cycles.abandon(db, path)
                is_first_seen = cycles.adopt(db, path, baseline)
                if changes.kind:
                    return cycles.begin(db, path, baseline, seen, agent_pid).id
                if is_first_seen and not seen.conversation.has_boundary and seen.conversation.body:
                    mark = "`## User` after its last answer" if seen.is_inline else "boundary"
                    warnings.append(
                        f"{path.name} has no {mark}, so all that it holds now counts as answered."
                    )
                return None

            cycle_id = await self.store.write(open_cycle)
        result = Preflight(
            no_changes=changes.kind is None,
            diff=changes.diff,
            diff_type=changes.kind,
            prompts=[prompt.text for prompt in changes.prompts],
            cycle=cycle_id,
            warnings=warnings,
        )
        return result, seen

    async def finalize(self, response: str, cycle_id: str | None = None, model: str | None = None) -> Outcome:
        """Merge a response into the document, and commit it. It is stored first, so a refusal does not lose it."""
        path = self.path

        def store_response(db: Transaction) -> int:
            return cycles.keep_response(db, path, response)

        async with self.document_io.lock(path):
            response_id = await self.store.write(store_response)
            try:
                return await self._accept(response_id, response, cycle_id, model)
            except HarnessError as error:
                problem = error.message

                def record_refusal(db: Transaction) -> None:
                    db.update("responses", response_id, problem=problem)

                await self.store.write(record_refusal)
                error.hint += f" The response is kept: see `hctl doc check {path} --response`."
                raise

    async def _accept(
        self, response_id: int, response: str, cycle_id: str | None, model: str | None
    ) -> Outcome:
        """Attach a stored response to its cycle, and complete that. The same response twice is applied once."""
        path = self.path
        finished = await self.finish_interrupted()
        repeated = await self.store.read(lambda db: _find_repeated(db, path, cycle_id, response))
        if repeated:
            return finished or Outcome(
                cycle=repeated.id, state=repeated.state, commit=repeated.revision, is_repeat=True
            )
        cycle, warnings = await self._cycle_to_answer(cycle_id)
        cycle.model = model
        cycle.day = date.fromtimestamp(self.clock.wall()).isoformat()
        with reporting_malformed(path, "Nothing was written. Give a corrected response."):
            round_ = await self._load_round(cycle, response)

        def accept_response(db: Transaction) -> None:
            cycles.abandon(db, path)
            db.update(
                "cycles", cycle.id, state="stored", response=response_id, model=cycle.model, day=cycle.day
            )

        await self.store.write(accept_response)
        cycle.state = "stored"
        outcome = await self._complete(cycle, round_, is_recovery=False)
        outcome.warnings = warnings + outcome.warnings
        return outcome

    async def _cycle_to_answer(self, cycle_id: str | None) -> tuple[Cycle, list[str]]:
        """Find the cycle that a response is for, or open one, with warnings.

        A cycle whose preflight a later one has replaced can be answered until that one is.
        """
        known = await self.store.read(lambda db: cycles.list_cycles(db, self.path))
        for cycle in known:
            if cycle.response:
                break
            if cycle.id == cycle_id or (cycle_id is None and cycle.state == "open"):
                return cycle, []
        if cycle_id:
            message = f"Cycle {cycle_id} of {self.path} is over, or was never opened."
            raise HarnessError(
                ErrorCode.STALE, message, f"Begin again with `hctl doc preflight {self.path}`."
            )
        baseline, seen, changes = await self.document_io.compare(self.path)
        warnings = []
        if known and changes.kind:
            # With no preflight, there is no telling that the agent has read what was typed since the last round.
            seen = baseline
            warnings.append("There was no preflight, so what is new in the document stays open.")

        def open_cycle(db: Transaction) -> Cycle:
            return cycles.begin(db, self.path, baseline, seen)

        return await self.store.write(open_cycle), warnings

    async def _load_round(self, cycle: Cycle, response: str | None = None) -> Round:
        """Build a cycle's round from its stored texts, with `response` if it has none yet."""
        baseline, seen, stored = await self.store.read(lambda db: cycles.texts(db, cycle))
        model = cycle.model or seen.fields.get("model") or seen.fields.get("agent") or "agent"
        stamp = Stamp(cycle.id, model, cycle.day or "")
        return await self.document_io.on_worker(
            lambda: Round(baseline, seen, responses.parse(response or stored), stamp)
        )

    async def finish_interrupted(self) -> Outcome | None:
        """Finish the cycle that was left halfway, if there is one. The caller holds the document's lock."""
        cycle = await self.store.read(lambda db: cycles.latest(db, self.path, UNFINISHED))
        if cycle is None:
            return None
        if cycle.state == "undoing":
            return await self._complete_undo(cycle, is_recovery=True)
        return await self._complete(cycle, await self._load_round(cycle), is_recovery=True)

    async def _complete(self, cycle: Cycle, round_: Round, *, is_recovery: bool) -> Outcome:
        """Take a cycle from `stored` or `written` to `committed`."""
        warnings = list(round_.warnings)
        if cycle.state == "stored":
            warnings += await self._write_response(cycle, round_)
        subject = _commit_subject(self.path, round_)
        revision = await self._commit(cycle, round_.to_commit, subject, "committed", is_recovery)
        return Outcome(cycle=cycle.id, state="committed", commit=revision, warnings=warnings)

    async def _write_response(self, cycle: Cycle, round_: Round) -> list[str]:
        """Merge the response with whatever the user has typed meanwhile, and return the merge's warnings."""
        path = self.path
        warnings: list[str] = []

        def merge(present: Document) -> Document:
            nonlocal warnings
            if present.lines == round_.answered.lines or round_.is_in(present):
                return present
            if present.lines == round_.seen.lines:
                return round_.answered
            merged, warnings = round_.onto(present)
            return merged

        with reporting_malformed(path, f"Fix that; `hctl doc preflight {path}` then puts the response in."):
            written = await self.document_io.change(path, merge)
        # `hctl doc watch` must answer neither of these saves: half a sentence that the editor had to save along
        # with the response, or our own write of a response that leaves the prompts open.
        ignored_save = None
        if written.is_unsaved or (not round_.answer and written.document == round_.answered):
            ignored_save = await self.document_io.on_worker(lambda: fingerprint(written.document))
        messages = await self.document_io.on_worker(lambda: self.recorder.draft_messages(path, round_))

        def record_written(db: Transaction) -> None:
            db.update("cycles", cycle.id, state="written")
            cycles.update(db, path, "baseline", round_.baseline)
            cycles.update(db, path, "rested", ignored_save)
            threads.append(db, messages)

        await self.store.write(record_written)
        return warnings

    async def _commit(
        self, cycle: Cycle, choose: committing.Chooser, subject: str, state: str, is_recovery: bool
    ) -> str | None:
        """Commit the document, and put the cycle in its final `state`."""
        path = self.path
        git = self.git_runner.at(path.parent, self.env or os.environ)
        mark = f"Harness-Cycle: {cycle.id} {state}"
        try:
            revision = await self.document_io.on_worker(
                lambda: committing.commit(git, path, choose, subject, mark, may_be_done=is_recovery)
            )
        except HarnessError as error:
            message = f"The document is written, but not committed. {error.message}"
            raise HarnessError(
                error.code, message, f"{error.hint} Then run `hctl doc preflight {path}`."
            ) from None

        def close_cycle(db: Transaction) -> None:
            db.update("cycles", cycle.id, state=state, revision=revision)

        await self.store.write(close_cycle)
        return revision

    async def undo(self, commit: Commit) -> Outcome:
        """Take the last response out of the document, and commit that."""
        path = self.path
        async with self.document_io.lock(path):
            finished = await self.finish_interrupted()
            if finished and finished.state == "undone":
                return finished
            cycle = await self.store.read(lambda db: cycles.latest(db, path, ["committed"]))
            if cycle is None:
                hint = f"Only the last {cycles.MAX_KEPT} rounds can be undone. For an earlier one, use git."
                raise HarnessError(ErrorCode.NOT_FOUND, f"{path} has no response to undo.", hint)
            present = (await self.document_io.read(path)).document
            with reporting_malformed(path):
                _ = present.conversation  # Raises unless it is a session document.
            if not (await self._load_round(cycle)).has_left_a_trace_in(present):
                message = f"The last answer is no longer in {path}, so nothing was undone."
                raise HarnessError(ErrorCode.CONFLICT, message, "If it was moved, take it out there by hand.")

            def begin_undo(db: Transaction) -> Outcome:
                cycles.abandon(db, path)
                db.update("cycles", cycle.id, state="undoing")
                return Outcome(cycle=cycle.id, state="undoing", commit=None)

            await commit(begin_undo)
            return await self._complete_undo(cycle, is_recovery=False)

    async def _complete_undo(self, cycle: Cycle, *, is_recovery: bool) -> Outcome:
        """Take a cycle from `undoing` to `undone`."""
        path = self.path
        round_ = await self._load_round(cycle)

        def without_the_answer(present: Document) -> Document:
            if is_recovery and round_.answer and not round_.is_in(present):
                return present
            return round_.taken_from(present)

        def to_commit(head: Document, _: Document) -> Document:
            """Choose the text to commit. What has been committed since the round stays committed."""
            with suppress(Malformed):
                if head.lines:
                    if round_.answer and not round_.is_in(head):
                        return head
                    return round_.taken_from(head)
            return round_.seen

        def give_up_undo(db: Transaction) -> None:
            db.update("cycles", cycle.id, state="committed")

        with reporting_malformed(path, "Nothing was changed. Edit it by hand."):
            try:
                written = await self.document_io.change(path, without_the_answer)
            except Malformed:
                await self.store.write(give_up_undo)
                raise
        # `hctl doc watch` must not answer the prompts again at once.
        ignored_save = await self.document_io.on_worker(lambda: fingerprint(written.document))
        withdraw_answer = await self.document_io.on_worker(lambda: self.recorder.withdrawal_of(path, round_))

        def record_undone(db: Transaction) -> None:
            withdraw_answer(db)
            baseline, _, _ = cycles.texts(db, cycle)
            cycles.update(db, path, "baseline", baseline)
            cycles.update(db, path, "rested", ignored_save)

        await self.store.write(record_undone)
        revision = await self._commit(
            cycle, to_commit, f"Undo an answer in {path.name}", "undone", is_recovery
        )
        return Outcome(cycle=cycle.id, state="undone", commit=revision)


def _find_repeated(db: Reader, path: Path, cycle_id: str | None, response: str) -> Cycle | None:
    """Return the named cycle, or else the latest, if it has been committed with this very response."""
    if cycle_id:
        cycle = next((cycle for cycle in cycles.list_cycles(db, path) if cycle.id == cycle_id), None)
    else:
        cycle = cycles.latest(db, path)
    if cycle and cycle.state == "committed" and _is_same(cycles.response_of(db, cycle) or "", response):
        return cycle
    return None


def _is_same(one: str, other: str) -> bool:
    return one.replace("\r\n", "\n").strip() == other.replace("\r\n", "\n").strip()


def _commit_subject(path: Path, round_: Round) -> str:
    subject = f"Answer in {path.name}"
    if round_.prompts:
        topic = capture.cleaned(round_.prompts[-1].text.partition("\n")[0][:50])
        if topic:
            subject += f": {topic}"
    return subject
