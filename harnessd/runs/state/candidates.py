"""Groups of candidates: runs for one task, of which only one may land.

A run's `candidacy` is one of these:

| Candidacy | Means |
|---|---|
| competing | The group has not been ranked. The run counts as working, even once it has stopped |
| leading | It is the best of a group in which none is proved. If any goes on, all compete again |
| chosen | It has won, or a person has picked it. From now on it is like any other run |
| passed_over | Another is leading or chosen. It asks for nobody's attention, and cannot land |
| discarded | Another has landed |
"""

from dataclasses import dataclass

import msgspec
from msgspec import structs

from harness_protocol.candidates import Candidacy, Candidate
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.runs.state import records
from harnessd.runs.state.snapshot import RunRecord
from harnessd.store.transaction import Reader, Transaction, as_json

_GROUP = """FROM candidates JOIN runs ON id = run
    WHERE first_run = (SELECT first_run FROM candidates WHERE run = ?) ORDER BY number"""


@dataclass(frozen=True)
class CandidateChosen:
    """Published, and then announced, when a group has a new leading or chosen run."""

    run_id: str


def add(db: Transaction, run_id: str, sibling: str, *, lands: bool) -> None:
    """Have a new run compete in the group of `sibling`. The first of a group names itself."""
    first_run = db.value("SELECT first_run FROM candidates WHERE run = ?", sibling) or run_id
    snapshot = records.load(db, run_id)
    facts = Candidate(id=run_id, agent=snapshot.contract.config.agent, state=snapshot.run.state)
    db.insert("candidates", run=run_id, first_run=first_run, lands=lands, facts=as_json(facts))
    set_candidacy(db, run_id, "competing")


def set_candidacy(db: Transaction, run_id: str, candidacy: Candidacy) -> None:
    records.update(db, run_id, candidacy=candidacy)


def save_facts(db: Transaction, facts: Candidate) -> None:
    db.execute("UPDATE candidates SET facts = ? WHERE run = ?", as_json(facts), facts.id)


def lands(db: Reader, run_id: str) -> bool:
    """Whether its group was started with `--land`."""
    return bool(db.value("SELECT lands FROM candidates WHERE run = ?", run_id))


def group_of(db: Reader, run_id: str) -> list[RunRecord]:
    """A run and those that it competes with, oldest first. Empty for a run that is no candidate."""
    return [records.get(db, member) for (member,) in db.rows(f"SELECT run {_GROUP}", run_id)]


def listing(db: Reader, run_id: str) -> list[Candidate]:
    """The same, as clients see them, best first."""
    found = [
        structs.replace(
            msgspec.json.decode(facts, type=Candidate),
            state=state,
            is_chosen=candidacy in ("leading", "chosen"),
        )
        for facts, state, candidacy in db.rows(f"SELECT facts, state, candidacy {_GROUP}", run_id)
    ]
    return sorted(found, key=lambda candidate: candidate.rank or len(found))


def stand_in_for(db: Reader, run_id: str) -> str:
    """The run itself or, if it has lost, the one that was put before it."""
    if records.get(db, run_id).has_lost:
        return next(candidate.id for candidate in listing(db, run_id) if candidate.is_chosen)
    return run_id


def competing_groups(db: Reader) -> list[str]:
    """The first run of each group that has yet to be ranked."""
    sql = "SELECT DISTINCT first_run FROM runs JOIN candidates ON run = id WHERE candidacy = 'competing'"
    return [first_run for (first_run,) in db.rows(sql)]


def require_may_land(db: Reader, run: RunRecord) -> None:
    """Raise CONFLICT for a candidate that is not the one of its group to be merged or published."""
    if run.is_sidelined:
        raise HarnessError(ErrorCode.CONFLICT, *why_sidelined(listing(db, run.id), run))


def why_sidelined(group: list[Candidate], run: RunRecord) -> tuple[str, str]:
    """Say why a run is not the chosen one of its group, and what to do about it."""
    chosen = next((candidate.id for candidate in group if candidate.is_chosen), None)
    if run.candidacy == "competing" and run.state == RunState.CANCELLED:
        others = ", ".join(candidate.id for candidate in group if candidate.id != run.id)
        return f"The other candidates for its task are not affected: {others}.", f"See `hctl wait {run.id}`."
    if run.candidacy == "competing":
        return (
            f"Run {run.id} is one of {len(group)} candidates, which have not been ranked yet.",
            f"Wait for that with `hctl wait {run.id}`, or choose this one now: `hctl pick {run.id}`.",
        )
    if run.candidacy == "discarded":
        return (
            f"Run {run.id} is a candidate for the task of run {chosen}, which has landed.",
            f"Its work stays on {run.branch}.",
        )
    return (
        f"Run {run.id} was passed over for run {chosen}.",
        f"To have this one instead: `hctl pick {run.id}`.",
    )
