"""What one pass of the sync job starts from, and the table `deliveries`, in which it keeps its progress."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

import msgspec
from anyio import to_thread
from msgspec import Struct, field, structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.remotes import Draft, Fork, PullRequest
from harnessd.delivery import pull_requests, upstream
from harnessd.delivery.remotes import Forge, Remotes
from harnessd.delivery.upstream import Upstream
from harnessd.git.runner import GitRunner
from harnessd.runs.phases.git_hooks import LandingHooks
from harnessd.runs.state import artifacts, dependencies, records
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction, as_json
from harnessd.workflow.artifact_kinds import PULL_REQUEST
from harnessd.workspace.client_env import ClientEnv
from harnessd.workspace.folders import Folders
from harnessd.workspace.workspaces import Workspaces


class SyncState(Struct, kw_only=True):
    """What is known of a run's remotes, beyond what clients see. It is stored as JSON, under each field's `name`."""

    # The commits that were made for its branch.
    own_commits: list[str] = field(default_factory=list, name="ours")
    # Where the next push expects the branch to be.
    expected_tip: str | None = field(default=None, name="replaces")
    pushed: str | None = None  # the commit that was last pushed
    # The commit of the run's branch from which the latest of `own_commits` was made.
    published_work: str | None = field(default=None, name="work")
    # The ids of the failed checks and requested changes that the agent has been given.
    sent_to_repair: list[str] = field(default_factory=list, name="heard")
    # The notices about its pull request that the user has been given.
    shown_notices: list[str] = field(default_factory=list, name="told")
    next_poll_at: float = field(default=0.0, name="look_at")  # a wall time
    follow_until: float = 0.0  # the wall time at which polling ends
    stage: str | None = None  # the stage that the issue was last moved to
    linked: str | None = None  # the URL that was last attached to the issue
    # The digest of the draft whose pull request was given a new base, once the one below it was merged.
    retargeted: str | None = None
    is_restored: bool = False  # it came from a backup, so the remotes may be ahead of it


@dataclass(frozen=True)
class SyncStep:
    """A run as one pass of the sync job found it, with the means to reach its remotes and to record the outcome."""

    store: Store
    workspaces: Workspaces
    remotes: Remotes
    git_runner: GitRunner
    folders: Folders
    snapshot: RunSnapshot
    sync_state: SyncState
    draft: Draft | None
    client_env: ClientEnv | None  # None if it is no longer kept

    @property
    def env(self) -> Mapping[str, str]:
        """The variables that hold the user's tokens. Raises BLOCKED if they are gone."""
        if self.client_env is None:
            message = "The environment that held this run's tokens is gone."
            raise HarnessError(ErrorCode.BLOCKED, message, "Open a shell that has them.")
        return self.client_env.env

    @property
    def git_hooks(self) -> LandingHooks:
        return LandingHooks(self.store, self.workspaces, self.snapshot, self.env, self.snapshot.run.base)

    def upstream(self) -> Upstream:
        """Find the git remote that has the pull request and its base. Does blocking I/O."""
        assert self.draft
        return self._as_authorized(self.draft, for_push=self.draft.fork is None)

    def push_remote(self) -> Upstream:
        """Find the git remote that has the pull request's own branch. Does blocking I/O."""
        assert self.draft
        return self._as_authorized(self.draft.fork or self.draft, for_push=True)

    def _as_authorized(self, place: Draft | Fork, *, for_push: bool) -> Upstream:
        """Find a git remote, and raise unless it is the very one that was authorized."""
        run = self.snapshot.run
        git = self.git_runner.at(run.root, self.env)
        found = upstream.named(git, place.remote, place.repository, for_push=for_push)
        if found.shown_url != place.remote_url:
            message = (
                f"The remote {place.remote} is now {found.shown_url}, but {place.remote_url} was authorized."
            )
            raise HarnessError(
                ErrorCode.BLOCKED, message, f"Set it back, or authorize that with `hctl pr {run.id}`."
            )
        return found

    @asynccontextmanager
    async def github(self) -> AsyncIterator[Forge]:
        """Open a client for the server of the remote that was authorized."""
        remote = await to_thread.run_sync(self.upstream)
        async with self.remotes.github(remote.host, self.env) as github:
            yield github

    def update_state(self, db: Transaction, **changes: object) -> None:
        _update_state(db, self.snapshot.run.id, **changes)

    def record_pull(self, db: Transaction, pull: PullRequest, summary: str) -> None:
        run_id = self.snapshot.run.id
        pull_requests.save(db, run_id, pull)
        records.record_event(db, run_id, "pull.changed", summary, pull=pull)
        for child in dependencies.children(db, run_id):
            if records.get(db, child).pull:
                pull_requests.schedule_sync(db, child)

    def warn(self, db: Transaction, summary: str) -> None:
        records.record_event(db, self.snapshot.run.id, "delivery.warning", summary)


def _update_state(db: Transaction, run_id: str, **changes: object) -> None:
    sync_state = as_json(structs.replace(load_state(db, run_id), **changes))
    db.execute("INSERT OR REPLACE INTO deliveries VALUES (?, ?)", run_id, sync_state)


def mark_as_restored(db: Transaction, run_id: str) -> None:
    _update_state(db, run_id, is_restored=True)


def read(db: Reader, run_id: str) -> tuple[RunSnapshot, SyncState, Draft | None]:
    snapshot = records.load(db, run_id)
    return snapshot, load_state(db, run_id), artifacts.load_value(db, snapshot, PULL_REQUEST)


def load_state(db: Reader, run_id: str | None) -> SyncState:
    """Load a run's state. A retry goes on with the branch, the pull request and the issue of the run before it."""
    while run_id:
        # The column `ledger` holds the SyncState.
        stored = db.value("SELECT ledger FROM deliveries WHERE run = ?", run_id)
        if stored:
            return msgspec.json.decode(stored, type=SyncState)
        run_id = records.get(db, run_id).retry_of
    return SyncState()
