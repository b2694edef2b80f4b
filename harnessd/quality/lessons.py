"""Finds what went wrong in more than one run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness_protocol.proposals import Lesson
from harnessd.quality import facts
from harnessd.registry import personas
from harnessd.runs.phases import review
from harnessd.runs.state import approvals, artifacts, evidence, records
from harnessd.store.transaction import Reader
from harnessd.workflow.artifact_kinds import REPAIRS

MAX_RUNS = 50
_MAX_LESSONS, _MAX_SAMPLES, _MAX_SAMPLE_CHARS = 12, 5, 600


class Mishap(NamedTuple):
    """Those with the same kind and summary are one lesson."""

    kind: str
    summary: str
    sample: str


@dataclass(frozen=True)
class Troubled:
    """`used` has the kind and the name of its skills and its workflow."""

    run: str
    used: list[tuple[str, str]]
    mishaps: list[Mishap]


def troubled_runs(db: Reader, project: Path) -> list[Troubled]:
    found = []
    for run_id in facts.run_ids(db, project)[:MAX_RUNS]:
        snapshot = records.load(db, run_id)
        contract = snapshot.contract
        skills = [
            ("skill", each.name) for each in personas.used(contract.personas.values()) if each.kind == "skill"
        ]
        if mishaps := list(_mishaps(db, snapshot)):
            found.append(
                Troubled(run_id, [*skills, ("workflow", contract.config.workflow.strip().lower())], mishaps)
            )
    return found


def repeated(runs: Sequence[Troubled]) -> list[Lesson]:
    lessons: dict[tuple[str, str], Lesson] = {}
    for run in runs:
        for kind, summary, sample in run.mishaps:
            lesson = lessons.setdefault((kind, summary), Lesson(kind=kind, summary=summary, runs=[]))
            lesson.runs += [run.run] * (run.run not in lesson.runs)
            sample = sample.strip()[:_MAX_SAMPLE_CHARS]
            lesson.samples += [sample] * (
                bool(sample) and sample not in lesson.samples and len(lesson.samples) < _MAX_SAMPLES
            )
    found = [lesson for lesson in lessons.values() if len(lesson.runs) > 1]
    return sorted(found, key=lambda lesson: (lesson.kind != "rejection", -len(lesson.runs)))[:_MAX_LESSONS]


def likeliest(runs: Sequence[Troubled]) -> tuple[str, str] | None:
    """What to change. A skill goes first, since it touches less than a workflow does."""
    counts = Counter(each for run in runs for each in run.used)
    ranked = sorted(counts, key=lambda each: (each[0] != "skill", -counts[each]))
    return next((each for each in ranked if repeated([run for run in runs if each in run.used])), None)


def _mishaps(db: Reader, snapshot: records.RunSnapshot) -> Iterator[Mishap]:
    for _, result in evidence.list_recorded(db, snapshot.run.id):
        if result.status == "failed":
            sample = (result.excerpt or result.reason or "")[-_MAX_SAMPLE_CHARS:]
            yield Mishap("failure", f"The check `{result.check}` failed", sample)
            yield from (Mishap("failure", f"The test {test} failed", "") for test in result.failures[:10])
    for approval in approvals.list_recorded(db, snapshot.run.id):
        for each in approval.findings if approval.status != "approved" else ():
            yield Mishap("failure", f"The work was doubted for {each.kind.replace('_', ' ')}", each.summary)
    for finding in review.standing(db, snapshot):
        yield Mishap(
            "failure", f"The review `{finding.lens}` found a fault", f"{finding.title}: {finding.evidence}"
        )
    for repair in artifacts.load_value(db, snapshot, REPAIRS) or []:
        yield Mishap(
            "repair", f"The phase `{repair.phase}` needed a repair", f"{repair.cause} Then: {repair.answer}"
        )
    for given in snapshot.contract.instructions:
        yield Mishap("rejection", "A person sent the work back", given.text)
