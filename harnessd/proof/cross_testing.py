"""Runs the tests that one change adds on the code of another change, made for the same task."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from anyio import to_thread

from harness_protocol.runs import NewTest
from harnessd.config.project import ProjectConfig
from harnessd.execution.verdicts import CheckOutcome
from harnessd.git import trees
from harnessd.git.repository import Git, Saved
from harnessd.proof.baseline import Baseline
from harnessd.proof.changed_files import ChangedFiles
from harnessd.proof.partial_runs import removable_test_files
from harnessd.proof.signs.reading import read_work
from harnessd.proof.tampering import reported_tests
from harnessd.proof.tampering.reported_tests import AddedTest, Fate
from harnessd.proof.tampering.swapped_tests import SwappedTests
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.suite import Suite
from harnessd.workspace.workspaces import Workspaces

# The id of a `NewTest` that stands for all that a check runs, since the check names no tests.
WHOLE_CHECK = ""


@dataclass(frozen=True)
class TestedChange:
    """A change whose checks have passed, with the tests that it adds."""

    commit: str
    files: ChangedFiles
    swapped: SwappedTests
    new_tests: Sequence[NewTest]


def read_change(
    project_git: Git,
    config: ProjectConfig,
    base: str,
    commit: str,
    task: str,
    new_tests: Sequence[NewTest],
    checks_naming_no_tests: Collection[str],
) -> TestedChange:
    """Sort a change into its tests and the rest. Does blocking I/O."""
    files = ChangedFiles(project_git, base, commit, config, project_git.changes(base, commit), task)
    swapped = SwappedTests(project_git, files, read_work(project_git, commit, files, task))
    tests = list(new_tests)
    if any(change.new for change in files.tests):
        tests += [
            NewTest(check=name, id=WHOLE_CHECK, on_base="not_loaded") for name in checks_naming_no_tests
        ]
    return TestedChange(commit, files, swapped, tests)


async def try_tests(
    workspaces: Workspaces,
    spec: WorkspaceSpec,
    baseline: Baseline,
    author: TestedChange,
    host: TestedChange,
    log_prefix: str,
) -> list[Fate]:
    """Say how each of the author's new tests fares on the host's code. `spec` and `baseline` are the host's.

    Raises BLOCKED if `setup` fails there.
    """
    names = {test.check for test in author.new_tests if test.check in spec.config.checks}
    await baseline.recall(spec, names)
    on_base = baseline.known(spec)

    def make_commit() -> Saved:
        old_files = {test.file for outcome in on_base.values() for test in outcome.tests if test.file}
        # The host's own tests are undone, so that they cannot clash with the author's.
        entries = {change.path: change.old for change in host.files.tests} | author.swapped.new_for(
            host.swapped
        )
        changed = {change.path for change in author.files.tests}
        removed: set[str] = set()
        if all(map(author.files.holds_cases, changed)):
            removed = removable_test_files(author.files, author.commit, old_files - changed)
        return trees.altered(workspaces.project_git(spec), host.commit, entries | dict.fromkeys(removed))

    mixed = await to_thread.run_sync(make_commit)
    async with workspaces.clean_checkout(spec, mixed.commit, log_prefix) as workspace:
        results = await Suite(spec.config.checks).run(workspace, names)
    return await to_thread.run_sync(_fates, author.new_tests, results.outcomes)


def _fates(tests: Sequence[NewTest], outcomes: dict[str, CheckOutcome]) -> list[Fate]:
    found: dict[tuple[str, str], Fate] = {}
    for name, outcome in outcomes.items():
        functions = {result.id: reported_tests.function_of(result) for result in outcome.tests}
        added = [AddedTest(test.id, functions.get(test.id, test.id)) for test in tests if test.check == name]
        for test_id, fate in reported_tests.fates(added, outcome.tests).items():
            found[name, test_id] = fate
        found[name, WHOLE_CHECK] = _fate_of_check(outcome)
    return [found.get((test.check, test.id), "not_loaded") for test in tests]


def _fate_of_check(outcome: CheckOutcome) -> Fate:
    if outcome.status == 0:
        return "passed"
    if (
        outcome.status is None
        or not outcome.could_start
        or reported_tests.lacks_a_name(outcome.output_excerpt)
    ):
        return "not_loaded"
    return "failed"
