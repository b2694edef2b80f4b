"""The tabs about runs: what waits for a person, all runs, and their specs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import anyio
import click
from textual import work
from textual.binding import Binding

from harness_client.cli.inbox_text import describe_news, format_item_state
from harness_client.cli.output import coloured_diff, first_line, join_nonempty, safe, styled
from harness_client.cli.run_text import describe_pending, describe_run, format_state
from harness_client.cli.show import describe_timeline
from harness_client.cli.spec import describe_spec
from harness_client.cli.workflow import describe_workflow
from harness_client.cli.workflow_text import describe_question
from harness_client.tui.dialogs import ConfirmDialog
from harness_client.tui.panel import Panel, PanelContext
from harness_client.tui.run_actions import RunActions
from harness_protocol.decisions import ReadInbox
from harness_protocol.errors import HarnessError
from harness_protocol.news import describe_cost
from harness_protocol.runs import DiffRun, ListRuns, LogPiece, ReadLogs, Run, ShowRun
from harness_protocol.specs import ListWorkflows, ShowSpecStatus, ShowWorkflow
from harness_protocol.timeline import ShowTimeline

_MAX_RUNS = 50
_OUTPUT_CHARS = 30_000
_REDRAW_S = 0.1
_NO_RUNS = "There are no runs yet. Start one with n, in the tab of the inbox or of the runs."
# The key of the inbox's last row, which is no run.
_NEWS = "news"
_KEYS = """\
e o t d  See the proof, the output, the timeline, the diff
n        Start a new run
m        Merge
u        Update: bring its target in, and resolve conflicts
v        Revise: tell the agent what to change
c        Comment on lines of the diff, as one revision
a r w    Approve, reject, answer its questions
R        Retry
p        Pause, or resume
X        Cancel
x        Dismiss a failed run from the inbox
T        Take over, in a shell in its worktree
E        Open its changed files in $VISUAL or $EDITOR"""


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
        ("n", "new_run", "New"),
        ("m", "act('merge')", "Merge"),
        ("v", "act('revise')", "Revise"),
        ("c", "act('comment')", "Comment"),
        Binding("question_mark", "keys", "Keys"),
        Binding("a", "act('approve')", show=False),
        Binding("r", "act('reject')", show=False),
        Binding("w", "act('answer')", show=False),
        Binding("u", "act('update')", show=False),
        Binding("R", "act('retry')", show=False),
        Binding("p", "act('pause_or_resume')", show=False),
        Binding("X", "act('cancel')", show=False),
        Binding("T", "act('take_over')", show=False),
        Binding("E", "act('edit')", show=False),
    ]

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context)
        self._view = "evidence"
        self._output = _Output()

    async def rows(self) -> Mapping[str, str]:
        runs = (await self.connection.call(ListRuns(cwd=self.context.scope, limit=_MAX_RUNS))).runs
        return {
            run.id: self.make_row(run.id, format_state(run), run.project, run.title or run.task)
            for run in runs
        }

    def make_row(self, run_id: str, state: str, project: str, task: str) -> str:
        """Make a run's row."""
        where = ""
        if not self.context.scope:
            where = styled(f"{safe(os.path.basename(project))}: ", dim=True)
        return f"{run_id}  {state}{' ' * (23 - len(click.unstyle(state)))}  {where}{first_line(task, 200)}"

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
    async def action_act(self, verb: str) -> None:
        """Carry out the method of `RunActions` that has this name, on the highlighted run."""
        run_id = self.run_id
        if run_id:
            with self._telling_errors():
                run = await self.connection.call(ShowRun(run=run_id))
                self._tell(await getattr(self._actions, verb)(run))

    @work
    async def action_new_run(self) -> None:
        with self._telling_errors():
            self._tell(await self._actions.start())

    def action_keys(self) -> None:
        self.app.push_screen(ConfirmDialog("Keys", _KEYS, "Close"))

    @property
    def run_id(self) -> str | None:
        return self.key

    @property
    def _actions(self) -> RunActions:
        return RunActions(self.app, self.context)

    def _tell(self, outcome: str | None) -> None:
        if outcome:
            self.notify(safe(outcome), markup=False)

    @contextmanager
    def _telling_errors(self) -> Iterator[None]:
        try:
            yield
        except HarnessError as error:
            self.notify(safe(f"{error.message}\n{error.hint}"), severity="error", markup=False, timeout=15)


class InboxPanel(RunsPanel):
    """The tab that lists only the runs that wait for a person."""

    TITLE = "Inbox"
    EMPTY = "Nothing waits for you here. Press 2 for the runs, or n for a new one. `hctl top --all` has every project."
    BINDINGS = [Binding("x", "act('dismiss')", show=False)]

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context)
        self._news = ""

    @property
    def run_id(self) -> str | None:
        return None if self.key == _NEWS else self.key

    async def rows(self) -> Mapping[str, str]:
        inbox = await self.connection.call(ReadInbox(cwd=self.context.scope))
        rows = {
            item.run: self.make_row(item.run, format_item_state(item), item.project, item.title or item.task)
            for item in inbox.items
        }
        self._news = describe_news(inbox)
        if self._news:
            rows[_NEWS] = styled(f"{inbox.landed_count:,} landed; cost {describe_cost(inbox.cost)}", dim=True)
        return rows

    async def show(self, key: str) -> None:
        if key == _NEWS:
            self.set_page(self._news, "What has happened")
        else:
            await super().show(key)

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
