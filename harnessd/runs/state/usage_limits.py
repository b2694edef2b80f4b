"""The usage limits that runs have met, which hold every run on the same agent.

Two runs have the same agent if its name and its definition are the same, in whichever project. A command that
names a file by a relative path is the same only within one repository.
"""

import re
from collections.abc import Collection
from datetime import datetime

import msgspec

from harnessd.config.project import AgentDefinition
from harnessd.config.values import as_text
from harnessd.runs.state import records, transitions
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.store.transaction import Reader, Transaction
from harnessd.workflow import fallback
from harnessd.workflow.contract import Contract
from harnessd.workflow.progress import PhaseRecord
from harnessd.workflow.states import Trigger

_RELATIVE_FILE = re.compile(r"[\w.][\w.-]*/[\w./-]+|[\w-]+\.(py|sh|js|mjs|ts|rb)")


def in_force(db: Reader, snapshot: RunSnapshot, now: float) -> list[PhaseRecord]:
    """The turns, of any run, that met a limit on one of this run's agents which has not reset. The longest is last."""
    sql = """SELECT phases.id, agent, body, git_dir FROM phases
        JOIN contracts ON hash = phases.contract_hash JOIN runs ON runs.id = run
        WHERE failure = 'usage_limit' AND resets_at > ? ORDER BY resets_at"""
    turns = []
    for phase_id, agent, body, git_dir in db.rows(sql, now):
        own = snapshot.contract.config.agents.get(agent)
        if own is None or own != msgspec.json.decode(body, type=Contract).config.agents.get(agent):
            continue
        if git_dir == snapshot.run.git_dir or not _is_of_one_repository(own):
            turns.append(records.get_phase(db, phase_id))
    return turns


def _is_of_one_repository(agent: AgentDefinition) -> bool:
    words = as_text(agent.command).split() if agent.command else []
    return any(_RELATIVE_FILE.fullmatch(word) for word in words)


def waiting(db: Reader, run_ids: Collection[str]) -> list[RunRecord]:
    """Those of the runs that wait for a limit to reset, the soonest first."""
    sql = "SELECT id FROM runs WHERE resumes_at IS NOT NULL ORDER BY resumes_at"
    return [records.get(db, run_id) for (run_id,) in db.rows(sql) if run_id in run_ids]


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
