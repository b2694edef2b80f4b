"""Handlers of project.*, but for project.trust."""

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
from harnessd.memory.erasure import IndexEraser
from harnessd.projects import linking, selection
from harnessd.projects.project_records import UNKNOWN
from harnessd.projects.tracker import ProjectTracker
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.commands import init as init_command
from harnessd.runs.commands.verify_in_place import verify_in_place
from harnessd.runs.engine import cleanup
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.transaction import Commit
from harnessd.upkeep import project_erasure, project_listing
from harnessd.workspace.workspaces import Workspaces


async def init(context: Context, call: InitProject) -> Initialized:
    """Detect a project's checks, try them, and write its harness.toml."""
    return await context.once(
        call,
        Initialized,
        lambda _: init_command.init(
            context.daemon.store,
            context.daemon.part(Workspaces),
            context.daemon.part(Catalogs),
            call,
            context.outlet.progress,
        ),
    )


async def verify(context: Context, call: VerifyProject) -> Verification:
    """Run a project's checks in the caller's own work tree."""
    return await context.once(
        call,
        Verification,
        lambda _: verify_in_place(
            context.daemon.store,
            context.daemon.part(Workspaces),
            context.daemon.part(Catalogs),
            cwd=call.cwd,
            commands=call.checks,
            env=call.env,
            say=context.outlet.progress,
        ),
    )


async def ls(context: Context, call: ListProjects) -> Projects:
    """List every project, with the caller's marked."""
    current_key = context.place.project if isinstance(context.located, tuple) else None
    projects = await context.read_with_files(partial(project_listing.list_projects, current_key=current_key))
    return Projects(projects=projects)


async def link(context: Context, call: LinkProject) -> Project:
    """Join this folder's project to the one that is named."""
    daemon = context.daemon

    async def link_project(commit: Commit) -> str:
        return await linking.link(daemon.store, daemon.part(ProjectTracker), commit, call.cwd, call.project)

    key = await context.once(call, str, link_project)
    return await context.read_with_files(partial(project_listing.describe, key=key, is_current=True))


async def forget(context: Context, call: ForgetProject) -> Project:
    """Erase the project that is named, or else this folder's, and return it as it was."""
    daemon = context.daemon

    async def find_key() -> str:
        if call.project is not None:
            return await context.read_with_files(partial(selection.find, name=call.project, cwd=call.cwd))
        if context.place.project == UNKNOWN:
            message = f"Nothing is kept for {context.location.home}."
            raise HarnessError(ErrorCode.NOT_FOUND, message, "See `hctl project ls`.")
        return context.place.project

    async def forget_project(commit: Commit) -> Project:
        remove_worktree = partial(cleanup.remove_worktree, daemon.store, daemon.part(Worktrees))
        forgotten = await project_erasure.forget(
            daemon.store,
            daemon.folders,
            daemon.part(RunEnvs).files,
            daemon.part(ProjectTracker),
            remove_worktree,
            commit,
            await find_key(),
        )
        await daemon.part(IndexEraser).finish()
        return forgotten

    if call.dry_run:
        return await context.read_with_files(partial(project_listing.describe, key=await find_key()))
    return await context.once(call, Project, forget_project)


HANDLERS = (init, verify, ls, link, forget)
