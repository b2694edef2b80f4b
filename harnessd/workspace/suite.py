"""Runs several checks on one bench."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from anyio import to_thread

from harness_protocol.errors import HarnessError
from harness_protocol.projects import Evidence
from harnessd.config.project import Check
from harnessd.execution import schedule, verdicts
from harnessd.execution.verdicts import Outcome
from harnessd.workspace.checks import Bench, cannot_start

SLOW_S = 60.0


@dataclass
class Results:
    """A check that did not run has evidence, but no outcome. `unstartable` tells of the first that could not."""

    evidence: dict[str, Evidence] = field(default_factory=dict)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    unstartable: HarnessError | None = None


@dataclass(frozen=True)
class Suite:
    """With `fail_fast`, checks that are known to be slow do not run once another has failed.

    The evidence says how each entry of `named_tests` fared.
    """

    checks: Mapping[str, Check]
    must_pass: Sequence[str] = ()
    durations_s: Mapping[str, float] = field(default_factory=dict)
    fail_fast: bool = False
    named_tests: Sequence[str] = ()

    async def run(
        self,
        bench: Bench,
        names: Collection[str],
        on_evidence: Callable[[Evidence], Awaitable[object]] | None = None,
    ) -> Results:
        results = Results()
        for name in schedule.in_order(self.checks, schedule.with_needs(self.checks, names), self.durations_s):
            check = self.checks[name]
            if reason := self._reason_to_wait(name, results):
                results.evidence[name] = verdicts.without_running(name, check, "unverified", reason)
            else:
                outcome = results.outcomes[name] = await bench.check(name, check, self.must_pass)
                results.evidence[name] = await to_thread.run_sync(
                    verdicts.judge, name, check, outcome, self.must_pass
                )
                if self.named_tests:
                    results.evidence[name].named_tests = await to_thread.run_sync(
                        verdicts.fates, self.named_tests, check, outcome
                    )
                if not outcome.could_start:
                    results.unstartable = results.unstartable or cannot_start(name, check, outcome)
            if on_evidence and not results.unstartable:
                await on_evidence(results.evidence[name])
        return results

    def _reason_to_wait(self, name: str, results: Results) -> str | None:
        unmet = [other for other, evidence in results.evidence.items() if evidence.status != "passed"]
        if needed := next((other for other in unmet if other in self.checks[name].needs), None):
            return f"it needs `{needed}`, which has not passed"
        if unmet and self.fail_fast and self.durations_s.get(name, 0) > SLOW_S:
            return f"it is slow, and waits until `{unmet[0]}` passes"
        return None
