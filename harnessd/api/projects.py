"""The project.* methods, but for project.trust."""

from functools import partial

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import (
    ForgetProject,
    Initialized,
    InitProject,
    LinkProject,
    ListProjects,
    Project,
    Projects,
    Verification,
    VerifyProject,
)
from harnessd.api.context import Context
from harnessd.projects import selection
from harnessd.projects.forget import forget as forget_project
from harnessd.projects.link import link as link_project
from harnessd.projects.project_records import UNKNOWN
from harnessd.runs.commands.in_place import verify_in_place
from harnessd.runs.commands.onboarding import initialize
from harnessd.store.transaction import Commit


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


async def ls(context: Context, call: ListProjects) -> Projects:
    current = context.place.project if isinstance(context.located, tuple) else None
    return Projects(projects=await context.memory_service.look(partial(selection.listing, current=current)))


async def link(context: Context, call: LinkProject) -> Project:
    async def action(commit: Commit) -> str:
        return await link_project(context.services, commit, call.cwd, call.project)

    key = await context.once(call, str, action)
    return await context.memory_service.look(partial(selection.describe, key=key, is_current=True))


async def forget(context: Context, call: ForgetProject) -> Project:
    async def meant() -> str:
        if call.project is not None:
            return await context.memory_service.look(partial(selection.find, name=call.project, cwd=call.cwd))
        if context.place.project == UNKNOWN:
            message = f"Nothing is kept for {context.location.home}."
            raise HarnessError(ErrorCode.NOT_FOUND, message, "See `hctl project ls`.")
        return context.place.project

    async def action(commit: Commit) -> Project:
        return await forget_project(context.services, commit, await meant())

    if call.dry_run:
        return await context.memory_service.look(partial(selection.describe, key=await meant()))
    return await context.once(call, Project, action)


HANDLERS = (init, verify, ls, link, forget)
