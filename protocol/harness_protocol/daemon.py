"""Methods on the connection and on the daemon itself."""

from typing import Any

from msgspec import Struct

from harness_protocol.calls import Call, Empty, Name, Stream, Write

# The value of the setting `embedder` that is offered to those who do not write in English.
MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class Welcome(Struct, kw_only=True):
    """The daemon's answer to `hello`. `capabilities` names every method that it has."""

    protocol: int
    version: str
    capabilities: list[str]


class Hello(Call[Welcome], kw_only=True):
    """Open the conversation. It must be the first request."""

    method = "hello"

    protocol: int
    client: Name


class Ping(Call[Empty], kw_only=True):
    """Check that the daemon answers."""

    method = "ping"


class CancelRequest(Call[Empty], kw_only=True):
    """End an open request or stream of this connection, which then fails with CANCELLED."""

    method = "request.cancel"

    id: int | str


class Occupancy(Struct, kw_only=True):
    """How much of a pool, or of the run slots, is in use."""

    size: int
    busy: int
    waiting: int


class Pools(Struct, kw_only=True):
    """The use of the daemon's two pools: for interactive requests, and for bulk work."""

    interactive: Occupancy
    bulk: Occupancy


class OutboxCounts(Struct, kw_only=True):
    """The outbox's backlog of jobs. `lag_s` is the age of the oldest job that is not quarantined."""

    pending: int
    leased: int
    quarantined: int
    lag_s: float


class EmbedderStatus(Struct, kw_only=True):
    """The state of the embedding model.

    `state` is off, unused, downloading, loading, ready or unavailable, which comes with a `problem`.
    """

    name: str
    state: str
    problem: str | None = None


class CacheUse(Struct, kw_only=True):
    """A cache's size, and its hits and misses since the daemon started."""

    bytes: int
    limit_bytes: int
    hits: int
    misses: int


class DiskUse(Struct, kw_only=True):
    """What the daemon keeps on the disk, as it was a little after a run last changed.

    `run_bytes` are logs and agents' own files. `cache_bytes` are installs, builds and clean checkouts.
    """

    worktrees: int
    worktree_bytes: int
    cache_bytes: int
    run_bytes: int
    index_bytes: int
    backup_bytes: int


class Status(Struct, kw_only=True):
    """The daemon's health. `runs` counts the unfinished runs of all projects by state.

    `captured_at` is when each host's hooks last had a message recorded. `warnings` each say what to do.
    """

    pid: int
    version: str
    socket: str
    state_folder: str
    started_at: str
    sqlite_version: str
    pools: Pools
    slots: Occupancy
    outbox: OutboxCounts
    runs: dict[str, int]
    embedder: EmbedderStatus
    caches: dict[str, CacheUse]
    captured_at: dict[str, str] = {}
    warnings: list[str] = []
    free_disk_bytes: int | None = None
    database_bytes: int | None = None
    disk: DiskUse | None = None
    metrics_url: str | None = None


class GetStatus(Call[Status], kw_only=True):
    """Describe the daemon."""

    method = "status"


class SubscribeStatus(Stream[Status], kw_only=True):
    """Send the status now, and whenever it has changed, at most four times a second."""

    method = "status.subscribe"


class SettingsInUse(Struct, kw_only=True):
    """The user's settings. `values` has the keys of config.toml, with their defaults filled in."""

    path: str
    values: dict[str, Any]


class ShowSettings(Call[SettingsInUse], kw_only=True):
    """Give the user's settings as the file has them now, with secrets redacted."""

    method = "settings.show"


class Integrity(Struct, kw_only=True):
    """The result of checking the database. `faults` is empty for a sound one.

    `unread_share` is the share of the latest memories and prompts that the model cannot read, since it knows only
    English and they are in another language.
    """

    faults: list[str]
    database_bytes: int
    free_disk_bytes: int
    unread_share: float = 0.0


class CheckIntegrity(Call[Integrity], kw_only=True):
    """Read the whole database, and check its structure."""

    method = "daemon.check"


class Metrics(Struct, kw_only=True):
    """The daemon's metrics, in Prometheus's text format."""

    text: str


class GetMetrics(Call[Metrics], kw_only=True):
    """Return the daemon's metrics as Prometheus text."""

    method = "metrics"


class Stopping(Struct, kw_only=True):
    """The process id of a daemon that has begun to stop."""

    pid: int


class StopDaemon(Write[Stopping], kw_only=True):
    """Drain and exit. Unfinished runs go on at the next start. It is refused to a run's processes."""

    method = "daemon.stop"
