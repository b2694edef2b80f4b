"""`hctl inbox`: the runs that wait for a person.

A run that has failed is among them until it is retried, revised or dismissed.
"""

from pathlib import Path

from harness_protocol.decisions import Inbox, InboxItem
from harness_protocol.runs import Run, RunState
from harnessd.runs.state import records
from harnessd.runs.views.run_views import RunViews
from harnessd.store.transaction import Reader
from harnessd.workflow import states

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


async def read(views: RunViews, git_dir: Path | None) -> Inbox:
    """The inbox of one project or of all. It counts the runs that it leaves out."""
    run_ids, total = await views.store.read(
        lambda db: (_waiting_ids(db, git_dir), len(_waiting_ids(db, None)))
    )
    items = [_as_item(run) for run in await views.show_briefly(run_ids[:_MAX_ITEMS])]
    return Inbox(items=items, omitted=total - len(items))


def _waiting_ids(db: Reader, git_dir: Path | None) -> list[str]:
    settled = records.ids_needing_nobody(db)
    waiting = [
        run_id for state in _WAITING for run_id in records.ids(db, [state], git_dir) if run_id not in settled
    ]
    held = records.ids_held(db) - settled
    if held:
        # Last, since what holds them comes first.
        waiting += [run_id for run_id in reversed(records.ids(db, states.WORKING, git_dir)) if run_id in held]
    return waiting


def _as_item(run: Run) -> InboxItem:
    hint = run.hint
    if run.state == RunState.FAILED:
        hint = f"{hint} `hctl dismiss {run.id}` takes it off this list."
    return InboxItem(
        run=run.id,
        project=run.project,
        task=run.task,
        state=run.state,
        reason=run.reason,
        hint=hint,
        approval=next((approval for approval in run.approvals if approval.status == "pending"), None),
        since=run.updated_at,
    )
