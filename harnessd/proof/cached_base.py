"""Makes sure that a base's cached outcome neither accuses a change nor excuses it.

The machine may have changed since the cache was filled, and with it which tests are skipped. So the test files in doubt
are run on the base again. Only if they disagree with the cache is their whole check run there.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from anyio import to_thread

from harnessd.execution.junit import TestResult
from harnessd.execution.verdicts import CheckOutcome
from harnessd.proof.baseline import Baseline
from harnessd.proof.changed_files import ChangedFiles
from harnessd.proof.partial_runs import PartialRuns
from harnessd.proof.passed_work import PassedWork
from harnessd.proof.signs.work import Work
from harnessd.proof.tampering import reported_tests
from harnessd.proof.tampering.appended_tests import keeping_old_tests
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.workspaces import Workspaces


async def confirm_cached_base(
    workspaces: Workspaces,
    spec: WorkspaceSpec,
    baseline: Baseline,
    work: PassedWork,
    files: ChangedFiles,
    code: Work,
) -> None:
    cached = {name: each for name, each in baseline.known(spec).items() if baseline.is_from_cache(spec, name)}
    doubts = await to_thread.run_sync(_files_in_doubt, cached, work, files, code)
    confirmed = set()
    tests = {name: cached[name].tests for name, doubted in doubts.items() if None not in doubted}
    if tests:
        runs = PartialRuns(workspaces, spec, files, work.saved.commit, work.must_pass)
        wanted = {file for name in tests for file in doubts[name]}
        again = await runs.run(baseline.base.commit, {}, tests, wanted, "base-again-")
        for name in tests.keys() & again.outcomes.keys():
            if await to_thread.run_sync(_agree, tests[name], again.outcomes[name].tests, doubts[name]):
                confirmed.add(name)
    await baseline.obtain(spec, doubts.keys() - confirmed, fresh=True)


def _files_in_doubt(
    on_base: Mapping[str, CheckOutcome], work: PassedWork, files: ChangedFiles, code: Work
) -> dict[str, set[str | None]]:
    """Name by check the files that seem to have lost a test, or that skip one and were edited. None is any file."""
    edited = {change.path for change in files.tests if change.old} - keeping_old_tests(code)
    doubts = {}
    for name in on_base.keys() & work.outcomes.keys():
        before = on_base[name].tests
        now = work.outcomes[name].tests
        doubted: set[str | None] = set()
        doubted.update(test.file for test in now if not test.has_run and test.file in edited)
        if reported_tests.weakened(before, now):
            counts_before, counts_now = _counts(before), _counts(now)
            differences = (counts_before - counts_now) | (counts_now - counts_before)
            doubted |= {file for file, _, _ in differences} & {test.file for test in before} or {None}
        if doubted:
            doubts[name] = doubted
    return doubts


def _agree(cached: Sequence[TestResult], fresh: Sequence[TestResult], files: Collection[str | None]) -> bool:
    cached, fresh = ([test for test in tests if test.file in files] for tests in (cached, fresh))
    return _counts(cached) == _counts(fresh)


def _counts(tests: Sequence[TestResult]) -> Counter[tuple[str | None, str, str]]:
    """Count the cases of each function by how they fared. Their ids may differ from run to run."""
    return Counter((test.file, reported_tests.function_of(test), test.status) for test in tests)
