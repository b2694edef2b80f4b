"""`hctl project link`: joins a folder to a project that it could not be recognized as part of."""

from anyio import to_thread

from harness_protocol import capture_choices
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.repositories import locate
from harnessd.projects import capturing, joining, moving, project_records, selection, tracker
from harnessd.projects.project_records import FolderRecord
from harnessd.projects.recognition import is_present
from harnessd.runs.services import Services
from harnessd.store.transaction import Commit, Transaction


async def link(services: Services, commit: Commit, cwd: str, name: str) -> str:
    """Return the project's key. What the folder's own project held goes into it."""
    known = services.memory_service.folders
    async with services.locks.hold(tracker.LOCK):
        here = await to_thread.run_sync(locate, cwd)
        if (own := known.matching(here)) is None:
            raise HarnessError(ErrorCode.CONFLICT, f"{here.home} has just changed.", "Try again.")
        key = await services.memory_service.look(
            lambda db: selection.find(db, name, here.cwd, besides=own.project)
        )
        theirs = known.of_project(key)
        present = await to_thread.run_sync(lambda: list(filter(is_present, theirs)))

        def link_folder(db: Transaction) -> str:
            joining.join(db, own.project, key)
            db.update("project_folders", own.id, is_clone=False)
            if not present:
                _succeed(db, theirs[0], own)
            project_records.announce_folders(db)
            return key

        # Before they are joined, so that no crash leaves a private project open to capture.
        both = list(dict.fromkeys([*theirs, *known.of_project(own.project)]))
        if await to_thread.run_sync(_is_off_in_any, str(services.folders.state), both):
            await capturing.choose(services, both, is_on=False)
        return await commit(link_folder)


def _succeed(db: Transaction, gone: FolderRecord, here: FolderRecord) -> None:
    """The project has no folder left, so this one is taken for it: its runs, sources and documents come here."""
    if gone.git_dir and not here.git_dir:
        return
    if not gone.replaced_at:
        moving.note_departure(db, gone, db.now)
    moving.move(db, gone, here.path, here.git_dir)
    db.execute("DELETE FROM project_folders WHERE id = ?", gone.id)


def _is_off_in_any(state: str, folders: list[FolderRecord]) -> bool:
    """Whether a person turned capture off for one of them. The default is no such choice."""
    return any(capture_choices.chosen(state, folder.location) is False for folder in folders)
