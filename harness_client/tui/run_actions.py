"""What a person can do to a run from the dashboard."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import click
from anyio import to_thread
from textual.app import App, SuspendNotSupported

from harness_client.cli.output import first_line, safe, styled, visible
from harness_client.cli.run_text import describe_pending, describe_run, find_pending_approval
from harness_client.cli.takeover import run_in_terminal
from harness_client.cli.workflow_text import describe_question
from harness_client.tui.comments import CommentScreen
from harness_client.tui.dialogs import ConfirmDialog, InputDialog
from harness_client.tui.panel import PanelContext
from harness_protocol.calls import Call, Result
from harness_protocol.decisions import AnswerRun, ApproveRun, DetachRun, DismissRun, RejectRun
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.merging import UpdateRun
from harness_protocol.runs import (
    CancelRun,
    DiffRun,
    MergeRun,
    PauseRun,
    ResumeRun,
    RetryRun,
    ReviseRun,
    Run,
    StartRun,
    TakeOverRun,
)
from harness_protocol.specs import ShowArtifact

_MAX_OPENED_FILES = 20


@dataclass(frozen=True)
class RunActions:
    """Each public method asks what it must, acts, and returns what to tell the person, if anything."""

    app: App[Any]
    context: PanelContext

    async def start(self) -> str | None:
        async def send(task: str, lands: bool) -> str:
            request = StartRun(cwd=self.context.cwd, env=self.context.env, task=task, land=lands, detach=True)
            started = await self._call(request)
            if started.run is None:
                return "This project is in dry-run mode, so nothing was started."
            return " ".join([f"Started run {started.run.id}.", *started.plan.warnings])

        where = f"It starts from the last commit in {safe(self.context.cwd)}."
        return await self._ask_and_send("New run", where, "The task", send, "Land it once it is proved")

    async def revise(self, run: Run) -> str | None:
        async def send(text: str, now: bool) -> str:
            request = ReviseRun(run=run.id, env=self.context.env, text=text, now=now, detach=True)
            return f"Revised. Run {(await self._call(request)).id} goes on."

        option = "Interrupt its turn" if run.outcome == "working" else ""
        return await self._ask_and_send("Revise", _name(run), "What should change", send, option)

    async def comment(self, run: Run) -> str | None:
        diff = await self._call(DiffRun(run=run.id))
        if diff.patch is None:
            return "The patch is over 2 MiB. Press v to revise the run."
        if not diff.patch:
            return f"Run {run.id} has changed nothing."
        return await self.app.push_screen_wait(CommentScreen(self.context, diff))

    async def merge(self, run: Run) -> str | None:
        """Queue a run, after showing its receipt. The list then shows how it goes."""
        if run.state != "READY_FOR_QA":
            return f"Run {run.id} is {run.state}, so it cannot be merged. {run.hint or ''}"
        resolves = bool(run.conflicts) or run.landing == "stopped"
        yes = "Merge, and have the agent resolve conflicts" if resolves else "Merge"
        receipt = describe_run(run, with_next_step=False)
        if not await self._confirm(f"Merge into {safe(run.target or 'HEAD')}?", receipt, yes):
            return None
        await self._call(MergeRun(run=run.id, env=self.context.env, resolve=resolves, detach=True))
        return f"Run {run.id} is in the merge queue."

    async def update(self, run: Run) -> str:
        updated = await self._call(UpdateRun(run=run.id, env=self.context.env))
        if updated.cursor == run.cursor:
            return f"Run {run.id} is up to date."
        # It may have stopped already.
        with suppress(HarnessError):
            await self._call(DetachRun(run=run.id))
        return f"Run {run.id} is being updated."

    async def retry(self, run: Run) -> str:
        started = await self._call(RetryRun(run=run.id, env=self.context.env, detach=True))
        if started.run is None:
            return "This project is in dry-run mode, so nothing was started."
        return f"Run {started.run.id} goes on from the work of {run.id}."

    async def pause_or_resume(self, run: Run) -> str:
        if run.state in ("PAUSED", "BLOCKED"):
            await self._call(ResumeRun(run=run.id, env=self.context.env))
            return f"Resumed. Run {run.id} goes on."
        await self._call(PauseRun(run=run.id))
        return f"Paused run {run.id}. Press p to resume it."

    async def cancel(self, run: Run) -> str | None:
        text = f"{_name(run)}\n\nIts processes end, and its work stays on {safe(run.branch)}."
        if not await self._confirm("Cancel this run?", text, "Cancel the run"):
            return None
        await self._call(CancelRun(run=run.id))
        return f"Cancelled run {run.id}."

    async def dismiss(self, run: Run) -> None:
        await self._call(DismissRun(run=run.id))

    async def take_over(self, run: Run) -> str:
        taken = await self._call(TakeOverRun(run=run.id, env=self.context.env))
        greeting = f"Run {run.id} is paused, and this is its worktree. `exit` returns to the dashboard."
        self._run_in_terminal([taken.env.get("SHELL") or "/bin/sh"], taken.folder, taken.env, greeting)
        return f"Run {run.id} is paused. Press p to have your edits committed and checked."

    async def edit(self, run: Run) -> str | None:
        """Open the files that a run has changed, in its worktree. With none, open the folder."""
        env = self.context.env
        editor = env.get("VISUAL") or env.get("EDITOR")
        if not editor:
            return "Set VISUAL or EDITOR, and open the dashboard again."
        folder = run.worktree
        if folder is None or not await to_thread.run_sync(os.path.isdir, folder):
            return f"Run {run.id} has no worktree."
        changed = [file.path for file in (await self._call(DiffRun(run=run.id))).files]
        paths = await to_thread.run_sync(_files_to_open, folder, changed)
        # As git does, since the variable may hold arguments. The paths are never part of the script.
        self._run_in_terminal(["/bin/sh", "-c", f'{editor} "$@"', editor, *paths], folder, env)
        if (await self._call(DiffRun(run=run.id))).tree != run.tree and run.outcome != "working":
            return f"The work has changed. `hctl verify {run.id}` checks it again."
        return None

    async def approve(self, run: Run) -> str | None:
        """Show the pending approval, and grant it by its id, so that nothing which changed meanwhile is approved."""
        approval = find_pending_approval(run)
        if approval is None:
            return f"Run {run.id} has nothing to approve. {run.hint or ''}"
        parts = [_name(run), describe_pending(approval)]
        parts += [f"Note: {safe(caveat)}" for caveat in run.caveats if approval.findings]
        if approval.kind == "publication":
            parts.append(
                visible((await self._call(ShowArtifact(run=run.id, name="pull-request"))).artifact.text)
            )
        elif approval.kind == "gate":
            for name in next((phase.outputs for phase in run.phases if phase.status == "gated"), []):
                if any(head.name == name for head in run.artifacts):
                    saved = (await self._call(ShowArtifact(run=run.id, name=name))).artifact
                    parts.append(f"{styled(name, bold=True)}\n{visible(saved.text)}")
        if not await self._confirm("Approve?", "\n\n".join(parts), "Approve exactly this"):
            return None
        await self._call(ApproveRun(run=run.id, id=approval.id, env=self.context.env))
        return f"Approved. Run {run.id} goes on."

    async def reject(self, run: Run) -> str | None:
        approval = find_pending_approval(run)
        request = RejectRun(run=run.id, env=self.context.env)
        what = f"The work of run {run.id} goes back to its agent."
        if approval:
            request.id = approval.id
            what = describe_pending(approval)

        async def send(reason: str, _: bool) -> str:
            request.reason = reason
            await self._call(request)
            return f"Rejected. Run {run.id} goes on."

        return await self._ask_and_send("Reject?", what, "Tell the agent why", send)

    async def answer(self, run: Run) -> str | None:
        if not run.questions:
            return f"Run {run.id} has no question."
        for question in run.questions:
            prompt = InputDialog(
                f"Run {run.id} asks", describe_question(question), "A number, or your own words"
            )
            answer = await self.app.push_screen_wait(prompt)
            if not answer:
                return None
            await self._call(AnswerRun(run=run.id, answers={question.id: answer}))
        return f"Answered. Run {run.id} goes on."

    async def _call(self, call: Call[Result]) -> Result:
        return await self.context.connection.call(call)

    async def _confirm(self, title: str, text: str, yes: str) -> bool:
        return await self.app.push_screen_wait(ConfirmDialog(title, text, yes))

    async def _ask_and_send(
        self,
        title: str,
        text: str,
        placeholder: str,
        send: Callable[[str, bool], Awaitable[str]],
        option: str = "",
    ) -> str | None:
        """Ask for a line, and send it with whether the option is on. If that fails, ask again with what was typed."""
        dialog = InputDialog(title, text, placeholder, option=option)
        while (typed := await self.app.push_screen_wait(dialog)) is not None:
            has_option = dialog.has_option
            try:
                return await send(typed, has_option)
            except HarnessError as error:
                problem = f"{styled(safe(error.message), 'red')}\n{safe(error.hint)}"
            dialog = InputDialog(title, f"{problem}\n\n{text}", placeholder, typed, option)
            if has_option:
                dialog.action_toggle_option()
        return None

    def _run_in_terminal(
        self, command: Sequence[str], folder: str, env: Mapping[str, str], greeting: str = ""
    ) -> None:
        """Put the dashboard aside while a program has the terminal. Nothing is to be drawn, so this holds the loop."""
        problem = None
        try:
            with self.app.suspend():
                if greeting:
                    click.echo(greeting)
                # Textual takes the terminal back only if the block ends without an exception.
                try:
                    run_in_terminal(command, folder, env)
                except HarnessError as error:
                    problem = error
        except SuspendNotSupported:
            problem = HarnessError(
                ErrorCode.CONFLICT, "There is no terminal to open it in.", f"It is in {folder}"
            )
        if problem:
            raise problem


def _name(run: Run) -> str:
    return f"Run {run.id}: {first_line(run.title or run.task, 100)}"


def _files_to_open(folder: str, changed: Sequence[str]) -> list[str]:
    """An agent named them, so none may pass for an option, or be a link that leads elsewhere. Does blocking I/O."""
    inside = os.path.realpath(folder)
    paths = []
    for path in changed:
        full = os.path.join(inside, path)
        if os.path.isfile(full) and os.path.realpath(full) == full:
            paths.append(f"./{path}")
    return paths[:_MAX_OPENED_FILES] or ["."]
