"""project.init and project.verify."""

from harness_protocol.projects import Initialized, InitProject, Verification, VerifyProject
from harnessd.api.context import Context
from harnessd.runs.in_place import verify_in_place
from harnessd.runs.onboarding import initialize


async def init(context: Context, call: InitProject) -> Initialized:
    return await context.once(
        call, Initialized, lambda _: initialize(context.services, call, context.outlet.progress)
    )


async def verify(context: Context, call: VerifyProject) -> Verification:
    return await context.once(
        call,
        Verification,
        lambda _: verify_in_place(context.services, call.cwd, call.checks, call.env, context.outlet.progress),
    )


HANDLERS = (init, verify)
