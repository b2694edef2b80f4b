"""Runs a check, or a project's setup or teardown, in a checkout."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import RuntimeUsed
from harness_protocol.redaction import redact
from harnessd.clock import Clock
from harnessd.config import shell_steps, values
from harnessd.config.project import Check
from harnessd.config.shell_steps import Step
from harnessd.execution import check_scripts, editable_installs, excerpts, exit_statuses, summaries, symptoms
from harnessd.execution.children import SHELL_CANNOT_START, Launch, Meter, Unstartable, describe_exit
from harnessd.execution.junit import BadReport
from harnessd.execution.locations import Locator
from harnessd.execution.logs import Log
from harnessd.execution.reports import Reports
from harnessd.execution.verdicts import Outcome, is_listed, judge, says_only_that_tests_failed
from harnessd.execution.views import Access
from harnessd.workspace.workspace import Cell

_LAST_WORDS_CHARS = 1200
_WITH_NETWORK = Access(has_network=True)
_FIX_SETUP = (
    "Fix what it needs, or `setup` in harness.toml. If the run's own change broke it, use `hctl revise`."
)


@dataclass(frozen=True)
class _Finished:
    """`status` is None if the command was stopped at its timeout."""

    status: int | None
    duration_s: float
    log: Path
    output: str
    runtime: RuntimeUsed
    meter: Meter

    @property
    def ending(self) -> str:
        return (
            f"timed out after {self.duration_s:.0f} s" if self.status is None else describe_exit(self.status)
        )


@dataclass(frozen=True)
class Bench:
    """A checkout, and what it takes to run commands in it. `restore` undoes changes to its tracked files."""

    cell: Cell
    clock: Clock
    env: Mapping[str, str]
    open_log: Callable[[str], Log]
    restore: Callable[[], object] | None = None

    @property
    def checkout(self) -> Path:
        return self.cell.checkout

    async def set_up(self, setup: values.Command, timeout: values.Duration) -> None:
        """Raises BLOCKED on any failure: nothing can be learned about code in a broken environment."""
        finished = await self._run("setup", setup, timeout, self.checkout, _WITH_NETWORK)
        if problem := _problem("setup", setup, finished):
            fix = symptoms.fix_for_setting(finished.status, finished.output, self.checkout) or _FIX_SETUP
            raise HarnessError(ErrorCode.BLOCKED, problem, fix)

    async def attempt(self, name: str, command: values.Command, timeout: values.Duration) -> str | None:
        """What went wrong, if anything did. It has the network, as setup has."""
        return _problem(name, command, await self._run(name, command, timeout, self.checkout, _WITH_NETWORK))

    async def check(self, name: str, check: Check, must_pass: Sequence[str] = ()) -> Outcome:
        """The outcome of the first try that passes, or else of the last."""
        failed_earlier: list[str] = []
        for tries in range(1, check.retries + 2):
            outcome = await self._try(name, check)
            outcome.tries, outcome.failed_earlier = tries, failed_earlier
            if tries > check.retries or not outcome.could_start:
                break
            verdict = await to_thread.run_sync(judge, name, check, outcome, must_pass)
            if verdict.status == "passed":
                break
            failed_earlier = failed_earlier + verdict.failures
        return outcome

    async def _try(self, name: str, check: Check) -> Outcome:
        bench = self
        if check.has_reports:
            # Otherwise one broken import, or a project's `addopts = "-x"`, hides every later result.
            options = (
                f"{self.env.get('PYTEST_ADDOPTS', '')} --continue-on-collection-errors --maxfail=0".strip()
            )
            bench = replace(self, env={**self.env, "PYTEST_ADDOPTS": options})
        if self.restore:
            await to_thread.run_sync(self.restore)
        steps = await to_thread.run_sync(check_scripts.steps_behind, check, self.checkout)
        if endless := await to_thread.run_sync(check_scripts.endless_step, steps):
            return self._not_run(
                name, f"`{endless}` waits for files to change, and never ends.", symptoms.RUN_ONCE
            )
        if astray := await to_thread.run_sync(
            editable_installs.step_importing_users_code, steps, self.env, self.checkout, check.cwd
        ):
            why = f"`{astray}` would import your own checkout's code, which is installed as editable."
            return self._not_run(name, why, editable_installs.KEEP_PYTHONPATH)
        with await to_thread.run_sync(self.cell.runtime.scratch_folder, self.cell.private_home) as folder:
            reports = Reports(check, self.checkout, Path(folder))
            if check.reports:
                await to_thread.run_sync(reports.discard_old)
            access = Access(check.network, check.pass_env, writable=[Path(folder)])
            finished = await bench._run(
                f"check-{name}", reports.command, check.timeout, self.checkout / check.cwd, access
            )
            return await to_thread.run_sync(
                self._outcome, check, steps, finished, reports if check.has_reports else None
            )

    def _not_run(self, name: str, why: str, fix: str) -> Outcome:
        with self.open_log(f"check-{name}") as log:
            log.line(why)
        return Outcome(
            status=SHELL_CANNOT_START[0],
            ending="was not run",
            duration_s=0.0,
            log=str(log.path),
            output_excerpt=redact(why),
            could_start=False,
            fix=fix,
        )

    async def _run(
        self, log_name: str, command: values.Command, timeout: values.Duration, cwd: Path, access: Access
    ) -> _Finished:
        status, meter = None, Meter()
        started_at = self.clock.awake()
        with self.open_log(log_name) as log, self.clock.limit(values.seconds(timeout)):
            try:
                if not await anyio.Path(cwd).is_dir():
                    raise Unstartable(f"There is no folder {cwd} to run it in.")
                launch = Launch(values.argv(command), cwd, {**self.env, "PWD": str(cwd)})
                status = await self.cell.run(log_name, launch, access, log.write, meter=meter)
            except Unstartable as error:
                log.line(str(error))
                status = SHELL_CANNOT_START[-1]
        output = await anyio.Path(log.path).read_bytes()
        duration_s = round(self.clock.awake() - started_at, 3)
        text = self._portable(output.decode(errors="replace"))
        return _Finished(status, duration_s, log.path, text, self.cell.used(access), meter)

    def _portable(self, text: str) -> str:
        """The agent works in another folder, where only relative paths make sense."""
        return text.replace(f"file://{self.checkout}/", "").replace(f"{self.checkout}/", "")

    def _outcome(
        self, check: Check, steps: list[Step], finished: _Finished, reports: Reports | None
    ) -> Outcome:
        outcome = Outcome(
            status=finished.status,
            ending=finished.ending,
            duration_s=finished.duration_s,
            log=str(finished.log),
            output_excerpt=excerpts.from_output(finished.output),
            runners=exit_statuses.runners_in(" ".join(step.text for step in steps)),
            other_fault=symptoms.fault_besides_tests(finished.status, finished.output),
            runtime=finished.runtime,
            cpu_s=finished.meter.cpu_s,
            peak_memory_bytes=finished.meter.peak_memory_bytes,
        )
        try:
            outcome.tests = [
                test._replace(detail=redact(self._portable(test.detail))) if test.detail else test
                for test in (reports.read() if reports else [])
            ]
        except BadReport as error:
            outcome.report_problem = str(error)
        if reports and reports.is_mochas():
            outcome.runners.append("mocha")
        if outcome.tests:
            outcome.ran_no_test = all(test.status == "skipped" for test in outcome.tests)
        elif finished.status == 0:
            outcome.ran_no_test = summaries.says_none_ran(finished.output)
        self._note_obstacles(check, steps, finished, outcome)
        locator = Locator(self.checkout, self.checkout / check.cwd)
        outcome.test_locations = locator.in_tests(outcome.tests)
        if finished.status != 0:
            outcome.output_locations = locator.in_output(finished.output)
        return outcome

    def _note_obstacles(self, check: Check, steps: list[Step], finished: _Finished, outcome: Outcome) -> None:
        """Mark an outcome as one that could not start, if it is the setting that keeps the check from passing."""
        if not outcome.tests or finished.status is None:
            outcome.fix = symptoms.fix_for_setting(finished.status, finished.output, self.checkout)
        failed = [test for test in outcome.tests if test.has_failed]
        are_all_known = bool(failed) and all(is_listed(test, check, check.known_failures) for test in failed)
        if finished.status and are_all_known and (hidden := shell_steps.step_hidden_by_tests(steps)):
            outcome.output_excerpt += redact(
                f"\nIt has `{hidden}` after its tests, where `known_failures` would hide a failure."
            )
            outcome.fix = shell_steps.SPLIT_THE_CHECK
        # mocha exits with 127 for that many failures, as a shell does for a missing program.
        is_missing = symptoms.could_not_start(finished.status, finished.output)
        outcome.could_start = not outcome.fix and (
            not is_missing or says_only_that_tests_failed(check, outcome)
        )


def _problem(name: str, command: values.Command, finished: _Finished) -> str | None:
    if finished.status == 0:
        return None
    last_words = excerpts.from_output(finished.output, _LAST_WORDS_CHARS)
    return f"{name.capitalize()} (`{values.as_text(command)}`) {finished.ending}.\n{last_words}".strip()


def cannot_start(name: str, check: Check, outcome: Outcome) -> HarnessError:
    last_words = excerpts.from_output(outcome.output_excerpt, _LAST_WORDS_CHARS)
    trouble = "cannot work as it is set up" if outcome.fix else "cannot be started"
    return HarnessError(
        ErrorCode.BLOCKED,
        f"The check `{name}` (`{check.shell_line}`) {trouble}.\n{last_words}".strip(),
        outcome.fix or "Install what it needs, or correct `run` or `setup` in harness.toml.",
    )
