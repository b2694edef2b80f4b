"""The `hctl profile` group of commands, which chooses each phase's agent and model by editing a settings file."""

from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import format_table, safe
from harness_protocol import bounded_toml, files, user_text
from harness_protocol.daemon import GetStatus
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import Places
from harness_protocol.registry import ListProfiles, Profiles, Resolve
from harness_protocol.repositories import locate

_TomlTable = MutableMapping[str, Any]

_project_option = click.option(
    "--project", is_flag=True, help="Write it to harness.toml, not to your config.toml."
)
_profile_option = click.option(
    "--profile", "name", metavar="NAME", help="In this profile, not the active one."
)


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
@pass_invocation
def ls(invocation: Invocation) -> None:
    """List the profiles. * marks the one in use."""
    _print_profiles(invocation, invocation.call(ListProfiles(cwd=invocation.cwd)))


@profile.command("set")
@click.argument("phase")
@click.option("--agent", metavar="NAME", help="A host, a command agent or a definition.")
@click.option("--model", metavar="NAME", help="As that agent's host names it.")
@_profile_option
@_project_option
@pass_invocation
def set_phase(
    invocation: Invocation, phase: str, agent: str | None, model: str | None, name: str | None, project: bool
) -> None:
    """Say who takes a phase. With neither --agent nor --model, it is left to the project's agent again."""
    if agent:
        agent = invocation.call(Resolve(cwd=invocation.cwd, name=agent)).name
    profiles = invocation.call(ListProfiles(cwd=invocation.cwd))
    name = name or profiles.active
    if (agent or model) and phase.lower() not in map(str.lower, profiles.phases):
        # A profile may serve other workflows too.
        click.echo(
            safe(f"This project's workflow has no {phase!r}, only {', '.join(profiles.phases)}."), err=True
        )

    def change(document: _TomlTable) -> None:
        import tomlkit

        parts = document
        for key in ("profiles", name):
            parts = parts.setdefault(_as_written(parts, key), tomlkit.table(is_super_table=key == "profiles"))
        parts.pop(_as_written(parts, phase), None)
        chosen = {key: value for key, value in (("agent", agent), ("model", model)) if value}
        if chosen:
            parts[phase.lower()] = tomlkit.inline_table()
            parts[phase.lower()].update(chosen)

    _edit_settings(invocation, change, in_project=project)


@profile.command()
@click.argument("name")
@_project_option
@pass_invocation
def use(invocation: Invocation, name: str, project: bool) -> None:
    """Make a profile the active one. `hctl run --profile` does so for one run."""
    _edit_settings(
        invocation,
        lambda document: document.update({_as_written(document, "profile"): name}),
        in_project=project,
    )


def _as_written(parts: _TomlTable, key: str) -> str:
    """Return a key in the letter case that the file has it in, or else in lower case."""
    return next((written for written in parts if written.lower() == key.lower()), key.lower())


def _edit_settings(
    invocation: Invocation, change: Callable[[_TomlTable], object], *, in_project: bool
) -> None:
    """Apply a change to a settings file, keeping its comments. If the daemon then refuses the file, undo the
    change.
    """
    import tomlkit

    path = Path(Places().config_file)
    mode = 0o600
    if in_project:
        path = _find_project_file(invocation.cwd)
        mode = 0o644
    # Start the daemon first, since it would refuse to start with an invalid change in place.
    invocation.call(GetStatus())
    before = path.read_bytes() if path.exists() else None
    try:
        text = (before or b"").decode(user_text.ENCODING)
        bounded_toml.require_bounded(text)
        document = tomlkit.parse(text)
        change(document)
    except (ValueError, AttributeError, TypeError) as error:
        raise HarnessError(
            ErrorCode.INVALID_CONFIG, f"{path} cannot be edited: {error}", "Fix it first."
        ) from None
    files.replace(path, tomlkit.dumps(document).encode(), mode)
    try:
        _print_profiles(invocation, invocation.call(ListProfiles(cwd=invocation.cwd)))
    except HarnessError:
        if before is None:
            path.unlink()
        else:
            files.replace(path, before)
        raise


def _find_project_file(cwd: str) -> Path:
    """Return the nearest harness.toml in the work tree, in any letter case, or else where a new one belongs."""
    root = Path(locate(cwd).root)
    start = Path(cwd).resolve()
    for folder in (start, *start.parents):
        if folder.is_relative_to(root):
            for path in folder.iterdir():
                if path.name.lower() == "harness.toml":
                    return path
    return root / "harness.toml"


def _print_profiles(invocation: Invocation, profiles: Profiles) -> None:
    rows = []
    for entry in profiles.castings:
        name = entry.profile
        if name == profiles.active:
            name += " *"
        rows.append(
            [safe(text or "") for text in (name, entry.phase, entry.agent, entry.model, entry.source)]
        )
    header = ("PROFILE", "PHASE", "AGENT", "MODEL", "FROM")
    if_empty = "No profile names anything, so the project's agent takes every phase."
    invocation.print(profiles, lambda: format_table(header, rows, if_empty=if_empty))
