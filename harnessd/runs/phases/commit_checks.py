"""Runs a run's checks on one commit, and records the evidence. The `checks` phase and the merge queue both do that."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from harness_protocol.artifacts import Criterion
from harness_protocol.projects import Evidence
from harnessd.execution import schedule, verdicts
from harnessd.execution.runners.watching import Watch
from harnessd.execution.sandbox.refusals import SandboxRefused
from harnessd.git.repository import Change, Saved, listed
from harnessd.proof.baseline import Baseline
from harnessd.runs.phases.git_hooks import PreCommit
from harnessd.runs.state import criteria, evidence
from harnessd.runs.state.evidence import Purpose
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction
from harnessd.workspace.side_by_side import run_side_by_side
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.suite import Suite, SuiteResults
from harnessd.workspace.workspaces import Workspaces


class Recorder(ABC):
    """Takes the result of each check, as soon as there is one."""

    def __init__(self) -> None:
        self.recorded_checks: set[str] = set()

    async def record(self, result: Evidence) -> None:
        self.recorded_checks.add(result.check)
        await self.keep(result)

    @abstractmethod
    async def keep(self, result: Evidence) -> None: ...


class EvidenceRecorder(Recorder):
    """Records evidence for a run, bound to one tree and to the run's contract."""

    def __init__(self, store: Store, run: RunRecord, purpose: Purpose, tree: str) -> None:
        super().__init__()
        self._store = store
        self._run = run
        self._purpose: Purpose = purpose
        self._tree = tree

    async def keep(self, result: Evidence) -> None:
        def record_evidence(db: Transaction) -> None:
            bound = structs.replace(result, tree=self._tree, contract_hash=self._run.contract_hash)
            evidence.record(db, self._run.id, self._purpose, bound)

        await self._store.write(record_evidence)


@dataclass(frozen=True)
class Selection:
    """The checks that apply to a change, and the tests that the run's criteria name."""

    checks: Collection[str]
    named_tests: Sequence[str]


class Rewritten(Exception):
    """The pre-commit hook has rewritten files, so the tree is not worth checking."""

    def __init__(self, changes: Sequence[Change]) -> None:
        self.changes = changes


async def select_checks(
    store: Store, snapshots: Sequence[RunSnapshot], changes: Sequence[Change], recorder: Recorder
) -> Selection:
    """Choose the checks that the change of some runs calls for, and record the others as not applicable."""
    checks = snapshots[0].contract.config.checks
    stated: list[Criterion] = await store.read(
        lambda db: [criterion for snapshot in snapshots for criterion in criteria.load_criteria(db, snapshot)]
    )
    named_tests = list(dict.fromkeys(test for criterion in stated for test in criterion.tests))
    named_checks = {name for criterion in stated for name in criterion.checks if name in checks}
    must_report = bool(named_tests) or any(snapshot.contract.choices.must_pass for snapshot in snapshots)
    names = schedule.applicable(checks, [change.path for change in changes], must_report=must_report)
    names |= schedule.with_needs(checks, named_checks)
    for name, check in checks.items():
        if name not in names:
            reason = f"the change touches none of its paths: {listed(check.paths)}"
            await recorder.record(verdicts.without_running(name, check, "not_applicable", reason))
    return Selection(names, named_tests)


async def check_commit(
    workspaces: Workspaces,
    spec: WorkspaceSpec,
    baseline: Baseline,
    saved: Saved,
    selection: Selection,
    recorder: Recorder,
    *,
    must_pass: Sequence[str],
    log_prefix: str,
    pre_commit: PreCommit | None,
    may_rewrite: bool = False,
    first: Collection[str] = (),
    watches: Mapping[str, Watch] | None = None,
    on_verdict: Callable[[SuiteResults], Awaitable[object]] | None = None,
) -> SuiteResults:
    """Run the selected checks in a clean checkout of a commit, and record each result. The `first` go first.

    `on_verdict` gets the results as soon as they are final, which is before the checkout is torn down. If they are a
    pass, the commit's tree is ready to be a base.

    Raises BLOCKED if a check can start neither there nor on the base, or if the sandbox is why it fails. If the hook
    rewrites files, it raises Rewritten if it `may_rewrite`, and otherwise the hook has failed.
    """
    durations_s = {name: outcome.duration_s for name, outcome in baseline.known(spec).items()}
    suite = Suite(
        spec.config.checks,
        must_pass,
        durations_s,
        first=[name for name in first if name in selection.checks],
        fail_fast=True,
        watches=watches or {},
        named_tests=selection.named_tests,
        has_only_old_problems=partial(baseline.has_problems_too, spec),
    )
    commit = saved.commit
    async with workspaces.clean_checkout(spec, commit, log_prefix) as workspace:
        hooked = await pre_commit.check(spec, workspace, commit) if pre_commit else None
        if hooked and hooked.rewritten and may_rewrite:
            raise Rewritten(hooked.rewritten)
        results = await run_side_by_side(
            workspaces, spec, workspace, commit, suite, selection.checks, recorder.record
        )
        if hooked:
            has_other_failure = any(result.status == "failed" for result in results.evidence.values())
            await recorder.record(hooked.evidence)
            results.evidence[hooked.evidence.check] = hooked.evidence
            if hooked.hopeless and not has_other_failure:
                raise hooked.hopeless
        if on_verdict and not results.unstartable:
            await on_verdict(results)
    if evidence.proves(list(results.evidence.values())) and saved.tree != baseline.base.tree:
        await baseline.share(spec, saved.tree, results.whole_outcomes)
    if not results.unstartable:
        return results
    if isinstance(results.unstartable, SandboxRefused):
        raise results.unstartable
    # If the same check starts on the base just now, the change has broken it, and that can be repaired.
    stuck = [
        name
        for name, outcome in results.outcomes.items()
        if not outcome.could_start and results.evidence[name].status == "failed"
    ]
    await baseline.obtain(spec, stuck, fresh=True)
    on_base = baseline.known(spec)
    if not all(name in on_base and on_base[name].could_start for name in stuck):
        raise results.unstartable
    for name, result in results.whole_evidence.items():
        if name not in recorder.recorded_checks:
            await recorder.record(result)
    if on_verdict:
        await on_verdict(results)
    return results
