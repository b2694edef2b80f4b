"""Handlers of registry.* and profile.list."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from harness_protocol import registry as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.repositories import locate
from harnessd.api.context import Context
from harnessd.config.project import FILE_NAME
from harnessd.registry import adding, choosing, rendering, resolving, syncing, uses
from harnessd.registry.catalog import Catalog
from harnessd.registry.catalogs import Catalogs
from harnessd.workflow import loader

T = TypeVar("T")


async def with_catalog(context: Context, cwd: str, use: Callable[[Catalog], T]) -> T:
    """Call a function, on a worker, with the agents, skills and workflows that a folder has."""
    try:
        return await context.daemon.interactive.run(
            lambda: use(context.daemon.part(Catalogs).of(Path(locate(cwd).root), cwd))
        )
    except OSError as error:
        message = f"{error.filename} cannot be used: {error.strerror}."
        raise HarnessError(ErrorCode.CONFLICT, message, "Check its permissions.") from None


async def ls(context: Context, call: wire.ListDefinitions) -> wire.Definitions:
    """List the definitions of one kind."""

    def describe(catalog: Catalog) -> wire.Definitions:
        return wire.Definitions(definitions=list(map(catalog.describe, catalog.entries(call.kind).values())))

    return await with_catalog(context, call.cwd, describe)


async def add(context: Context, call: wire.AddDefinition) -> wire.Definition:
    """Add an agent or a skill."""
    state = context.daemon.folders.state
    return await context.once(
        call,
        wire.Definition,
        lambda _: with_catalog(context, call.cwd, lambda catalog: adding.add(catalog, call, state)),
    )


async def resolve(context: Context, call: wire.Resolve) -> wire.Resolution:
    """Say which definition a name leads to, and why."""
    found = await with_catalog(
        context, call.cwd, lambda catalog: resolving.resolve(catalog, call, _phases(catalog))
    )
    if call.kind == "skill":
        project_key = context.place.project
        found.use_count, found.uses = await context.daemon.store.read(
            lambda db: uses.of_skill(db, found.name, project_key)
        )
    return found


async def render(context: Context, call: wire.Render) -> wire.Rendering:
    """Give an agent's definition in the format of one host."""

    def render_agent(catalog: Catalog) -> wire.Rendering:
        entry = catalog.require("agent", call.name)
        text, warnings = rendering.render(catalog.agent(entry), call.host)
        path = rendering.agent_path(
            call.host, entry.name, call.env, catalog.root if entry.scope == "project" else None
        )
        return wire.Rendering(path=str(path), text=text, warnings=warnings)

    return await with_catalog(context, call.cwd, render_agent)


async def sync(context: Context, call: wire.Sync) -> wire.Synced:
    """Write the agents and skills to where the hosts look for them."""
    synced_files = context.daemon.folders.state / "synced.json"
    async with context.daemon.locks.hold(synced_files):
        return await with_catalog(
            context,
            call.cwd,
            lambda catalog: syncing.sync(catalog, call.hosts, call.env, synced_files, dry_run=call.dry_run),
        )


async def profiles(context: Context, call: wire.ListProfiles) -> wire.Profiles:
    """List the profiles, and the phases that they can choose an agent for."""

    def describe(catalog: Catalog) -> wire.Profiles:
        # Not the last good settings: `hctl profile` learns from this answer whether its edit is sound.
        catalog = replace(catalog, settings=context.daemon.settings_file.require_valid())
        return structs.replace(choosing.all_profiles(catalog, catalog.config()), phases=_phases(catalog))

    return await with_catalog(context, call.cwd, describe)


def _phases(catalog: Catalog) -> list[str]:
    workflow = loader.load(loader.find(catalog.config().workflow, catalog, FILE_NAME).path)
    return list(dict.fromkeys(name.partition("/")[0] for name in workflow.agent_phases()))


HANDLERS = (ls, add, resolve, render, sync, profiles)
