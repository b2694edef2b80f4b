"""Methods on workflows, and on the artifacts of a run."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from harness_protocol.artifacts import MAX_ARTIFACT_CHARS, Artifact, Envelope, PhaseStatus, Question
from harness_protocol.calls import Call, Cwd, Environment, Name, Write
from harness_protocol.runs import RunRead, RunState

ArtifactText = Annotated[str, Meta(max_length=4 * MAX_ARTIFACT_CHARS, pattern=r"^[^\x00]*$")]


class WorkflowPhase(Struct, kw_only=True):
    """One phase of a workflow.

    Phases with the same `step` may run side by side. One that only repairs has none.
    """

    name: str
    kind: str
    step: int | None
    read_only: bool
    needs: list[str]
    inputs: list[str]
    outputs: list[str]
    agent: str | None
    model: str | None
    gates: list[str]
    repair: str | None
    retries: int | None
    budgets: dict[str, float]


class WorkflowInfo(Struct, kw_only=True):
    """A workflow and its phases.

    `scope` is built-in, user, project or file. One that cannot be loaded has a `problem`, and no phases.
    """

    name: str
    scope: str
    path: str
    description: str = ""
    max_parallel: int = 0
    phases: list[WorkflowPhase] = []
    problem: str | None = None


class Workflows(Struct, kw_only=True):
    """A list of workflows. `active` is the one that harness.toml names."""

    workflows: list[WorkflowInfo]
    active: str


class ListWorkflows(Call[Workflows], kw_only=True):
    """List the workflows that the project at `cwd` can name."""

    method = "workflow.list"

    cwd: Cwd


class ShowWorkflow(Call[WorkflowInfo], kw_only=True):
    """Load and validate a workflow, by name or path; by default the project's. A fault is INVALID_CONFIG."""

    method = "workflow.show"

    cwd: Cwd
    name: Name | None = None


class NextPhase(Struct, kw_only=True):
    """A phase that is ready to start, with what it reads and must save.

    `formats` has a JSON Schema for each output that is not Markdown.
    """

    phase: str
    instructions: str
    inputs: list[str]
    outputs: list[str]
    formats: dict[str, Any]


class SpecStatus(Struct, kw_only=True):
    """How far a run has come. `next` holds the phases whose prerequisites are met."""

    run: str
    workflow: str
    state: RunState
    phases: list[PhaseStatus]
    artifacts: list[Envelope]
    questions: list[Question]
    next: list[NextPhase]
    warnings: list[str]
    hint: str | None


class ShowSpecStatus(RunRead[SpecStatus], kw_only=True):
    """Say which phases are done, which are ready, and what the others lack."""

    method = "spec.status"


class Shown(Struct, kw_only=True):
    """An artifact, both as data and as Markdown."""

    artifact: Artifact
    markdown: str
    warnings: list[str] = []


class ShowArtifact(RunRead[Shown], kw_only=True):
    """Return the latest revision of an artifact. For an artifact that accumulates, return all revisions joined."""

    method = "spec.show"

    name: Name
    revision: Annotated[int, Meta(ge=1, le=10**9)] | None = None


class SaveArtifact(Write[Shown], kw_only=True):
    """Save a revision, which makes what depends on it stale. A run that has stopped then goes on, with `env`.

    `text` is Markdown, JSON or YAML, as the kind needs, or else an exported form, which may supply `name` and `run`.
    An agent may save only to the attached run of its work tree.
    """

    method = "spec.save"

    cwd: Cwd | None = None
    run: Name | None = None
    env: Environment
    name: Name | None = None
    text: ArtifactText
