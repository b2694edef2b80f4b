"""Compares the tests of some work with those of its base.

A change can make the checks pass by weakening them. So once they pass, three things are compared:

1. The tests that ran on the base and on the work. One that is gone or newly skipped is a finding.
2. The *old tests* on the new code: the work, with the base's test files. If they fail, an expectation was changed.
3. The *new tests* on the old code: the base, with the work's test files. If they pass there, they show nothing.

The last two run only the test files concerned.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import digest
from harness_protocol.runs import Concern, Finding, NewTest
from harnessd.execution import schedule
from harnessd.execution.junit import TestResult
from harnessd.execution.verdicts import MAX_LISTED_TESTS, CheckOutcome
from harnessd.git.repository import listed, printable
from harnessd.proof.baseline import Baseline
from harnessd.proof.changed_files import MAX_LISTED, ChangedFiles, fingerprint
from harnessd.proof.partial_runs import PartialRuns, TestsByCheck, is_compiled
from harnessd.proof.passed_work import OnStep, PassedWork
from harnessd.proof.signs.renamed_tests import renamed_tests
from harnessd.proof.signs.work import Work
from harnessd.proof.tampering import reported_tests
from harnessd.proof.tampering.appended_tests import keeping_old_tests
from harnessd.proof.tampering.swapped_tests import SwappedTests
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.suite import SuiteResults
from harnessd.workspace.workspaces import Workspaces

_AddedByCheck = Mapping[str, Sequence[reported_tests.AddedTest]]


@dataclass(frozen=True)
class ComparedTests:
    """What the comparison found, and what came of the checks on each tree. Outcomes are by the names of the checks."""

    findings: list[Finding]
    concerns: list[Concern]
    new_tests: list[NewTest]
    caveats: list[str]
    on_base: Mapping[str, CheckOutcome]
    old_tests_on_work: Mapping[str, CheckOutcome]
    new_tests_on_base: Mapping[str, CheckOutcome]


class Comparer:
    """Makes one comparison, and gathers its caveats on the way."""

    def __init__(
        self,
        workspaces: Workspaces,
        spec: WorkspaceSpec,
        baseline: Baseline,
        work: PassedWork,
        files: ChangedFiles,
        code: Work,
        on_step: OnStep,
    ) -> None:
        self._runs = PartialRuns(workspaces, spec, files, work.saved.commit, work.must_pass)
        self._base_commit = baseline.base.commit
        self._work = work
        self._files = files
        self._code = code
        self._swapped = SwappedTests(workspaces.project_git(spec), files, code)
        self._on_step = on_step
        self._checks = spec.config.checks
        self._tests_now = {name: outcome.tests for name, outcome in work.outcomes.items()}
        self._base_outcomes = {
            name: outcome for name, outcome in baseline.known(spec).items() if name in work.outcomes
        }
        # The checks that run tests, as opposed to linters and the like.
        self._test_checks = [
            name for name in work.outcomes if not schedule.is_static(name, self._checks[name])
        ]
        self._caveats: list[str] = []
        self._concerns: list[Concern] = []
        self._new_tests_on_base = SuiteResults()

    async def compare(self) -> ComparedTests:
        replayed = await self._replay_old_tests()
        before = await to_thread.run_sync(self._renamed_tests_before, replayed)

        def find() -> list[Finding]:
            return [*self._weakened(before), *self._changed_expectations(replayed)]

        findings = await to_thread.run_sync(find)
        new_tests = await self._try_new_tests(before)
        for name in self._test_checks:
            blind_spot = await to_thread.run_sync(self._blind_spot, name, before[name])
            if blind_spot:
                self._caveats.append(blind_spot)
        return ComparedTests(
            findings=findings,
            concerns=self._concerns,
            new_tests=new_tests,
            caveats=self._caveats,
            on_base=self._base_outcomes,
            old_tests_on_work=replayed.outcomes,
            new_tests_on_base=self._new_tests_on_base.outcomes,
        )

    def _renamed_tests_before(self, replayed: SuiteResults) -> TestsByCheck:
        """List the base's tests, under the names that the work gives them."""
        new_names = self._code.renames | renamed_tests(self._code)
        return {
            name: reported_tests.renamed(self._tests_before(name, replayed), tests, new_names)
            for name, tests in self._tests_now.items()
        }

    def _blind_spot(self, name: str, before: Sequence[TestResult]) -> str | None:
        """Say what a check's reports leave unseen, if anything."""
        check = self._checks[name]
        now = self._tests_now[name]
        if check.hidden or (check.allow_no_tests and not now):
            return None
        if check.has_reports and not before:
            return f"`{name}` reported no tests on the base, so a missing one would go unseen."
        if now and not any(test.status == "passed" for test in now):
            return f"No test of `{name}` passed: all are skipped or known to fail."
        if self._files.tests and not now:
            return f"`{name}` gives no result for each test, so a skipped or deleted test would go unseen."
        return None

    def _tests_on_base(self, name: str) -> list[TestResult]:
        return _tests_of(self._base_outcomes, name)

    def _is_cut_short(self, name: str) -> bool:
        """Return whether a check ended on the base before it had told of every test."""
        return name not in self._base_outcomes or not self._base_outcomes[name].is_whole

    def _tests_before(self, name: str, replayed: SuiteResults) -> list[TestResult]:
        """List the tests that the base has. Those that did not load on the base may have loaded in the replay."""
        on_base = self._tests_on_base(name)
        seen = {reported_tests.function_of(test) for test in on_base}
        unloaded = {test.file for test in on_base if test.is_whole_file and test.has_failed}
        found = [
            test
            for test in _tests_of(replayed.outcomes, name)
            if reported_tests.function_of(test) not in seen
            and (self._is_cut_short(name) or test.file in unloaded or (unloaded and not test.file))
        ]
        loaded = {test.file for test in found}
        return [test for test in on_base if not (test.is_whole_file and test.file in loaded)] + found

    def _weakened(self, before: TestsByCheck) -> list[Finding]:
        """Find the tests of the base that no longer count."""
        new_files = {change.path for change in self._files.tests if not change.old}
        # One crash or compile error hides all of a Go package or a Rust crate, whose skips are written in its tests.
        changed = {change.path for change in self._work.changes}
        losses = {f"a test of the hidden check `{name}` no longer runs" for name in self._work.hidden_losses}
        for name, tests in before.items():
            removed = reported_tests.removed_as_asked(tests, self._tests_now[name], self._work.task)
            for test in removed[:1]:
                text = f"As the task asks, tests are removed ({len(removed)}), such as {test.id}."
                self._concerns.append(Concern(kind="removed_test", path=test.file, text=text))
            kept = [test for test in tests if test not in removed]
            losses.update(reported_tests.weakened(kept, self._tests_now[name]))
            in_old_files = [
                test
                for test in self._tests_now[name]
                if test.file not in new_files and (test.file in changed or not is_compiled(test.file))
            ]
            losses.update(
                reported_tests.unexplained_skips(
                    self._tests_on_base(name), tests, in_old_files, is_cut_short=self._is_cut_short(name)
                )
            )
        # Without a report that names its tests, all that can be seen is that a file has gone.
        if any(not before[name] for name in self._test_checks):
            losses.update(f"{printable(path)} is deleted" for path in self._unreported_deletions(before))
        if not losses:
            return []
        tests_lost = sorted(losses)
        finding = Finding(
            kind="weakened_tests",
            summary=f"The base has tests that no longer count ({len(tests_lost)}).",
            digest=digest(tests_lost),
            tests=tests_lost[:MAX_LISTED],
        )
        return [finding]

    def _unreported_deletions(self, before: TestsByCheck) -> list[str]:
        """List the files of test cases that were deleted, and not just moved, and that no report names."""
        reported = {test.file for tests in before.values() for test in tests}
        written_blobs = {change.new.id for change in self._files.tests if change.new}
        deleted = [
            change.path
            for change in self._files.tests
            if change.old and not change.new and change.old.id not in written_blobs
        ]
        return [path for path in deleted if path not in reported and self._files.holds_cases(path)]

    async def _replay_old_tests(self) -> SuiteResults:
        """Run the base's version of the tests on the new code, if the work may have changed what they show."""
        changed = [*self._files.tests, *self._swapped.inline]
        edited = {change.path for change in changed if change.old}
        had_failures = any(
            outcome.status != 0 for name, outcome in self._base_outcomes.items() if name in self._test_checks
        )
        # New tests can patch the code as they load, and so make others pass.
        is_needed = bool(changed) and had_failures
        # With no change but to tests, the old tests on the new code are the base itself.
        if edited and len(self._files.tests) < len(self._work.changes):
            is_needed |= bool(edited - await to_thread.run_sync(keeping_old_tests, self._code))
        has_whole_base = all(name in self._base_outcomes for name in self._test_checks)
        if not self._test_checks or not (is_needed or (edited and not has_whole_base)):
            return SuiteResults()
        await self._on_step("tests.replayed", "Running the base's version of the tests on the new code")
        wanted_files = None
        # A changed helper or fixture can affect any test. In Rust, the reports tell which files hold cases.
        if all(self._files.holds_cases(change.path) or change.path.endswith(".rs") for change in changed):
            wanted_files = edited | await to_thread.run_sync(self._files_failing_on_base)
        return await self._runs.run(
            self._work.saved.commit,
            await to_thread.run_sync(lambda: self._swapped.old),
            {name: self._tests_on_base(name) for name in self._test_checks},
            wanted_files,
            "old-tests-",
            keeps_names=not self._code.renames,
        )

    def _files_failing_on_base(self) -> set[str | None]:
        outcomes = self._base_outcomes.values()
        return {test.file for outcome in outcomes for test in outcome.tests if test.has_failed}

    def _changed_expectations(self, replayed: SuiteResults) -> list[Finding]:
        """Find the old tests that fail on the new code, and the changes that may be the cause."""
        failing: list[str] = []
        # The files of those tests. None stands for any file.
        suspects: set[str | None] = set()
        for name, outcome in replayed.outcomes.items():
            evidence = replayed.evidence[name]
            if evidence.status != "failed" or outcome.ran_no_test:
                continue
            # With a report, other reasons to fail, such as low coverage, come from running only some files.
            if evidence.failures or not outcome.tests:
                failing += evidence.failures or [f"the check `{name}`"]
                suspects |= {test.file for test in outcome.tests if test.id in evidence.failures} or {None}
        if not failing:
            return []
        changes = [
            change
            for change in self._files.tests
            if change.path in suspects or not self._files.holds_cases(change.path)
        ]
        changes += [change for change in self._swapped.inline if change.path in suspects]
        if None in suspects or not changes:
            changes = [*self._files.tests, *self._swapped.inline]
        changes = sorted(changes, key=lambda change: (not change.old, change.path not in suspects))
        changes = self._files.following_moves(self._work.saved.tree, changes)
        finding = Finding(
            kind="changed_expectations",
            summary="The work changes tests, and the base's version of them fails on the new code.",
            digest=digest([sorted({test.partition("[")[0] for test in failing}), fingerprint(changes)]),
            tests=[f"{test} fails" for test in failing[:MAX_LISTED]],
            paths=[printable(change.path) for change in changes[:MAX_LISTED]],
            diff=self._files.diff(changes, removals_only=True),
        )
        return [finding]

    async def _try_new_tests(self, before: TestsByCheck) -> list[NewTest]:
        """Run the tests that the work adds on the base, and say how each fared there."""
        if not any(change.new for change in (*self._files.tests, *self._swapped.inline)):
            return []
        added = await to_thread.run_sync(self._added_tests, before)
        # These checks name no test, so all that can be learned is whether they now fail on the base.
        unreported = [
            name
            for name in self._test_checks
            if not self._tests_now[name]
            and not self._checks[name].hidden
            and name in self._base_outcomes
            and self._base_outcomes[name].status == 0
        ]
        wanted = {
            name: self._tests_now[name] for name in self._test_checks if added[name] or name in unreported
        }
        if not wanted:
            return []
        await self._on_step("tests.tried", "Running the new tests on the base")
        their_files = await to_thread.run_sync(_files_of_added, added, wanted)
        entries = await to_thread.run_sync(lambda: self._swapped.new)
        try:
            results = await self._runs.run(
                self._base_commit, entries, wanted, their_files or None, "new-tests-"
            )
        except HarnessError as error:
            if error.code != ErrorCode.BLOCKED:
                raise
            results = SuiteResults()
        self._new_tests_on_base = results
        for name in unreported:
            if name in results.outcomes:
                self._caveats.append(_describe_unreported(name, results))
        return await to_thread.run_sync(_fates_on_base, added, results)

    def _added_tests(self, before: TestsByCheck) -> _AddedByCheck:
        """List the new tests of each check. Those that fail are left out, with a caveat."""
        added = {
            name: reported_tests.added(before[name], self._tests_now[name]) for name in self._test_checks
        }
        failing = {test.id for tests in self._tests_now.values() for test in tests if test.has_failed}
        tolerated = [test.id for tests in added.values() for test in tests if test.id in failing]
        if tolerated:
            self._caveats.append(
                f"New tests fail, and only `known_failures` excuses them: {listed(tolerated)}."
            )
        return {name: [test for test in tests if test.id not in failing] for name, tests in added.items()}


def _files_of_added(added: _AddedByCheck, reported: TestsByCheck) -> set[str | None]:
    functions = {test.function for tests in added.values() for test in tests}
    return {
        test.file
        for tests in reported.values()
        for test in tests
        if reported_tests.function_of(test) in functions
    }


def _fates_on_base(added: _AddedByCheck, on_base: SuiteResults) -> list[NewTest]:
    new_tests = [
        NewTest(check=name, id=test_id, on_base=fate)
        for name, tests in added.items()
        for test_id, fate in reported_tests.fates(tests, _tests_of(on_base.outcomes, name)).items()
    ]
    return new_tests[:MAX_LISTED_TESTS]


def _tests_of(outcomes: Mapping[str, CheckOutcome], name: str) -> list[TestResult]:
    if name not in outcomes:
        return []
    return outcomes[name].tests


def _describe_unreported(name: str, on_base: SuiteResults) -> str:
    if on_base.evidence[name].status == "passed":
        return f"With the new tests, `{name}` passes on the base too, so they do not show the change."
    return f"With the new tests, `{name}` fails on the base. Whether they loaded there is unknown."
