"""Tells the user when a run that they are not watching has stopped."""

import html
import os
import shutil
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
from anyio import to_thread

from harness_protocol.escapes import without_escapes
from harness_protocol.proof_text import describe_concern, describe_shown
from harness_protocol.redaction import publishable
from harness_protocol.runs import Run
from harnessd.clock import Clock
from harnessd.config import values
from harnessd.execution.children import Children, Launch, Unstartable, describe_exit
from harnessd.git.repository import listed
from harnessd.runs.state import records
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.transitions import Transition
from harnessd.store.transaction import Transaction
from harnessd.work import outbox
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease
from harnessd.workspace.client_env import ClientEnvStore

NOTIFY_JOB = "run.notify"
_TIMEOUT_S = 30
_MAX_LINE_CHARS = 300
# The texts are arguments, never part of the script.
_APPLESCRIPT = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"


@dataclass(frozen=True)
class NotificationDue:
    """Announced with the commit that asks for a run's notification."""

    run_id: str


def notify_after_transition(db: Transaction, transition: Transition) -> None:
    if transition.is_news:
        request(db, transition.run_id)


def request(db: Transaction, run_id: str) -> None:
    """Have the user told that a run has stopped, unless they are watching it."""
    # In a partition of its own, so that a slow command holds up nothing of the run's.
    outbox.enqueue(db, f"notify:{run_id}", NOTIFY_JOB, run_id)
    db.announce(NotificationDue(run_id))


class Notifier:
    """Shows a desktop notification, or runs the user's `notify` command."""

    def __init__(
        self,
        setting: bool | values.Command,
        show_briefly: Callable[[str], Awaitable[Run]],
        activity: RunActivity,
        env_store: ClientEnvStore,
        children: Children,
        clock: Clock,
    ) -> None:
        self._setting = setting
        self._show_briefly = show_briefly
        self._activity = activity
        self._env_store = env_store
        self._children = children
        self._clock = clock
        # The environment for each notification that is due. None for a run whose user saw it stop.
        self._environments: dict[str, Mapping[str, str] | None] = {}

    def on_due(self, due: NotificationDue) -> None:
        """Take note of the run's environment, which the same commit may be about to release."""
        client_env = self._env_store.load(due.run_id)
        if client_env:
            is_watched = self._activity.is_followed(due.run_id) and not client_env.detach
            self._environments[due.run_id] = None if is_watched else client_env.env

    async def notify(self, job: Lease) -> Completion | None:
        """The outbox job. It makes one try, since a late notification is of no use."""
        run_id = msgspec.json.decode(job.payload, type=str)
        if run_id in self._environments:
            env = self._environments.pop(run_id)
        else:
            # After a crash, the run's own environment may be gone.
            env = {**os.environ, **await to_thread.run_sync(self._env_store.git_env, run_id)}
        if env is None or self._setting is False:
            return None
        run = await self._show_briefly(run_id)
        if run.outcome == "working":
            return None
        problem = await self._send(run, env)
        # A machine with no desktop is no fault.
        if problem is None or self._setting is True:
            return None

        def record_notification_failure(db: Transaction) -> None:
            records.record_event(db, run_id, "notification.failed", f"The `notify` command {problem}")

        return record_notification_failure

    async def _send(self, run: Run, env: Mapping[str, str]) -> str | None:
        """Return what went wrong, if anything did."""
        run = msgspec.structs.replace(
            run,
            task=publishable(run.task),
            title=publishable(run.title),
            summary=run.summary and publishable(run.summary),
            reason=run.reason and publishable(run.reason),
        )
        title = without_escapes(f"Run {run.id} in {os.path.basename(run.project)} is {run.state}")
        message = without_escapes(_describe(run))
        if isinstance(self._setting, bool):
            argv = await to_thread.run_sync(_desktop_command, title, message, env)
        else:
            argv = values.argv(self._setting)
        if argv is None:
            return None
        variables = {
            "HARNESS_RUN": run.id,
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
