"""`hctl verify` with no run: the project's checks, in the user's own work tree as it is."""

from collections.abc import Callable, Mapping, Sequence

from anyio import to_thread
from msgspec import structs

from harness_protocol.projects import Verification
from harnessd.execution import environment
from harnessd.execution.suite import Suite
from harnessd.runs import evidence, sites, snapshots
from harnessd.runs.contract import read_checks
from harnessd.runs.folders import Caller
from harnessd.runs.git import listed
from harnessd.runs.services import Services


async def verify_in_place(
    services: Services, cwd: str, commands: Sequence[str], env: Mapping[str, str], say: Callable[[str], None]
) -> Verification:
    checkout = await services.locate(cwd, env)
    git = services.git(checkout.root, env)
    config, checks_from = await services.interactive.run(lambda: read_checks(checkout.root, commands, env))
    caller = Caller(env=environment.without_redirection(env))
    async with sites.without_a_run(services, checkout, config, caller, say) as site, site.lane() as lane:
        tree = await to_thread.run_sync(snapshots.tree_of_checkout, git)
        say(f"Checking {', '.join(config.checks)} in {checkout.root}")
        found = await Suite(config.checks).run(site.bench(checkout.root, lane), config.checks)
        if found.unstartable:
            raise found.unstartable
        results = [structs.replace(found.evidence[name], tree=tree) for name in config.checks]
        # New files do not count: checks leave litter.
        changed = await to_thread.run_sync(
            lambda: git.changed_paths(tree, snapshots.tree_of_checkout(git), "--diff-filter=a")
        )
    if changed:
        reason = f"passed, but these changed meanwhile: {listed(changed)}"
        results = [
            structs.replace(r, status="stale", reason=reason) if r.status == "passed" else r for r in results
        ]
    return Verification(passed=evidence.proves(results), tree=tree, checks_from=checks_from, evidence=results)
