"""`hctl verify` with no run: the project's checks, in the user's own work tree as it is."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from anyio import to_thread
from msgspec import structs

from harness_protocol.projects import Verification
from harnessd.config.project import ProjectConfig
from harnessd.git import checkouts, trees, unresolved
from harnessd.git.repository import listed
from harnessd.runs.services import Services
from harnessd.runs.state import client_envs, evidence, records
from harnessd.workflow.freezing import read_checks
from harnessd.workspace.suite import Suite


async def verify_in_place(
    services: Services, cwd: str, commands: Sequence[str], env: Mapping[str, str], say: Callable[[str], None]
) -> Verification:
    checkout = await services.locate(cwd, env)
    git = services.git(checkout.root, env)
    config, checks_from = await _checks(services, checkout.root, cwd, commands, env)
    client_env = await to_thread.run_sync(client_envs.client_env_in_place, checkout, env)

    def present_tree() -> str:
        copied = checkouts.to_copy(git, checkout.root, git.commit_of("HEAD"), config.copy)
        return trees.tree_of_checkout(git, copied)

    # An unfinished operation alone is no reason to refuse: `git rebase --exec` and `git bisect run` call this.
    if problem := await to_thread.run_sync(unresolved.conflicts, git):
        raise problem
    workspaces = services.workspaces
    async with (
        workspaces.spec_without_owner(checkout, config, client_env, say) as spec,
        workspaces.lane(spec) as lane,
    ):
        tree = await to_thread.run_sync(present_tree)
        say(f"Checking {', '.join(config.checks)} in {checkout.root}")
        workspace = await workspaces.in_folder(spec, checkout.root, lane)
        found = await Suite(config.checks).run(workspace, config.checks)
        if found.unstartable:
            raise found.unstartable
        results = [structs.replace(found.evidence[name], tree=tree) for name in config.checks]
        # New files do not count: checks leave litter.
        changed = await to_thread.run_sync(lambda: git.changed_paths(tree, present_tree(), "--diff-filter=a"))
    if changed:
        reason = f"passed, but these changed meanwhile: {listed(changed)}"
        results = [
            structs.replace(r, status="stale", reason=reason) if r.status == "passed" else r for r in results
        ]
    return Verification(passed=evidence.proves(results), tree=tree, checks_from=checks_from, evidence=results)


async def _checks(
    services: Services, root: Path, cwd: str, commands: Sequence[str], env: Mapping[str, str]
) -> tuple[ProjectConfig, str]:
    """A run's worktree is held to that run's checks: its harness.toml may be edited, or never committed."""
    is_worktree = not commands and root == services.folders.worktree(root.name).resolve()
    if is_worktree and await services.store.read(lambda db: root.name in records.ids(db)):
        snapshot = await services.store.read(lambda db: records.load(db, root.name))
        return snapshot.contract.config, f"run {root.name}"
    return await services.interactive.run(lambda: read_checks(services.catalog(root, cwd), commands, env))
