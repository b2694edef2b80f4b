"""The runs that wait for a person.

A run that has failed is among them until it is retried, revised or dismissed.
"""

from pathlib import Path

from harness_protocol.decisions import Inbox, InboxItem
from harness_protocol.runs import RunState
from harnessd.runs.services import Services
from harnessd.runs.state import records, transitions
from harnessd.runs.views import run_view
from harnessd.store.transaction import Reader, Transaction

_MAX_ITEMS = 50
# In the order in which they are listed.
_WAITING = (
    RunState.CLARIFYING,
    RunState.AWAITING_HUMAN_APPROVAL,
    RunState.AWAITING_AUTHORIZATION,
    RunState.BLOCKED,
    RunState.READY_FOR_QA,
    RunState.PAUSED,
    RunState.FAILED,
)


async def read(services: Services, project: Path | None) -> Inbox:
    run_ids, total = await services.store.read(lambda db: (waiting(db, project), len(waiting(db, None))))
    items = []
    for run_id in run_ids[:_MAX_ITEMS]:
        run = await run_view.show(services, run_id, brief=True)
        hint = run.hint
        if run.state == RunState.FAILED:
            hint = f"{hint} `hctl dismiss {run.id}` takes it off this list."
        pending = next((approval for approval in run.approvals if approval.status == "pending"), None)
        items.append(
            InboxItem(
                run=run.id,
                project=run.project,
                task=run.task,
                state=run.state,
                reason=run.reason,
                hint=hint,
                approval=pending,
                since=run.updated_at,
            )
        )
    return Inbox(items=items, omitted=total - len(items))


def waiting(db: Reader, project: Path | None) -> list[str]:
    settled = records.ids_needing_nobody(db)
    return [run for state in _WAITING for run in records.ids(db, [state], project) if run not in settled]


def is_waiting(db: Reader, run_id: str) -> bool:
    return run_id not in records.ids_needing_nobody(db)


def dismiss(db: Transaction, run_id: str) -> str:
    run = records.get(db, run_id)
    if run.state != RunState.FAILED:
        error = transitions.wrong_state(run, "dismiss")
        error.hint = f"Only a failed run can be dismissed. To end a live one: `hctl cancel {run_id}`."
        raise error
    if is_waiting(db, run_id):
        records.mark_dismissed(db, run_id)
        records.record_event(db, run_id, "run.dismissed", "Taken out of the inbox")
    return run_id
