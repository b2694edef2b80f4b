"""The tabs about runs: what waits for a person, all runs, and their specs."""

import os
from collections.abc import Awaitable, Callable, Mapping

import anyio
from textual import work

from harness_client.cli.output import coloured_diff, first_line, safe, styled, visible
from harness_client.cli.run_text import describe_pending, describe_run, state_of
from harness_client.cli.show import describe_timeline
from harness_client.cli.spec import describe_spec
from harness_client.cli.workflow import describe_workflow
from harness_client.cli.workflow_text import describe_question
from harness_client.tui.dialogs import Confirmation, Prompt
from harness_client.tui.panel import Panel, Setting
from harness_protocol.decisions import AnswerRun, ApproveRun, DismissRun, ReadInbox, RejectRun
from harness_protocol.errors import HarnessError
from harness_protocol.runs import DiffRun, ListRuns, ReadLogs, Run, ShowRun
from harness_protocol.specs import ListWorkflows, ShowArtifact, ShowSpecStatus, ShowWorkflow
from harness_protocol.timeline import ShowTimeline

_MAX_RUNS = 50
_OUTPUT_CHARS = 30_000
_REDRAW_S = 0.1
_NO_RUNS = 'There are no runs yet. Start one in a shell: hctl run --detach "TASK"'


class Runs(Panel):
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

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._view = "evidence"
        self._output: tuple[str, str, str, str] = ("", "", "", "")

    async def rows(self) -> Mapping[str, str]:
        runs = (await self.link.call(ListRuns(cwd=self.setting.scope, limit=_MAX_RUNS))).runs
        return {run.id: self.line(run.id, state_of(run), run.state, run.project, run.task) for run in runs}

    def line(self, run_id: str, state: str, plain: str, project: str, task: str) -> str:
        where = "" if self.setting.scope else styled(f"{safe(os.path.basename(project))}: ", dim=True)
        return f"{run_id}  {state}{' ' * (23 - len(plain))}  {where}{first_line(task, 200)}"

    def nudge(self) -> None:
        # Following output never finishes by itself.
        self.stir() if self._view == "output" else super().nudge()

    def action_view(self, view: str) -> None:
        self._view = view
        self.rewind()
        self.stir(rows=False)

    def rewind(self) -> None:
        self.page.anchor(self._view == "output")
        if not self.page.is_anchored:
            super().rewind()

    async def show(self, key: str) -> None:
        title = f"{self._view.capitalize()} of {key}"
        if self._view == "output":
            await self._follow(key, title)
        elif self._view == "timeline":
            self.put(describe_timeline(await self.link.call(ShowTimeline(run=key))), title)
        elif self._view == "diff":
            found = await self.link.call(DiffRun(run=key))
            too_large = f"The patch is over 2 MiB. See its files with `hctl diff {key} --stat`."
            nothing = "It has changed nothing." if found.patch is not None else too_large
            self.put(coloured_diff(found.patch) if found.patch else nothing, title)
        else:
            self.put(self.evidence(await self.link.call(ShowRun(run=key))), title)

    def evidence(self, run: Run) -> str:
        return describe_run(run)

    async def _follow(self, key: str, title: str) -> None:
        """From where it left off, if it is the same run."""
        if self._output[0] != key:
            self._output = (key, "", "", "")
        arrived = anyio.Event()

        def draw() -> None:
            self.put(self._output[3] or "It has no output yet.", title)

        async def keep_drawing() -> None:
            nonlocal arrived
            while True:
                arrived = anyio.Event()
                draw()
                await arrived.wait()
                await anyio.sleep(_REDRAW_S)

        async with self.link.client.stream(ReadLogs(run=key, follow=True, after=self._output[1])) as pieces:
            drawing = self.run_worker(keep_drawing())
            try:
                async for piece in pieces:
                    _, _, log, text = self._output
                    heading = (
                        ""
                        if piece.log == log
                        else "\n" * bool(text) + styled(f"==> {piece.log} <==", bold=True) + "\n"
                    )
                    self._output = (
                        key,
                        piece.cursor,
                        piece.log,
                        (text + heading + safe(piece.text))[-_OUTPUT_CHARS:],
                    )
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
        try:
            if self.key and (said := await steps[verb](await self.link.call(ShowRun(run=self.key)))):
                self.notify(safe(said), markup=False)
        except HarnessError as error:
            self.notify(safe(f"{error.message}\n{error.hint}"), severity="error", markup=False, timeout=15)

    async def _approve(self, run: Run) -> str | None:
        """By the id of what was shown, so that nothing which has changed since is approved."""
        if (approval := next((each for each in run.approvals if each.status == "pending"), None)) is None:
            return f"Run {run.id} has nothing to approve. {run.hint or ''}"
        parts = [f"Run {run.id}: {first_line(run.task, 100)}", describe_pending(approval)]
        parts += [f"Note: {safe(caveat)}" for caveat in run.caveats if approval.findings]
        if approval.kind == "publication":
            parts.append(
                visible((await self.link.call(ShowArtifact(run=run.id, name="pull-request"))).artifact.text)
            )
        elif approval.kind == "gate":
            for name in next((phase.outputs for phase in run.phases if phase.status == "gated"), []):
                if any(head.name == name for head in run.artifacts):
                    saved = (await self.link.call(ShowArtifact(run=run.id, name=name))).artifact
                    parts.append(f"{styled(name, bold=True)}\n{visible(saved.text)}")
        if not await self.app.push_screen_wait(Confirmation("Approve?", "\n\n".join(parts))):
            return None
        await self.link.call(ApproveRun(run=run.id, id=approval.id, env=self.setting.env))
        return f"Approved. Run {run.id} goes on."

    async def _reject(self, run: Run) -> str | None:
        approval = next((each for each in run.approvals if each.status == "pending"), None)
        what = describe_pending(approval) if approval else f"The work of run {run.id} goes back to its agent."
        if (reason := await self.app.push_screen_wait(Prompt("Reject?", what, "Tell the agent why"))) is None:
            return None
        await self.link.call(
            RejectRun(run=run.id, id=approval.id if approval else None, reason=reason, env=self.setting.env)
        )
        return f"Rejected. Run {run.id} goes on."

    async def _answer(self, run: Run) -> str | None:
        for question in run.questions:
            prompt = Prompt(f"Run {run.id} asks", describe_question(question), "A number, or your own words")
            if not (said := await self.app.push_screen_wait(prompt)):
                return None
            await self.link.call(AnswerRun(run=run.id, answers={question.id: said}))
        return f"Answered. Run {run.id} goes on." if run.questions else f"Run {run.id} has no question."


class Inbox(Runs):
    TITLE = "Inbox"
    EMPTY = "Nothing waits for you here. Press 2 to see the runs. `hctl top --all` covers every project."
    BINDINGS = [("x", "dismiss_run", "Dismiss")]

    @work
    async def action_dismiss_run(self) -> None:
        try:
            if self.key:
                await self.link.call(DismissRun(run=self.key))
        except HarnessError as error:
            self.notify(safe(f"{error.message}\n{error.hint}"), severity="error", markup=False, timeout=15)

    async def rows(self) -> Mapping[str, str]:
        items = (await self.link.call(ReadInbox(cwd=self.setting.scope))).items
        colours = {"READY_FOR_QA": "green", "BLOCKED": "red", "FAILED": "red"}
        return {
            item.run: self.line(
                item.run,
                styled(item.state, colours.get(item.state, "yellow"), bold=True),
                item.state,
                item.project,
                item.task,
            )
            for item in items
        }

    def evidence(self, run: Run) -> str:
        """What is asked comes first, so that it shows on a small screen."""
        pending = [each for each in run.approvals if each.status == "pending"]
        keys = (
            "w to answer" if run.questions else "a to approve, r to reject, d for the diff" if pending else ""
        )
        lead = [
            "\n".join(
                filter(
                    None,
                    [
                        safe(run.reason or ""),
                        styled(f"Press {keys}." if keys else safe(run.hint or ""), "cyan"),
                    ],
                )
            ),
            *map(describe_question, run.questions),
            *map(describe_pending, pending),
        ]
        run.questions, run.reason, run.approvals = (
            [],
            None,
            [each for each in run.approvals if each not in pending],
        )
        return "\n\n".join([*lead, describe_run(run, with_next_step=False)])


class Specs(Panel):
    TITLE = "Specs"
    EMPTY = _NO_RUNS

    async def rows(self) -> Mapping[str, str]:
        runs = (await self.link.call(ListRuns(cwd=self.setting.scope, limit=_MAX_RUNS))).runs
        workflows = (await self.link.call(ListWorkflows(cwd=self.setting.cwd))).workflows
        return {
            f"run {run.id}": f"{run.id}  {safe(run.workflow)} at {safe(run.phase or 'its start')}: "
            + first_line(run.task, 200)
            for run in runs
            if run.workflow != "quick"
        } | {
            f"workflow {each.name}": f"{styled('workflow', dim=True)}  {safe(each.name)}: "
            + first_line(each.problem or each.description, 200)
            for each in workflows
        }

    async def show(self, key: str) -> None:
        kind, _, name = key.partition(" ")
        if kind == "run":
            self.put(describe_spec(await self.link.call(ShowSpecStatus(run=name))), f"Progress of {name}")
        else:
            self.put(
                describe_workflow(await self.link.call(ShowWorkflow(cwd=self.setting.cwd, name=name))),
                "Route",
            )
