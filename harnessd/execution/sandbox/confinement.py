"""Confines one child for as long as it runs: makes its policy, has the back end enclose it, and serves its network."""

import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from anyio import to_thread

from harnessd.execution import environment
from harnessd.execution.children import Launch
from harnessd.execution.runtimes import Runtime
from harnessd.execution.sandbox import planning
from harnessd.execution.sandbox.planning import ChildFolders
from harnessd.execution.sandbox.policy import Access, NetworkReach
from harnessd.execution.sandbox.proxy import HostJudge, Proxy
from harnessd.execution.sandbox.refusals import SandboxDiagnosis


@dataclass(frozen=True)
class Confined:
    """The command that starts a confined child, and what will tell afterwards whether the sandbox was in its way."""

    launch: Launch
    diagnosis: SandboxDiagnosis


@asynccontextmanager
async def confine(
    runtime: Runtime,
    launch: Launch,
    access: Access,
    reach: NetworkReach,
    place: ChildFolders,
    judge: HostJudge | None,
) -> AsyncIterator[Confined]:
    """Prepare to run `launch` under a runtime that isolates. Run it inside this block."""
    isolation = runtime.isolation
    assert isolation, "a plain process is not confined"
    plan = await to_thread.run_sync(planning.plan, runtime, launch, access, reach, place)
    proxy = Proxy(reach.hosts, _proxy_settings(launch.env, plan.tools.proxy, access), judge)

    def prepare() -> Confined:
        diagnosis = SandboxDiagnosis(
            policy=plan.policy,
            command=shlex.join(launch.argv),
            checkout=place.checkout,
            env=launch.env,
            home=environment.home_of(launch.env),
            withheld=plan.withheld,
            withheld_files=plan.tools.withheld,
            refused_hosts=proxy.refused,
            has_met_closed_port=lambda: proxy.has_met_closed_port,
            daemons_folders=runtime.hidden,
        )
        return Confined(isolation.enclose(plan.launch, plan.policy), diagnosis)

    confined = await to_thread.run_sync(prepare)
    async with AsyncExitStack() as stack:
        if reach.network == "hosts":
            await stack.enter_async_context(proxy.serving(place.scratch))
        yield confined


def _proxy_settings(
    env: Mapping[str, str], of_a_tool: Mapping[str, str], access: Access
) -> Mapping[str, str]:
    """Return the user's variables, with the proxy from a package manager's config if they name none."""
    if not of_a_tool or any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in env):
        return env
    # Such as an agent's provider, which that config never applied to.
    direct = [env.get("no_proxy") or env.get("NO_PROXY", ""), *access.hosts]
    return {**env, **of_a_tool, "no_proxy": ",".join(direct)}
