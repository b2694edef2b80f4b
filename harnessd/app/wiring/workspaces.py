"""Builds what prepares checkouts and runs commands in them."""

from functools import partial
from pathlib import Path

from anyio import to_thread

from harnessd import recovery
from harnessd.adapters.runtimes import open_chosen_runtime
from harnessd.api.daemon_parts import Daemon
from harnessd.app import features
from harnessd.app.wiring.feature import Feature
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.phases.one_shot_turn import OneShotTurns
from harnessd.runs.phases.run_workspaces import WorkspaceRecorder
from harnessd.runs.state.activity import RunActivity
from harnessd.work.pools import Pool
from harnessd.workspace.client_env import ClientEnvStore
from harnessd.workspace.installs import kept
from harnessd.workspace.workspaces import Workspaces


def wire(daemon: Daemon) -> Feature:
    folders = daemon.folders
    hidden = [folders.state, daemon.settings_file.path.parent, Path(daemon.places.choose_socket()).parent]
    if folders.work != folders.state:
        hidden.append(folders.work)
    env_store = daemon.add(ClientEnvStore(folders))
    run_activity = daemon.add(RunActivity())
    daemon.add(Catalogs(daemon.settings_file, daemon.git_runner))
    workspaces = Workspaces(
        clock=daemon.clock,
        folders=folders,
        env_store=env_store,
        git_runner=daemon.git_runner,
        children=daemon.children,
        slots=daemon.slots,
        landing_slots=further_slots(daemon, "landing", 1),
        side_slots=further_slots(daemon, "beside", 3),
        settings_file=daemon.settings_file,
        runtime_opener=partial(open_chosen_runtime, features.RUNTIMES, hidden),
        listener=WorkspaceRecorder(daemon.store),
        on_log_write=run_activity.changed_or_logged.fire,
    )
    daemon.add(workspaces)
    daemon.add(OneShotTurns(daemon.store, workspaces, daemon.agents, daemon.settings_file))
    recall_secrets = partial(to_thread.run_sync, recovery.recall_secrets, daemon.store, folders, env_store)
    recover_installs = partial(to_thread.run_sync, kept.recover, folders)
    return Feature(
        recovery_steps=[recall_secrets, recover_installs], tasks=[workspaces.installer.keep_spares]
    )


def further_slots(daemon: Daemon, name: str, position: int) -> Pool:
    """Another pool of slots. Each pool gives rise to four ranges of HARNESS_SLOT, which no other may share."""
    size = daemon.slots.size
    return Pool(name, size, 0, daemon.pool_metrics, first_number=4 * size * position)
