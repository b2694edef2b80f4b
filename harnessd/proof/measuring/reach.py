"""Finds out which tests run each changed statement, with as few further runs as will do.

1. The verdict's own run has seen most of it, in Python and JavaScript.
2. Where it has not, the change's own tests run with a probe before each changed statement.
3. The other tests that were not seen get probes too, but only when a gap would otherwise be reported on a guess.
"""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from anyio import to_thread

from harnessd.execution import summaries
from harnessd.execution.junit import TestResult
from harnessd.proof.measuring.attribution import Attribution
from harnessd.proof.measuring.kills import passing_functions
from harnessd.proof.measuring.measurement import Measurement, ReachingTests, Subject, Witness
from harnessd.proof.measuring.scratch_checkout import CheckRun, ScratchCheckout
from harnessd.proof.measuring.targets import ChangedStatement
from harnessd.proof.measuring.watched import seen_in
from harnessd.proof.tampering.reported_tests import function_of
from harnessd.syntax import probes
from harnessd.syntax.probes import ParsedFile

# A check that takes less is run whole, since to start it is most of its time.
QUICK_S = 2.5
_SLACK_S = 14.0


class Reach:
    """Fills in what a measurement says is reached, and keeps what the runs tell of each check."""

    def __init__(self, checkout: ScratchCheckout, subject: Subject, measurement: Measurement) -> None:
        """Reads the result of every test, so call it on a thread."""
        self._checkout = checkout
        self._subject = subject
        self._found = measurement
        outcomes = subject.outcomes
        self.checks = sorted(outcomes, key=lambda name: outcomes[name].duration_s)
        # By check: how long all of it takes, and the functions of the tests that pass on the work every time.
        self.whole_s = {name: outcome.duration_s for name, outcome in outcomes.items()}
        self.passing = {name: passing_functions(outcome) for name, outcome in outcomes.items()}
        self.rejects_probes: set[str] = set()
        self.has_had_probes: set[str] = set()
        # By check, the tests that may run a statement unseen. An empty list stands for the whole check.
        self.unseen: dict[str, list[TestResult]] = {}
        # Probes and mutants take their numbers from here.
        self.numbers = itertools.count(1)
        self._is_complete = True
        self._targets = [each for each in subject.targets if each.statement.position != "constant"]
        if self._targets:
            for name in self.checks:
                self._take_from_verdict(name)

    def _take_from_verdict(self, name: str) -> None:
        seen = seen_in(self._subject.outcomes[name], self._targets)
        for target, reach in seen.reached.items():
            self._found.reached.setdefault(target, {})[name] = reach
        for path in seen.loaded_files:
            self._note_loaded(path)
        if seen.blind_tests != []:
            self.unseen[name] = seen.blind_tests or []

    def tests(self, name: str) -> list[TestResult]:
        return self._subject.outcomes[name].tests

    async def find(self) -> None:
        """Settle which statements are reached. By which further tests may stay unknown."""
        for name in [name for name, tests in self.unseen.items() if not tests]:
            own = await to_thread.run_sync(self._own_tests, name)
            if self.whole_s[name] < QUICK_S or not self.tests(name):
                await self.probe(name, [])
            elif own and self._lacks_reach(name, own):
                await self.probe(name, own)
        for name in list(self.unseen):
            if self._unreached():
                await self.probe(name, self.unseen[name])
        self._settle()

    async def complete(self) -> None:
        """Find every test that reaches each statement."""
        for name in list(self.unseen):
            await self.probe(name, self.unseen[name])

    def time_to_complete_s(self) -> float:
        return sum(self.expected_s(name, tests) for name, tests in self.unseen.items())

    def expected_s(self, name: str, wanted: Sequence[TestResult]) -> float:
        """Guess how long some of a check's tests take, or all of it if none are named."""
        if not wanted:
            return self.whole_s[name]
        share_s = self.whole_s[name] * len(wanted) / len(self.tests(name))
        return max(share_s, self._checkout.quickest_s.get(name, 0.0))

    def _unreached(self) -> list[ChangedStatement]:
        return [target for target in self._targets if target not in self._found.reached]

    def _lacks_reach(self, name: str, own: Sequence[TestResult]) -> bool:
        """Return whether a statement is unreached, or the verdict stopped watching this check before its own tests."""
        seen = {test for each in self._found.reached.values() if name in each for test in each[name].tests}
        was_watched = any(kind == "watched" for kind, *_ in self._subject.outcomes[name].sightings)
        return bool(self._unreached()) or (was_watched and not seen.issuperset(own))

    def _settle(self) -> None:
        if self._is_complete:
            self._found.unreached = self._unreached()
        elif self._unreached():
            self._found.obstacles.append(
                "Which changed lines the tests run is not known: the checks do not pass with probes in the code."
            )

    def _own_tests(self, name: str) -> list[TestResult]:
        """List the tests that the change adds or repairs, or else those in the files that it edits."""
        own = {*self._subject.new_tests, *self._subject.repaired_tests}
        passed = [test for test in self.tests(name) if test.status == "passed"]
        tests = [
            test
            for test in passed
            if Witness(name, test.id) in own or Witness(name, function_of(test)) in own
        ]
        return tests or [test for test in passed if test.file in self._subject.changed_tests]

    async def probe(self, name: str, wanted: Sequence[TestResult]) -> None:
        """Run some of a check's tests with probes, or all of it if none are named."""
        probed = {next(self.numbers): target for target in self._targets}
        sources = {target.source.path: target.source for target in self._targets}
        files = {next(self.numbers): source for source in (*sources.values(), *self._subject.neighbours)}
        texts = await to_thread.run_sync(self._with_probes, files, probed)
        timeout_s = 3 * self.whole_s[name] + _SLACK_S
        trial = await self._checkout.run(name, texts, timeout_s, self.tests(name), wanted)
        if trial.outcome.status is not None:
            self.whole_s[name] = max(self.whole_s[name], trial.outcome.duration_s)
        await to_thread.run_sync(self._note_reach, name, trial, files, probed)
        if wanted and len(trial.outcome.tests) < len(self.tests(name)):
            if not await to_thread.run_sync(_all_pass, wanted, self.passing[name], trial):
                # They may need the others, or the probes may be why. The whole check tells which.
                await self.probe(name, [])
                return
            if wanted != self.unseen.get(name):
                self.has_had_probes.add(name)
                return
        elif not await to_thread.run_sync(self._bears_probes, name, trial):
            self._is_complete = False
        self.has_had_probes.add(name)
        self.unseen.pop(name, None)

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
        attribution = Attribution(self.tests(name))
        for note in trial.notes:
            source = files.get(note.probe)
            if note.probe in probed:
                source = probed[note.probe].source
                by_check = self._found.reached.setdefault(probed[note.probe], {})
                attribution.add(note, by_check.setdefault(name, ReachingTests()))
            if source:
                self._note_loaded(source.path)

    def _note_loaded(self, path: str) -> None:
        self._found.loaded_files.add(path)
        self._found.loaded_folders.add(str(PurePosixPath(path).parent))

    def _bears_probes(self, name: str, trial: CheckRun) -> bool:
        """Return whether a check did with probes all that it does without, and note what it did not."""
        if not self.tests(name):
            if trial.outcome.status == 0 or (not trial.notes and self._seems_to_lint(name)):
                return True
            self.rejects_probes.add(name)
            return False
        passing = self.passing[name] & passing_functions(trial.outcome)
        is_same = passing == self.passing[name]
        if is_same or (passing and trial.notes):
            self.passing[name] = passing
        else:
            self.rejects_probes.add(name)
        return is_same

    def _seems_to_lint(self, name: str) -> bool:
        """Return whether a check tells of no tests, in a project whose other checks do."""
        if summaries.says_some_ran(self._subject.outcomes[name].output_excerpt):
            return False
        return any(map(self.tests, self.checks))


def _all_pass(wanted: Sequence[TestResult], passing: set[str], trial: CheckRun) -> bool:
    return passing & set(map(function_of, wanted)) <= passing_functions(trial.outcome)
