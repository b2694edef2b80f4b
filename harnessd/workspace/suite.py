"""Runs several checks in their order, and judges each."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from anyio import to_thread

from harness_protocol.errors import HarnessError
from harness_protocol.projects import Evidence
from harnessd.config.project import Check
from harnessd.execution import concealing, old_problems, schedule, verdicts
from harnessd.execution.runners.watching import Watch
from harnessd.execution.verdicts import CheckOutcome
from harnessd.workspace.checks import cannot_start, run_check
from harnessd.workspace.workspace import Workspace

# A check that is known to take longer than this is slow.
SLOW_S = 60.0
OnEvidence = Callable[[Evidence], Awaitable[object]]


@dataclass
class SuiteResults:
    """What came of a suite, by the names of its checks. One that did not run has evidence, but no outcome.

    A hidden check's results are concealed, but for those in the two `whole_` fields.
    """

    evidence: dict[str, Evidence] = field(default_factory=dict)
    outcomes: dict[str, CheckOutcome] = field(default_factory=dict)
    whole_evidence: dict[str, Evidence] = field(default_factory=dict)
    whole_outcomes: dict[str, CheckOutcome] = field(default_factory=dict)
    unstartable: HarnessError | None = None  # tells of the first check that could not start


@dataclass(frozen=True)
class Suite:
    """A project's checks, and the terms on which they are run."""

    checks: Mapping[str, Check]
    must_pass: Sequence[str] = ()  # tests that `known_failures` cannot excuse
    durations_s: Mapping[str, float] = field(default_factory=dict)  # the cheapest check goes first
    first: Collection[str] = ()  # but these go before it
    fail_fast: bool = False  # whether slow checks are left out once another has failed
    named_tests: Sequence[str] = ()  # the evidence says how each of these fared
    watches: Mapping[str, Watch] = field(default_factory=dict)  # by the names of the checks
    # Whether a failed check that has `only_new_problems` has none. It is given the check's name.
    has_only_old_problems: Callable[[str, CheckOutcome], bool] = lambda name, outcome: False

    async def run(
        self, workspace: Workspace, names: Collection[str], on_evidence: OnEvidence | None = None
    ) -> SuiteResults:
        """Run the named checks, and those that they need. `on_evidence` gets each whole, until one cannot start."""
        run = SuiteRun(self, names, on_evidence)
        await run.run_pending(workspace)
        return run.results

    def judge(self, name: str, outcome: CheckOutcome) -> Evidence:
        evidence = verdicts.judge(name, self.checks[name], outcome, self.must_pass)
        if self.named_tests:
            evidence.named_tests = verdicts.fates(self.named_tests, self.checks[name], outcome)
        may_be_excused = evidence.status == "failed" and self.checks[name].only_new_problems
        if may_be_excused and self.has_only_old_problems(name, outcome):
            return old_problems.excused(evidence, outcome)
        return evidence

    def reason_to_wait(self, name: str, results: SuiteResults) -> str | None:
        not_passed = [
            other
            for other, evidence in results.evidence.items()
            if evidence.status not in ("passed", "not_applicable")
        ]
        for other in not_passed:
            if other in self.checks[name].needs:
                return f"it needs `{other}`, which has not passed"
        if not_passed and self.fail_fast and self.durations_s.get(name, 0) > SLOW_S:
            return f"it is slow, and waits until `{not_passed[0]}` passes"
        return None


class SuiteRun:
    """One round of a suite's checks, which several checkouts of one commit can share."""

    def __init__(self, suite: Suite, names: Collection[str], on_evidence: OnEvidence | None) -> None:
        self.results = SuiteResults()
        self._suite = suite
        self._on_evidence = on_evidence
        wanted = schedule.with_needs(suite.checks, names)
        costs_s = {**suite.durations_s, **dict.fromkeys(schedule.with_needs(suite.checks, suite.first), 0.0)}
        self._pending = schedule.in_order(suite.checks, wanted, costs_s)
        self._groups = schedule.independent_groups(suite.checks, self._pending)

    def untouched_groups(self) -> list[list[str]]:
        """List the independent groups of checks of which none has begun, the costliest last."""
        pending = set(self._pending)
        return [group for group in self._groups if pending.issuperset(group)]

    async def run_pending(self, workspace: Workspace) -> None:
        """Run in their order all the checks that no other checkout takes."""
        while self._pending:
            await self._run_one(workspace, self._pending.pop(0))

    async def run_last_groups(self, workspace: Workspace) -> None:
        """Take whole groups from the end of the order, for as long as there are any."""
        while groups := self.untouched_groups():
            self._pending = [name for name in self._pending if name not in groups[-1]]
            for name in groups[-1]:
                await self._run_one(workspace, name)

    async def _run_one(self, workspace: Workspace, name: str) -> None:
        suite = self._suite
        results = self.results
        check = suite.checks[name]
        reason = suite.reason_to_wait(name, results)
        if reason:
            evidence = verdicts.without_running(name, check, "unverified", reason)
            results.evidence[name] = evidence
        else:
            outcome = await run_check(workspace, name, check, suite.must_pass, suite.watches.get(name))
            evidence = await to_thread.run_sync(suite.judge, name, outcome)
            results.whole_outcomes[name] = outcome
            results.outcomes[name] = concealing.outcome(check, outcome)
            results.evidence[name] = concealing.evidence(evidence)
            if not outcome.could_start and evidence.status == "failed" and not results.unstartable:
                results.unstartable = await cannot_start(workspace, name, check, outcome)
        results.whole_evidence[name] = evidence
        if self._on_evidence and not results.unstartable:
            await self._on_evidence(evidence)
