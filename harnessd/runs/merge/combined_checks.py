"""Runs the checks on a commit that holds the work of one or more runs, on top of their target."""

from collections.abc import Sequence

from anyio import to_thread

from harness_protocol.projects import Evidence
from harnessd.git.repository import Saved
from harnessd.proof.baseline import Baseline
from harnessd.runs.phases.commit_checks import Recorder, check_commit, select_checks
from harnessd.runs.phases.git_hooks import PreCommit
from harnessd.runs.phases.run_workspaces import spec_for_run
from harnessd.runs.state.base_outcomes import StoredOutcomes
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.database import Store
from harnessd.workspace.client_env import ClientEnv
from harnessd.workspace.workspaces import Workspaces


class _Collector(Recorder):
    """Keeps the results, since whose evidence they are depends on how they turn out."""

    def __init__(self) -> None:
        super().__init__()
        self.results: list[Evidence] = []

    async def keep(self, result: Evidence) -> None:
        self.results.append(result)


async def check_combination(
    store: Store,
    workspaces: Workspaces,
    snapshots: Sequence[RunSnapshot],
    client_env: ClientEnv,
    merged: Saved,
    target: str,
) -> list[Evidence]:
    """Run every check that any of the runs calls for. They have the same checks, and the logs are the last one's."""
    snapshot = snapshots[-1]
    run = snapshot.run
    attempt = snapshot.history[-1].attempt
    project_git = workspaces.git_runner.at(run.git_dir, client_env.env)
    changes = []
    for base in dict.fromkeys(each.run.base for each in snapshots):
        changes += await to_thread.run_sync(project_git.changes, base, merged.tree)
    base_of_linters = Saved(target, await to_thread.run_sync(project_git.tree_of, target))
    baseline = Baseline(StoredOutcomes(store, workspaces.clock), workspaces, base_of_linters)
    collector = _Collector()
    runtime = await workspaces.open_runtime("checks", client_env.env)
    async with workspaces.landing_slot() as slot:
        spec = spec_for_run(
            store, workspaces, snapshot, client_env, runtime, slot=slot, purpose="merge", attempt=attempt
        )
        selection = await select_checks(store, snapshots, changes, collector)
        # Only for how long each check takes, so the target is worth running only for what a linter says there.
        await baseline.recall(spec, selection.checks)
        linters = [name for name in selection.checks if spec.config.checks[name].only_new_problems]
        await baseline.obtain(spec, linters)
        await check_commit(
            workspaces,
            spec,
            baseline,
            merged,
            selection,
            collector,
            must_pass=[test for each in snapshots for test in each.contract.choices.must_pass],
            log_prefix=f"merge-{attempt}-",
            pre_commit=PreCommit(snapshot, target) if snapshot.contract.has_pre_commit else None,
        )
    return collector.results


async def check_target(
    store: Store,
    workspaces: Workspaces,
    snapshot: RunSnapshot,
    client_env: ClientEnv,
    target: str,
    checks: Sequence[str],
) -> list[str]:
    """Return those of a run's checks that the target fails by itself. An update then finds the results in the cache."""
    project_git = workspaces.git_runner.at(snapshot.run.git_dir, client_env.env)
    commit = Saved(target, await to_thread.run_sync(project_git.tree_of, target))
    baseline = Baseline(StoredOutcomes(store, workspaces.clock), workspaces, commit)
    runtime = await workspaces.open_runtime("checks", client_env.env)
    attempt = snapshot.history[-1].attempt
    async with workspaces.landing_slot() as slot:
        spec = spec_for_run(
            store, workspaces, snapshot, client_env, runtime, slot=slot, purpose="merge", attempt=attempt
        )
        await baseline.obtain(spec, checks)
    results = await to_thread.run_sync(baseline.evidence, spec)
    return [result.check for result in results if result.check in checks and result.status == "failed"]
