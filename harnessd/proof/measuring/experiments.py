"""Runs the tests on altered versions of a change, all in one checkout.

1. With a probe before each changed statement, to see which tests reach it.
2. With one mutant at a time, until the budget is spent. A mutant carries a probe of its own, so one that was never
   built, loaded or reached is known for what it is, and is neither a kill nor a survivor.
3. With no mutant, on the tests that killed one. A test that fails then has killed nothing.
4. With a repaired test alone, since code that counts its calls passes only in the suite's order.

If the checks reject the probes, as a formatter would, the mutants go without them, to all of the tests.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from anyio import to_thread

from harnessd.clock import Clock
from harnessd.execution import summaries
from harnessd.execution.junit import TestResult
from harnessd.execution.verdicts import CheckOutcome
from harnessd.proof.measuring import kills, mutant_queue
from harnessd.proof.measuring.attribution import Attribution
from harnessd.proof.measuring.measurement import Fate, Measurement, Mutant, ReachingTests, Witness
from harnessd.proof.measuring.scratch_checkout import CheckRun, ScratchCheckout
from harnessd.proof.measuring.targets import ChangedStatement
from harnessd.proof.tampering.reported_tests import function_of
from harnessd.syntax import probes
from harnessd.syntax.mutations import Mutation
from harnessd.syntax.probes import ParsedFile

# The least time that mutants get, however quick the suite is.
MIN_BUDGET_S = 10.0
# What a run may take beyond its usual time, before it is taken for hung.
_SLACK_S = 4.0
# A mutant goes first to this many of its tests, and to the rest only if it survives those.
_FIRST_TESTS = 12
_MAX_RUN_ALONE = 2


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What is to be measured."""

    targets: Sequence[ChangedStatement]
    # Unchanged files beside the changed ones. If tests load these, they could have loaded a changed one too.
    neighbours: Sequence[ParsedFile]
    outcomes: Mapping[str, CheckOutcome]  # of the checks that run tests, on the work
    new_tests: Collection[Witness]
    repaired_tests: Collection[Witness]
    has_changed_tests: bool


class Experiments:
    """Makes one measurement. What it has found stays in `measurement`, even if a later step raises."""

    def __init__(
        self, checkout: ScratchCheckout, clock: Clock, subject: Subject, measurement: Measurement
    ) -> None:
        self._checkout = checkout
        self._clock = clock
        self._subject = subject
        self._found = measurement
        outcomes = subject.outcomes
        self._checks = sorted(outcomes, key=lambda name: outcomes[name].duration_s)
        self._budget_s = max(MIN_BUDGET_S, sum(outcome.duration_s for outcome in outcomes.values()))
        self._deadline = 0.0
        self._spare_s = MIN_BUDGET_S / 2
        # By check: how long all of it takes, and the functions of the tests that pass on the work every time.
        self._whole_s = {name: outcome.duration_s for name, outcome in outcomes.items()}
        self._passing = {name: _passing(outcome) for name, outcome in outcomes.items()}
        self._unprobed_checks: set[str] = set()
        self._last_number = 0

    async def run(self) -> None:
        await self._find_reach()
        await self._try_mutants()
        await self._confirm_kills()
        await self._run_repaired_alone()

    def _next_number(self) -> int:
        self._last_number += 1
        return self._last_number

    async def _find_reach(self) -> None:
        probed = {
            self._next_number(): target
            for target in self._subject.targets
            if target.statement.position != "constant"
        }
        sources = {target.source.path: target.source for target in probed.values()}
        files = {self._next_number(): source for source in (*sources.values(), *self._subject.neighbours)}
        texts = await to_thread.run_sync(self._with_probes, files, probed)
        is_complete = True
        if not probed:
            return
        for name in self._checks:
            trial = await self._checkout.run(name, texts, 3 * self._whole_s[name] + MIN_BUDGET_S + _SLACK_S)
            if trial.outcome.status is not None:
                self._whole_s[name] = max(self._whole_s[name], trial.outcome.duration_s)
            await to_thread.run_sync(self._note_reach, name, trial, files, probed)
            if not await to_thread.run_sync(self._bears_probes, name, trial):
                is_complete = False
        unreached = [target for target in probed.values() if target not in self._found.reached]
        if is_complete:
            self._found.unreached = unreached
        elif unreached:
            self._found.obstacles.append(
                "Which changed lines the tests run is not known: the checks do not pass with probes in the code."
            )

    def _with_probes(
        self, files: Mapping[int, ParsedFile], probed: Mapping[int, ChangedStatement]
    ) -> dict[str, str]:
        texts = {}
        for on_load, source in files.items():
            own = {number: target.statement for number, target in probed.items() if target.source is source}
            texts[source.path] = probes.with_probes(source, own, on_load, self._checkout.notes_path)
        return texts

    def _note_reach(
        self,
        name: str,
        trial: CheckRun,
        files: Mapping[int, ParsedFile],
        probed: Mapping[int, ChangedStatement],
    ) -> None:
        attribution = Attribution(self._tests(name))
        for note in trial.notes:
            source = files.get(note.probe)
            if note.probe in probed:
                source = probed[note.probe].source
                by_check = self._found.reached.setdefault(probed[note.probe], {})
                attribution.add(note, by_check.setdefault(name, ReachingTests()))
            if source:
                self._found.loaded_files.add(source.path)
                self._found.loaded_folders.add(str(PurePosixPath(source.path).parent))

    def _bears_probes(self, name: str, trial: CheckRun) -> bool:
        """Return whether a check did with probes all that it does without, and note what it did not."""
        if not self._tests(name):
            if trial.outcome.status == 0 or (not trial.notes and self._seems_to_lint(name)):
                return True
            self._unprobed_checks.add(name)
            return False
        passing = self._passing[name] & _passing(trial.outcome)
        is_same = passing == self._passing[name]
        if is_same or (passing and trial.notes):
            self._passing[name] = passing
        else:
            self._unprobed_checks.add(name)
        return is_same

    def _seems_to_lint(self, name: str) -> bool:
        """Return whether a check tells of no tests, in a project whose other checks do."""
        if summaries.says_some_ran(self._subject.outcomes[name].output_excerpt):
            return False
        return any(map(self._tests, self._checks))

    async def _try_mutants(self) -> None:
        self._deadline = self._clock.awake() + self._budget_s
        mutants = self._found.mutants
        queue = mutant_queue.in_order(
            [each for each in self._subject.targets if self._checks_for(each)], mutants
        )
        while not mutants or self._clock.awake() < self._deadline:
            candidate = await to_thread.run_sync(next, queue, None)
            if not candidate:
                return
            mutant = await self._try_mutant(*candidate)
            if mutant:
                mutants.append(mutant)

    def _checks_for(self, target: ChangedStatement) -> list[str]:
        """List the checks that run a statement, or that may."""
        reached = self._found.reached.get(target, {})
        is_unseen = target.statement.position == "constant"
        return [
            name for name in self._checks if is_unseen or name in reached or name in self._unprobed_checks
        ]

    async def _try_mutant(self, target: ChangedStatement, mutation: Mutation) -> Mutant | None:
        """Give a mutant to its tests until one kills it. Returns None if there is no time to begin."""
        mutant = None
        has_crashed = False
        for name in self._checks_for(target):
            for wanted in await to_thread.run_sync(self._selections, target, name):
                expected_s = self._whole_s[name]
                if wanted:
                    expected_s *= len(wanted) / len(self._tests(name))
                is_first = not self._found.mutants and not mutant
                if not is_first and self._clock.awake() + expected_s > self._deadline:
                    return mutant and replace(mutant, fate="crashed" if has_crashed else "unjudged")
                mutant = await self._run_mutant(target, mutation, name, wanted)
                if mutant.fate in ("killed", "unjudged"):
                    return mutant
                has_crashed |= mutant.fate == "crashed"
        if mutant and has_crashed:
            return replace(mutant, fate="crashed")
        return mutant

    def _selections(self, target: ChangedStatement, name: str) -> list[list[TestResult]]:
        """List the sets of tests to give a mutant to, in turn. An empty one stands for the whole check."""
        reach = self._found.reached.get(target, {}).get(name)
        if not reach or name in self._unprobed_checks:
            return [[]]
        own = {*self._subject.new_tests, *self._subject.repaired_tests}
        tests = [test for test in reach.tests if test.status == "passed"]
        tests.sort(key=lambda test: (Witness(name, test.id) not in own, test not in reach.named, test.id))
        everything = [] if reach.has_others else tests
        is_quick = self._whole_s[name] < MIN_BUDGET_S / mutant_queue.ENOUGH_MUTANTS
        if not tests or is_quick or (everything and len(tests) <= _FIRST_TESTS):
            return [everything]
        return [tests[:_FIRST_TESTS], everything]

    async def _run_mutant(
        self, target: ChangedStatement, mutation: Mutation, name: str, wanted: list[TestResult]
    ) -> Mutant:
        source = target.source
        number = self._next_number()
        is_probed = name not in self._unprobed_checks and target.statement.position != "constant"
        if is_probed:
            on_load = self._next_number()
            text = probes.with_probes(
                source, {number: target.statement}, on_load, self._checkout.notes_path, mutation
            )
        else:
            text = probes.without_probes(source, mutation)
        timeout_s = 1.5 * self._whole_s[name] + _SLACK_S
        trial = await self._checkout.run(name, {source.path: text}, timeout_s, self._tests(name), wanted)
        if trial.outcome.status is None:
            # A quick suite's whole budget can go on one mutant that hangs.
            self._deadline += self._spare_s
            self._spare_s = 0.0
            return Mutant(target, mutation, "unjudged")
        was_reached = any(note.probe == number for note in trial.notes)
        if is_probed and not was_reached:
            return Mutant(target, mutation, "unjudged")
        fate, killers = await to_thread.run_sync(self._judge, name, trial.outcome, wanted, was_reached)
        return Mutant(target, mutation, fate, tuple(killers))

    def _judge(
        self, name: str, outcome: CheckOutcome, wanted: Sequence[TestResult], was_reached: bool
    ) -> tuple[Fate, list[Witness]]:
        tests = self._tests(name)
        if not tests:
            has_new_tests = self._subject.has_changed_tests
            fate = kills.judge_output(outcome, was_seen_running=was_reached, has_new_tests=has_new_tests)
            return fate, [Witness(name)] if fate == "killed" else []
        new = {function_of(test) for test in tests if Witness(name, test.id) in self._subject.new_tests}
        fate, killers = kills.judge_tests(outcome, wanted or tests, self._passing[name], new)
        killers.sort(key=lambda test: function_of(test) not in new)
        return fate, [Witness(name, test.id) for test in killers]

    async def _confirm_kills(self) -> None:
        """Take back the kills of tests that now fail on the work itself: they are flaky, or depend on others."""
        killers = defaultdict(set)
        for mutant in self._found.mutants:
            for killer in mutant.killers[:_FIRST_TESTS]:
                killers[killer.check].add(killer.test)
        unreliable = set()
        for name, test_ids in killers.items():
            wanted = await to_thread.run_sync(self._tests_with_ids, name, test_ids)
            trial = await self._run_unaltered(name, wanted)
            if not trial.outcome.tests and trial.outcome.status != 0:
                unreliable |= {Witness(name, test_id) for test_id in test_ids}
            unreliable |= await to_thread.run_sync(_not_passing, name, wanted, trial.outcome)
        for place, mutant in enumerate(self._found.mutants):
            if mutant.killers and unreliable.issuperset(mutant.killers[:_FIRST_TESTS]):
                self._found.mutants[place] = replace(mutant, fate="unjudged", killers=())
            elif mutant.killers:
                reliable = tuple(killer for killer in mutant.killers if killer not in unreliable)
                self._found.mutants[place] = replace(mutant, killers=reliable)

    def _tests_with_ids(self, name: str, test_ids: Collection[str | None]) -> list[TestResult]:
        return [test for test in self._tests(name) if test.id in test_ids]

    def _repaired_tests(self) -> list[tuple[str, TestResult]]:
        """List the repaired tests that run the change and are not the first of their check, each with its name."""
        return [
            (name, test)
            for name in self._checks
            for test in self._tests(name)[1:]
            if Witness(name, test.id) in self._subject.repaired_tests
            and any(test in reach[name].named for reach in self._found.reached.values() if name in reach)
        ]

    async def _run_repaired_alone(self) -> None:
        repaired = await to_thread.run_sync(self._repaired_tests)
        # The last are the likeliest to lean on what ran before them.
        for name, test in repaired[-_MAX_RUN_ALONE:]:
            results = (await self._run_unaltered(name, [test])).outcome.tests
            if len(results) >= len(self._tests(name)):
                return
            if await to_thread.run_sync(_has_failed, test, results):
                self._found.failing_alone.append(Witness(name, test.id))

    async def _run_unaltered(self, name: str, wanted: Sequence[TestResult]) -> CheckRun:
        return await self._checkout.run(
            name, {}, 2 * self._whole_s[name] + _SLACK_S, self._tests(name), wanted
        )

    def _tests(self, name: str) -> list[TestResult]:
        return self._subject.outcomes[name].tests


def _has_failed(test: TestResult, results: Sequence[TestResult]) -> bool:
    return any(result.id == test.id and result.status == "failed" for result in results)


def _not_passing(check: str, wanted: Sequence[TestResult], outcome: CheckOutcome) -> set[Witness]:
    passing = _passing(outcome)
    return {Witness(check, test.id) for test in wanted if function_of(test) not in passing}


def _passing(outcome: CheckOutcome) -> set[str]:
    """Name the functions of which some case passed, and none failed in any try."""
    flaky = set(outcome.failed_earlier)
    passed = {function_of(test) for test in outcome.tests if test.status == "passed"}
    return passed - {function_of(test) for test in outcome.tests if test.has_failed or test.id in flaky}
