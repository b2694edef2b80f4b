"""Runs only some test files, in a clean checkout of a commit whose files may have been replaced.

What comes of that can explain a pass or find a failure early. It never makes a pass.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from anyio import to_thread
from msgspec import structs

from harnessd.config.project import Check
from harnessd.execution import schedule
from harnessd.execution.junit import TestResult
from harnessd.git import trees
from harnessd.git.repository import Saved, TreeEntry
from harnessd.proof.changed_files import ChangedFiles
from harnessd.proof.narrowing import narrow_to_programs
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.suite import Suite, SuiteResults
from harnessd.workspace.workspace import Workspace
from harnessd.workspace.workspaces import Workspaces

# The tests that each check reported, by the check's name.
TestsByCheck = Mapping[str, Sequence[TestResult]]


@dataclass(frozen=True)
class PartialRuns:
    """Makes such runs for one change. `files` are those of the change, and `work` is its commit."""

    workspaces: Workspaces
    spec: WorkspaceSpec
    files: ChangedFiles
    work: str
    must_pass: Sequence[str]

    async def run(
        self,
        commit: str,
        entries: Mapping[str, TreeEntry | None],
        tests_by_check: TestsByCheck,
        wanted_files: Collection[str | None] | None,
        log_prefix: str,
        *,
        keeps_names: bool = True,
    ) -> SuiteResults:
        """Run these checks on a commit with `entries` put in.

        If the reports tell which file each test is in, those outside `wanted_files` are left out where they can be.
        """
        files_by_check = await to_thread.run_sync(_files_by_check, tests_by_check)
        known_files = {file for files in files_by_check.values() for file in files if file}
        names = set(files_by_check)
        wanted: set[str] = set()
        unwanted: set[str] = set()
        if wanted_files is not None and all(files_by_check.values()) and known_files.issuperset(wanted_files):
            names = {
                name
                for name, files in files_by_check.items()
                if None in files or not files.isdisjoint(wanted_files)
            }
            wanted = known_files.intersection(wanted_files)
            unwanted = known_files - wanted

        def make_commit() -> Saved:
            removed = removable_test_files(self.files, self.work, unwanted)
            project_git = self.workspaces.project_git(self.spec)
            return trees.altered(project_git, commit, {**entries, **dict.fromkeys(removed)})

        mixed = await to_thread.run_sync(make_commit)
        async with self.workspaces.clean_checkout(self.spec, mixed.commit, log_prefix) as workspace:
            narrowable = {name: tests_by_check[name] for name in names if None not in files_by_check[name]}
            checks, narrowed = await to_thread.run_sync(
                self._narrowed, workspace, narrowable, wanted, names, keeps_names
            )
            return await Suite(checks, self.must_pass).run(narrowed, names)

    def _narrowed(
        self,
        workspace: Workspace,
        tests_by_check: TestsByCheck,
        wanted: Collection[str],
        names: Collection[str],
        keeps_names: bool,
    ) -> tuple[dict[str, Check], Workspace]:
        """Tell Go and Cargo, whose test files cannot be removed, what to run. Does blocking I/O."""
        checks = dict(self.spec.config.checks)
        is_alone = len(schedule.with_needs(checks, names)) == 1
        for name, tests in tests_by_check.items():
            files = {test.file for test in tests if test.file and test.file in wanted}
            narrowing = narrow_to_programs(
                checks[name].run, workspace.env, workspace.path, tests, files, keeps_names=keeps_names
            )
            checks[name] = structs.replace(checks[name], run=narrowing.command)
            # Every check would get these.
            if is_alone:
                workspace = workspace.with_variables(**narrowing.variables)
        return checks, workspace


def removable_test_files(files: ChangedFiles, commit: str, unwanted: Collection[str]) -> set[str]:
    """Pick those of these test files that the other tests of a commit can do without. Does blocking I/O."""
    # The test files of a Go package or a Rust crate are compiled together, and use each other's helpers.
    separate = {file for file in unwanted if files.holds_cases(file) and not is_compiled(file)}
    if not separate:
        return set()
    return separate - files.referred_to(commit, separate)


def is_compiled(file: str | None) -> bool:
    return file is not None and file.endswith((".go", ".rs"))


def _files_by_check(tests_by_check: TestsByCheck) -> dict[str, set[str | None]]:
    return {name: {test.file for test in tests} for name, tests in tests_by_check.items()}
