"""Methods on the outbox, backups and garbage collection."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cursor, Cwd, Write


class Job(Struct, kw_only=True):
    """A deferred effect. `state` is pending, leased or quarantined; `attempts` counts its failures."""

    id: int
    kind: str
    partition: str
    run: str | None
    state: str
    attempts: int
    error: str | None
    created_at: str


class Jobs(Struct, kw_only=True):
    """A list of jobs."""

    jobs: list[Job]


class ListJobs(Call[Jobs], kw_only=True):
    """List unfinished jobs, oldest first."""

    method = "outbox.list"

    state: Literal["pending", "leased", "quarantined"] | None = None
    after: Cursor = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class RetryJob(Write[Job], kw_only=True):
    """Give a quarantined job fresh attempts."""

    method = "outbox.retry"
    human_only = True

    id: Cursor


class DropJob(Write[Job], kw_only=True):
    """Give up a quarantined job, so that its partition goes on."""

    method = "outbox.drop"
    human_only = True

    id: Cursor


class KeptWorktree(Struct, kw_only=True):
    """A run's id, and why its worktree was kept or where its work was put."""

    run: str
    reason: str


class Collected(Struct, kw_only=True):
    """What garbage collection freed or, with `dry_run`, would free.

    `worktrees` holds run ids. `rescued` says where a removed worktree's work is, if its branch does not hold all of
    it.
    """

    dry_run: bool
    worktrees: list[str]
    kept: list[KeptWorktree]
    worktree_bytes: int
    database_bytes: int
    rescued: list[KeptWorktree] = []


class CollectGarbage(Write[Collected], kw_only=True):
    """Remove the worktrees of ended runs, with their work saved on their branches, and shrink the database."""

    method = "gc"
    human_only = True

    dry_run: bool = False


class Backup(Struct, kw_only=True):
    """A copy of the database that has been read back and checked. `latest_event_at` dates its content."""

    path: str
    bytes: int
    schema: int
    runs: int
    messages: int
    memories: int
    latest_event_at: str | None


class BackUp(Write[Backup], kw_only=True):
    """Copy the database to the absolute `path`, while work goes on. It replaces only an earlier backup."""

    method = "backup"
    human_only = True

    path: Cwd
