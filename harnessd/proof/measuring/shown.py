"""Says what the tests show of a change, and what they leave unseen. This is the package's way in.

A change is shown by a test or check that is seen to depend on it: one that fails on the base and passes on the work, or
one that kills a mutant. A new test that fails on the base only for a missing name may check nothing, and needs a kill.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Concern, NewTest
from harnessd.config.project import Check
from harnessd.execution import schedule, summaries
from harnessd.execution.runners.watching import Watch
from harnessd.execution.verdicts import CheckOutcome
from harnessd.git.repository import listed
from harnessd.proof.changed_files import MAX_LISTED, ChangedFiles
from harnessd.proof.measuring import gaps, surroundings, turned_green
from harnessd.proof.measuring.experiments import Experiments
from harnessd.proof.measuring.measurement import Measurement, Subject, Witness
from harnessd.proof.measuring.scratch_checkout import scratch_checkout
from harnessd.proof.measuring.targets import find_targets
from harnessd.proof.measuring.watched import statements_to_watch
from harnessd.proof.tampering.reported_tests import lacks_a_name
from harnessd.syntax import trees
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.workspaces import Workspaces

_MAX_TARGETS = 3000
# The CPU time that a watcher may slow down or take: this share of the check's time, or a second.
_TRACED_SHARE = 0.15
# What a runner may use before it loads the change, from which on it is traced.
_START_CPU_S = 2.0


@dataclass(frozen=True, kw_only=True)
class CheckedChange:
    """What is known of a change from its checks. Outcomes are by the names of those."""

    commit: str  # of the work
    paths: Sequence[str]  # all that it changes
    files: ChangedFiles
    on_base: Mapping[str, CheckOutcome]
    on_work: Mapping[str, CheckOutcome]
    old_tests_on_work: Mapping[str, CheckOutcome]
    new_tests_on_base: Mapping[str, CheckOutcome]
    new_tests: Sequence[NewTest]
    hollow_tests: Collection[Witness]  # the new tests that a concern calls hollow
    is_refactoring: bool  # whether the task is to keep the behaviour as it is
    spent_s: float  # the time that the comparisons with the base have taken

    @cached_property
    def fates(self) -> dict[Witness, str]:
        """How each new test fared on the base."""
        return {Witness(test.check, test.id): test.on_base for test in self.new_tests}


@dataclass
class WhatIsShown:
    """What the tests show of a change. The first three are as in `Inspection`."""

    shown_by: list[str] = field(default_factory=list)
    not_shown: list[str] = field(default_factory=list)
    bears_on: dict[str, list[str]] = field(default_factory=dict)
    signs: list[Concern] = field(default_factory=list)


def plan_watches(
    checks: Mapping[str, Check], files: ChangedFiles, on_base: Mapping[str, CheckOutcome]
) -> dict[str, Watch]:
    """Say what each check should watch while it runs for the verdict. Does blocking I/O."""
    statements = statements_to_watch(find_targets(files.code)[:_MAX_TARGETS])
    watches = {}
    for name, check in checks.items():
        if statements and _is_measured(name, check):
            duration_s = on_base[name].duration_s if name in on_base else 0.0
            cpu_s = on_base[name].cpu_s if name in on_base else None
            allowance_s = max(1.0, _TRACED_SHARE * duration_s)
            watches[name] = Watch(
                statements, allowance_s, may_trace=(cpu_s or 0.0) <= allowance_s + _START_CPU_S
            )
    return watches


def _is_measured(name: str, check: Check) -> bool:
    # What a hidden check's tests reach and notice would be told to the agent.
    return not schedule.is_static(name, check) and not check.hidden


async def find_what_is_shown(
    workspaces: Workspaces,
    spec: WorkspaceSpec,
    comparison: CheckedChange,
    on_start: Callable[[], Awaitable[object]],
) -> WhatIsShown:
    """Measure a change, if there is anything to measure, and sum up. `on_start` is told before any check runs."""
    test_outcomes = {
        name: outcome
        for name, outcome in comparison.on_work.items()
        if _is_measured(name, spec.config.checks[name]) and not outcome.ran_no_test
    }
    repaired, signs = await to_thread.run_sync(_find_repairs, comparison)
    measurement = Measurement(await to_thread.run_sync(lambda: find_targets(comparison.files.code)))
    if measurement.targets and not test_outcomes:
        measurement.obstacles.append(
            "The changed code was not measured: no check runs tests, hidden ones aside."
        )
    elif measurement.targets and spec.config.measure is False:
        measurement.obstacles.append("The changed code was not measured, since `measure` is false.")
    elif measurement.targets:
        await on_start()
        subject = Subject(
            targets=measurement.targets[:_MAX_TARGETS],
            neighbours=await to_thread.run_sync(
                surroundings.find_neighbours, comparison.files, comparison.commit, measurement.targets
            ),
            outcomes=test_outcomes,
            new_tests=comparison.fates,
            repaired_tests=repaired.failures,
            changed_tests={change.path for change in comparison.files.tests},
            spent_s=comparison.spent_s,
        )
        await _measure(workspaces, spec, comparison.commit, subject, measurement)
    return await to_thread.run_sync(_sum_up, comparison, repaired, measurement, signs)


async def _measure(
    workspaces: Workspaces, spec: WorkspaceSpec, commit: str, subject: Subject, measurement: Measurement
) -> None:
    """Fill in a measurement. The checks have passed, so what goes wrong here must not stop the run."""
    if len(subject.targets) < len(measurement.targets):
        measurement.obstacles.append(
            f"Only the first {len(subject.targets):,} changed statements were measured."
        )
    try:
        async with scratch_checkout(workspaces, spec, commit) as checkout:
            # Making it reads the result of every test.
            experiments = await to_thread.run_sync(
                Experiments, checkout, workspaces.clock, subject, measurement
            )
            await experiments.run()
    except (HarnessError, OSError) as error:
        if isinstance(error, HarnessError) and error.code != ErrorCode.BLOCKED:
            raise
        # The kills may not have been confirmed.
        measurement.mutants = []
        measurement.obstacles.append(
            "The changed code was not measured: a checkout could not be set up or altered."
        )


def _find_repairs(comparison: CheckedChange) -> tuple[turned_green.Repairs, list[Concern]]:
    """Find what the change has repaired, and give a sign for tests that have turned green by themselves."""
    repaired = turned_green.find_repairs(comparison.on_base, comparison.on_work, comparison.old_tests_on_work)
    sources = [path for path in comparison.paths if not comparison.files.is_test(path)]
    # A new fixture or data file may be just what a test lacked, and a linter may well be content with a comment.
    if not all(comparison.files.holds_cases(change.path) for change in comparison.files.tests):
        return repaired, []
    unexplained = [
        witness
        for witness, failure in repaired.failures.items()
        if (witness.test or summaries.says_a_test_failed(failure))
        and turned_green.cannot_explain(f"{witness.test} {failure}", sources, comparison.files.code)
    ]
    if not unexplained:
        return repaired, []
    for witness in unexplained:
        del repaired.failures[witness]
    text = (
        "Tests that fail on the base pass now, though no code that they run has changed. They may be flaky."
    )
    return repaired, [Concern(kind="unexplained_pass", text=text)]


def _sum_up(
    comparison: CheckedChange,
    repaired: turned_green.Repairs,
    measurement: Measurement,
    signs: list[Concern],
) -> WhatIsShown:
    killers = [killer for mutant in measurement.mutants for killer in mutant.killers]
    witnesses = [
        *repaired.of_behaviour,
        *_new_tests_that_fail_on_base(comparison),
        *sorted(_killers_that_show(comparison, killers), key=lambda killer: killer not in comparison.fates),
    ]
    # An old test that wanted a name is the user's own word on the task, unless mutants show that it checks nothing.
    if killers or not any(mutant.fate == "survived" for mutant in measurement.mutants):
        witnesses += repaired.failures
    # A hollow test may notice a crash, but that is no evidence of what the code does.
    witnesses = [witness for witness in witnesses if witness not in comparison.hollow_tests]
    runners = [
        Witness(check, test.id)
        for reaches in measurement.reached.values()
        for check, reach in reaches.items()
        for test in reach.named
        if Witness(check, test.id) not in comparison.hollow_tests
    ]
    # Where nothing shows the change, to run its lines is no evidence of it either.
    if not witnesses and not comparison.is_refactoring:
        runners = []
    bears_on: dict[str, list[str]] = {}
    for witness in dict.fromkeys([*witnesses, *sorted(runners)]):
        bears_on.setdefault(witness.check, []).extend(filter(None, [witness.test]))

    tested_languages = {
        trees.language_of(test.file or "")
        for outcome in comparison.on_work.values()
        for test in outcome.tests
    }
    tested_languages.update(target.source.language for target in measurement.reached)
    optional = surroundings.find_optional_modules(comparison.files, comparison.commit, measurement.unreached)
    found = gaps.find_gaps(measurement, set(filter(None, tested_languages)), optional)
    signs = signs + found.signs
    if measurement.failing_alone:
        names = listed([witness.name for witness in measurement.failing_alone])
        text = f"A repaired test passes among the others, but fails when it is run alone: {names}."
        signs.append(Concern(kind="fails_alone", text=text))
    shown_by = list(dict.fromkeys(witness.name for witness in witnesses))
    not_shown = list(dict.fromkeys(found.sentences))
    if not witnesses and any(killer not in comparison.hollow_tests for killer in killers):
        not_shown.insert(0, "Tests run the changed code, but they pass without the change too.")
    return WhatIsShown(shown_by[:MAX_LISTED], not_shown, bears_on, signs)


def _killers_that_show(comparison: CheckedChange, killers: Sequence[Witness]) -> list[Witness]:
    """Leave out the tests that pass on the base too. They notice a broken function, and not what is new in it.

    For a refactoring that is all that is wanted.
    """
    if comparison.is_refactoring:
        return list(killers)
    edited_files = {change.path for change in comparison.files.tests}
    files = {
        Witness(name, test.id): test.file
        for name, outcome in comparison.on_work.items()
        for test in outcome.tests
    }

    def may_fail_on_base(killer: Witness) -> bool:
        if killer in comparison.fates:
            return comparison.fates[killer] != "passed"
        # If test files changed and no test is new, an old one has got a new case or assertion.
        if not edited_files or comparison.new_tests:
            return False
        return files.get(killer) is None or files[killer] in edited_files

    return list(filter(may_fail_on_base, killers))


def _new_tests_that_fail_on_base(comparison: CheckedChange) -> list[Witness]:
    witnesses = [witness for witness, fate in comparison.fates.items() if fate == "failed"]
    # A check that names no tests may still say that one of them failed.
    for name, outcome in comparison.new_tests_on_base.items():
        output = outcome.output_excerpt
        has_failed = bool(outcome.status) and outcome.could_start and not lacks_a_name(output)
        if has_failed and not comparison.on_work[name].tests and summaries.says_a_test_failed(output):
            witnesses.append(Witness(name))
    return witnesses
