"""Confines one child for as long as it runs: makes its policy, has the back end enclose it, and serves its network."""

import shlex
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from anyio import to_thread

from harnessd.execution import environment
from harnessd.execution.children import Launch
from harnessd.execution.runtimes import Runtime
from harnessd.execution.sandbox import planning
from harnessd.execution.sandbox.planning import Place
from harnessd.execution.sandbox.policy import Access, Reach
from harnessd.execution.sandbox.proxy import HostJudge, Proxy
from harnessd.execution.sandbox.refusals import Diagnosis


@dataclass(frozen=True)
class Confined:
    """The command that starts a confined child, and what will tell afterwards whether the sandbox was in its way."""

    launch: Launch
    diagnosis: Diagnosis


@asynccontextmanager
async def confine(
    runtime: Runtime, launch: Launch, access: Access, reach: Reach, place: Place, judge: HostJudge | None
) -> AsyncIterator[Confined]:
    """Prepare to run `launch` under a runtime that isolates. Run it inside this block."""
    isolation = runtime.isolation
    assert isolation, "a plain process is not confined"
    proxy = Proxy(reach.hosts, launch.env, judge)

    def prepare() -> Confined:
        plan = planning.plan(runtime, launch, access, reach, place)
        diagnosis = Diagnosis(
            policy=plan.policy,
            command=shlex.join(launch.argv),
            checkout=place.checkout,
            env=launch.env,
            home=environment.home_of(launch.env),
            withheld=plan.withheld,
            refused_hosts=proxy.refused,
            daemons_folders=runtime.hidden,
        )
        return Confined(isolation.enclose(plan.launch, plan.policy), diagnosis)

    confined = await to_thread.run_sync(prepare)
    async with AsyncExitStack() as stack:
        if reach.network == "hosts":
            await stack.enter_async_context(proxy.serving(place.scratch))
        yield confined
