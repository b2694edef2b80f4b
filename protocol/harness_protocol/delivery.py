"""Methods that take a run off this machine: as a pull request, or as a snapshot."""

from typing import Any

from msgspec import Struct

from harness_protocol.artifacts import Artifact
from harness_protocol.calls import Environment, Name, Write
from harness_protocol.events import Event
from harness_protocol.remotes import Draft
from harness_protocol.runs import Run, RunRead, RunWrite

SNAPSHOT_FORMAT = "harnessd.run"
SNAPSHOT_VERSION = 1
MAX_SNAPSHOT_BYTES = 15 * 1024 * 1024


class Proposal(Struct, kw_only=True):
    """The draft of a run's pull request, and whether its publication is authorized.

    `digest` is the hash by which a person authorizes exactly this draft.
    """

    draft: Draft
    digest: str
    is_authorized: bool
    run: Run


class ProposePullRequest(RunWrite[Proposal], kw_only=True):
    """Audit a proved run, and draft its pull request. With the draft's `digest`, authorize its publication."""

    method = "run.pr"

    env: Environment
    branch: Name | None = None
    digest: Name | None = None


class RunExport(Struct, kw_only=True):
    """A run, redacted, with every revision of its artifacts and all its events. `digest` covers the rest."""

    format: str
    version: int
    run: Run
    artifacts: list[Artifact]
    events: list[Event]
    digest: str


class ExportRun(RunRead[dict[str, Any]], kw_only=True):
    """Return a run's snapshot: `format`, `version`, `run`, `artifacts`, `events` and `digest`.

    The snapshot of an imported run is returned unchanged.
    """

    method = "run.export"


class Imported(Struct, kw_only=True):
    """The result of importing a run's snapshot.

    `head` is the hash of the last event, which stands for the whole chain.
    """

    run: str
    events: int
    artifacts: int
    head: str
    is_stored: bool


class ImportRun(Write[Imported], kw_only=True):
    """Verify a snapshot and, unless `dry_run`, keep it to be read. It is never run."""

    method = "run.import"
    human_only = True

    snapshot: dict[str, Any]
    dry_run: bool = False
