"""One look at a run's remotes: what it starts from, and how its outcome is recorded."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

import msgspec
from anyio import to_thread
from msgspec import Struct, structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.remotes import Draft, PullRequest
from harnessd.config.project import GitHubConfig
from harnessd.delivery import pull_requests, upstream
from harnessd.delivery.remotes import Forge, Remotes
from harnessd.delivery.upstream import Upstream
from harnessd.runs.state import artifacts, records
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Reader, Transaction, as_json
from harnessd.workflow.artifact_kinds import PULL_REQUEST


class SyncState(Struct, kw_only=True):
    """What is known of a run's remotes, beyond what clients see.

    `ours` lists the commits that were made for its branch, and `replaces` is the tip that the next push expects.
    `work` is the run's own commit for the latest of them.
    `heard` has the ids of the failures and remarks that have gone to repair.
    `told` has the notices about its pull request that the user has been given. The times are wall times.
    One that `is_restored` came from a backup, so the remotes may be ahead of it.
    """

    ours: list[str] = []
    replaces: str | None = None
    pushed: str | None = None
    work: str | None = None
    heard: list[str] = []
    told: list[str] = []
    look_at: float = 0.0
    follow_until: float = 0.0
    stage: str | None = None
    linked: str | None = None
    is_restored: bool = False


@dataclass(frozen=True)
class SyncStep:
    """`env` is None if the environment that the run was lent is gone."""

    remotes: Remotes
    snapshot: RunSnapshot
    sync_state: SyncState
    draft: Draft | None
    lent: Mapping[str, str] | None

    @property
    def env(self) -> Mapping[str, str]:
        if self.lent is None:
            message = "The environment that held this run's tokens is gone."
            raise HarnessError(ErrorCode.BLOCKED, message, "Open a shell that has them.")
        return self.lent

    def upstream(self) -> Upstream:
        """The very one that was authorized. Blocks."""
        run, draft = self.snapshot.run, self.draft
        assert draft
        git = self.remotes.services.git(run.root, self.env)
        found = upstream.find(git, GitHubConfig(remote=draft.remote, repository=draft.repository))
        if found.shown_url != draft.remote_url:
            message = (
                f"The remote {draft.remote} is now {found.shown_url}, but {draft.remote_url} was authorized."
            )
            raise HarnessError(
                ErrorCode.BLOCKED, message, f"Set it back, or authorize that with `hctl pr {run.id}`."
            )
        return found

    @asynccontextmanager
    async def github(self) -> AsyncIterator[Forge]:
        """The server of the remote that was authorized."""
        remote = await to_thread.run_sync(self.upstream)
        async with self.remotes.github(remote.host, self.env) as github:
            yield github

    def note(self, db: Transaction, **changes: object) -> None:
        _note(db, self.snapshot.run.id, **changes)

    def record_pull(self, db: Transaction, pull: PullRequest, summary: str) -> None:
        run_id = self.snapshot.run.id
        pull_requests.save(db, run_id, pull)
        records.record_event(db, run_id, "pull.changed", summary, pull=pull)

    def warn(self, db: Transaction, summary: str) -> None:
        records.record_event(db, self.snapshot.run.id, "delivery.warning", summary)


def _note(db: Transaction, run_id: str, **changes: object) -> None:
    sync_state = as_json(structs.replace(load_state(db, run_id), **changes))
    db.execute("INSERT OR REPLACE INTO deliveries VALUES (?, ?)", run_id, sync_state)


def mark_as_restored(db: Transaction, run_id: str) -> None:
    _note(db, run_id, is_restored=True)


def read(db: Reader, run_id: str) -> tuple[RunSnapshot, SyncState, Draft | None]:
    snapshot = records.load(db, run_id)
    return snapshot, load_state(db, run_id), artifacts.load_value(db, snapshot, PULL_REQUEST)


def load_state(db: Reader, run_id: str | None) -> SyncState:
    """A retry goes on with the branch, the pull request and the issue of the run before it."""
    while run_id:
        if stored := db.value("SELECT ledger FROM deliveries WHERE run = ?", run_id):
            return msgspec.json.decode(stored, type=SyncState)
        run_id = records.get(db, run_id).retry_of
    return SyncState()
