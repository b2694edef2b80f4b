"""`hctl verify` with no run: the project's checks, in the user's own work tree as it is."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from anyio import to_thread
from msgspec import structs

from harness_protocol.projects import Evidence, Verification
from harnessd.config.project import ProjectConfig
from harnessd.execution import old_problems
from harnessd.git import checkouts, trees, unresolved
from harnessd.git.repository import listed
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.state import evidence, records
from harnessd.store.database import Store
from harnessd.workflow.freezing import read_checks
from harnessd.workspace.client_env import client_env_in_place
from harnessd.workspace.folders import Folders
from harnessd.workspace.suite import Suite
from harnessd.workspace.workspaces import Workspaces


async def verify_in_place(
    store: Store,
    workspaces: Workspaces,
    catalogs: Catalogs,
    *,
    cwd: str,
    commands: Sequence[str],
    env: Mapping[str, str],
    say: Callable[[str], None],
) -> Verification:
    """Run the given commands, or else the project's checks. A pass is stale if files change meanwhile."""
    checkout = await workspaces.git_runner.locate(cwd, env)
    git = workspaces.git_runner.at(checkout.root, env)
    of_a_run = None if commands else await _checks_of_a_run(store, workspaces.folders, checkout.root)
    config, checks_from = of_a_run or await to_thread.run_sync(
        lambda: read_checks(catalogs.of(checkout.root, cwd), commands, env)
    )
    client_env = await to_thread.run_sync(client_env_in_place, checkout, env)

    def present_tree() -> str:
        copied = checkouts.to_copy(git, checkout.root, git.commit_of("HEAD"), config.outside_git)
        return trees.tree_of_checkout(git, copied)

    # An unfinished operation alone is no reason to refuse: `git rebase --exec` and `git bisect run` call this.
    problem = await to_thread.run_sync(unresolved.conflicts, git)
    if problem:
        raise problem
    async with (
        workspaces.spec_without_owner(checkout, config, client_env, say, role="person") as spec,
        workspaces.lane(spec) as lane,
    ):
        tree = await to_thread.run_sync(present_tree)
        say(f"Checking {', '.join(config.checks)} in {checkout.root}")
        workspace = await workspaces.in_folder(spec, checkout.root, lane)
        edited: list[str] = []
        if any(check.only_new_problems for check in config.checks.values()):
            edited = await to_thread.run_sync(git.uncommitted_paths)
        suite = Suite(
            config.checks,
            has_only_old_problems=lambda _, outcome: old_problems.are_all_elsewhere(outcome, edited),
        )
        found = await suite.run(workspace, config.checks)
        if found.unstartable:
            raise found.unstartable
        results = [structs.replace(found.whole_evidence[name], tree=tree) for name in config.checks]
        # New files do not count: checks leave litter.
        changed = await to_thread.run_sync(lambda: git.changed_paths(tree, present_tree(), "--diff-filter=a"))
    if changed:
        results = [_outdated(result, changed) for result in results]
    return Verification(passed=evidence.proves(results), tree=tree, checks_from=checks_from, evidence=results)


def _outdated(result: Evidence, changed: Sequence[str]) -> Evidence:
    if result.status != "passed":
        return result
    return structs.replace(
        result, status="stale", reason=f"passed, but these changed meanwhile: {listed(changed)}"
    )


async def _checks_of_a_run(store: Store, folders: Folders, root: Path) -> tuple[ProjectConfig, str] | None:
    """If `root` is a run's worktree, that run's checks: its harness.toml may be edited, or never committed."""
    run_id = root.name
    if root != await to_thread.run_sync(lambda: folders.worktree(run_id).resolve()):
        return None
    if run_id not in await store.read(records.ids):
        return None
    snapshot = await store.read(lambda db: records.load(db, run_id))
    config = snapshot.contract.config
    # An agent works here, so a hidden check must leave nothing behind.
    checks = {name: check for name, check in config.checks.items() if not check.hidden}
    return structs.replace(config, checks=checks), f"run {run_id}"
