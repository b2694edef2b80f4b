"""What every write of a driver checks first, since a person may have changed the run while a step was under way."""

from harnessd.runs.state import records
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.store.transaction import Reader
from harnessd.workflow import states


class Superseded(Exception):
    """A person paused or cancelled the run before this write, which is therefore not made."""


class Outdated(Exception):
    """The contract was revised, an artifact saved or an update asked for after this step was planned."""


def require_working(db: Reader, run_id: str) -> RunRecord:
    """Return the run, or raise Superseded."""
    run = records.get(db, run_id)
    if run.state not in states.WORKING:
        raise Superseded
    return run


def require_current(db: Reader, planned_from: RunSnapshot) -> RunRecord:
    """As `require_working`, and raise Outdated unless the snapshot still has the run's contract and artifacts."""
    run = require_working(db, planned_from.run.id)
    if run.contract_hash != planned_from.run.contract_hash:
        raise Outdated
    now = records.load(db, run.id)
    if now.artifacts != planned_from.artifacts or now.requested_update != planned_from.requested_update:
        raise Outdated
    return run
