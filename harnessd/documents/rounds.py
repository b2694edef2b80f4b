"""The cycle of a round: open, stored, written, committed. Each step is recorded, and may be repeated."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from harness_protocol import capture, capture_choices
from harness_protocol.documents import Outcome, Preflight
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.repositories import locate
from harness_protocol.threads import AppendMessage, Role
from harnessd.documents import committing, cycles
from harnessd.documents.cycles import UNFINISHED, Cycle
from harnessd.documents.document_io import DocumentIO, fingerprint, reporting_malformed
from harnessd.documents.text import changes, responses
from harnessd.documents.text.answering import Round, Stamp
from harnessd.documents.text.structure import Document, Malformed
from harnessd.memory import threads
from harnessd.projects import project_records
from harnessd.store.transaction import Commit, Reader, Transaction


@dataclass(frozen=True)
class Rounds:
    """Of one document, for one caller."""

    document_io: DocumentIO
    path: Path
    env: Mapping[str, str]

    async def preflight(self, agent_pid: int | None = None) -> tuple[Preflight, Document]:
        store, path = self.document_io.services.store, self.path
        async with self.document_io.services.locks.hold(path):
            finished = await self.finish_interrupted()
            before, seen, found = await self.look()

            warnings = (
                [f"Finished cycle {finished.cycle}, which had been interrupted.", *finished.warnings]
                if finished
                else []
            )

            def open_cycle(db: Transaction) -> str | None:
                cycles.abandon(db, path)
                if (
                    cycles.adopt(db, path, before)
                    and not seen.talk.has_boundary
                    and seen.talk.body
                    and not found.kind
                ):
                    mark = "`## User` after its last answer" if seen.is_inline else "boundary"
                    warnings.append(
                        f"{path.name} has no {mark}, so all that it holds now counts as answered."
                    )
                return cycles.begin(db, path, before, seen, agent_pid).id if found.kind else None

            cycle_id = await store.write(open_cycle)
        result = Preflight(
            no_changes=found.kind is None,
            diff=found.diff,
            diff_type=found.kind,
            prompts=[prompt.text for prompt in found.prompts],
            cycle=cycle_id,
            warnings=warnings,
        )
        return result, seen

    async def look(self) -> tuple[Document, Document, changes.Changes]:
        """The baseline, the document, and what is new in it."""
        seen = (await self.document_io.read(self.path)).document
        stored = await self.document_io.services.store.read(lambda db: cycles.baseline(db, self.path))

        def compare() -> tuple[Document, Document, changes.Changes]:
            seen.require_closed_fences()
            before = stored if stored and stored.is_inline == seen.is_inline else changes.first_baseline(seen)
            return before, seen, changes.since(before, seen)

        with reporting_malformed(self.path):
            return await self.document_io.work(compare)

    async def finalize(self, response: str, cycle_id: str | None = None, model: str | None = None) -> Outcome:
        store, path = self.document_io.services.store, self.path

        def store_response(db: Transaction) -> int:
            return cycles.keep_response(db, path, response)

        async with self.document_io.services.locks.hold(path):
            response_id = await store.write(store_response)
            try:
                return await self._take(response_id, response, cycle_id, model)
            except HarnessError as error:
                problem = error.message

                def record_refusal(db: Transaction) -> None:
                    db.update("responses", response_id, problem=problem)

                await store.write(record_refusal)
                error.hint += f" The response is kept: see `hctl doc check {path} --response`."
                raise

    async def _take(
        self, response_id: int, response: str, cycle_id: str | None, model: str | None
    ) -> Outcome:
        store, path = self.document_io.services.store, self.path
        finished = await self.finish_interrupted()

        def read(db: Reader) -> tuple[list[Cycle], Cycle | None]:
            known = cycles.of(db, path)
            last = next((each for each in known if each.state != "abandoned"), None)
            last = next((each for each in known if each.id == cycle_id), None) if cycle_id else last
            is_same = (
                last and last.state == "committed" and _is_same(cycles.response_of(db, last) or "", response)
            )
            return known, last if is_same else None

        known, repeated = await store.read(read)
        if repeated:
            return finished or Outcome(
                cycle=repeated.id, state=repeated.state, commit=repeated.revision, is_repeat=True
            )
        cycle, warnings = await self._cycle_for(known, cycle_id)
        cycle.model, cycle.day = model, date.fromtimestamp(self.document_io.services.clock.wall()).isoformat()
        with reporting_malformed(path, "Nothing was written. Give a corrected response."):
            answer = await self._round(cycle, response)

        def accept_response(db: Transaction) -> None:
            cycles.abandon(db, path)
            db.update(
                "cycles", cycle.id, state="stored", response=response_id, model=cycle.model, day=cycle.day
            )

        await store.write(accept_response)
        cycle.state = "stored"
        outcome = await self._complete(cycle, answer, is_recovery=False)
        outcome.warnings[:0] = warnings
        return outcome

    async def _cycle_for(self, known: list[Cycle], cycle_id: str | None) -> tuple[Cycle, list[str]]:
        """A cycle whose preflight a later one has replaced can be answered until that one is."""
        since_the_last_round = next((known[:n] for n, each in enumerate(known) if each.response), known)
        for cycle in since_the_last_round:
            if cycle.id == cycle_id or (cycle_id is None and cycle.state == "open"):
                return cycle, []
        if cycle_id:
            message = f"Cycle {cycle_id} of {self.path} is over, or was never opened."
            raise HarnessError(
                ErrorCode.STALE, message, f"Begin again with `hctl doc preflight {self.path}`."
            )
        before, present, found = await self.look()
        # With no preflight, there is no telling that the agent has read what was typed since the last round.
        is_unread = bool(known and found.kind)

        def open_cycle(db: Transaction) -> Cycle:
            return cycles.begin(db, self.path, before, before if is_unread else present)

        warning = "There was no preflight, so what is new in the document stays open."
        return await self.document_io.services.store.write(open_cycle), [warning] * is_unread

    async def _round(self, cycle: Cycle, response: str | None = None) -> Round:
        before, seen, stored = await self.document_io.services.store.read(lambda db: cycles.texts(db, cycle))
        model = cycle.model or seen.fields.get("model") or seen.fields.get("agent") or "agent"
        stamp = Stamp(cycle.id, model, cycle.day or "")
        return await self.document_io.work(
            lambda: Round(before, seen, responses.parse(response or stored), stamp)
        )

    async def finish_interrupted(self) -> Outcome | None:
        """The caller holds the document's lock."""
        known = await self.document_io.services.store.read(lambda db: cycles.of(db, self.path))
        if (cycle := next((each for each in known if each.state in UNFINISHED), None)) is None:
            return None
        if cycle.state == "undoing":
            return await self._complete_undo(cycle, is_recovery=True)
        return await self._complete(cycle, await self._round(cycle), is_recovery=True)

    async def _complete(self, cycle: Cycle, answer: Round, *, is_recovery: bool) -> Outcome:
        store, path, warnings = self.document_io.services.store, self.path, list(answer.warnings)

        def merge(present: Document) -> Document:
            if present.lines == answer.answered.lines or answer.is_in(present):
                return present
            if present.lines == answer.seen.lines:
                return answer.answered
            merged, warnings[len(answer.warnings) :] = answer.onto(present)
            return merged

        def record_written(db: Transaction) -> None:
            db.update("cycles", cycle.id, state="written")
            cycles.update(db, path, "baseline", answer.baseline)
            cycles.update(db, path, "rested", rested)
            threads.append(db, messages)

        if cycle.state == "stored":
            with reporting_malformed(
                path, f"Mend that; `hctl doc preflight {path}` then puts the response in."
            ):
                written = await self.document_io.change(path, merge)
            # Neither is a save to answer: half a sentence that the editor had to save along with the response,
            # or our own write of a response that leaves the prompts open.
            is_ours = written.is_unsaved or (not answer.answer and written.document == answer.answered)
            rested = await self.document_io.work(lambda: fingerprint(written.document)) if is_ours else None
            messages = await self.document_io.work(lambda: self._messages(answer))
            await store.write(record_written)
        topic = answer.prompts[-1].text.partition("\n")[0][:50] if answer.prompts else ""
        subject = f"Answer in {path.name}" + f": {capture.cleaned(topic)}" * bool(capture.cleaned(topic))
        revision = await self._commit(cycle, answer.to_commit, subject, "committed", is_recovery)
        return Outcome(cycle=cycle.id, state="committed", commit=revision, warnings=warnings)

    async def _commit(
        self, cycle: Cycle, choose: committing.Chooser, subject: str, state: str, is_recovery: bool
    ) -> str | None:
        services, path = self.document_io.services, self.path
        git, mark = services.git(path.parent, self.env or os.environ), f"Harness-Cycle: {cycle.id} {state}"
        try:
            revision = await self.document_io.work(
                lambda: committing.commit(git, path, choose, subject, mark, may_be_done=is_recovery)
            )
        except HarnessError as error:
            message = f"The document is written, but not committed. {error.message}"
            raise HarnessError(
                error.code, message, f"{error.hint} Then run `hctl doc preflight {path}`."
            ) from None

        def close_cycle(db: Transaction) -> None:
            db.update("cycles", cycle.id, state=state, revision=revision)

        await services.store.write(close_cycle)
        return revision

    def _messages(self, answer: Round) -> list[threads.MessageDraft]:
        location, services = locate(str(self.path.parent)), self.document_io.services
        place = services.known_folders.place(location)
        name = cycles.thread_name(self.path, place.root)
        said: list[tuple[Role, str]] = [("user", prompt.text) for prompt in answer.prompts if answer.answer]
        said.append(("assistant", "\n".join(answer.answer)))
        state = str(self.document_io.services.folders.state)
        if place.project == project_records.UNKNOWN or not capture_choices.is_captured(state, location):
            return []
        drafts = [
            threads.draft(AppendMessage(cwd=place.cwd, thread=name, role=role, text=kept), place.project)
            for role, text in said
            if (kept := capture.cleaned(text))
        ]
        try:
            services.quotas.admit(place.project, 0)
        except HarnessError:
            return []
        return drafts

    async def undo(self, commit: Commit) -> Outcome:
        store, path = self.document_io.services.store, self.path
        async with self.document_io.services.locks.hold(path):
            if (finished := await self.finish_interrupted()) and finished.state == "undone":
                return finished
            known = await store.read(lambda db: cycles.of(db, path))
            if (cycle := next((each for each in known if each.state == "committed"), None)) is None:
                hint = f"Only the last {cycles.KEPT} rounds can be undone. For an earlier one, use git."
                raise HarnessError(ErrorCode.NOT_FOUND, f"{path} has no response to undo.", hint)
            present = (await self.document_io.read(path)).document
            with reporting_malformed(path):
                _ = present.talk
            if not (await self._round(cycle)).has_left_a_trace_in(present):
                message = f"The last answer is no longer in {path}, so nothing was undone."
                raise HarnessError(ErrorCode.CONFLICT, message, "If it was moved, take it out there by hand.")

            def begin_undo(db: Transaction) -> Outcome:
                cycles.abandon(db, path)
                db.update("cycles", cycle.id, state="undoing")
                return Outcome(cycle=cycle.id, state="undoing", commit=None)

            await commit(begin_undo)
            return await self._complete_undo(cycle, is_recovery=False)

    async def _complete_undo(self, cycle: Cycle, *, is_recovery: bool) -> Outcome:
        store, path, answer = self.document_io.services.store, self.path, await self._round(cycle)

        def without_the_answer(present: Document) -> Document:
            if is_recovery and answer.answer and not answer.is_in(present):
                return present
            return answer.taken_from(present)

        def to_commit(head: Document, _: Document) -> Document:
            """What has been committed since the round stays committed."""
            with suppress(Malformed):
                if head.lines:
                    return answer.taken_from(head) if not answer.answer or answer.is_in(head) else head
            return answer.seen

        def record_undone(db: Transaction) -> None:
            cycles.update(db, path, "baseline", cycles.texts(db, cycle)[0])
            cycles.update(db, path, "rested", rested)

        def give_up_undo(db: Transaction) -> None:
            db.update("cycles", cycle.id, state="committed")

        with reporting_malformed(path, "Nothing was changed. Edit it by hand."):
            try:
                written = await self.document_io.change(path, without_the_answer)
            except Malformed:
                await store.write(give_up_undo)
                raise
        rested = await self.document_io.work(lambda: fingerprint(written.document))
        await store.write(record_undone)
        revision = await self._commit(
            cycle, to_commit, f"Undo an answer in {path.name}", "undone", is_recovery
        )
        return Outcome(cycle=cycle.id, state="undone", commit=revision)


def _is_same(one: str, other: str) -> bool:
    return one.replace("\r\n", "\n").strip() == other.replace("\r\n", "\n").strip()
