"""Tells the user when a run that they are not watching has stopped."""

import html
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec

from harness_protocol.escapes import without_escapes
from harness_protocol.redaction import publishable
from harness_protocol.runs import Run
from harnessd.config import values
from harnessd.execution.children import Launch, Unstartable, describe_exit
from harnessd.runs.services import Services
from harnessd.runs.state import records
from harnessd.runs.state.transitions import StateChanged, Transition
from harnessd.runs.views import run_view
from harnessd.store.transaction import Transaction
from harnessd.work import outbox
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease

NOTIFY_JOB = "run.notify"
_TIMEOUT_S = 30
_MAX_MESSAGE_CHARS = 300
# The texts are arguments, never part of the script.
_APPLESCRIPT = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"


def notify_after_transition(db: Transaction, transition: Transition) -> None:
    if transition.is_news:
        # In a partition of its own, so that a slow command holds up nothing of the run's.
        outbox.enqueue(db, f"notify:{transition.run_id}", NOTIFY_JOB, transition.run_id)


class Notifier:
    """It must hear of a change before the engine does, which may then forget the run's environment."""

    def __init__(self, services: Services, setting: bool | values.Command) -> None:
        self._services = services
        self._setting = setting
        # None for a run whose user saw it stop.
        self._environments: dict[str, Mapping[str, str] | None] = {}
        services.store.listen(StateChanged, self._on_state_changed)

    def _on_state_changed(self, change: StateChanged) -> None:
        if change.is_news and (client_env := self._services.env_store.load(change.run_id)):
            is_watched = change.run_id in self._services.followers and not client_env.detach
            self._environments[change.run_id] = None if is_watched else client_env.env

    async def deliver(self, job: Lease) -> Completion | None:
        """One try: a late notification is of no use."""
        services, run_id = self._services, msgspec.json.decode(job.payload, type=str)
        # After a crash, the run's own environment may be gone.
        env = self._environments.pop(run_id, {**os.environ, **services.env_store.git_env(run_id)})
        if env is None or self._setting is False:
            return None
        run = await run_view.show(services, run_id, brief=True)
        if run.outcome == "working" or not (problem := await self._send(run, env)):
            return None

        def record_notification_failure(db: Transaction) -> None:
            records.record_event(db, run_id, "notification.failed", f"The `notify` command {problem}")

        return record_notification_failure

    async def _send(self, run: Run, env: Mapping[str, str]) -> str | None:
        run = msgspec.structs.replace(
            run, task=publishable(run.task), reason=run.reason and publishable(run.reason)
        )
        title = without_escapes(f"Run {run.id} in {os.path.basename(run.project)} is {run.state}")
        message = "\n".join(filter(None, [run.task, run.reason]))[:_MAX_MESSAGE_CHARS]
        setting = self._setting
        argv = _on_desktop(title, message, env) if isinstance(setting, bool) else values.argv(setting)
        if argv is None:
            return None
        facts = {
            "RUN": run.id,
            "STATE": run.state.value,
            "PROJECT": run.project,
            "TITLE": title,
            "MESSAGE": message,
        }
        launch = Launch(argv, Path("/"), {**env, **{f"HARNESS_{name}": text for name, text in facts.items()}})
        problem: str | None = f"took more than {_TIMEOUT_S} s"
        with self._services.clock.limit(_TIMEOUT_S):
            try:
                status = await self._services.children.run(
                    launch, lambda _: None, stdin=msgspec.json.encode(run) + b"\n"
                )
                problem = describe_exit(status) if status else None
            except Unstartable as error:
                problem = f"cannot be started: {error}"
        # A machine with no desktop is no fault.
        return None if setting is True else problem


def _on_desktop(title: str, message: str, env: Mapping[str, str]) -> list[str] | None:
    if program := shutil.which("notify-send", path=env.get("PATH")):
        return [
            program,
            "--app-name=harnessd",
            "--",
            title,
            html.escape(message, quote=False).replace("\\", "\\\\"),
        ]
    return ["/usr/bin/osascript", "-e", _APPLESCRIPT, title, message] if sys.platform == "darwin" else None
