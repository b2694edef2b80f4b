"""In a repair, runs the test files that failed last time before the whole suite, to learn early that they still do.

A test can fail by itself and pass among the others. So this never ends a run, and never decides twice in a row.
It has a checkout of its own, since what it left behind could help the whole suite to pass.
"""

from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from anyio import to_thread
from msgspec import structs

from harness_protocol.projects import Evidence
from harnessd.execution import verdicts
from harnessd.execution.junit import TestResult
from harnessd.git.repository import Change, Saved
from harnessd.proof.changed_files import ChangedFiles
from harnessd.proof.partial_runs import PartialRuns
from harnessd.runs.phases.commit_checks import Recorder
from harnessd.runs.phases.context import PhaseContext
from harnessd.runs.state import evidence
from harnessd.workspace.suite import SuiteResults

# A further checkout is not worth it for a quicker check, or for a larger share of a check's tests.
MIN_CHECK_S = 5.0
_MAX_SHARE = 0.5
_ONLY_SOME = ", in the files that failed before"


async def last_failures(context: PhaseContext, selected: Collection[str]) -> list[Evidence]:
    """List the failures of the run's last verdict, among the checks that apply now."""
    last = context.snapshot.last_verdict
    if not last:
        return []
    recorded = await context.store.read(lambda db: evidence.list_recorded(db, context.snapshot.run.id))
    latest = evidence.latest_for_tree(context.snapshot, recorded, last.tree)
    return [result for result in latest if result.status == "failed" and result.check in selected]


async def fails_again(
    context: PhaseContext,
    work: Saved,
    changes: Sequence[Change],
    failures: Sequence[Evidence],
    selected: Collection[str],
    recorder: Recorder,
) -> SuiteResults | None:
    """If a test that failed still does, record that and return it. Otherwise the whole suite has to decide."""
    if not failures or not _may_fail_early(context, work, failures):
        return None
    tests, wanted = await to_thread.run_sync(_choose_tests, context, changes, failures)
    if not tests:
        return None
    await context.tell("tests.retried", "Running the tests that failed, before the others")
    spec = context.spec
    project_git = context.workspaces.project_git(spec)
    files = await to_thread.run_sync(
        ChangedFiles, project_git, context.baseline.base.commit, work.commit, spec.config, changes, ""
    )
    runs = PartialRuns(
        context.workspaces, spec, files, work.commit, context.snapshot.contract.choices.must_pass
    )
    tried = await runs.run(work.commit, {}, tests, wanted, f"{context.label}-first-")
    results = SuiteResults()
    for before in failures:
        now = tried.evidence.get(before.check)
        if now and not set(now.failures).isdisjoint(before.failures):
            results.evidence[now.check] = structs.replace(
                now, reason=f"{now.reason}{_ONLY_SOME}", command=before.command
            )
    if tried.unstartable or not results.evidence:
        return None
    reason = "it waits until the tests that failed before pass"
    for name, check in spec.config.checks.items():
        if name in selected:
            left_out = verdicts.without_running(name, check, "unverified", reason)
            await recorder.record(results.evidence.setdefault(name, left_out))
    return results


def _may_fail_early(context: PhaseContext, work: Saved, failures: Sequence[Evidence]) -> bool:
    """Return whether a failure now would be followed by a repair, and then by the whole suite."""
    snapshot = context.snapshot
    if context.step.is_recheck or snapshot.run.is_attached or snapshot.progress.is_fitting_to_update:
        return False
    if not context.phase.repair or context.phase.retries is not None:
        return False
    if any(record.tree == work.tree and record.status == "failed" for record in snapshot.history):
        return False
    if any((failure.reason or "").endswith(_ONLY_SOME) for failure in failures):
        return False
    return context.step.attempt < snapshot.budgets.last_attempt(snapshot.history)


def _choose_tests(
    context: PhaseContext, changes: Sequence[Change], failures: Sequence[Evidence]
) -> tuple[dict[str, list[TestResult]], set[str | None]]:
    """Return the known tests of each check that is worth trying first, and the files of those that failed."""
    on_base = context.baseline.known(context.spec)
    written = {change.path for change in changes if change.new}
    chosen = {}
    wanted: set[str | None] = set()
    for failure in failures:
        if failure.check not in on_base or (failure.duration_s or 0) < MIN_CHECK_S:
            continue
        tests = {test.id: test for test in on_base[failure.check].tests}
        # The id of a test that the base lacks starts with its file, as a rule.
        for test_id in failure.failures:
            file = str(
                PurePosixPath(context.spec.config.checks[failure.check].cwd, test_id.partition("::")[0])
            )
            if test_id not in tests and file in written:
                tests[test_id] = TestResult(test_id, "failed", file)
        files = {tests[test_id].file for test_id in failure.failures if test_id in tests} - {None}
        if files and sum(test.file in files for test in tests.values()) <= _MAX_SHARE * len(tests):
            chosen[failure.check] = list(tests.values())
            wanted |= files
    return chosen, wanted
