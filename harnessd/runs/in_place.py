"""`hctl verify` with no run: the project's checks, in the user's own work tree as it is."""

import shutil
from collections.abc import Callable, Mapping, Sequence

from anyio import to_thread
from msgspec import structs

from harness_protocol.events import digest
from harness_protocol.projects import Verification
from harnessd.execution import environment
from harnessd.execution.checks import Bench
from harnessd.execution.logs import Log
from harnessd.runs import evidence, snapshots
from harnessd.runs.contract import read_checks
from harnessd.runs.git import listed
from harnessd.runs.services import Services


async def verify_in_place(
    services: Services, cwd: str, commands: Sequence[str], env: Mapping[str, str], say: Callable[[str], None]
) -> Verification:
    root = (await services.locate(cwd, env)).root
    git = services.git(root, env)
    config, checks_from = await services.interactive.run(lambda: read_checks(root, commands, env))
    # Only the latest logs are kept for each work tree.
    logs = services.folders.state / "verify" / digest(str(root))[:16]
    env = environment.in_checkout(environment.without_redirection(env), root, [])
    bench = Bench(services.children, services.clock, root, env, lambda name: Log(logs, name, lambda: None))
    if services.slots.is_full:
        say(services.waiting_for_slot)
    async with services.locks.hold(logs), services.slots.worker():
        await to_thread.run_sync(shutil.rmtree, logs, True)
        tree = await to_thread.run_sync(snapshots.tree_of_checkout, git)
        results = []
        for name, check in config.checks.items():
            say(f"Checking {name} in {root}")
            results.append(structs.replace(await bench.check(name, check), tree=tree))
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
