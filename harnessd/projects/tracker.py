"""Keeps the record of each project's folders true, by looking at the folder of every request before it is handled.

Runs, rules and sources name their repository by its path. That is safe because of this step: by the time a handler
looks, what has moved has been followed, and what belongs to an earlier repository at that path has been set aside.
Memories and threads belong to a project's key, which never changes, and which clones of one remote share.
"""

import os
import secrets
from contextlib import suppress
from functools import partial
from pathlib import Path

from anyio import CancelScope, to_thread

from harness_protocol import files, repositories
from harness_protocol.errors import HarnessError
from harness_protocol.repositories import MARK_FILE, Location
from harnessd.clock import rfc3339
from harnessd.git import checkouts
from harnessd.projects import capturing, joining, moving, project_records
from harnessd.projects.project_records import FolderRecord, Place, storable
from harnessd.projects.recognition import Recognition, recognize
from harnessd.runs.services import Services
from harnessd.store.transaction import Transaction

# Held while any project's folders are changed.
LOCK = "project folders"


async def follow(services: Services, location: Location, *, register: bool) -> Place:
    """Bring the records up to date with a location. A folder that is nobody's is recorded only with `register`."""
    known = services.memory_service.folders
    if known.is_up_to_date(location):
        return known.place(location)
    async with services.locks.hold(LOCK):
        # Shielded, so that a client that goes away leaves no choice of `capture` behind its folder.
        with CancelScope(shield=True):
            location = await _update(services, location.cwd, register=register)
        return known.place(location)


async def identify_all(services: Services) -> None:
    """Mark the repositories that are recorded only by their path, so that they can be followed from now on."""
    unmarked = [
        folder for folder in services.memory_service.folders.all if not folder.mark and not folder.replaced_at
    ]
    for folder in unmarked:
        with suppress(HarnessError, OSError):
            if await to_thread.run_sync(_has_been_deleted, folder):
                await services.store.write(partial(_record_deletion, folder_id=folder.id))
            elif (location := await to_thread.run_sync(repositories.locate, folder.path)).git_dir:
                await follow(services, location, register=False)
    for location in await to_thread.run_sync(capturing.unidentified, str(services.folders.state)):
        with suppress(HarnessError, OSError):
            await follow(services, location, register=True)
            if folder_now := services.memory_service.folders.matching(repositories.locate(location.cwd)):
                await capturing.follow(services, [folder_now], folder_now, was_on=True)


async def _update(services: Services, cwd: str, *, register: bool) -> Location:
    known, state = services.memory_service.folders, str(services.folders.state)
    here = await to_thread.run_sync(repositories.locate, cwd)
    found = await to_thread.run_sync(recognize, here, known.all)
    if found.is_stranger and not register:
        return here
    was_on = await to_thread.run_sync(capturing.was_captured, state, here, found.same)
    if here.git_dir and (found.is_copy or not here.mark):
        here = await to_thread.run_sync(_with_new_mark, here)
    folder = known.matching(here)
    if folder and found.same == [folder] and (folder.path, folder.mark) == (found.path, here.mark):
        return here
    departures = [
        (folder, await to_thread.run_sync(_left_at, folder, services.clock.wall()))
        for folder in [*found.moved, *found.replaced]
        if not folder.replaced_at
    ]

    def record_folder(db: Transaction) -> FolderRecord:
        for folder, until in departures:
            moving.note_departure(db, folder, until)
        folder_id = _record(db, here, found)
        project_records.announce_folders(db)
        return db.records(FolderRecord, "SELECT * FROM project_folders WHERE id = ?", folder_id)[0]

    now = await services.store.write(record_folder)
    await capturing.follow(services, found.same or [now], now, was_on=was_on)
    for folder, _ in departures:
        await drop_caches(services, folder)
    return here


def _record(db: Transaction, here: Location, found: Recognition) -> int:
    """Write down what was recognized, and return the id of the folder's record."""
    earlier = [] if found.leaves else [folder.project for folder in found.same]
    key, *absorbed = [*found.related, *earlier] or [project_records.create(db)]
    for folder in found.replaced:
        moving.set_aside(db, folder, keep_contents=folder.project == key)
    for folder in found.same:
        moving.move(db, folder, found.path if folder in found.moved else folder.path, here.git_dir)
    if found.same:
        folder_id = found.same[0].id
        for duplicate in found.same[1:]:
            db.execute("DELETE FROM project_folders WHERE id = ?", duplicate.id)
    else:
        path, git_dir = storable(found.path), storable(here.git_dir)
        folder_id = db.insert("project_folders", project=storable(key), path=path, git_dir=git_dir)
    if not earlier:
        db.update("project_folders", folder_id, is_clone=bool(found.related))
    if found.leaves:
        moving.take_sources(db, found.same[0].project, found.path, key)
    facts = {"path": storable(found.path), "mark": here.mark, "remote": storable(here.remote)}
    db.update("project_folders", folder_id, project=storable(key), **facts)
    for other in absorbed:
        joining.join(db, other, key)
    return folder_id


def _record_deletion(db: Transaction, folder_id: int) -> None:
    for folder in db.records(FolderRecord, "SELECT * FROM project_folders WHERE id = ?", folder_id):
        moving.note_departure(db, folder, db.now)
        moving.set_aside(db, folder)
    project_records.announce_folders(db)


def _has_been_deleted(folder: FolderRecord) -> bool:
    """If the folder above it is missing or empty too, it may only be on a disk that is not mounted."""
    return not os.path.lexists(folder.path) and bool(os.listdir(os.path.dirname(folder.path)))


def _with_new_mark(here: Location) -> Location:
    """A repository that cannot be written stays known by its path alone."""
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


async def drop_caches(services: Services, folder: FolderRecord) -> None:
    """Build caches are kept by path, and the next repository at that path must not get them."""
    for cache in await to_thread.run_sync(
        services.folders.derived_from, Path(folder.git_dir), Path(folder.path)
    ):
        await to_thread.run_sync(checkouts.delete, cache)
