from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import safe, table
from harness_protocol import bounded_toml, files
from harness_protocol.daemon import GetStatus
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import Places
from harness_protocol.registry import ListProfiles, Profiles, Resolve
from harness_protocol.repositories import locate

Table = MutableMapping[str, Any]

_in_project = click.option(
    "--project", is_flag=True, help="Write it to harness.toml, not to your config.toml."
)
_named = click.option("--profile", "name", metavar="NAME", help="In this profile, not the active one.")


@click.group()
def profile() -> None:
    """Name the agent and the model for each phase of a run.

    \b
    Examples:
      hctl profile set implement --agent claude --model opus
      hctl profile set repair --agent debugger --profile careful
      hctl profile use careful
    """


@profile.command()
@invoked
def ls(invocation: Invocation) -> None:
    """List the profiles. * marks the one in use."""
    _print(invocation, invocation.call(ListProfiles(cwd=invocation.cwd)))


@profile.command("set")
@click.argument("phase")
@click.option("--agent", metavar="NAME", help="A host, a command agent or a definition.")
@click.option("--model", metavar="NAME", help="As that agent's host names it.")
@_named
@_in_project
@invoked
def set_phase(
    invocation: Invocation, phase: str, agent: str | None, model: str | None, name: str | None, project: bool
) -> None:
    """Say who takes a phase. With neither --agent nor --model, it is left to the project's agent again."""
    if agent:
        agent = invocation.call(Resolve(cwd=invocation.cwd, name=agent)).name
    known = invocation.call(ListProfiles(cwd=invocation.cwd))
    name = name or known.active
    if (agent or model) and phase.lower() not in map(str.lower, known.phases):
        # A profile may serve other workflows too.
        click.echo(
            safe(f"This project's workflow has no {phase!r}, only {', '.join(known.phases)}."), err=True
        )

    def change(document: Table) -> None:
        import tomlkit

        parts = document
        for key in ("profiles", name):
            parts = parts.setdefault(_as_written(parts, key), tomlkit.table(is_super_table=key == "profiles"))
        parts.pop(_as_written(parts, phase), None)
        if chosen := {key: value for key, value in (("agent", agent), ("model", model)) if value}:
            parts[phase.lower()] = tomlkit.inline_table()
            parts[phase.lower()].update(chosen)

    _edit(invocation, change, in_project=project)


@profile.command()
@click.argument("name")
@_in_project
@invoked
def use(invocation: Invocation, name: str, project: bool) -> None:
    """Make a profile the active one. `hctl run --profile` does so for one run."""
    _edit(
        invocation,
        lambda document: document.update({_as_written(document, "profile"): name}),
        in_project=project,
    )


def _as_written(parts: Table, key: str) -> str:
    return next((written for written in parts if written.lower() == key.lower()), key.lower())


def _edit(invocation: Invocation, change: Callable[[Table], object], *, in_project: bool) -> None:
    """The daemon judges the result, and a change that it refuses is undone."""
    import tomlkit

    root = Path(locate(invocation.cwd).root)
    cwd = Path(invocation.cwd).resolve()
    folders = [folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(root)]
    nearest = (path for folder in folders for path in folder.iterdir() if path.name.lower() == "harness.toml")
    own = next(nearest, root / "harness.toml")
    path = own if in_project else Path(Places().config_file)
    # It must be up first, or it would refuse to start on a wrong change.
    invocation.call(GetStatus())
    before = path.read_bytes() if path.exists() else None
    try:
        text = (before or b"").decode("utf-8-sig")
        bounded_toml.require_bounded(text)
        document = tomlkit.parse(text)
        change(document)
    except (ValueError, AttributeError, TypeError) as error:
        raise HarnessError(
            ErrorCode.INVALID_CONFIG, f"{path} cannot be edited: {error}", "Mend it first."
        ) from None
    files.replace(path, tomlkit.dumps(document).encode(), 0o644 if in_project else 0o600)
    try:
        _print(invocation, invocation.call(ListProfiles(cwd=invocation.cwd)))
    except HarnessError:
        path.unlink() if before is None else files.replace(path, before)
        raise


def _print(invocation: Invocation, known: Profiles) -> None:
    rows = [
        [
            safe(text)
            for text in (
                c.profile + " *" * (c.profile == known.active),
                c.phase,
                c.agent or "",
                c.model or "",
                c.source,
            )
        ]
        for c in known.castings
    ]
    nothing = "No profile names anything, so the project's agent takes every phase."
    invocation.print(
        known, lambda: table(("PROFILE", "PHASE", "AGENT", "MODEL", "FROM"), rows) if rows else nothing
    )
