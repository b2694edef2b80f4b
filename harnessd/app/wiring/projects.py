"""Builds what knows each folder's project, and its quotas."""

from functools import partial

from harnessd.api.daemon_parts import Daemon
from harnessd.app.wiring.feature import Feature
from harnessd.projects.capturing import CaptureSettings
from harnessd.projects.project_records import KnownFolders
from harnessd.projects.quotas import ProjectQuotas
from harnessd.projects.tracker import ProjectTracker


def wire(daemon: Daemon) -> Feature:
    store, folders = daemon.store, daemon.folders
    known_folders = daemon.add(KnownFolders(store))
    capture = CaptureSettings(store, folders.state)
    tracker = daemon.add(ProjectTracker(store, daemon.clock, known_folders, capture, folders.derived_from))
    quotas = daemon.add(ProjectQuotas(store, daemon.settings_file.at_start.quotas, daemon.disk))
    return Feature(
        recovery_steps=[
            partial(store.read, quotas.load),
            partial(store.read, known_folders.load),
            tracker.identify_all,
        ]
    )
