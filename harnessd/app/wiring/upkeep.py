"""Builds what erases text from backups and from the records that quote it, and what keeps the disk in order."""

from harnessd.api.daemon_parts import Daemon
from harnessd.app import features
from harnessd.app.wiring.feature import Feature
from harnessd.memory import erasure
from harnessd.projects.project_records import KnownFolders
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.upkeep.backup_erasure import BackupEditor
from harnessd.upkeep.disk_keeper import DiskKeeper
from harnessd.upkeep.quotation_erasure import QuotationEraser
from harnessd.work.dispatcher import JobKind


def wire(daemon: Daemon) -> Feature:
    editor = daemon.add(
        BackupEditor(daemon.store, daemon.folders.state, daemon.locks, features.SUBSCRIPTIONS)
    )
    daemon.add(QuotationEraser(daemon.store, daemon.folders, daemon.part(KnownFolders), editor))
    keeper = daemon.add(
        DiskKeeper(daemon.store, daemon.part(Worktrees), daemon.part(RunActivity), daemon.clock)
    )
    return Feature(job_kinds=[JobKind(erasure.FORGET_IN_BACKUPS, editor.forget)], tasks=[keeper.run])
