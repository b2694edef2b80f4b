"""Keeps the record of each project's folders true, by looking at the folder of every request before it is handled.

Runs, rules and sources name their repository by its path. That is safe because of this step: by the time a handler
looks, what has moved has been followed, and what belongs to an earlier repository at that path has been set aside.
Memories and threads belong to a project's key, which never changes, and which clones of one remote share.
"""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
from anyio import CancelScope, to_thread

from harness_protocol import files, repositories
from harness_protocol.errors import HarnessError
from harness_protocol.repositories import MARK_FILE, FolderLocation
from harnessd.clock import Clock, rfc3339
from harnessd.git import checkouts
from harnessd.projects import joining, moving, project_records
from harnessd.projects.capturing import CaptureSettings
from harnessd.projects.changes import FolderLeftProject
from harnessd.projects.project_records import FolderRecord, KnownFolders, Place, storable
from harnessd.projects.recognition import Recognition, recognize
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction


class ProjectTracker:
    """Finds the project of a location, and first records whatever has happened to its folder."""

    def __init__(
        self,
        store: Store,
        clock: Clock,
        known_folders: KnownFolders,
        capture: CaptureSettings,
        list_caches: Callable[[Path, Path], list[Path]],
    ) -> None:
        """Make a tracker. `list_caches` gives the cache folders for a repository's git directory and root."""
        self.known_folders = known_folders
        self.capture = capture
        # Held while any project's folders are changed.
        self.lock = anyio.Lock()
        self._store = store
        self._clock = clock
        self._list_caches = list_caches

    async def follow(self, location: FolderLocation, *, register: bool) -> Place:
        """Bring the records up to date with a location. An unknown folder is recorded only with `register`."""
        if self.known_folders.is_up_to_date(location):
            return self.known_folders.place(location)
        async with self.lock:
            # Shielded, so that a client that goes away leaves no choice of `capture` behind its folder.
            with CancelScope(shield=True):
                location = await self._update(location.cwd, register=register)
            return self.known_folders.place(location)

    async def identify_all(self) -> None:
        """Mark the repositories that are recorded only by their path, so that they can be followed from now on."""
        unmarked = [folder for folder in self.known_folders.all if not folder.mark and not folder.replaced_at]
        for folder in unmarked:
            with suppress(HarnessError, OSError):
                await self._identify(folder)
        for location in await to_thread.run_sync(self.capture.locate_unidentified):
            with suppress(HarnessError, OSError):
                await self.follow(location, register=True)
                marked = await to_thread.run_sync(repositories.locate, location.cwd)
                record = self.known_folders.matching(marked)
                if record:
                    await self.capture.follow([record], record, was_on=True)

    async def drop_caches(self, folder: FolderRecord) -> None:
        """Delete a folder's build caches. They are kept by path, and the next repository there must not get them."""
        for cache in await to_thread.run_sync(self._list_caches, Path(folder.git_dir), Path(folder.path)):
            await to_thread.run_sync(_delete_cache, cache)

    async def _identify(self, folder: FolderRecord) -> None:
        if await to_thread.run_sync(_has_been_deleted, folder):
            await self._store.write(partial(_record_deletion, folder_id=folder.id))
            return
        location = await to_thread.run_sync(repositories.locate, folder.path)
        if location.git_dir:
            await self.follow(location, register=False)

    async def _update(self, cwd: str, *, register: bool) -> FolderLocation:
        """Look at a folder afresh, record what has changed, and return its location with any new mark."""
        here = await to_thread.run_sync(repositories.locate, cwd)
        found = await to_thread.run_sync(recognize, here, self.known_folders.all)
        if found.is_unknown and not register:
            return here
        was_on = await self.capture.is_on(here, *(folder.location for folder in found.same))
        if here.git_dir and (found.is_copy or not here.mark):
            here = await to_thread.run_sync(_with_new_mark, here)
        known = self.known_folders.matching(here)
        if known and found.same == [known] and (known.path, known.mark) == (found.path, here.mark):
            return here
        departures = [
            (folder, await to_thread.run_sync(_left_at, folder, self._clock.wall()))
            for folder in [*found.moved, *found.replaced]
            if not folder.replaced_at
        ]

        def record_folder(db: Transaction) -> FolderRecord:
            for folder, until in departures:
                moving.record_former_path(db, folder, until)
            folder_id = _record(db, here, found)
            project_records.announce_folders(db)
            return db.records(FolderRecord, "SELECT * FROM project_folders WHERE id = ?", folder_id)[0]

        recorded = await self._store.write(record_folder)
        await self.capture.follow(found.same or [recorded], recorded, was_on=was_on)
        for folder, _ in departures:
            await self.drop_caches(folder)
        return here


def _record(db: Transaction, here: FolderLocation, found: Recognition) -> int:
    """Write down what was recognized, and return the id of the folder's record."""
    earlier_keys = []
    if not found.leaves:
        earlier_keys = [folder.project for folder in found.same]
    key, *absorbed_keys = [*found.related, *earlier_keys] or [project_records.create(db)]
    for folder in found.replaced:
        moving.set_aside(db, folder, keep_contents=folder.project == key)
    for folder in found.same:
        moving.move(db, folder, found.path if folder in found.moved else folder.path, here.git_dir)

    path = storable(found.path)
    if found.same:
        folder_id = found.same[0].id
        for duplicate in found.same[1:]:
            db.execute("DELETE FROM project_folders WHERE id = ?", duplicate.id)
    else:
        folder_id = db.insert(
            "project_folders", project=storable(key), path=path, git_dir=storable(here.git_dir)
        )
    if not earlier_keys:
        db.update("project_folders", folder_id, is_clone=bool(found.related))
    if found.leaves:
        old_project_id = project_records.find_id(db, found.same[0].project)
        db.publish(FolderLeftProject(found.path, old_project_id, project_records.find_id(db, key)))
    db.update(
        "project_folders",
        folder_id,
        project=storable(key),
        path=path,
        mark=here.mark,
        remote=storable(here.remote),
    )
    for absorbed_key in absorbed_keys:
        joining.join(db, absorbed_key, key)
    return folder_id


def _record_deletion(db: Transaction, folder_id: int) -> None:
    for folder in db.records(FolderRecord, "SELECT * FROM project_folders WHERE id = ?", folder_id):
        moving.record_former_path(db, folder, db.now)
        moving.set_aside(db, folder)
    project_records.announce_folders(db)


def _has_been_deleted(folder: FolderRecord) -> bool:
    """Whether a folder is gone. If its parent is missing or empty too, its disk may only be unmounted."""
    return not os.path.lexists(folder.path) and bool(os.listdir(os.path.dirname(folder.path)))


def _with_new_mark(here: FolderLocation) -> FolderLocation:
    """Give a repository a new mark. One that cannot be written stays known by its path alone."""
    mark = secrets.token_hex(16)
    try:
        files.replace(Path(here.git_dir, MARK_FILE), f"{mark}\n".encode(), 0o644)
    except OSError:
        return here._replace(mark="")
    return here._replace(mark=mark)


def _left_at(folder: FolderRecord, now: float) -> str:
    """The latest time at which it can still have been at its path: when its successor there was made, or now."""
    times = [now]
    with suppress(OSError):
        times += [entry.lstat().st_mtime for entry in Path(folder.path, ".git").iterdir()]
    return rfc3339(min(times))


def _delete_cache(cache: Path) -> None:
    """Move a folder aside before deleting it, since a spare install may be being copied there. Does blocking I/O."""
    with suppress(OSError):
        cache = cache.rename(f"{cache}-gone")
    checkouts.delete(cache)
