"""Tells the user when a run that they are not watching has landed or stopped.

The runs of a batch are told of together. Each of their stops is counted, in the transaction that makes it, and asks
for a job. The job that finds the batch at rest, with stops that were not told, sends the one notification.
"""

import html
import os
import shutil
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
from anyio import to_thread

from harness_protocol.escapes import without_escapes
from harness_protocol.news import BatchReport, describe_cost, describe_counts
from harness_protocol.proof_text import describe_concern, describe_shown
from harness_protocol.redaction import publishable
from harness_protocol.runs import Run, RunState
from harnessd.clock import Clock
from harnessd.config import values
from harnessd.execution.children import Children, Launch, Unstartable, describe_exit
from harnessd.git.repository import listed
from harnessd.runs.state import batches, dependencies, news, records, transitions
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.batches import Batch
from harnessd.runs.state.merge_queue import LandingEnded
from harnessd.runs.state.run_queue import RunHeld
from harnessd.runs.state.transitions import CameToRest, Transition
from harnessd.store.database import Store
from harnessd.store.transaction import Origin, Reader, Transaction
from harnessd.work import outbox
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease
from harnessd.workflow import states
from harnessd.workspace.client_env import ClientEnvStore

NOTIFY_JOB = "run.notify"
NOTIFY_BATCH_JOB = "batch.notify"
_QUESTIONS = (RunState.CLARIFYING, RunState.AWAITING_AUTHORIZATION)
_TIMEOUT_S = 30
_MAX_LINE_CHARS = 300
# The texts are arguments, never part of the script.
_APPLESCRIPT = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"


@dataclass(frozen=True)
class NotificationDue:
    """Announced with the commit that asks for a notification. `subject` is the run's id, or its batch's."""

    run_id: str
    subject: str


@dataclass(frozen=True)
class _Notification:
    """What the user is told. For a batch, `run` is the one to look at first."""

    run: Run
    title: str
    message: str


def notify_after_transition(db: Transaction, transition: Transition) -> None:
    run = transition.before.run
    if transition.is_news:
        request(db, run.id)
    elif run.batch and transition.state not in states.WORKING:
        _ask_about_batch(db, run.id, run.batch, is_news=db.origin == Origin())
    # An answer now lets the runs that come after it go on, where the batch's end would come too late for them.
    if (
        transition.is_news
        and run.batch
        and transition.state in _QUESTIONS
        and dependencies.children(db, run.id)
    ):
        _ask_about_run(db, run.id)


def notify_after_landing(db: Transaction, ended: LandingEnded) -> None:
    news.set_landed_unseen(db, ended.run_id, is_unseen=True)
    request(db, ended.run_id)


def notify_when_at_rest(db: Transaction, event: RunHeld | CameToRest) -> None:
    """The last of a batch may come to rest with no change of state. One that an ancestor holds does so with that."""
    run = records.get(db, event.run_id)
    if run.batch and not run.held_by:
        _ask_about_batch(db, run.id, run.batch, is_news=run.is_held and db.origin == Origin())


def request(db: Transaction, run_id: str) -> None:
    """Have the user told that a run has landed or stopped, unless they are watching it. A batch is told of as one."""
    batch = records.get(db, run_id).batch
    if batch:
        _ask_about_batch(db, run_id, batch, is_news=True)
    else:
        _ask_about_run(db, run_id)


def _ask_about_run(db: Transaction, run_id: str) -> None:
    # In a partition of its own, so that a slow command holds up nothing of the run's.
    outbox.enqueue_unless_waiting(db, f"notify:{run_id}", NOTIFY_JOB, run_id)
    _announce(db, NotificationDue(run_id, run_id))


def _ask_about_batch(db: Transaction, run_id: str, batch_id: str, *, is_news: bool) -> None:
    if is_news:
        batches.count_stop(db, batch_id)
    outbox.enqueue_unless_waiting(db, f"notify:{batch_id}", NOTIFY_BATCH_JOB, batch_id)
    _announce(db, NotificationDue(run_id, batch_id))


def _announce(db: Transaction, due: NotificationDue) -> None:
    db.announce(due)
    # If this commit has released the client's environment already, that now comes after the notifier has read it.
    transitions.release_client_env(db, due.run_id)


class Notifier:
    """Shows a desktop notification, or runs the user's `notify` command."""

    def __init__(
        self,
        setting: bool | values.Command,
        store: Store,
        show_briefly: Callable[[str], Awaitable[Run]],
        activity: RunActivity,
        env_store: ClientEnvStore,
        children: Children,
        clock: Clock,
    ) -> None:
        self._setting = setting
        self._store = store
        self._show_briefly = show_briefly
        self._activity = activity
        self._env_store = env_store
        self._children = children
        self._clock = clock
        # The environment for each notification that is due, by its subject. None if the user saw the run stop.
        self._environments: dict[str, Mapping[str, str] | None] = {}

    def on_due(self, due: NotificationDue) -> None:
        """Take note of the run's environment, which the same commit may be about to release."""
        client_env = self._env_store.load(due.run_id)
        if client_env:
            is_watched = self._activity.is_followed(due.run_id) and not client_env.detach
            self._environments[due.subject] = None if is_watched else client_env.env

    async def notify(self, job: Lease) -> Completion | None:
        """The outbox job for a run. It makes one try, since a late notification is of no use."""
        run_id = msgspec.json.decode(job.payload, type=str)
        env = await self._take_environment(run_id, run_id)
        if env is None:
            return partial(news.set_landed_unseen, run_id=run_id, is_unseen=False)
        if self._setting is False:
            return None
        run = await self._show_briefly(run_id)
        if run.outcome == "working" and not run.merged_commit:
            return None
        batch = run.batch
        if batch and not await self._store.read(lambda db: batches.is_working(db, batch)):
            # The batch's own notification tells of it.
            return None
        problem = await self._send(_about_run(run), env, batch_id="")
        return partial(self._record_failure, run_id=run_id, problem=problem)

    async def notify_of_batch(self, job: Lease) -> Completion | None:
        """The outbox job for a batch. It does nothing while any of the batch works."""
        batch_id = msgspec.json.decode(job.payload, type=str)
        wall_time = self._clock.wall()
        found = await self._store.read(lambda db: _read_untold(db, batch_id, wall_time))
        if found is None:
            return None
        batch, report, run_id = found
        env = await self._take_environment(batch_id, run_id)
        problem = None
        if env is not None and self._setting is not False:
            notification = _about_batch(report, await self._show_briefly(run_id))
            problem = await self._send(notification, env, batch_id)

        def record_batch_told(db: Transaction) -> None:
            batches.mark_told(db, batch)
            self._record_failure(db, run_id, problem)

        return record_batch_told

    async def _take_environment(self, subject: str, run_id: str) -> Mapping[str, str] | None:
        if subject in self._environments:
            return self._environments.pop(subject)
        # After a crash, the run's own environment may be gone.
        return {**os.environ, **await to_thread.run_sync(self._env_store.git_env, run_id)}

    def _record_failure(self, db: Transaction, run_id: str, problem: str | None) -> None:
        # A machine with no desktop is no fault.
        if problem and self._setting is not True:
            records.record_event(db, run_id, "notification.failed", f"The `notify` command {problem}")

    async def _send(self, notification: _Notification, env: Mapping[str, str], batch_id: str) -> str | None:
        """Return what went wrong, if anything did."""
        run = notification.run
        title = without_escapes(notification.title)
        message = without_escapes(notification.message)
        if isinstance(self._setting, bool):
            argv = await to_thread.run_sync(_desktop_command, title, message, env)
        else:
            argv = values.argv(self._setting)
        if argv is None:
            return None
        variables = {
            "HARNESS_RUN": run.id,
            "HARNESS_BATCH": batch_id,
            "HARNESS_STATE": run.state.value,
            "HARNESS_PROJECT": run.project,
            "HARNESS_TITLE": title,
            "HARNESS_MESSAGE": message,
        }
        launch = Launch(argv, Path("/"), {**env, **variables})
        with self._clock.limit(_TIMEOUT_S):
            try:
                status = await self._children.run(
                    launch, lambda _: None, stdin=msgspec.json.encode(run) + b"\n"
                )
            except Unstartable as error:
                return f"cannot be started: {error}"
            return describe_exit(status) if status else None
        return f"took more than {_TIMEOUT_S} s"


def _read_untold(db: Reader, batch_id: str, wall_time: float) -> tuple[Batch, BatchReport, str] | None:
    """A batch that is due its notification, with its report and the run to look at first."""
    batch = batches.untold(db, batch_id)
    if batch is None:
        return None
    git_dir = records.get(db, batches.run_ids(db, batch_id)[0]).checkout.git_dir
    rows = [row for row in news.read(db, git_dir, wall_time) if row.batch == batch_id]
    if not rows:
        return None
    # What stopped comes before what it holds.
    trouble = [row for row in rows if row.state in (*states.INTERRUPTED, RunState.FAILED)]
    unfinished = [row for row in rows if row.state not in states.FINAL]
    [report] = news.report_batches(db, rows)
    return batch, report, (trouble or unfinished or rows)[0].id


def _publishable(run: Run) -> Run:
    return msgspec.structs.replace(
        run,
        task=publishable(run.task),
        title=publishable(run.title),
        summary=run.summary and publishable(run.summary),
        reason=run.reason and publishable(run.reason),
    )


def _about_run(run: Run) -> _Notification:
    run = _publishable(run)
    what = f"is {run.state}"
    if run.merged_commit and run.outcome in ("proved", "working"):
        what = "has landed"
    elif run.state == RunState.READY_FOR_QA and run.landing == "waiting":
        what = "waits to land"
    elif run.state == RunState.READY_FOR_QA and run.landing == "stopped":
        what = "has not landed"
    return _Notification(run, f"Run {run.id} in {os.path.basename(run.project)} {what}", _describe(run))


def _about_batch(report: BatchReport, first: Run) -> _Notification:
    first = _publishable(first)
    name = "The batch" if report.name == "-" else publishable(os.path.basename(report.name))
    lines = []
    if first.state != RunState.COMPLETE:
        lines.append(f"{first.id} is {first.state}: {first.title}")
    lines += [f"Cost: {describe_cost(report.cost)}.", "See `hctl inbox`."]
    title = f"{name} in {os.path.basename(report.project)}: {describe_counts(report)}"
    return _Notification(first, title, "\n".join(line[:_MAX_LINE_CHARS] for line in lines))


def _describe(run: Run) -> str:
    """The receipt in a few short lines, with what matters most first, since a desktop shows only the start."""
    lines = [run.title, run.reason]
    if run.concerns:
        lines.append(publishable(f"Concerns ({len(run.concerns)}): {describe_concern(run.concerns[0])}"))
    lines.append(publishable(describe_shown(run.shown, run.shown_by, most=1)))
    if not run.reason:
        lines.append(run.summary)
    if run.files:
        lines.append(publishable(f"Files: {listed(run.files, 3)}"))
    return "\n".join(line[:_MAX_LINE_CHARS] for line in lines if line)


def _desktop_command(title: str, message: str, env: Mapping[str, str]) -> list[str] | None:
    program = shutil.which("notify-send", path=env.get("PATH"))
    if program:
        markup = html.escape(message, quote=False).replace("\\", "\\\\")
        return [program, "--app-name=harnessd", "--", title, markup]
    if sys.platform == "darwin":
        return ["/usr/bin/osascript", "-e", _APPLESCRIPT, title, message]
    return None
