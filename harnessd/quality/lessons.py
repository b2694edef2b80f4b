"""Finds what went wrong in more than one run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness_protocol.proposals import Lesson
from harnessd.registry import personas
from harnessd.runs.phases import review
from harnessd.runs.state import approvals, artifacts, evidence, records
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Reader
from harnessd.workflow.artifact_kinds import REPAIRS

MAX_RUNS = 50
_MAX_LESSONS = 12
_MAX_SAMPLES = 5
_MAX_SAMPLE_CHARS = 600


class RunProblem(NamedTuple):
    """One thing that went wrong in a run. Those with the same kind and summary make one lesson."""

    kind: str
    summary: str
    sample: str


@dataclass(frozen=True)
class TroubledRun:
    """A run in which something went wrong."""

    id: str
    used: list[tuple[str, str]]  # the kind and the name of its skills and its workflow
    problems: list[RunProblem]


def troubled_runs(db: Reader, git_dir: Path) -> list[TroubledRun]:
    """List those of a project's recent runs in which something went wrong."""
    found = []
    for run_id in records.ids_created_between(db, git_dir)[:MAX_RUNS]:
        snapshot = records.load(db, run_id)
        problems = list(_problems(db, snapshot))
        if not problems:
            continue
        contract = snapshot.contract
        used = [
            ("skill", part.name) for part in personas.used(contract.personas.values()) if part.kind == "skill"
        ]
        used.append(("workflow", contract.config.workflow.strip().lower()))
        found.append(TroubledRun(run_id, used, problems))
    return found


def repeated(runs: Sequence[TroubledRun]) -> list[Lesson]:
    """List what went wrong in more than one run: a person's rejections first, and then the commonest."""
    lessons: dict[tuple[str, str], Lesson] = {}
    for run in runs:
        for kind, summary, sample in run.problems:
            lesson = lessons.setdefault((kind, summary), Lesson(kind=kind, summary=summary, runs=[]))
            if run.id not in lesson.runs:
                lesson.runs.append(run.id)
            sample = sample.strip()[:_MAX_SAMPLE_CHARS]
            if sample and sample not in lesson.samples and len(lesson.samples) < _MAX_SAMPLES:
                lesson.samples.append(sample)
    found = [lesson for lesson in lessons.values() if len(lesson.runs) > 1]
    return sorted(found, key=lambda lesson: (lesson.kind != "rejection", -len(lesson.runs)))[:_MAX_LESSONS]


def likeliest_cause(runs: Sequence[TroubledRun]) -> tuple[str, str] | None:
    """Choose the kind and name of what to change. A skill goes first, since it touches less than a workflow."""
    counts = Counter(target for run in runs for target in run.used)
    for target in sorted(counts, key=lambda target: (target[0] != "skill", -counts[target])):
        if repeated([run for run in runs if target in run.used]):
            return target
    return None


def _problems(db: Reader, snapshot: RunSnapshot) -> Iterator[RunProblem]:
    """Yield a run's failed checks and tests, its findings, its repairs and a person's instructions."""
    for _, result in evidence.list_recorded(db, snapshot.run.id):
        if result.status == "failed":
            sample = (result.excerpt or result.reason or "")[-_MAX_SAMPLE_CHARS:]
            yield RunProblem("failure", f"The check `{result.check}` failed", sample)
            yield from (RunProblem("failure", f"The test {test} failed", "") for test in result.failures[:10])
    for approval in approvals.list_recorded(db, snapshot.run.id):
        if approval.status == "approved":
            continue
        # Signs that a pass was faked, which no person has accepted.
        for sign in approval.findings:
            kind = sign.kind.replace("_", " ")
            yield RunProblem("failure", f"The work was doubted for {kind}", sign.summary)
    for finding in review.standing(db, snapshot):
        yield RunProblem(
            "failure", f"The review `{finding.lens}` found a fault", f"{finding.title}: {finding.evidence}"
        )
    for repair in artifacts.load_value(db, snapshot, REPAIRS) or []:
        yield RunProblem(
            "repair", f"The phase `{repair.phase}` needed a repair", f"{repair.cause} Then: {repair.answer}"
        )
    for given in snapshot.contract.instructions:
        yield RunProblem("rejection", "A person sent the work back", given.text)
