"""Runs the tests on altered versions of a change, all in one checkout.

1. With probes, as far as the verdict's run has left unknown which tests reach a statement. See `reach.py`.
2. With one mutant at a time, until the budget is spent. A mutant carries a probe of its own, so one that was never
   built, loaded or reached is known for what it is, and is neither a kill nor a survivor.
3. With no mutant, on the tests that killed one. A test that fails then has killed nothing.
4. With a repaired test alone, since code that counts its calls passes only in the suite's order.

If the checks reject the probes, as a formatter would, the mutants go without them, to all of the tests.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from anyio import to_thread

from harnessd.clock import Clock
from harnessd.execution.junit import TestResult
from harnessd.execution.verdicts import CheckOutcome
from harnessd.proof.measuring import gaps, kills, mutant_queue
from harnessd.proof.measuring.measurement import Fate, Measurement, Mutant, Subject, Witness
from harnessd.proof.measuring.reach import QUICK_S, Reach
from harnessd.proof.measuring.scratch_checkout import CheckRun, ScratchCheckout
from harnessd.proof.measuring.targets import ChangedStatement
from harnessd.proof.tampering.reported_tests import function_of
from harnessd.syntax import probes
from harnessd.syntax.mutations import Mutation

# All that follows the verdict aims to take this share of the suite's time, so mutants get what is left of it.
_SHARE_OF_SUITE = 0.8
# However little that is, they get this long in a function that has no kill yet, and this long in one that has.
_MIN_UNTIL_A_KILL_S = 10.0
_MIN_FOR_MORE_S = 3.0
# What a run may take beyond its usual time, before it is taken for hung.
_SLACK_S = 4.0
# A mutant goes first to this many of its tests, and to the rest only if it survives those.
_FIRST_TESTS = 12
_MAX_RUN_ALONE = 2


class Experiments:
    """Makes one measurement. What it has found stays in `measurement`, even if a later step raises."""

    def __init__(
        self, checkout: ScratchCheckout, clock: Clock, subject: Subject, measurement: Measurement
    ) -> None:
        self._checkout = checkout
        self._clock = clock
        self._subject = subject
        self._found = measurement
        self._reach = Reach(checkout, subject, measurement)
        self._suite_s = sum(outcome.duration_s for outcome in subject.outcomes.values())
        self._aim = clock.awake() + _SHARE_OF_SUITE * self._suite_s - subject.spent_s
        self._started_at = 0.0  # when the mutants' time began
        self._spare_s = _MIN_UNTIL_A_KILL_S / 2
        self._unaltered: dict[tuple[str, frozenset[TestResult]], CheckRun] = {}

    async def run(self) -> None:
        await self._reach.find()
        await self._try_mutants()
        await self._settle_survivors()
        await self._confirm_kills()
        await self._run_repaired_alone()

    def _has_kill(self, target: ChangedStatement) -> bool:
        return any(each.fate == "killed" and each.target.unit == target.unit for each in self._found.mutants)

    def _has_time(self, target: ChangedStatement, expected_s: float) -> bool:
        least_s = _MIN_FOR_MORE_S if self._has_kill(target) else _MIN_UNTIL_A_KILL_S
        # The kills are still to be confirmed.
        aim = self._aim - min(self._checkout.quickest_s.values(), default=0.0)
        return self._clock.awake() + expected_s <= max(aim, self._started_at + least_s)

    async def _try_mutants(self) -> None:
        self._started_at = self._clock.awake()
        mutants = self._found.mutants
        queue = mutant_queue.in_order(
            [each for each in self._subject.targets if self._checks_for(each)], mutants
        )
        while not mutants or self._clock.awake() < max(self._aim, self._started_at + _MIN_UNTIL_A_KILL_S):
            candidate = await to_thread.run_sync(next, queue, None)
            if not candidate:
                return
            mutant = await self._try_mutant(*candidate)
            if mutant:
                mutants.append(mutant)

    async def _settle_survivors(self) -> None:
        """Give the survivors to the tests that had not been seen to reach them. Without that, none has survived."""
        mutants = self._found.mutants
        places = [
            place
            for place, mutant in enumerate(mutants)
            if mutant.fate == "survived" and mutant.target.statement.position != "constant"
        ]
        if not places or not self._reach.unseen:
            return
        targets = [mutants[place].target for place in places]
        # A concern is worth more than the time.
        is_worth_it = any(
            gaps.goes_unchecked([each for each in mutants if each.target.unit == target.unit], self._found)
            for target in targets
        )
        if not is_worth_it and not any(
            self._has_time(target, self._reach.time_to_complete_s()) for target in targets
        ):
            for place in places:
                mutants[place] = replace(mutants[place], fate="unjudged")
            return
        before = [self._all_selections(target) for target in targets]
        await self._reach.complete()
        if is_worth_it:
            self._started_at = self._clock.awake()
            self._aim = self._started_at + self._suite_s
        for place, target, selections in zip(places, targets, before, strict=True):
            if self._all_selections(target) != selections:
                again = await self._try_mutant(target, mutants[place].mutation)
                mutants[place] = again or replace(mutants[place], fate="unjudged")

    def _all_selections(self, target: ChangedStatement) -> list[object]:
        return [(name, self._selections(target, name)) for name in self._checks_for(target)]

    def _checks_for(self, target: ChangedStatement) -> list[str]:
        """List the checks that are known to run a statement, or of which that cannot be known."""
        reached = self._found.reached.get(target, {})
        is_unseen = target.statement.position == "constant"
        return [
            name
            for name in self._reach.checks
            if is_unseen or name in reached or name in self._reach.rejects_probes
        ]

    async def _try_mutant(self, target: ChangedStatement, mutation: Mutation) -> Mutant | None:
        """Give a mutant to its tests until one kills it. Returns None if there is no time to begin."""
        mutant = None
        has_crashed = False
        for name in self._checks_for(target):
            for wanted in await to_thread.run_sync(self._selections, target, name):
                is_first = not self._found.mutants and not mutant
                if not is_first and not self._has_time(target, self._reach.expected_s(name, wanted)):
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
        if not reach or name in self._reach.rejects_probes:
            return [[]]
        own = {*self._subject.new_tests, *self._subject.repaired_tests}
        tests = [test for test in reach.tests if test.status == "passed"]
        tests.sort(key=lambda test: (Witness(name, test.id) not in own, test not in reach.named, test.id))
        everything = [] if reach.has_others else tests
        is_quick = self._reach.whole_s[name] < QUICK_S
        if not tests or is_quick or (everything and len(tests) <= _FIRST_TESTS):
            return [everything]
        return [tests[:_FIRST_TESTS], everything]

    async def _run_mutant(
        self, target: ChangedStatement, mutation: Mutation, name: str, wanted: list[TestResult]
    ) -> Mutant:
        source = target.source
        number = next(self._reach.numbers)
        is_probed = name not in self._reach.rejects_probes and target.statement.position != "constant"
        if is_probed:
            on_load = next(self._reach.numbers)
            text = probes.with_probes(
                source, {number: target.statement}, on_load, self._checkout.notes_path, mutation
            )
        else:
            text = probes.without_probes(source, mutation)
        timeout_s = 1.5 * self._reach.whole_s[name] + _SLACK_S
        trial = await self._checkout.run(
            name, {source.path: text}, timeout_s, self._reach.tests(name), wanted
        )
        if trial.outcome.status is None:
            # A quick suite's whole budget can go on one mutant that hangs.
            self._started_at += self._spare_s
            self._spare_s = 0.0
            return Mutant(target, mutation, "unjudged")
        was_reached = any(note.probe == number for note in trial.notes)
        if is_probed and not trial.notes and name not in self._reach.has_had_probes:
            # Only the verdict's run has seen this check, which may reject probes.
            await self._reach.probe(name, wanted)
            if name in self._reach.rejects_probes:
                return await self._run_mutant(target, mutation, name, [])
        if is_probed and not was_reached:
            return Mutant(target, mutation, "unjudged")
        fate, killers = await to_thread.run_sync(self._judge, name, trial.outcome, wanted, was_reached)
        return Mutant(target, mutation, fate, tuple(killers))

    def _judge(
        self, name: str, outcome: CheckOutcome, wanted: Sequence[TestResult], was_reached: bool
    ) -> tuple[Fate, list[Witness]]:
        tests = self._reach.tests(name)
        if not tests:
            has_new_tests = bool(self._subject.changed_tests)
            fate = kills.judge_output(outcome, was_seen_running=was_reached, has_new_tests=has_new_tests)
            return fate, [Witness(name)] if fate == "killed" else []
        new = {function_of(test) for test in tests if Witness(name, test.id) in self._subject.new_tests}
        fate, killers = kills.judge_tests(outcome, wanted or tests, self._reach.passing[name], new)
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
        return [test for test in self._reach.tests(name) if test.id in test_ids]

    def _repaired_tests(self) -> list[tuple[str, TestResult]]:
        """List the repaired tests that run the change and are not the first of their check, each with its name."""
        return [
            (name, test)
            for name in self._reach.checks
            for test in self._reach.tests(name)[1:]
            if Witness(name, test.id) in self._subject.repaired_tests
            and any(test in reach[name].named for reach in self._found.reached.values() if name in reach)
        ]

    async def _run_repaired_alone(self) -> None:
        repaired = await to_thread.run_sync(self._repaired_tests)
        # The last are the likeliest to lean on what ran before them.
        for name, test in repaired[-_MAX_RUN_ALONE:]:
            results = (await self._run_unaltered(name, [test])).outcome.tests
            if len(results) >= len(self._reach.tests(name)):
                return
            if await to_thread.run_sync(_has_failed, test, results):
                self._found.failing_alone.append(Witness(name, test.id))

    async def _run_unaltered(self, name: str, wanted: Sequence[TestResult]) -> CheckRun:
        key = (name, frozenset(wanted))
        if key not in self._unaltered:
            timeout_s = 2 * self._reach.whole_s[name] + _SLACK_S
            self._unaltered[key] = await self._checkout.run(
                name, {}, timeout_s, self._reach.tests(name), wanted
            )
        return self._unaltered[key]


def _has_failed(test: TestResult, results: Sequence[TestResult]) -> bool:
    return any(result.id == test.id and result.status == "failed" for result in results)


def _not_passing(check: str, wanted: Sequence[TestResult], outcome: CheckOutcome) -> set[Witness]:
    passing = kills.passing_functions(outcome)
    return {Witness(check, test.id) for test in wanted if function_of(test) not in passing}
