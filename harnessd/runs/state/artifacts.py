"""A run's artifacts and their revisions, as the database holds them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from harness_protocol.artifacts import ENVELOPE_VERSION, MAX_ARTIFACT_CHARS, Artifact, Dependency, Envelope
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import digest
from harness_protocol.redaction import redact, redact_json
from harnessd.config import toml_file
from harnessd.runs.state import records
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json
from harnessd.workflow import artifact_kinds, artifact_markdown
from harnessd.workflow.artifact_kinds import ACCUMULATING


class Content(NamedTuple):
    """The text and data of an artifact. It is redacted already, so that its digest is that of what is stored."""

    kind: str
    text: str
    data: Any

    @property
    def digest(self) -> str:
        return digest(list(self))

    @property
    def is_too_large(self) -> bool:
        return len(self.text) > MAX_ARTIFACT_CHARS


def make_content(kind: str, value: Any) -> Content:
    """The content that a value has as an artifact of a kind."""
    if kind == "document":
        return Content(kind, redact(value.replace("\r\n", "\n").strip()), None)
    data = msgspec.json.decode(msgspec.json.encode(redact_json(msgspec.to_builtins(value)), order="sorted"))
    return Content(kind, artifact_markdown.markdown(kind, artifact_kinds.typed(kind, data)), data)


def save(
    db: Transaction,
    snapshot: RunSnapshot,
    name: str,
    value: Any,
    phase: str | None = None,
    *,
    by: str | None = None,
    tree: str | None = None,
    context_hash: str | None = None,
) -> Envelope:
    """Save the next revision of an artifact.

    It depends on its inputs as they are in `snapshot`. With a `tree`, it holds for that tree alone.
    """
    run = records.get(db, snapshot.run.id)
    made = make_content(snapshot.workflow.kind_of(name), value)
    heads = _inputs_of(db, snapshot, name)
    envelope = Envelope(
        schema_version=ENVELOPE_VERSION,
        run=run.id,
        issue=run.issue,
        name=name,
        kind=made.kind,
        revision=_next_revision(db, run.id, name),
        digest=made.digest,
        phase=phase,
        by=by or db.origin.actor,
        at=db.now,
        source_revision=run.head,
        tree=None if name in ACCUMULATING else tree,
        contract_hash=snapshot.run.contract_hash,
        config_hash=digest(snapshot.contract.config),
        context_hash=context_hash,
        inputs=[Dependency(name=head.name, revision=head.revision, digest=head.digest) for head in heads],
    )
    _insert(db, envelope, made)
    return envelope


def _inputs_of(db: Reader, snapshot: RunSnapshot, name: str) -> list[Envelope]:
    """The revisions that an artifact is made from, whose change makes it stale."""
    workflow = snapshot.workflow
    producer = workflow.producer(name)
    if producer is None or name in ACCUMULATING:
        return []
    inputs = [
        snapshot.artifacts[source]
        for source in workflow.dependencies(producer)
        if source in snapshot.artifacts
    ]
    if name == artifact_kinds.CRITERIA:
        # They restate the spec or the plan that the same phase makes.
        for output in workflow.phases[producer].outputs:
            if workflow.kind_of(output) == "document":
                inputs += revisions(db, snapshot.run.id, output, 1)
    return inputs


def inherit(db: Transaction, earlier: RunSnapshot, run_id: str) -> None:
    """Give a retry what was decided and planned. What was said of the earlier run's work stays behind."""
    snapshot = records.load(db, run_id)
    for old in revisions(db, earlier.run.id):
        is_kept = old.name in ACCUMULATING or old.revision == earlier.artifacts[old.name].revision
        if (
            is_kept
            and not old.tree
            and old.kind == snapshot.workflow.kind_of(old.name)
            and old.kind != "findings"
        ):
            facts = structs.asdict(old) | {"run": run_id, "revision": _next_revision(db, run_id, old.name)}
            _insert(db, msgspec.convert(facts, Envelope), Content(old.kind, old.text, old.data))


def _next_revision(db: Reader, run_id: str, name: str) -> int:
    return 1 + int(db.value("SELECT count(*) FROM artifacts WHERE run = ? AND name = ?", run_id, name))


def _insert(db: Transaction, envelope: Envelope, made: Content) -> None:
    stored = Verbatim(msgspec.json.encode({"text": made.text, "data": made.data}).decode())
    db.insert(
        "artifacts",
        run=envelope.run,
        name=envelope.name,
        revision=envelope.revision,
        envelope=as_json(envelope),
        content=stored,
    )
    summary = f"Saved {envelope.name}, revision {envelope.revision}"
    records.record_event(db, envelope.run, "artifact.saved", summary, envelope=envelope)


def revisions(db: Reader, run_id: str, name: str | None = None, latest: int = -1) -> list[Artifact]:
    """The revisions of one artifact or of all, oldest first: every one, or only the `latest` few."""
    sql = "SELECT envelope, content FROM artifacts WHERE run = ? AND name = coalesce(?, name) ORDER BY id DESC LIMIT ?"
    return [
        msgspec.convert(msgspec.json.decode(envelope) | msgspec.json.decode(stored), Artifact)
        for envelope, stored in reversed(db.rows(sql, run_id, name, latest))
    ]


def load_current(db: Reader, run_id: str, name: str) -> Artifact | None:
    """An artifact as it is now."""
    return join_revisions(revisions(db, run_id, name, -1 if name in ACCUMULATING else 1))


def join_revisions(history: Sequence[Artifact]) -> Artifact | None:
    """The latest of one artifact's revisions or, if it accumulates, all their entries under its envelope."""
    if not history:
        return None
    if len(history) == 1 or history[-1].name not in ACCUMULATING:
        return history[-1]
    whole = make_content(history[-1].kind, [entry for revision in history for entry in revision.data])
    return structs.replace(history[-1], text=whole.text, data=whole.data, digest=whole.digest)


def load_value(db: Reader, snapshot: RunSnapshot, name: str) -> Any:
    """The typed data of an artifact as it is now, or None if the run has none."""
    if name not in snapshot.artifacts:
        return None
    found = load_current(db, snapshot.run.id, name)
    return found and artifact_kinds.typed(found.kind, found.data)


def list_all_entries(db: Reader, run_id: str, name: str) -> list[Any]:
    """The entries of all revisions of an artifact, if its entries have ids."""
    if name not in (artifact_kinds.QUESTIONS, artifact_kinds.CRITERIA, artifact_kinds.TASKS):
        return []
    history = revisions(db, run_id, name)
    return [entry for revision in history for entry in artifact_kinds.typed(revision.kind, revision.data)]


def not_found_error(run_id: str, name: str, known: Sequence[str]) -> HarnessError:
    """The error for an artifact that the run does not have."""
    fix = toml_file.did_you_mean(name, list(known)) if known else "It has none yet."
    return HarnessError(ErrorCode.NOT_FOUND, f"Run {run_id} has no artifact {name!r}.", fix)
