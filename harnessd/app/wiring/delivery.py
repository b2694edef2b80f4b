"""Builds what keeps issues and pull requests in step with runs."""

from functools import partial

from harnessd.adapters.remotes.github import open_github
from harnessd.adapters.remotes.github_rest import ReplyCache
from harnessd.adapters.remotes.linear import open_linear
from harnessd.api.daemon_parts import Daemon
from harnessd.app.wiring.feature import Feature
from harnessd.delivery import pull_requests, sync_job
from harnessd.delivery.remotes import Remotes
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.work.dispatcher import JobKind
from harnessd.workspace.workspaces import Workspaces


def wire(daemon: Daemon) -> Feature:
    store, clock, settings_file = daemon.store, daemon.clock, daemon.settings_file
    remotes = daemon.add(
        Remotes(store, clock, settings_file, partial(open_github, ReplyCache()), open_linear)
    )
    sync = sync_job.SyncJob(
        store, clock, settings_file, daemon.part(Worktrees), daemon.part(Workspaces), remotes
    )
    store.listen(sync_job.Delivered, daemon.part(RunActivity).announce_change)
    return Feature(job_kinds=[JobKind(pull_requests.SYNC_JOB, sync.perform)])
