"""Runs one check in a workspace, and describes what came of it. `verdicts.judge` then says whether that is a pass."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harnessd.config import shell_steps, values
from harnessd.config.project import Check
from harnessd.config.shell_steps import Step
from harnessd.execution import (
    check_scripts,
    editable_installs,
    excerpts,
    exit_statuses,
    logs,
    old_problems,
    summaries,
    symptoms,
)
from harnessd.execution.children import CANNOT_EXECUTE
from harnessd.execution.junit import BadReport, TestResult
from harnessd.execution.locations import Locator
from harnessd.execution.reports import Reports
from harnessd.execution.runners.gathering import Gathering
from harnessd.execution.runners.watching import Watch, read_sightings, with_watchers
from harnessd.execution.sandbox import refusals
from harnessd.execution.sandbox.policy import Access
from harnessd.execution.sandbox.refusals import SandboxRefused
from harnessd.execution.verdicts import CheckOutcome, is_listed, judge, says_only_that_tests_failed
from harnessd.git.repository import listed
from harnessd.work import load
from harnessd.workspace.workspace import QUOTED_OUTPUT_CHARS, FinishedCommand, Workspace

# Without these, one broken import, or a project's `addopts = "-x"`, hides every later result.
_PYTEST_OPTIONS = "--continue-on-collection-errors --maxfail=0"
_MAX_DIAGNOSED_FAILURES = 200


async def run_check(
    workspace: Workspace, name: str, check: Check, must_pass: Sequence[str] = (), watch: Watch | None = None
) -> CheckOutcome:
    """Run a check with its retries, and return the outcome of the first try that passes, or else of the last.

    One that has `files` gets a checkout of its own, unless the workspace is the user's.
    """
    if not check.files or not workspace.apart:
        return await _run_with_retries(workspace, name, check, must_pass, watch)
    async with workspace.apart(check) as (own, missing):
        if missing:
            why = f"`files` names {listed(missing)}, and your checkout has no such untracked file."
            return await _refuse(workspace, _log_name(name, check), why, "Put it there, or correct `files`.")
        return await _run_with_retries(own, name, check, must_pass, watch)


async def _run_with_retries(
    workspace: Workspace, name: str, check: Check, must_pass: Sequence[str], watch: Watch | None
) -> CheckOutcome:
    failed_earlier: list[str] = []
    for tries in range(1, check.retries + 2):
        outcome = await _try_once(workspace, name, check, watch)
        outcome.tries = tries
        outcome.failed_earlier = failed_earlier
        if tries > check.retries or not outcome.could_start:
            break
        verdict = await to_thread.run_sync(judge, name, check, outcome, must_pass)
        if verdict.status == "passed":
            break
        failed_earlier = failed_earlier + verdict.failures
    return outcome


async def cannot_start(workspace: Workspace, name: str, check: Check, outcome: CheckOutcome) -> HarnessError:
    """Make the error for a check that could not start. Agents read errors too, so a hidden one's goes to a log."""
    error = _describe_obstacle(name, check, outcome)
    if not check.hidden:
        return error
    async with workspace.open_log(_log_name(f"{name}-obstacle", check)) as log:
        log.line(f"{error.message}\n{error.hint}")
    fix = "`hctl logs` tells a person why." if workspace.owner else f"See why in {log.path}."
    return HarnessError(ErrorCode.BLOCKED, f"The hidden check `{name}` cannot be started.", fix)


def _log_name(name: str, check: Check) -> str:
    return f"check-{name}{logs.HIDDEN}" if check.hidden else f"check-{name}"


def _describe_obstacle(name: str, check: Check, outcome: CheckOutcome) -> HarnessError:
    excerpt = excerpts.from_output(outcome.output_excerpt, QUOTED_OUTPUT_CHARS)
    if outcome.refusals:
        return SandboxRefused(
            f"The check `{name}` (`{check.shell_line}`) failed.\n{excerpt}".strip(), outcome.refusals
        )
    trouble = "cannot work as it is set up" if outcome.fix else "cannot be started"
    return HarnessError(
        ErrorCode.BLOCKED,
        f"The check `{name}` (`{check.shell_line}`) {trouble}.\n{excerpt}".strip(),
        outcome.fix or "Install what it needs, or correct `run` or `setup` in harness.toml.",
    )


async def _try_once(workspace: Workspace, name: str, check: Check, watch: Watch | None) -> CheckOutcome:
    if workspace.restore:
        await to_thread.run_sync(workspace.restore)
    steps = await to_thread.run_sync(check_scripts.steps_behind, check, workspace.path)
    endless = await to_thread.run_sync(check_scripts.endless_step, steps)
    if endless:
        why = f"`{endless}` waits for files to change, and never ends."
        return await _refuse(workspace, _log_name(name, check), why, symptoms.RUN_ONCE)
    importing = await to_thread.run_sync(
        editable_installs.step_importing_users_code, steps, workspace.env, workspace.path, check.cwd
    )
    if importing:
        why = f"`{importing}` would import your own checkout's code, which is installed as editable."
        return await _refuse(workspace, _log_name(name, check), why, editable_installs.KEEP_PYTHONPATH)

    if check.has_reports:
        options = f"{workspace.env.get('PYTEST_ADDOPTS', '')} {_PYTEST_OPTIONS}"
        workspace = workspace.with_variables(PYTEST_ADDOPTS=options.strip())
    async with AsyncExitStack() as stack:
        report_folder = await stack.enter_async_context(workspace.scratch_folder())
        source: Reports | Gathering
        if check.has_reports:
            source = await to_thread.run_sync(_expect_reports, check, workspace.path, report_folder)
            on_output = None
        else:
            source = await to_thread.run_sync(Gathering, check, steps, workspace.path, report_folder)
            on_output = source.keep_output
        command = source.command
        watch_folder = None
        if watch:
            watch_folder = await stack.enter_async_context(workspace.scratch_folder())
            workspace = workspace.with_access(Access(writable=[watch_folder]))
            command = await to_thread.run_sync(with_watchers, command, watch, workspace.path, watch_folder)
        access = Access(
            check.network,
            check.pass_env,
            writable=[report_folder],
            hosts=check.hosts or (),
            program=values.argv(check.run)[0],
        )
        cpu_before = await to_thread.run_sync(load.cpu_times)
        finished = await workspace.run_logged(
            _log_name(name, check),
            command,
            check.timeout,
            workspace.path / check.cwd,
            access,
            on_output,
        )
        machine_load = await to_thread.run_sync(load.load_since, cpu_before)
        outcome = await to_thread.run_sync(_describe, workspace, check, steps, finished, source)
        outcome.load = machine_load
        if watch_folder:
            outcome.sightings = await to_thread.run_sync(read_sightings, watch_folder)
        return outcome


def _expect_reports(check: Check, checkout: Path, report_folder: Path) -> Reports:
    reports = Reports(check, checkout, report_folder)
    if check.reports:
        reports.discard_old()
    return reports


async def _refuse(workspace: Workspace, log_name: str, why: str, fix: str) -> CheckOutcome:
    """Give the outcome of a check that is not run at all, and say why in its log."""
    async with workspace.open_log(log_name) as log:
        log.line(why)
    return CheckOutcome(
        status=CANNOT_EXECUTE,
        ending="was not run",
        duration_s=0.0,
        log=str(log.path),
        output_excerpt=redact(why),
        could_start=False,
        fix=fix,
    )


def _describe(
    workspace: Workspace,
    check: Check,
    steps: list[Step],
    finished: FinishedCommand,
    source: Reports | Gathering,
) -> CheckOutcome:
    """Read a finished check's output and reports. Does blocking I/O."""
    outcome = CheckOutcome(
        status=finished.status,
        ending=finished.ending,
        duration_s=finished.duration_s,
        log=str(finished.log),
        output_excerpt=excerpts.from_output(finished.output),
        runners=exit_statuses.runners_in(" ".join(step.text for step in steps)),
        other_fault=symptoms.fault_besides_tests(finished.status, finished.output),
        runtime=finished.report.runtime,
        cpu_s=finished.report.meter.cpu_s,
        peak_memory_bytes=finished.report.meter.peak_memory_bytes,
    )
    if isinstance(source, Reports):
        _read_reports(source, outcome)
    elif finished.status is not None:
        _read_gathered(source, finished.status, outcome)
    outcome.tests = [_with_clean_detail(workspace, test) for test in outcome.tests]
    if outcome.tests and check.has_reports:
        outcome.ran_no_test = all(test.status == "skipped" for test in outcome.tests)
    elif finished.status == 0:
        outcome.ran_no_test = summaries.says_none_ran(finished.output)
    _note_obstacles(workspace.path, check, steps, finished, outcome)
    _note_refusals(check, finished, outcome)
    locator = Locator(workspace.path, workspace.path / check.cwd)
    outcome.test_locations = locator.in_tests(outcome.tests)
    if finished.status != 0:
        outcome.output_locations = locator.in_output(finished.output)
    if finished.status != 0 and check.only_new_problems:
        outcome.mentions = old_problems.count_mentions(
            finished.output, workspace.path, workspace.path / check.cwd
        )
    return outcome


def _read_reports(reports: Reports, outcome: CheckOutcome) -> None:
    try:
        outcome.tests = reports.read()
    except BadReport as error:
        outcome.report_problem = str(error)
    if reports.is_mochas():
        outcome.runners.append("mocha")


def _read_gathered(gathering: Gathering, status: int, outcome: CheckOutcome) -> None:
    results = gathering.read(status)
    outcome.tests = results.tests
    outcome.runners += exit_statuses.runners_in(" ".join(results.runners))
    if results.is_cut_short and any(test.has_failed for test in results.tests):
        outcome.other_fault = symptoms.STOPPED_EARLY
    elif results.is_cut_short:
        # Its output tells more of a crash than a list of the tests that came before it.
        outcome.tests = []


def _with_clean_detail(workspace: Workspace, test: TestResult) -> TestResult:
    if not test.detail:
        return test
    return test._replace(detail=redact(workspace.with_relative_paths(test.detail)))


def _note_obstacles(
    checkout: Path, check: Check, steps: list[Step], finished: FinishedCommand, outcome: CheckOutcome
) -> None:
    """Mark an outcome as one that could not start, if the way that the check is set up keeps it from passing."""
    if not outcome.tests or finished.status is None:
        outcome.fix = symptoms.fix_for_setting(finished.status, finished.output, checkout)
    failed = [test for test in outcome.tests if test.has_failed]
    if finished.status and failed and all(is_listed(test, check, check.known_failures) for test in failed):
        hidden = shell_steps.step_hidden_by_tests(steps)
        if hidden:
            outcome.output_excerpt += redact(
                f"\nIt has `{hidden}` after its tests, where `known_failures` would hide a failure."
            )
            outcome.fix = shell_steps.SPLIT_THE_CHECK
    if outcome.fix:
        outcome.could_start = False
    elif symptoms.could_not_start(finished.status, finished.output):
        # mocha exits with 127 for that many failures, as a shell does for a missing program.
        outcome.could_start = says_only_that_tests_failed(check, outcome)


def _note_refusals(check: Check, finished: FinishedCommand, outcome: CheckOutcome) -> None:
    """Mark an outcome as one that could not start, if the sandbox explains all that is wrong with it."""
    if finished.report.excess:
        ending, outcome.fix = finished.report.excess
        outcome.output_excerpt += f"\nIt {ending}."
        outcome.could_start = False
        return
    failed = [test for test in outcome.tests if test.has_failed]
    counted = [test for test in failed if not is_listed(test, check, check.known_failures)]
    if counted:
        texts = list(dict.fromkeys(test.detail or finished.output for test in counted))
    elif finished.status != 0 and not failed:
        texts = [finished.output]
    else:
        return
    found = []
    for text in texts[:_MAX_DIAGNOSED_FAILURES]:
        behind = finished.report.refusals_behind(text)
        if not behind:
            # The code has a fault of its own, which its agent can fix first.
            return
        found += behind
    outcome.refusals = list(dict.fromkeys(found))[: refusals.MAX_REFUSALS]
    outcome.fix = refusals.describe_fix(outcome.refusals)
    outcome.could_start = False
