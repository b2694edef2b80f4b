"""Records interactive conversations, as hooks report them and as `hctl thread import` reads them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import anyio
from anyio import to_thread
from msgspec import structs

from harness_protocol.conversations import FOLDER_IS_GONE, ImportConversation, ReportEvent, Taken
from harness_protocol.repositories import FolderLocation, branch_of, locate
from harnessd.memory import conversations, threads
from harnessd.memory.conversations import Conversation
from harnessd.memory.embedders import EmbeddingModel
from harnessd.memory.spool import Spool
from harnessd.projects import project_records
from harnessd.projects.project_records import FolderRecord, Place
from harnessd.projects.quotas import ProjectQuotas
from harnessd.projects.tracker import ProjectTracker
from harnessd.store.database import Store
from harnessd.store.transaction import Origin, Transaction
from harnessd.work.disk import Disk
from harnessd.work.pools import Pool

# A longer report is redacted on a worker, so that it holds up no other request.
_MAX_INLINE_CHARS = 20_000


class RecordedEvent(NamedTuple):
    """A hook's report that has been recorded."""

    place: Place
    conversation: Conversation
    text: str  # the redacted message, even if a quota kept it from being stored


class ConversationRecorder:
    """Records conversations where capture is on. The spool goes first, so that messages stay in order."""

    def __init__(
        self,
        store: Store,
        interactive: Pool,
        bulk: Pool,
        disk: Disk,
        tracker: ProjectTracker,
        quotas: ProjectQuotas,
        spool: Spool,
        model: EmbeddingModel,
    ) -> None:
        self._store = store
        self._interactive = interactive
        self._bulk = bulk
        self._disk = disk
        self._tracker = tracker
        self._quotas = quotas
        self._spool = spool
        self._model = model

    async def report(
        self,
        call: ReportEvent,
        location: FolderLocation,
        origin: Origin,
        *,
        is_from_an_agent: bool,
        on_prompt: Callable[[str], None],
    ) -> RecordedEvent | None:
        """Record a hook's report. None if capture is off there, or the report has been recorded before.

        With `is_from_an_agent`, another agent has started the one that reports, so no person types its prompts.
        `on_prompt` is given a prompt as soon as it is redacted.
        """

        # All in one call, since a user waits for the hook, and each change of thread takes time.
        def read_files() -> tuple[bool, bool, str]:
            branch = branch_of(location.root) if call.branch is None else call.branch
            return self._tracker.capture.read_is_on(location), bool(self._spool.list_waiting()), branch

        is_on, has_spooled, branch = await to_thread.run_sync(read_files)
        if not is_on:
            return None
        place = await self._tracker.follow(location, register=True)
        self._model.start_loading()
        if has_spooled:
            await self._spool.drain()
        prepare = partial(conversations.prepare, structs.replace(call, branch=branch), place)
        texts = [
            call.text,
            call.output,
            *(each.text for each in call.said),
            *(row.text for row in call.missed),
        ]
        if sum(map(len, texts)) <= _MAX_INLINE_CHARS:
            captured = prepare()
        else:
            captured = await self._interactive.run(prepare)
        if call.event == "prompt" and captured.text:
            on_prompt(captured.text)
        admitted = conversations.within_quota(
            captured._replace(is_from_an_agent=is_from_an_agent), self._quotas
        )

        def capture_event(db: Transaction) -> Conversation | None:
            return conversations.record(db, admitted)

        conversation = await self._store.write(capture_event, origin)
        if conversation is None:
            return None
        return RecordedEvent(place, conversation, captured.text)

    async def import_conversation(self, call: ImportConversation, origin: Origin) -> Taken:
        """Record the new messages of a transcript, in the project that they were said in."""
        here = None
        if await anyio.Path(call.cwd).is_dir():
            here = await to_thread.run_sync(locate, call.cwd)
        former = await self._find_former_folder(call, here)
        if not former and not here:
            former = await self._find_recorded_folder(call)
        if not former and not here and call.repository:
            here = await to_thread.run_sync(locate, call.repository)
        location = former.location if former else here
        if location is None:
            return Taken(skipped=FOLDER_IS_GONE)
        if not await self._tracker.capture.is_on(location):
            return Taken(skipped="capture is off for its project")
        if former:
            project_key = former.project
        else:
            project_key = (await self._tracker.follow(location, register=True)).project
        self._disk.require_room("an import")
        self._quotas.admit(project_key, sum(len(row.text) for row in call.rows))
        await self._spool.drain()
        drafts = await self._bulk.run(partial(conversations.draft_rows, call, call.rows, project_key))

        def import_rows(db: Transaction) -> Taken:
            return Taken(added=conversations.take_rows(db, call, project_key, drafts))

        self._model.start_loading()
        return await self._store.write(import_rows, origin)

    async def _find_recorded_folder(self, call: ImportConversation) -> FolderRecord | None:
        """Find the repository of a conversation that was captured or imported while its folder was still there."""
        key = await self._store.read(partial(conversations.project_of, call=call))
        return next(iter(self._tracker.known_folders.of_project(key or "")), None)

    async def _find_former_folder(
        self, call: ImportConversation, here: FolderLocation | None
    ) -> FolderRecord | None:
        """Find the repository that a conversation was held in, if that has since moved or been replaced."""
        began_at = next((row.at for row in call.rows if row.at), None)
        if began_at is None:
            return None
        root = here.root if here else ""
        key = await self._store.read(
            lambda db: project_records.former_owner(db, call.cwd, threads.utc(began_at), root)
        )
        if not key:
            return None
        return next(iter(self._tracker.known_folders.of_project(key)), None)
