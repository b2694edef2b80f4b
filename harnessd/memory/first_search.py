"""Makes a project's code a source when an agent first searches it."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass

import anyio
from anyio import to_thread

from harness_protocol import capture_choices
from harness_protocol.errors import HarnessError
from harness_protocol.recall import Pending
from harness_protocol.repositories import FolderLocation
from harnessd.config.project import FILE_NAME
from harnessd.config.settings import SettingsFile
from harnessd.memory import sources
from harnessd.memory.index.layout import ShardId
from harnessd.memory.index.manager import IndexManager
from harnessd.memory.watermarks import IndexWaiter
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.projects.tracker import ProjectTracker
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction

_WAIT_S = 10.0
_TOO_LARGE = Pending(
    kind="chunk",
    count=None,
    reason="the code is too large to be indexed unasked; a person can run `hctl source add .`",
)


@dataclass(frozen=True)
class FirstSearchIndexer:
    """Adds a project's own folder as a source, unless a person has chosen what of it is indexed."""

    store: Store
    settings_file: SettingsFile
    tracker: ProjectTracker
    indexes: IndexManager
    waiter: IndexWaiter

    async def is_due(self, project_key: str, run_id: str | None) -> bool:
        """Whether no choice has been made. An eval's trial never counts: the user's code has its solution."""

        def read(db: Reader) -> bool:
            is_trial = db.value("SELECT is_trial FROM runs WHERE id = ?", run_id)
            return not is_trial and sources.is_undecided(db, project_records.find_id(db, project_key))

        return await self.store.read(read)

    async def add(self, location: FolderLocation, timeout_s: float | None) -> str | None:
        """Add the source, and wait a while for its index. Return the project's key, or None if nothing was added.

        No failure here fails the search, which reports what is still missing.
        """
        where = await to_thread.run_sync(self._choose_folder, location)
        if where is None:
            return None
        key = None

        def add_source(db: Transaction) -> list[ShardId]:
            project = project_records.ensure_id(db, place.project)
            if sources.is_undecided(db, project):
                sources.add(db, place.project, where, is_automatic=True)
            return sources.shards(db, project)

        with suppress(HarnessError):
            place = await self.tracker.follow(location, register=True)
            shards = await self.store.write(add_source)
            key = place.project
            with anyio.move_on_after(min(_WAIT_S, (timeout_s or math.inf) / 3)):
                await self.waiter.catch_up(shards)
        return key

    async def find_gaps(self, project_key: str) -> list[Pending]:
        """Say so if the project's code was left out for its size."""
        if await self.store.read(
            lambda db: sources.is_too_large_unasked(db, project_records.find_id(db, project_key))
        ):
            return [_TOO_LARGE]
        return []

    def _choose_folder(self, location: FolderLocation) -> sources.SourcePath | None:
        """Return the main work tree, which outlasts the others, if it may be indexed. Does blocking I/O."""
        if not self.settings_file.current().index_on_search or self.indexes.disk.is_low:
            return None
        # Whoever keeps a project's conversations out of the daemon would not expect its code there.
        if capture_choices.chosen(str(self.indexes.state), location) is False:
            return None
        for folder in (location.home, location.root):
            if any(os.path.exists(os.path.join(folder, mark)) for mark in (".git", FILE_NAME)):
                where = sources.resolve(Place("", folder, folder), ".")
                with suppress(HarnessError):
                    sources.require_usable(where, self.indexes.state)
                    return None if sources.is_more_than_a_project(where.path) else where
        return None
