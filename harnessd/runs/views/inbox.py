"""`hctl inbox`: the runs that wait for a person, what has landed meanwhile, and what it all cost.

A run that has failed waits until it is retried, revised or dismissed. Runs that one cause holds are told of under
one item.
"""

from functools import partial
from pathlib import Path

from harness_protocol.artifacts import Question
from harness_protocol.decisions import Inbox, InboxItem
from harness_protocol.news import Landed
from harness_protocol.runs import Run, RunState
from harnessd.runs.state import news, questions, records, run_queue, updates, usage_limits
from harnessd.runs.views.run_views import RunViews
from harnessd.store.transaction import Reader
from harnessd.workflow import states

_MAX_LISTED = 50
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


async def read(views: RunViews, git_dir: Path | None, wall_time: float) -> Inbox:
    """The inbox of one project or of all. It counts the runs that it leaves out."""
    inbox, waiting = await views.store.read(lambda db: _read_stored(db, git_dir, wall_time))
    runs = await views.show_briefly(list(waiting)[:_MAX_LISTED])
    # A brief receipt has no questions.
    for run in runs:
        if run.state == RunState.CLARIFYING:
            run.questions = await views.store.read(partial(_open_questions, run_id=run.id))
    inbox.items = [_as_item(run, waiting[run.id]) for run in runs]
    return inbox


def _read_stored(db: Reader, git_dir: Path | None, wall_time: float) -> tuple[Inbox, dict[str, list[str]]]:
    """The inbox less its items, and the runs to make them of."""
    waiting = _waiting(db, git_dir)
    everywhere = _waiting(db, None) if git_dir else waiting
    rows = news.read(db, git_dir, wall_time)
    landed = [row.id for row in rows if row.merged_commit]
    live = set(records.ids(db, states.LIVE, git_dir))
    held = {run_id for behind in waiting.values() for run_id in behind}
    inbox = Inbox(
        items=[],
        omitted=len(everywhere) - min(len(waiting), _MAX_LISTED),
        landed=[_as_landed(db, run_id) for run_id in landed[-_MAX_LISTED:]],
        landed_count=len(landed),
        batches=news.report_batches(db, rows),
        working=len(live - set(waiting) - held - records.ids_sidelined(db)),
        cost=news.cost_of(db, {*live, *waiting, *(row.id for row in rows)}),
    )
    limited = usage_limits.waiting(db, live)
    if limited:
        inbox.limited = len(limited)
        inbox.limit = limited[0].reason
    return inbox, waiting


def _waiting(db: Reader, git_dir: Path | None) -> dict[str, list[str]]:
    """The runs that need a person, in order, each with the runs that are held for the same cause."""
    settled = records.ids_needing_nobody(db)
    waiting: dict[str, list[str]] = {
        run_id: []
        for state in _WAITING
        for run_id in records.ids(db, [state], git_dir)
        if run_id not in settled
    }
    causes = run_queue.causes_of_holds(db)
    if not causes:
        return waiting
    # Where the cause is not listed itself, as a quota or a cancelled run is not, the first that it holds stands for it.
    listed_for = {run_id: run_id for run_id in waiting}
    for run_id in reversed(records.ids(db, states.WORKING, git_dir)):
        if run_id not in causes or run_id in settled:
            continue
        cause = causes.get(causes[run_id], causes[run_id])
        if cause in listed_for:
            waiting[listed_for[cause]].append(run_id)
        else:
            listed_for[cause] = run_id
            waiting[run_id] = []
    return waiting


def _open_questions(db: Reader, run_id: str) -> list[Question]:
    return questions.unanswered(db, records.load(db, run_id))


def _as_landed(db: Reader, run_id: str) -> Landed:
    snapshot = records.load(db, run_id)
    return Landed(
        run=run_id,
        project=snapshot.run.root,
        title=snapshot.title,
        commit=snapshot.run.merged_commit or "",
        resolutions=len(updates.resolutions(snapshot)),
    )


def _as_item(run: Run, held: list[str]) -> InboxItem:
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
        title=run.title,
        outcome=run.outcome,
        usage=run.usage,
        questions=run.questions,
        concerns=run.concerns,
        landing=run.landing,
        behind=run.behind,
        conflicts=run.conflicts,
        hold=run.hold,
        holds=held,
    )
