"""Looks for signs that a pass was faked, and tries the new tests on the base.

Two mixed trees are checked for this: the work with the base's tests, and the base with the work's tests.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import digest
from harness_protocol.runs import Finding, NewTest
from harnessd.execution import schedule
from harnessd.execution.junit import TestResult
from harnessd.execution.verdicts import MAX_LISTED_TESTS, Outcome
from harnessd.git import trees
from harnessd.git.repository import Change, Entry, Saved, listed, printable
from harnessd.proof.changed_files import MAX_LISTED, ChangedFiles, fingerprint
from harnessd.proof.tampering import rosters
from harnessd.runs.phases.context import PhaseContext
from harnessd.runs.state import approvals
from harnessd.runs.state.approvals import Inspection
from harnessd.store.transaction import Transaction
from harnessd.workspace.suite import Results, Suite


async def inspect(context: PhaseContext, work: Saved, changes: Sequence[Change], results: Results) -> None:
    """`results` are the passes on `work`."""
    run, site = context.snapshot.run, context.site
    files = await to_thread.run_sync(ChangedFiles, site.project, run.base, site.config, changes)
    # The machine may have changed since the cache was filled. An old skip must neither accuse nor excuse.
    touched, known = {change.path for change in files.tests if change.old}, context.baseline.known(site)
    doubted = [
        name
        for name, outcome in results.outcomes.items()
        if name in known
        and (
            rosters.weakened(known[name].tests, outcome.tests)
            or any(not test.has_run and test.file in touched for test in outcome.tests)
        )
    ]
    await context.baseline.obtain(site, doubted, fresh=True)
    inspection = await _Inspector(context, work, files, results.outcomes).inspect()
    inspection.caveats += await to_thread.run_sync(_left_out, context)
    subfolder = context.snapshot.contract.choices.subfolder
    if outside := [
        change.path for change in changes if not PurePosixPath(change.path).is_relative_to(subfolder)
    ]:
        inspection.caveats.append(
            f"The checks are those of {subfolder}, and these lie outside it: {listed(outside)}."
        )

    def record_inspection(db: Transaction) -> None:
        approvals.record_inspection(db, run, work.tree, inspection)

    await context.services.store.write(record_inspection)


def _left_out(context: PhaseContext) -> list[str]:
    worktree = context.services.worktree(context.snapshot.run, context.client_env.env)
    run, caveats = context.snapshot.run, []
    if run.base_parent:
        included = listed(worktree.project.changed_paths(run.base_parent, run.base), 30)
        caveats.append(f"The merge also commits these uncommitted files of yours: {included}.")
    if worktree.made_by_setup:
        caveats.append(f"Made by setup, and so not part of the work: {listed(worktree.made_by_setup)}.")
    if (worktree.path / ".gitmodules").exists() and (nested := worktree.nested_work()):
        caveats.append(f"Edits inside a submodule are neither checked nor merged: {listed(nested)}.")
    return caveats


class _Inspector:
    def __init__(
        self, context: PhaseContext, work: Saved, files: ChangedFiles, outcomes: Mapping[str, Outcome]
    ) -> None:
        self._job = context
        self._work = work
        self._files = files
        self._checks = context.snapshot.contract.config.checks
        self._now = {name: outcome.tests for name, outcome in outcomes.items()}
        self._base = {
            name: outcome
            for name, outcome in context.baseline.known(context.site).items()
            if name in outcomes
        }
        self._testing = [name for name in outcomes if not schedule.is_static(name, self._checks[name])]
        self._caveats: list[str] = []

    async def inspect(self) -> Inspection:
        replayed = await self._replay_old_tests()
        before = {name: self._roster_before(name, replayed) for name in self._now}
        findings = await to_thread.run_sync(
            lambda: [*self._weakened(before), *self._changed_expectations(replayed), *self._files.protected()]
        )
        new_tests = await self._try_new_tests(before)
        shown = {path for finding in findings for path in finding.paths}
        rewritten = set(await to_thread.run_sync(self._files.tests_that_lose_lines)) - shown
        if rewritten:
            self._caveats.append(
                f"Lines of existing tests are changed or gone, so they may check less: {listed(sorted(rewritten))}."
            )
        for name in self._testing:
            if self._checks[name].allow_no_tests and not self._now[name]:
                continue
            if self._checks[name].has_reports and not before[name]:
                self._caveats.append(
                    f"`{name}` reported no tests on the base, so a missing one would go unseen."
                )
            elif self._now[name] and not any(test.status == "passed" for test in self._now[name]):
                self._caveats.append(f"No test of `{name}` passed: all are skipped or known to fail.")
            elif self._files.tests and not self._now[name]:
                self._caveats.append(
                    f"`{name}` writes no JUnit report, so a skipped or deleted test would go unseen."
                )
        return Inspection(findings=findings, new_tests=new_tests, caveats=self._caveats)

    def _on_base(self, name: str) -> list[TestResult]:
        return self._base[name].tests if name in self._base else []

    def _is_cut_short(self, name: str) -> bool:
        """Whether the check ended on the base before it had told of every test."""
        return name not in self._base or not self._base[name].is_whole

    def _roster_before(self, name: str, replayed: Results) -> list[TestResult]:
        """Where the base's tests did not load on the base, they may have on the work."""
        on_base = self._on_base(name)
        later = replayed.outcomes[name].tests if name in replayed.outcomes else []
        seen = {rosters.function_of(test) for test in on_base}
        unloaded = {test.file for test in on_base if test.is_whole_file and test.has_failed}
        found = [
            test
            for test in later
            if rosters.function_of(test) not in seen
            and (self._is_cut_short(name) or test.file in unloaded or (unloaded and not test.file))
        ]
        loaded = {test.file for test in found}
        return [test for test in on_base if not (test.is_whole_file and test.file in loaded)] + found

    def _weakened(self, before: Mapping[str, Sequence[TestResult]]) -> list[Finding]:
        losses = [loss for name, tests in before.items() for loss in rosters.weakened(tests, self._now[name])]
        new_files = {change.path for change in self._files.tests if not change.old}
        for name, tests in before.items():
            old = [test for test in self._now[name] if test.file not in new_files]
            losses += rosters.unexplained_skips(
                self._on_base(name), tests, old, is_cut_short=self._is_cut_short(name)
            )
        # Without a report that names it, all that can be seen is that a file has gone.
        reported = {test.file for tests in before.values() for test in tests}
        moved = {change.new.id for change in self._files.tests if change.new}
        if any(not tests for name, tests in before.items() if name in self._testing):
            losses += [
                f"{printable(change.path)} is deleted"
                for change in self._files.tests
                if change.old
                and not change.new
                and change.old.id not in moved
                and change.path not in reported
                if self._files.holds_cases(change.path)
            ]
        if not losses:
            return []
        losses = sorted(set(losses))
        summary = f"The base has tests that no longer count ({len(losses)})."
        return [
            Finding(kind="weakened_tests", summary=summary, digest=digest(losses), tests=losses[:MAX_LISTED])
        ]

    async def _replay_old_tests(self) -> Results:
        changed = self._files.tests
        failed_on_base = [test for name in self._base for test in self._on_base(name) if test.has_failed]
        # A new test file can patch the code as it loads, and so make others pass.
        had_failures = any(self._base[name].status != 0 for name in self._testing if name in self._base)
        if not self._testing or not (any(change.old for change in changed) or (changed and had_failures)):
            return Results()
        await self._job.tell("tests.replayed", "Running the base's version of the tests on the new code")
        wanted = {change.path for change in changed if change.old} | {test.file for test in failed_on_base}
        is_narrow = all(self._files.holds_cases(change.path) for change in changed)
        rosters_by_check = {name: self._on_base(name) for name in self._testing}
        entries = {change.path: change.old for change in changed}
        return await self._try(
            self._work.commit, entries, rosters_by_check, wanted if is_narrow else None, "old-tests-"
        )

    def _changed_expectations(self, replayed: Results) -> list[Finding]:
        failing: list[str] = []
        suspects: set[str | None] = set()
        for name, outcome in replayed.outcomes.items():
            evidence = replayed.evidence[name]
            # With a report, other reasons to fail, such as low coverage, come from running only some files.
            is_empty = outcome.ran_no_test
            if evidence.status == "failed" and not is_empty and (evidence.failures or not outcome.tests):
                failing += evidence.failures or [f"the check `{name}`"]
                suspects |= {test.file for test in outcome.tests if test.id in evidence.failures} or {None}
        if not failing:
            return []
        changes = [
            change
            for change in self._files.tests
            if change.path in suspects or not self._files.holds_cases(change.path)
        ]
        if None in suspects or not changes:
            changes = self._files.tests
        changes = sorted(changes, key=lambda change: (not change.old, change.path not in suspects))
        changes = self._files.following_moves(self._work.tree, changes)
        return [
            Finding(
                kind="changed_expectations",
                summary="The work changes tests, and the base's version of them fails on the new code.",
                digest=digest([sorted({test.partition("[")[0] for test in failing}), fingerprint(changes)]),
                tests=[f"{test} fails" for test in failing[:MAX_LISTED]],
                paths=[printable(change.path) for change in changes[:MAX_LISTED]],
                diff=self._files.diff(changes, removals_only=True),
            )
        ]

    async def _try_new_tests(self, before: Mapping[str, Sequence[TestResult]]) -> list[NewTest]:
        written = {change.path for change in self._files.tests if change.new}
        if not written:
            return []
        added = {name: rosters.added(before[name], self._now[name]) for name in self._testing}
        failing = {test.id for tests in self._now.values() for test in tests if test.has_failed}
        if tolerated := [test.id for tests in added.values() for test in tests if test.id in failing]:
            self._caveats.append(
                f"New tests fail, and only `known_failures` excuses them: {listed(tolerated)}."
            )
            added = {
                name: [test for test in tests if test.id not in failing] for name, tests in added.items()
            }
        blind = [
            name
            for name in self._testing
            if not self._now[name] and name in self._base and self._base[name].status == 0
        ]
        wanted = {name: self._now[name] for name in self._testing if added[name] or name in blind}
        if not wanted:
            return []
        await self._job.tell("tests.tried", "Running the new tests on the base")
        functions = {test.function for tests in added.values() for test in tests}
        homes = {
            test.file for tests in wanted.values() for test in tests if rosters.function_of(test) in functions
        }
        entries = {change.path: change.new for change in self._files.tests}
        try:
            results = await self._try(
                self._job.snapshot.run.base, entries, wanted, homes or None, "new-tests-"
            )
        except HarnessError as error:
            if error.code != ErrorCode.BLOCKED:
                raise
            results = Results()
        for name in (name for name in blind if name in results.outcomes):
            self._caveats.append(
                f"With the new tests, `{name}` passes on the base too, so they do not show the change."
                if results.evidence[name].status == "passed"
                else f"With the new tests, `{name}` fails on the base. Whether they loaded there is unknown."
            )
        new_tests = [
            NewTest(check=name, id=test_id, on_base=fate)
            for name, tests in added.items()
            for test_id, fate in rosters.fates(
                tests, results.outcomes[name].tests if name in results.outcomes else []
            ).items()
        ]
        return new_tests[:MAX_LISTED_TESTS]

    async def _try(
        self,
        commit: str,
        entries: Mapping[str, Entry | None],
        rosters_by_check: Mapping[str, Sequence[TestResult]],
        wanted_files: Collection[str | None] | None,
        log_prefix: str,
    ) -> Results:
        """Run the checks on a commit with other test files and, where reports tell which, only the wanted ones."""
        context, site = self._job, self._job.site
        files = {name: {test.file for test in tests} for name, tests in rosters_by_check.items()}
        known = {file for names in files.values() for file in names if file}
        names, unwanted = set(files), set()
        if wanted_files is not None and all(files.values()) and known.issuperset(wanted_files):
            names = {
                name for name in files if None in files[name] or not files[name].isdisjoint(wanted_files)
            }
            unwanted = {file for file in known.difference(wanted_files) if self._files.holds_cases(file)}

        def mix() -> Saved:
            dropped = unwanted and unwanted - self._files.referred_to(self._work.commit, unwanted)
            return trees.altered(site.project, commit, {**entries, **dict.fromkeys(dropped)})

        mixed = await to_thread.run_sync(mix)
        async with site.clean_checkout(mixed.commit, log_prefix) as bench:
            return await Suite(self._checks, context.snapshot.contract.choices.must_pass).run(bench, names)
