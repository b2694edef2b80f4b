"""Builds what erases text from backups and from the records that quote it."""

from harnessd.api.daemon_parts import Daemon
from harnessd.app import features
from harnessd.app.wiring.feature import Feature
from harnessd.memory import erasure
from harnessd.projects.project_records import KnownFolders
from harnessd.upkeep.backup_erasure import BackupEditor
from harnessd.upkeep.quotation_erasure import QuotationEraser
from harnessd.work.dispatcher import JobKind


def wire(daemon: Daemon) -> Feature:
    editor = daemon.add(
        BackupEditor(daemon.store, daemon.folders.state, daemon.locks, features.SUBSCRIPTIONS)
    )
    daemon.add(QuotationEraser(daemon.store, daemon.folders, daemon.part(KnownFolders), editor))
    return Feature(job_kinds=[JobKind(erasure.FORGET_IN_BACKUPS, editor.forget)])
