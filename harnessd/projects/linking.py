"""Joins a folder to a project that it could not be recognized as part of, for `hctl project link`."""

from functools import partial

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.repositories import locate
from harnessd.projects import joining, moving, project_records, selection
from harnessd.projects.project_records import FolderRecord
from harnessd.projects.recognition import is_present
from harnessd.projects.tracker import ProjectTracker
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Transaction


async def link(store: Store, tracker: ProjectTracker, commit: Commit, cwd: str, name: str) -> str:
    """Join the project at `cwd` to the one called `name`, and return the key of that one."""
    known = tracker.known_folders
    async with tracker.lock:
        here = await to_thread.run_sync(locate, cwd)
        own = known.matching(here)
        if own is None:
            raise HarnessError(ErrorCode.CONFLICT, f"{here.home} has just changed.", "Try again.")
        key = await store.read(partial(selection.find, name=name, cwd=here.cwd, besides=own.project))
        theirs = known.of_project(key)
        has_a_folder_left = await to_thread.run_sync(lambda: any(map(is_present, theirs)))

        def link_folder(db: Transaction) -> str:
            joining.join(db, own.project, key)
            db.update("project_folders", own.id, is_clone=False)
            if not has_a_folder_left:
                _take_place_of(db, theirs[0], own)
            project_records.announce_folders(db)
            return key

        # Before they are joined, so that no crash leaves a private project open to capture.
        both = list(dict.fromkeys([*theirs, *known.of_project(own.project)]))
        if await tracker.capture.is_chosen_off_in_any(both):
            await tracker.capture.choose(both, is_on=False)
        return await commit(link_folder)


def _take_place_of(db: Transaction, gone: FolderRecord, here: FolderRecord) -> None:
    """Treat a folder as the one that is gone: the runs, sources and documents of that one come here."""
    if gone.git_dir and not here.git_dir:
        return
    if not gone.replaced_at:
        moving.record_former_path(db, gone, db.now)
    moving.move(db, gone, here.path, here.git_dir)
    db.execute("DELETE FROM project_folders WHERE id = ?", gone.id)
