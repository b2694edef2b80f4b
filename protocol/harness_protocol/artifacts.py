"""Artifacts, which are what a run's phases produce, and the status of a run's requirements and phases."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

ENVELOPE_VERSION = 1
MAX_ARTIFACT_CHARS = 256 * 1024


class Dependency(Struct, kw_only=True):
    """An artifact from which another was made."""

    name: str
    revision: int
    digest: str


class Envelope(Struct, kw_only=True):
    """The metadata of one revision of an artifact: who made it, and from what.

    `digest` covers its kind, text and data. `source_revision` is the commit of the work at that time. An artifact
    that judges the work has a `tree`. `context_hash` is the hash of the memories in its author's prompt. `stale` is
    computed on reading, and says why the artifact is out of date.
    """

    schema_version: int
    run: str
    issue: str | None
    name: str
    kind: str
    revision: int
    digest: str
    phase: str | None
    by: str
    at: str
    source_revision: str
    tree: str | None
    contract_hash: str
    config_hash: str
    context_hash: str | None
    inputs: list[Dependency]
    stale: str | None = None


class Artifact(Envelope, kw_only=True):
    """One revision of an artifact, with its content.

    `text` is Markdown. An artifact of the kind `document` has only text; for any other kind, the text is made from
    `data`.
    """

    text: str
    data: Any = None


class Option(Struct, kw_only=True):
    """One possible answer to a question, and what would follow from choosing it."""

    label: Annotated[str, Meta(min_length=1, max_length=200)]
    consequence: str = ""


class Criterion(Struct, kw_only=True):
    """A requirement, and the checks and named tests that must all pass to show that it is met."""

    id: str = ""
    text: Annotated[str, Meta(min_length=1)]
    checks: list[str] = []
    tests: list[str] = []


class Question(Struct, kw_only=True):
    """A question that an agent asks the user.

    `recommended` is the label of one of the options. A question with no options takes an answer in the user's own
    words. `amendment` is a criterion as the agent proposes to reword it. The daemon assigns that and the `id`.
    """

    id: str = ""
    question: Annotated[str, Meta(min_length=1)]
    options: Annotated[list[Option], Meta(max_length=9)] = []
    recommended: str = ""
    reason: str = ""
    amendment: Criterion | None = None


class Link(Struct, kw_only=True):
    """A check or a named test that a criterion relies on, with its result.

    `status` is one of the statuses of evidence, or else skipped or missing.
    """

    check: str | None
    test: str | None
    status: str
    evidence: int | None


class Trace(Struct, kw_only=True):
    """The path from a requirement to its evidence.

    `status` is verified, accepted (by a person), claimed, unverified, stale or not_done. The requirement was stated by
    `phase` (null for a person), in `revision` of `artifact`. `gate` is the phase that audits it.
    """

    id: str
    text: str
    status: str
    phase: str | None
    artifact: str
    revision: int
    links: list[Link]
    gate: str | None


class ReviewFinding(Struct, kw_only=True):
    """A fault that a reviewing agent reports.

    `reproduction` is a shell command that fails for as long as the fault is there. The daemon adds the fields after
    it: `status` is confirmed, refuted or noted, and `basis` says why.
    """

    title: Annotated[str, Meta(min_length=1)]
    severity: Literal["critical", "major", "minor"]
    confidence: Literal["high", "medium", "low"]
    location: Annotated[str, Meta(min_length=1)]
    evidence: Annotated[str, Meta(min_length=1)]
    reproduction: str | None = None
    lens: str = ""
    status: str = ""
    basis: str = ""
    exit_status: int | None = None


class PhaseStatus(Struct, kw_only=True):
    """The progress of one phase of a run.

    `status` is done, running, ready, waiting (for the phases in `missing`), stale, failed or gated.
    """

    phase: str
    kind: str
    status: str
    outputs: list[str]
    missing: list[str]
    reason: str | None
    is_second_reader: bool = False
