"""Takes in the reports that hooks left in the spool folder while the daemon was away."""

import logging
import os
from functools import partial, update_wrapper
from pathlib import Path

import anyio
import msgspec
from anyio import to_thread

from harness_protocol.conversations import ReportEvent
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.repositories import FolderLocation, locate
from harnessd.memory import conversations
from harnessd.memory.conversations import CapturedEvent
from harnessd.projects.project_records import Place
from harnessd.projects.quotas import ProjectQuotas
from harnessd.projects.tracker import ProjectTracker
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction

_FILES_PER_COMMIT = 200
_log = logging.getLogger(__name__)


class Spool:
    """The spool folder. A file goes only after its commit, and a report that comes twice is recorded once."""

    def __init__(self, store: Store, folder: Path, tracker: ProjectTracker, quotas: ProjectQuotas) -> None:
        self._store = store
        self._folder = folder
        self._tracker = tracker
        self._quotas = quotas
        self._lock = anyio.Lock()

    async def drain(self) -> None:
        """Record every waiting report, oldest first."""
        if not await to_thread.run_sync(self.list_waiting):
            return
        async with self._lock:
            while paths := (await to_thread.run_sync(self.list_waiting))[:_FILES_PER_COMMIT]:
                batch = [await self._read(path) for path in paths]
                await self._store.write(
                    update_wrapper(partial(capture_spooled, batch=batch), capture_spooled)
                )
                await to_thread.run_sync(_delete, paths)

    def list_waiting(self) -> list[Path]:
        """List the waiting reports, oldest first. Does blocking I/O."""
        try:
            names = sorted(os.listdir(self._folder))
        except FileNotFoundError:
            return []
        return [self._folder / name for name in names if name.endswith(".json")]

    async def _read(self, path: Path) -> CapturedEvent | None:
        """Read one report. None if it cannot be read, or may not be kept."""
        try:
            fields = msgspec.json.decode(await anyio.Path(path).read_bytes(), type=dict[str, object])
            mark = fields.pop("mark", "")
            report = msgspec.convert(fields, ReportEvent)
            location, place = await self._find_place(report.cwd, mark)
            if not await self._tracker.capture.is_on(location):
                return None
            captured = await to_thread.run_sync(conversations.prepare, report, place)
            return conversations.within_quota(captured, self._quotas)
        except (HarnessError, msgspec.MsgspecError, OSError, ValueError) as error:
            if isinstance(error, HarnessError) and error.code in (ErrorCode.DISK_FULL, ErrorCode.BUSY):
                raise
            _log.warning("spooled_report_dropped", extra={"problem": str(error)})
            return None

    async def _find_place(self, cwd: str, mark: object) -> tuple[FolderLocation, Place]:
        """Find the repository in which a report was made. It is known by its mark if it has left `cwd` since."""
        marked = [folder for folder in self._tracker.known_folders.all if mark and folder.mark == mark]
        if marked and not await to_thread.run_sync(lambda: os.path.isdir(cwd) and locate(cwd).mark == mark):
            location = marked[0].location
            return location, Place(marked[0].project, location.root, location.cwd)
        location = await to_thread.run_sync(locate, cwd)
        return location, await self._tracker.follow(location, register=True)


def capture_spooled(db: Transaction, batch: list[CapturedEvent | None]) -> None:
    for captured in batch:
        if captured:
            conversations.record(db, captured)


def _delete(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
