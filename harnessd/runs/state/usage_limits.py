"""The usage limits that runs have met, which hold every run on the same agent.

Two runs have the same agent if its name and its definition are the same, in whichever project.
"""

from datetime import datetime

import msgspec

from harnessd.runs.state import records, transitions
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Reader, Transaction
from harnessd.workflow import fallback
from harnessd.workflow.contract import Contract
from harnessd.workflow.progress import PhaseRecord
from harnessd.workflow.states import Trigger


def in_force(db: Reader, snapshot: RunSnapshot, now: float) -> list[PhaseRecord]:
    """The turns, of any run, that met a limit on one of this run's agents which has not reset. The longest is last."""
    sql = """SELECT phases.id, agent, body FROM phases JOIN contracts ON hash = contract_hash
        WHERE failure = 'usage_limit' AND resets_at > ? ORDER BY resets_at"""
    own_agents = snapshot.contract.config.agents
    return [
        records.get_phase(db, phase_id)
        for phase_id, agent, body in db.rows(sql, now)
        if agent in own_agents
        and own_agents[agent] == msgspec.json.decode(body, type=Contract).config.agents.get(agent)
    ]


def pause(db: Transaction, run_id: str, wait: fallback.Wait) -> None:
    """Pause a run until a limit should have ended."""
    until = datetime.fromtimestamp(wait.until).astimezone()
    problem = wait.turn.problem or f"The agent {wait.turn.agent} is at its usage limit."
    reason = f"Waiting until {until:%Y-%m-%d %H:%M %Z}. {problem}"
    transitions.move(db, run_id, Trigger.PAUSE, reason, resumes_at=wait.until)


def lift(db: Transaction, run_id: str) -> None:
    """A person wants a run that waits for a limit to try now. The others that wait for that limit then may too."""
    snapshot = records.load(db, run_id)
    if snapshot.run.resumes_at is None:
        return
    for turn in in_force(db, snapshot, db.wall_time):
        records.update_phase(db, turn.id, resets_at=None)
        for (other,) in db.rows(
            "SELECT id FROM runs WHERE resumes_at = ? AND id != ?", turn.resets_at, run_id
        ):
            transitions.move(db, other, Trigger.RESUME, f"Run {run_id} was resumed, on the same agent.")
