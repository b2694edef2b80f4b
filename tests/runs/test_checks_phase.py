"""The `checks` phase, with no daemon: only a database, a repository and the parts that a `PhaseContext` holds."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from anyio import to_thread
from prometheus_client import CollectorRegistry

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.adapters.runtimes import process
from harnessd.clock import Clock
from harnessd.config.settings import SettingsFile
from harnessd.execution.children import Children
from harnessd.git.program import GitCommand
from harnessd.git.repository import Saved
from harnessd.git.runner import GitRunner
from harnessd.proof.baseline import Baseline
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.phases import checks
from harnessd.runs.phases.context import PhaseContext
from harnessd.runs.phases.run_workspaces import WorkspaceRecorder, spec_for_run
from harnessd.runs.state import evidence, records
from harnessd.runs.state.base_outcomes import StoredOutcomes
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import open_store
from harnessd.work.pools import Pool, PoolMetrics
from harnessd.workflow.contract import Choices
from harnessd.workflow.freezing import freeze
from harnessd.workflow.planner import Start
from harnessd.workspace.client_env import ClientEnv, ClientEnvStore
from harnessd.workspace.folders import Folders
from harnessd.workspace.workspaces import Workspaces

pytestmark = pytest.mark.anyio

RUN_ID = "0badcafe"


@dataclass
class Phase:
    context: PhaseContext
    worktree: Path

    async def evidence(self):
        recorded = await self.context.store.read(lambda db: evidence.list_recorded(db, RUN_ID))
        return [(result.check, result.status, result.tree) for _, result in recorded]

    async def summaries(self, event_type):
        sql = (
            "SELECT json_extract(payload, '$.summary') FROM events WHERE run = ? AND type = ? ORDER BY rowid"
        )
        return [row[0] for row in await self.context.store.read(lambda db: db.rows(sql, RUN_ID, event_type))]


def make_repository(root, env, check):
    root.mkdir()
    (root / "value.txt").write_text("broken\n")
    (root / ".gitignore").write_text("ignored.txt\n")
    (root / "harness.toml").write_text(f'[checks.value]\nrun = "{check}"\n')
    script = "git init -q && git add -A && git -c user.name=A -c user.email=a@localhost commit -qm Start"
    subprocess.run(script, shell=True, cwd=root, env=env, check=True)


@pytest.fixture
async def phase_with(tmp_path):
    """Makes the first attempt of the checks, for a run whose project has this one check."""
    clock = Clock()
    metrics = CollectorRegistry()
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    root = tmp_path / "project"
    folders = Folders(tmp_path / "state")
    env_store = ClientEnvStore(folders)
    settings_file = SettingsFile(tmp_path / "config.toml")
    pool = Pool("any", 1, 1, PoolMetrics(metrics))
    git_runner = GitRunner(GitCommand(), pool)

    async def make(check):
        make_repository(root, env, check)
        git = git_runner.at(root, env)
        base = Saved(git.commit_of("HEAD"), git.tree_of("HEAD"))
        project = git.locate().git_dir
        contract = freeze("Fix the value", Catalogs(settings_file, git_runner).of(root), Choices(), env)

        def create_run(db):
            records.insert(
                db,
                id=RUN_ID,
                git_dir=project,
                root=root,
                base=base.commit,
                base_tree=base.tree,
                head=base.commit,
                tree=base.tree,
                contract_hash=records.store_contract(db, contract),
                state=RunState.VERIFYING,
            )
            return records.load(db, RUN_ID)

        snapshot = await store.write(create_run)
        workspaces = Workspaces(
            clock=clock,
            folders=folders,
            env_store=env_store,
            git_runner=git_runner,
            children=Children(folders.state / "children", metrics),
            landing_slots=Pool("landing", 1, 0, PoolMetrics(CollectorRegistry())),
            side_slots=Pool("beside", 1, 0, PoolMetrics(CollectorRegistry())),
            slots=pool,
            settings_file=settings_file,
            runtime_opener=process.open_runtime,
            listener=WorkspaceRecorder(store),
            on_log_write=lambda: None,
        )
        step = Start(snapshot.workflow.proof, 1)
        runtime = await workspaces.open_runtime("checks", env)
        context = PhaseContext(
            store=store,
            workspaces=workspaces,
            worktrees=Worktrees(git_runner, folders, env_store),
            snapshot=snapshot,
            step=step,
            spec=spec_for_run(
                store,
                workspaces,
                snapshot,
                ClientEnv(env=env),
                runtime,
                slot=0,
                purpose=step.phase,
                attempt=1,
            ),
            baseline=Baseline(StoredOutcomes(store, clock), workspaces, base),
        )
        worktree = await context.open_worktree()
        await to_thread.run_sync(worktree.ensure, contract.config)
        return Phase(context, worktree.path)

    async with open_store(folders.state / "harness.db", clock, metrics) as store:
        yield make


async def test_work_that_passes_is_saved_and_its_evidence_is_bound_to_its_tree(phase_with):
    phase = await phase_with("grep -q fixed value.txt")
    (phase.worktree / "value.txt").write_text("fixed\n")

    result = await checks.perform(phase.context)

    run = await phase.context.store.read(lambda db: records.get(db, RUN_ID))
    assert result.passed
    assert result.tree == run.tree != run.base_tree
    assert await phase.evidence() == [("value", "passed", result.tree)]
    assert "`value` already fails" in (await phase.summaries("base.checked"))[0]
    assert await phase.summaries("child.finished") == [
        "base-check-value exited with status 1",
        f"{phase.context.label}-check-value exited with status 0",
    ]
    folders = phase.context.workspaces.folders
    assert not [*folders.pending_teardowns.iterdir(), *(folders.work / "checkouts").iterdir()]


async def test_a_file_that_git_ignores_cannot_make_the_checks_pass(phase_with):
    phase = await phase_with("test -e ignored.txt")
    (phase.worktree / "value.txt").write_text("fixed\n")
    (phase.worktree / "ignored.txt").touch()

    result = await checks.perform(phase.context)

    assert (result.passed, result.problem) == (False, "The check `value` failed: exited with status 1.")
    assert await phase.evidence() == [("value", "failed", result.tree)]


async def test_passing_checks_do_not_pass_work_that_changes_nothing(phase_with):
    phase = await phase_with("test -e value.txt")

    result = await checks.perform(phase.context)

    assert not result.passed
    assert await phase.summaries("work.unchanged") == [result.problem]


async def test_a_check_that_cannot_start_on_the_base_either_blocks_and_is_no_verdict(phase_with):
    phase = await phase_with("./no-such-program")
    (phase.worktree / "value.txt").write_text("fixed\n")

    with pytest.raises(HarnessError, match="cannot be started") as raised:
        await checks.perform(phase.context)

    assert raised.value.code == ErrorCode.BLOCKED
    assert await phase.evidence() == []
