"""Inspects work that has passed its checks, for what the pass is worth.

1. `comparing_tests` finds tests that were weakened, and tries the new ones on the base.
2. `changed_files` finds changes to how the checks run.
3. The rules in `signs` read the change itself.
4. `measuring` finds out what the tests show of it.

A finding needs a person's approval, and a concern does not. A caveat only says what could not be seen.
"""

from collections.abc import Sequence

from anyio import to_thread
from msgspec import Struct

from harness_protocol.events import digest
from harness_protocol.runs import Concern, Finding, NewTest
from harnessd.proof import sign_kinds
from harnessd.proof.baseline import Baseline
from harnessd.proof.cached_base import confirm_cached_base
from harnessd.proof.changed_files import ChangedFiles
from harnessd.proof.comparing_tests import ComparedTests, Comparer
from harnessd.proof.measuring.measurement import Witness
from harnessd.proof.measuring.shown import CheckedChange, find_what_is_shown
from harnessd.proof.passed_work import OnStep, PassedWork
from harnessd.proof.signs import rules
from harnessd.proof.signs.failures import Failures
from harnessd.proof.signs.reading import read_work
from harnessd.proof.signs.work import Work
from harnessd.proof.tampering import reported_tests
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.workspaces import Workspaces


class Inspection(Struct, kw_only=True):
    """What was found in a change that passed the checks. It is stored as JSON."""

    findings: list[Finding] = []
    new_tests: list[NewTest] = []
    caveats: list[str] = []
    concerns: list[Concern] = []
    # These three are as in `Run`.
    shown: bool | None = None
    shown_by: list[str] = []
    not_shown: list[str] = []
    # The checks that the change bears on, each with all its tests that show the change or that run its lines. The
    # list is empty for a check that names no tests.
    bears_on: dict[str, list[str]] = {}
    # The ids of the criteria that name nothing which the change bears on.
    unshown_criteria: list[str] = []

    @property
    def digest(self) -> str:
        """What a person's approval of the findings is bound to."""
        return digest([(finding.kind, finding.digest) for finding in self.findings])


async def inspect(
    workspaces: Workspaces, spec: WorkspaceSpec, baseline: Baseline, work: PassedWork, on_step: OnStep
) -> Inspection:
    """Compare some work with its base, whose outcomes `baseline` must already know."""
    started_s = spec.stopwatch.elapsed_s()
    project_git = workspaces.project_git(spec)
    files = await to_thread.run_sync(
        ChangedFiles,
        project_git,
        baseline.base.commit,
        work.saved.commit,
        spec.config,
        work.changes,
        work.task,
    )
    code = await to_thread.run_sync(read_work, project_git, work.saved.commit, files, work.task)
    await confirm_cached_base(workspaces, spec, baseline, work, files, code)
    compared = await Comparer(workspaces, spec, baseline, work, files, code, on_step).compare()
    findings = compared.findings + await to_thread.run_sync(files.protected, work.hook_paths)
    signs = await to_thread.run_sync(_read_signs, code, work, compared, findings)
    change = CheckedChange(
        commit=work.saved.commit,
        paths=[change.path for change in work.changes],
        files=files,
        on_base=compared.on_base,
        on_work=work.outcomes,
        old_tests_on_work=compared.old_tests_on_work,
        new_tests_on_base=compared.new_tests_on_base,
        new_tests=compared.new_tests,
        hollow_tests=await to_thread.run_sync(_hollow_tests, code, work, signs),
        is_refactoring=code.task.asks_to_keep_behaviour,
        spent_s=spec.stopwatch.elapsed_s() - started_s,
    )
    measured = await find_what_is_shown(
        workspaces,
        spec,
        change,
        lambda: on_step("tests.measured", "Running the tests on wrong versions of the change"),
    )
    signs += measured.signs + compared.concerns
    return Inspection(
        findings=findings + sign_kinds.findings_among(signs),
        new_tests=compared.new_tests,
        caveats=compared.caveats,
        concerns=sign_kinds.concerns_among(signs),
        shown=bool(measured.shown_by),
        shown_by=measured.shown_by,
        not_shown=measured.not_shown,
        bears_on=measured.bears_on,
    )


def _read_signs(
    code: Work, work: PassedWork, compared: ComparedTests, findings: Sequence[Finding]
) -> list[Concern]:
    """Run the rules that read the change. What a finding already shows with a diff is not said again."""
    failures = Failures.of(compared.on_base, work.earlier_evidence)
    shown = {path for finding in findings if finding.diff for path in finding.paths}
    return [
        sign
        for sign in rules.signs_in(code, failures)
        if sign.kind not in ("weakened_assertion", "changed_inline_test") or sign.path not in shown
    ]


def _hollow_tests(code: Work, work: PassedWork, signs: Sequence[Concern]) -> set[Witness]:
    """Find the tests that are called hollow among those that the checks report."""
    places = {(sign.path, sign.line) for sign in signs if sign.kind == "hollow_test"}
    found = set()
    for file in code.files:
        names = [case.name for case in file.new.cases if case.name and (file.path, case.whole.line) in places]
        if not names:
            continue
        pattern = reported_tests.named(names)
        for check, outcome in work.outcomes.items():
            for test in outcome.tests:
                if test.file in (file.path, None) and pattern.search(test.id):
                    found.add(Witness(check, test.id))
    return found
