"""The tabs about runs: what waits for a person, all runs, and their specs."""

import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

import anyio
from textual import work

from harness_client.cli.output import coloured_diff, first_line, join_nonempty, safe, styled, visible
from harness_client.cli.run_text import describe_pending, describe_run, find_pending_approval, format_state
from harness_client.cli.show import describe_timeline
from harness_client.cli.spec import describe_spec
from harness_client.cli.workflow import describe_workflow
from harness_client.cli.workflow_text import describe_question
from harness_client.tui.dialogs import ConfirmDialog, InputDialog
from harness_client.tui.panel import Panel, PanelContext
from harness_protocol.decisions import AnswerRun, ApproveRun, DismissRun, ReadInbox, RejectRun
from harness_protocol.errors import HarnessError
from harness_protocol.runs import DiffRun, ListRuns, LogPiece, ReadLogs, Run, ShowRun
from harness_protocol.specs import ListWorkflows, ShowArtifact, ShowSpecStatus, ShowWorkflow
from harness_protocol.timeline import ShowTimeline

_MAX_RUNS = 50
_OUTPUT_CHARS = 30_000
_REDRAW_S = 0.1
_NO_RUNS = 'There are no runs yet. Start one in a shell: hctl run --detach "TASK"'


@dataclass
class _Output:
    """The end of one run's output, and where to go on reading it."""

    run: str = ""
    cursor: str = ""
    log: str = ""
    text: str = ""

    def add(self, piece: LogPiece) -> None:
        if piece.log != self.log:
            if self.text:
                self.text += "\n"
            self.text += styled(f"==> {piece.log} <==", bold=True) + "\n"
        self.text = (self.text + safe(piece.text))[-_OUTPUT_CHARS:]
        self.log = piece.log
        self.cursor = piece.cursor


class RunsPanel(Panel):
    """The tab that lists runs, shows one in four views, and takes a person's decisions on it."""

    TITLE = "Runs"
    EMPTY = _NO_RUNS
    BINDINGS = [
        ("e", "view('evidence')", "Proof"),
        ("o", "view('output')", "Output"),
        ("t", "view('timeline')", "Timeline"),
        ("d", "view('diff')", "Diff"),
        ("a", "decide('approve')", "Approve"),
        ("r", "decide('reject')", "Reject"),
        ("w", "decide('answer')", "Answer"),
    ]

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context)
        self._view = "evidence"
        self._output = _Output()

    async def rows(self) -> Mapping[str, str]:
        runs = (await self.connection.call(ListRuns(cwd=self.context.scope, limit=_MAX_RUNS))).runs
        return {
            run.id: self.make_row(run.id, format_state(run), run.state, run.project, run.title or run.task)
            for run in runs
        }

    def make_row(self, run_id: str, state: str, plain: str, project: str, task: str) -> str:
        """Make a run's row. `plain` is its state without colour, which gives the width to pad."""
        where = ""
        if not self.context.scope:
            where = styled(f"{safe(os.path.basename(project))}: ", dim=True)
        return f"{run_id}  {state}{' ' * (23 - len(plain))}  {where}{first_line(task, 200)}"

    def reload_later(self) -> None:
        # Following output never finishes by itself.
        if self._view == "output":
            self.reload_now()
        else:
            super().reload_later()

    def action_view(self, view: str) -> None:
        self._view = view
        self.scroll_to_start()
        self.reload_now(rows=False)

    def scroll_to_start(self) -> None:
        self.page.anchor(self._view == "output")
        if not self.page.is_anchored:
            super().scroll_to_start()

    async def show(self, key: str) -> None:
        title = f"{self._view.capitalize()} of {key}"
        if self._view == "output":
            await self._follow(key, title)
        elif self._view == "timeline":
            self.set_page(describe_timeline(await self.connection.call(ShowTimeline(run=key))), title)
        elif self._view == "diff":
            found = await self.connection.call(DiffRun(run=key))
            if found.patch is None:
                self.set_page(f"The patch is over 2 MiB. See its files with `hctl diff {key} --stat`.", title)
            elif found.patch:
                self.set_page(coloured_diff(found.patch), title)
            else:
                self.set_page("It has changed nothing.", title)
        else:
            self.set_page(self.evidence(await self.connection.call(ShowRun(run=key))), title)

    def evidence(self, run: Run) -> str:
        return describe_run(run)

    async def _follow(self, key: str, title: str) -> None:
        """Show a run's output as it arrives. If it is the same run as last time, go on from where that left off."""
        if self._output.run != key:
            self._output = _Output(run=key)
        arrived = anyio.Event()

        def draw() -> None:
            self.set_page(self._output.text or "It has no output yet.", title)

        async def keep_drawing() -> None:
            nonlocal arrived
            while True:
                arrived = anyio.Event()
                draw()
                await arrived.wait()
                await anyio.sleep(_REDRAW_S)

        async with self.connection.client.stream(
            ReadLogs(run=key, follow=True, after=self._output.cursor)
        ) as pieces:
            drawing = self.run_worker(keep_drawing())
            try:
                async for piece in pieces:
                    self._output.add(piece)
                    arrived.set()
            finally:
                drawing.cancel()
        draw()

    @work
    async def action_decide(self, verb: str) -> None:
        steps: dict[str, Callable[[Run], Awaitable[str | None]]] = {
            "approve": self._approve,
            "reject": self._reject,
            "answer": self._answer,
        }
        if not self.key:
            return
        try:
            run = await self.connection.call(ShowRun(run=self.key))
            outcome = await steps[verb](run)
            if outcome:
                self.notify(safe(outcome), markup=False)
        except HarnessError as error:
            self.notify(safe(f"{error.message}\n{error.hint}"), severity="error", markup=False, timeout=15)

    async def _approve(self, run: Run) -> str | None:
        """Show the pending approval, and grant it by its id, so that nothing which changed meanwhile is approved."""
        approval = find_pending_approval(run)
        if approval is None:
            return f"Run {run.id} has nothing to approve. {run.hint or ''}"
        parts = [f"Run {run.id}: {first_line(run.task, 100)}", describe_pending(approval)]
        parts += [f"Note: {safe(caveat)}" for caveat in run.caveats if approval.findings]
        if approval.kind == "publication":
            parts.append(
                visible(
                    (await self.connection.call(ShowArtifact(run=run.id, name="pull-request"))).artifact.text
                )
            )
        elif approval.kind == "gate":
            for name in next((phase.outputs for phase in run.phases if phase.status == "gated"), []):
                if any(head.name == name for head in run.artifacts):
                    saved = (await self.connection.call(ShowArtifact(run=run.id, name=name))).artifact
                    parts.append(f"{styled(name, bold=True)}\n{visible(saved.text)}")
        if not await self.app.push_screen_wait(ConfirmDialog("Approve?", "\n\n".join(parts))):
            return None
        await self.connection.call(ApproveRun(run=run.id, id=approval.id, env=self.context.env))
        return f"Approved. Run {run.id} goes on."

    async def _reject(self, run: Run) -> str | None:
        approval = find_pending_approval(run)
        request = RejectRun(run=run.id, env=self.context.env)
        what = f"The work of run {run.id} goes back to its agent."
        if approval:
            request.id = approval.id
            what = describe_pending(approval)
        reason = await self.app.push_screen_wait(InputDialog("Reject?", what, "Tell the agent why"))
        if reason is None:
            return None
        request.reason = reason
        await self.connection.call(request)
        return f"Rejected. Run {run.id} goes on."

    async def _answer(self, run: Run) -> str | None:
        if not run.questions:
            return f"Run {run.id} has no question."
        for question in run.questions:
            prompt = InputDialog(
                f"Run {run.id} asks", describe_question(question), "A number, or your own words"
            )
            answer = await self.app.push_screen_wait(prompt)
            if not answer:
                return None
            await self.connection.call(AnswerRun(run=run.id, answers={question.id: answer}))
        return f"Answered. Run {run.id} goes on."


class InboxPanel(RunsPanel):
    """The tab that lists only the runs that wait for a person."""

    TITLE = "Inbox"
    EMPTY = "Nothing waits for you here. Press 2 to see the runs. `hctl top --all` covers every project."
    BINDINGS = [("x", "dismiss_run", "Dismiss")]

    @work
    async def action_dismiss_run(self) -> None:
        try:
            if self.key:
                await self.connection.call(DismissRun(run=self.key))
        except HarnessError as error:
            self.notify(safe(f"{error.message}\n{error.hint}"), severity="error", markup=False, timeout=15)

    async def rows(self) -> Mapping[str, str]:
        items = (await self.connection.call(ReadInbox(cwd=self.context.scope))).items
        colours = {"READY_FOR_QA": "green", "BLOCKED": "red", "FAILED": "red"}
        return {
            item.run: self.make_row(
                item.run,
                styled(item.state, colours.get(item.state, "yellow"), bold=True),
                item.state,
                item.project,
                item.task,
            )
            for item in items
        }

    def evidence(self, run: Run) -> str:
        """Format the receipt with what is asked of the person first, so that it shows on a small screen."""
        pending = [approval for approval in run.approvals if approval.status == "pending"]
        if run.questions:
            advice = "Press w to answer."
        elif pending:
            advice = "Press a to approve, r to reject, d for the diff."
        else:
            advice = safe(run.hint or "")
        lead = [
            join_nonempty("\n", [safe(run.reason or ""), styled(advice, "cyan")]),
            *map(describe_question, run.questions),
            *map(describe_pending, pending),
        ]
        # The receipt below must not repeat them.
        run.questions = []
        run.reason = None
        run.approvals = [approval for approval in run.approvals if approval not in pending]
        return "\n\n".join([*lead, describe_run(run, with_next_step=False)])


class SpecsPanel(Panel):
    """The tab that shows the progress of runs through their phases, and the workflows themselves."""

    TITLE = "Specs"
    EMPTY = _NO_RUNS

    async def rows(self) -> Mapping[str, str]:
        runs = (await self.connection.call(ListRuns(cwd=self.context.scope, limit=_MAX_RUNS))).runs
        workflows = (await self.connection.call(ListWorkflows(cwd=self.context.cwd))).workflows
        return {
            f"run {run.id}": f"{run.id}  {safe(run.workflow)} at {safe(run.phase or 'its start')}: "
            + first_line(run.task, 200)
            for run in runs
            if run.workflow != "quick"
        } | {
            f"workflow {workflow.name}": f"{styled('workflow', dim=True)}  {safe(workflow.name)}: "
            + first_line(workflow.problem or workflow.description, 200)
            for workflow in workflows
        }

    async def show(self, key: str) -> None:
        kind, _, name = key.partition(" ")
        if kind == "run":
            self.set_page(
                describe_spec(await self.connection.call(ShowSpecStatus(run=name))), f"Progress of {name}"
            )
        else:
            self.set_page(
                describe_workflow(await self.connection.call(ShowWorkflow(cwd=self.context.cwd, name=name))),
                "Route",
            )
