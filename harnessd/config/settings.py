"""The user's own settings, as config.toml holds them, and the one way to read that file.

Most take effect when the daemon starts. [runtime], [policy] and [remotes] are read again at each use.
Each Struct is one table of the file, and docs/configuration.md describes every key.
"""

import re
import threading
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from harness_protocol.errors import HarnessError
from harnessd.config import hosts, rules, toml_file
from harnessd.config.profiles import Profiles
from harnessd.config.rules import PolicyConfig
from harnessd.config.values import Command, Duration, Words

_Size = Annotated[int, Meta(ge=1, le=64, description="a whole number from 1 to 64")]
_Megabytes = Annotated[float, Meta(ge=0, le=1e6, description="megabytes, or 0 for no cache")]
_Count = Annotated[int, Meta(ge=1, le=10**12, description="a whole number")]
_Api = Annotated[
    str,
    Meta(
        pattern=r"^(https://[\w.-]+|http://(127\.0\.0\.1|localhost))(:\d+)?(/[\w./-]*)?$",
        description="an https URL, or an http one on this machine",
    ),
]

DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"


class PoolSizes(Struct, kw_only=True):
    """How many workers serve requests (`interactive`) and outbox jobs (`bulk`): the [pools] table."""

    interactive: _Size = 4
    bulk: _Size = 4


class Embedding(Struct, kw_only=True):
    """How to use the model that `embedder` names: the [embedding] table."""

    # These two are for an endpoint.
    model: str | None = None
    key_file: str | None = None
    # These two are for a model that runs in the daemon.
    file: str | None = None
    pooling: Literal["mean", "cls"] = "mean"
    query_prefix: str = ""
    text_prefix: str = ""
    max_tokens: Annotated[int, Meta(ge=16, le=8192, description="a whole number from 16 to 8192")] = 128


class CacheSizes(Struct, kw_only=True):
    """The sizes of the caches: the [caches] table."""

    results_mb: _Megabytes = 8
    embeddings_mb: _Megabytes = 256
    installs_mb: _Megabytes = 10_000


# The runtimes that `RUNTIMES` in app/features.py has.
RuntimeName = Literal["auto", "process", "sandbox", "container"]


class RuntimeConfig(Struct, kw_only=True):
    """How agents and checks are confined: the [runtime] table."""

    agents: RuntimeName = "auto"
    # Also for setup and teardown.
    checks: RuntimeName = "auto"
    # The container's image. `agent_image` takes its place for agents.
    image: str | None = None
    agent_image: str | None = None
    # The command of Podman or Docker, and further options for its `run`.
    engine: Words = []
    engine_options: Words = []
    # Further paths that every isolated child gets.
    readable: Words = []
    writable: Words = []
    # Further hosts that every sandboxed child may reach.
    hosts: Words = []
    # What one child may use, with its descendants. In a sandbox, the defaults are in execution/limits.py.
    max_memory_mb: Annotated[int, Meta(ge=16, le=10**9, description="megabytes, from 16")] | None = None
    max_processes: Annotated[int, Meta(ge=8, le=10**7, description="a whole number, from 8")] | None = None
    # Variables that no child gets, in any runtime.
    drop_env: Words = []
    # The MCP servers of the user's own Claude Code, Codex or OpenCode that a run's agent gets too.
    mcp_servers: Words = []


class RemotesConfig(Struct, kw_only=True):
    """Where GitHub and Linear are, and how often they are polled: the [remotes] table.

    Tokens go to these addresses, so they are the user's to set, and never a repository's.
    """

    github_api: _Api = "https://api.github.com"
    linear_api: _Api = "https://api.linear.app/graphql"
    poll: Duration = "1m"


class Quotas(Struct, kw_only=True):
    """How much each project may store: the [quotas] table."""

    messages_mb: Annotated[float, Meta(gt=0, le=1e9, description="megabytes")] = 2000
    chunks: _Count = 2_000_000
    worktrees: _Count = 200


class MetricsConfig(Struct, kw_only=True):
    """Where Prometheus can scrape the daemon, if anywhere: the [metrics] table."""

    port: Annotated[int, Meta(ge=1, le=65535, description="a port, such as 9464")] | None = None


class Settings(Struct, kw_only=True):
    """A whole config.toml. With no file, the defaults hold."""

    # How many runs work at once.
    slots: _Size = 4
    pools: PoolSizes = field(default_factory=PoolSizes)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    notify: Annotated[bool | Command, Meta(description="true, false or a command")] = True
    embedder: str = DEFAULT_EMBEDDER
    embedding: Embedding = field(default_factory=Embedding)
    tokenizer: str | None = None
    # Whether a project's code becomes a source when an agent first searches it. It is read again at each use.
    index_on_search: bool = True
    # If set, a conversation that has been quiet for this long is distilled by its own host.
    distill_after: Duration | None = None
    caches: CacheSizes = field(default_factory=CacheSizes)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    remotes: RemotesConfig = field(default_factory=RemotesConfig)
    metrics: MetricsConfig = field(default_factory=MetricsConfig)
    quotas: Quotas = field(default_factory=Quotas)
    low_disk_mb: Annotated[float, Meta(ge=0, le=1e12, description="megabytes")] = 500
    profile: str | None = None
    profiles: Profiles = {}
    policy: PolicyConfig = field(default_factory=PolicyConfig)

    @property
    def is_endpoint(self) -> bool:
        """Whether `embedder` is the URL of a service, rather than a model that the daemon runs."""
        return self.embedder.lower().startswith(("http://", "https://"))


def _load_settings(path: Path) -> Settings:
    """Read and validate config.toml, which need not exist. Raises INVALID_CONFIG."""
    if not path.exists():
        return Settings()
    settings = toml_file.load(path, Settings)
    _validate_embedder(path, settings)
    _validate_runtime(path, settings.runtime)
    rules.validate(path, settings.policy)
    return settings


def _validate_embedder(path: Path, settings: Settings) -> None:
    """Validate `embedder`, and normalize its special names "none" and "default" in place."""
    name = settings.embedder.strip()
    settings.embedder = {"none": "none", "default": DEFAULT_EMBEDDER}.get(name.lower(), name)
    if settings.is_endpoint and not settings.embedding.model:
        fix = 'Add it under [embedding], as in model = "nomic-embed-text".'
        raise toml_file.invalid(path, "embedding.model", "is needed with an endpoint", fix)
    if not settings.is_endpoint and not re.fullmatch(r"none|[/~].*|\w[\w.-]*/[\w.-]+", settings.embedder):
        fix = 'Set it to "none", a Hugging Face name such as "Xenova/all-MiniLM-L6-v2", an absolute folder, or a URL.'
        raise toml_file.invalid(path, "embedder", f"cannot be {name!r}", fix)


def _validate_runtime(path: Path, runtime: RuntimeConfig) -> None:
    agents_need_image = runtime.agents == "container" and not runtime.agent_image
    if not runtime.image and (runtime.checks == "container" or agents_need_image):
        fix = 'Add it under [runtime], as in image = "python:3.12".'
        raise toml_file.invalid(path, "runtime.image", "is needed for a container", fix)
    toml_file.require_absolute(path, "runtime.readable", runtime.readable)
    toml_file.require_absolute(path, "runtime.writable", runtime.writable)
    hosts.validate(path, "runtime.hosts", runtime.hosts)


class SettingsFile:
    """The one way to read config.toml. While the file has a mistake, the last good settings hold.

    It is loaded when this is made, which raises INVALID_CONFIG. Every method does blocking I/O.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        # For the settings that take effect only when the daemon starts.
        self.at_start = _load_settings(path)
        self._last_good = self.at_start
        # Without the lock, a slow thread could put back older settings.
        self._lock = threading.Lock()

    def current(self) -> Settings:
        """Return the settings as the file has them now, or the last good ones if it has a mistake."""
        self._reload()
        return self._last_good

    def require_valid(self) -> Settings:
        """Return the settings as the file has them now, and raise if it has a mistake."""
        mistake = self._reload()
        if mistake:
            raise mistake
        return self._last_good

    def warnings(self) -> list[str]:
        """Return what the user should be told if the file has a mistake, and so is not in force."""
        mistake = self._reload()
        if mistake:
            return [f"{mistake.message} {mistake.hint} Until then, the last good settings hold."]
        return []

    def _reload(self) -> HarnessError | None:
        """Read the file again. If it has a mistake, keep the last good settings and return the error."""
        with self._lock:
            try:
                self._last_good = _load_settings(self.path)
            except HarnessError as error:
                return error
        return None
