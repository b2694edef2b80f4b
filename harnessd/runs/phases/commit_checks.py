"""Runs a run's checks on one commit, and records the evidence. The `checks` phase and `hctl merge` both do that."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from anyio import to_thread
from msgspec import structs

from harness_protocol.artifacts import Criterion
from harness_protocol.projects import Evidence
from harnessd.execution import schedule, verdicts
from harnessd.execution.sandbox.refusals import SandboxRefused
from harnessd.git.repository import Change, Saved, listed
from harnessd.proof.baseline import Baseline
from harnessd.runs.phases.git_hooks import PreCommit
from harnessd.runs.phases.run_workspaces import spec_for_run
from harnessd.runs.state import criteria, evidence
from harnessd.runs.state.base_outcomes import StoredOutcomes
from harnessd.runs.state.evidence import Purpose
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction
from harnessd.workspace.client_env import ClientEnv
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.suite import Suite, SuiteResults
from harnessd.workspace.workspaces import Workspaces


class EvidenceRecorder:
    """Records evidence for a run, bound to one tree and to the run's contract."""

    def __init__(self, store: Store, run: RunRecord, purpose: Purpose, tree: str) -> None:
        self._store = store
        self._run = run
        self._purpose: Purpose = purpose
        self._tree = tree
        self.recorded_checks: set[str] = set()

    async def record(self, result: Evidence) -> None:
        def record_evidence(db: Transaction) -> None:
            bound = structs.replace(result, tree=self._tree, contract_hash=self._run.contract_hash)
            evidence.record(db, self._run.id, self._purpose, bound)

        self.recorded_checks.add(result.check)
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
    store: Store, snapshot: RunSnapshot, changes: Sequence[Change], recorder: EvidenceRecorder
) -> Selection:
    """Choose the checks that a change calls for, and record the others as not applicable."""
    checks = snapshot.contract.config.checks
    stated: list[Criterion] = await store.read(lambda db: criteria.load_criteria(db, snapshot))
    named_tests = list(dict.fromkeys(test for criterion in stated for test in criterion.tests))
    named_checks = {name for criterion in stated for name in criterion.checks if name in checks}
    must_report = bool(snapshot.contract.choices.must_pass or named_tests)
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
    commit: str,
    selection: Selection,
    recorder: EvidenceRecorder,
    *,
    must_pass: Sequence[str],
    log_prefix: str,
    pre_commit: PreCommit | None,
    may_rewrite: bool = False,
) -> SuiteResults:
    """Run the selected checks in a clean checkout of a commit, and record each result.

    Raises BLOCKED if a check can start neither there nor on the base, or if the sandbox is why it fails. If the hook
    rewrites files, it raises Rewritten if it `may_rewrite`, and otherwise the hook has failed.
    """
    durations_s = {name: outcome.duration_s for name, outcome in baseline.known(spec).items()}
    suite = Suite(
        spec.config.checks,
        must_pass,
        durations_s,
        fail_fast=True,
        named_tests=selection.named_tests,
        has_only_old_problems=partial(baseline.has_problems_too, spec),
    )
    async with workspaces.clean_checkout(spec, commit, log_prefix) as workspace:
        hooked = await pre_commit.check(spec, workspace, commit) if pre_commit else None
        if hooked and hooked.rewritten and may_rewrite:
            raise Rewritten(hooked.rewritten)
        results = await suite.run(workspace, selection.checks, recorder.record)
    if hooked:
        has_other_failure = any(result.status == "failed" for result in results.evidence.values())
        await recorder.record(hooked.evidence)
        results.evidence[hooked.evidence.check] = hooked.evidence
        if hooked.hopeless and not has_other_failure:
            raise hooked.hopeless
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
    return results


async def check_merged_commit(
    store: Store,
    workspaces: Workspaces,
    snapshot: RunSnapshot,
    client_env: ClientEnv,
    merged: Saved,
    target: str,
    say: Callable[[str], None],
) -> None:
    """Take a slot, and record evidence for the commit that merges a run's work with a target that has moved."""
    run = snapshot.run
    attempt = snapshot.history[-1].attempt
    project_git = workspaces.git_runner.at(run.git_dir, client_env.env)
    changes = await to_thread.run_sync(project_git.changes, run.base, merged.tree)
    baseline = Baseline(StoredOutcomes(store, workspaces.clock), workspaces, Saved(run.base, run.base_tree))
    recorder = EvidenceRecorder(store, run, "merge", merged.tree)
    runtime = await workspaces.open_runtime("checks", client_env.env)
    async with workspaces.slot(say) as slot:
        spec = spec_for_run(
            store, workspaces, snapshot, client_env, runtime, slot=slot, purpose="merge", attempt=attempt
        )
        selection = await select_checks(store, snapshot, changes, recorder)
        # Only for how long each check takes, so the base is worth running only for what a linter says there.
        await baseline.recall(spec, selection.checks)
        linters = [name for name in selection.checks if spec.config.checks[name].only_new_problems]
        await baseline.obtain(spec, linters)
        await check_commit(
            workspaces,
            spec,
            baseline,
            merged.commit,
            selection,
            recorder,
            must_pass=snapshot.contract.choices.must_pass,
            log_prefix=f"merge-{attempt}-",
            pre_commit=PreCommit(snapshot, target) if snapshot.contract.has_pre_commit else None,
        )
