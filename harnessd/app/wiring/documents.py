"""Builds what reads, writes and sends session documents."""

from functools import partial

from harnessd.adapters.tmux import TmuxServer
from harnessd.api.daemon_parts import Daemon
from harnessd.app.wiring.feature import Feature
from harnessd.documents import item_runs
from harnessd.documents.commands import finish_item
from harnessd.documents.document_io import DocumentIO
from harnessd.documents.editors import Editors
from harnessd.documents.panes import TmuxOpener
from harnessd.documents.recording import RoundRecorder
from harnessd.documents.sending import DocumentSender
from harnessd.memory.building import ContextBuilder
from harnessd.projects.project_records import KnownFolders
from harnessd.projects.quotas import ProjectQuotas
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.phases.one_shot_turn import OneShotTurns
from harnessd.work.dispatcher import JobKind
from harnessd.workspace.workspaces import Workspaces


def wire(daemon: Daemon) -> Feature:
    known_folders = daemon.part(KnownFolders)
    document_io = daemon.add(
        DocumentIO(daemon.store, daemon.interactive, daemon.locks, Editors(daemon.store))
    )
    daemon.add(RoundRecorder(known_folders, daemon.part(ProjectQuotas), daemon.folders.state))
    daemon.add(
        DocumentSender(
            daemon.part(Catalogs),
            known_folders,
            daemon.part(ContextBuilder),
            daemon.part(Workspaces),
            daemon.part(OneShotTurns),
        )
    )
    daemon.add(TmuxOpener(TmuxServer))
    return Feature(
        job_kinds=[JobKind(item_runs.FINISH_ITEM_JOB, partial(finish_item, document_io, daemon.clock))]
    )
