"""Builds what starts, drives, shows and merges runs."""

from functools import partial

from harnessd.api.daemon_parts import Daemon
from harnessd.app import features
from harnessd.app.wiring.feature import Feature
from harnessd.app.wiring.workspaces import further_slots
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.commands.creation import RunCreator
from harnessd.runs.commands.merge import MergeCommand
from harnessd.runs.engine import cleanup, following, notifications
from harnessd.runs.engine.beginning import Beginner
from harnessd.runs.engine.engine import Engine
from harnessd.runs.engine.metrics import RunMetrics
from harnessd.runs.engine.notifications import Notifier
from harnessd.runs.engine.phase_runner import PhaseRunner
from harnessd.runs.merge.lander import Lander
from harnessd.runs.merge.queue import MergeQueue
from harnessd.runs.state import run_queue
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.state.merge_queue import LandingEnded, QueueChanged
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.views.selection import RunSelector
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.work.dispatcher import JobKind
from harnessd.workspace.client_env import ClientEnvStore
from harnessd.workspace.workspaces import Workspaces


def wire(daemon: Daemon) -> Feature:
    store = daemon.store
    settings = daemon.settings_file.at_start
    env_store, activity, workspaces = (
        daemon.part(ClientEnvStore),
        daemon.part(RunActivity),
        daemon.part(Workspaces),
    )
    worktrees = daemon.add(Worktrees(daemon.git_runner, daemon.folders, env_store, daemon.locks))
    run_envs = daemon.add(RunEnvs(store, env_store, daemon.interactive))
    views = daemon.add(RunViews(store, worktrees, activity))
    daemon.add(RunSelector(store, daemon.git_runner))
    daemon.add(
        RunCreator(
            store,
            daemon.part(Catalogs),
            worktrees,
            run_envs,
            daemon.agents,
            daemon.interactive,
            daemon.slots,
            settings.quotas.worktrees,
        )
    )
    lander = Lander(store, worktrees, workspaces)
    daemon.add(MergeCommand(store, worktrees, run_envs, activity, daemon.dispatcher, daemon.event_appended))
    store.listen(LandingEnded, activity.announce_change)
    store.listen(QueueChanged, activity.announce_change)
    show_briefly = partial(views.show, brief=True)
    notifier = daemon.add(
        Notifier(settings.notify, store, show_briefly, activity, env_store, daemon.children, daemon.clock)
    )
    store.listen(notifications.NotificationDue, notifier.on_due)
    phase_runner = PhaseRunner(
        store, workspaces, worktrees, features.phase_kinds(daemon), RunMetrics(daemon.metrics)
    )
    engine = Engine(
        phase_runner,
        Beginner(store, worktrees, settings.quotas.worktrees),
        run_envs,
        activity,
        further_slots(daemon, "updating", 2),
    )
    return Feature(
        job_kinds=[
            JobKind(notifications.NOTIFY_JOB, notifier.notify),
            JobKind(notifications.NOTIFY_BATCH_JOB, notifier.notify_of_batch),
            JobKind(run_queue.FOLLOW_JOB, partial(following.follow_parents, store, worktrees)),
            JobKind(cleanup.SAVE_WORK_JOB, partial(cleanup.save_stopped_work, store, worktrees, workspaces)),
            JobKind(cleanup.REMOVE_WORKTREE_JOB, partial(cleanup.remove_merged_worktree, store, worktrees)),
        ],
        recovery_steps=[lander.recover],
        tasks=[MergeQueue(lander).run],
        awaited_tasks=[engine.run],
    )
