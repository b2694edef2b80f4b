"""What `hctl agent` and `hctl skill` share."""

import os

import click

from harness_client.cli.invocation import F, Invocation
from harness_client.cli.output import (
    first_few,
    first_line,
    format_fields,
    format_table,
    pluralize,
    safe,
    styled,
)
from harness_client.hosts import installation
from harness_protocol.conversations import HOSTS, Host
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.registry import (
    AddDefinition,
    Definition,
    Kind,
    ListDefinitions,
    Resolution,
    Sync,
    Synced,
)


def add_options(function: F) -> F:
    """Add the options of `agent add` and `skill add`."""
    for option in (
        click.option("--replace", is_flag=True, help="Replace one of that name, and keep a backup."),
        click.option("--description", metavar="TEXT", help="When to use a new one."),
        click.option(
            "--project", is_flag=True, help="Put it in this project's .harness folder, not among your own."
        ),
    ):
        function = option(function)
    return function


def add(
    invocation: Invocation,
    kind: Kind,
    what: str,
    *,
    project: bool,
    description: str | None,
    replace: bool,
    source: str | None = None,
) -> None:
    """Add an agent or a skill. `what` is a path to copy from, or else the name of a new one."""
    path = os.path.abspath(os.path.join(invocation.cwd, os.path.expanduser(what)))
    is_path = (
        "/" in what
        or what.lower().endswith((".md", ".toml"))
        or os.path.isfile(os.path.join(path, "SKILL.md"))
    )
    request = AddDefinition(
        cwd=invocation.cwd, kind=kind, description=description, source=source, replace=replace
    )
    if project:
        request.scope = "project"
    step = f"`hctl {kind} sync` gives it to your agents."
    if is_path:
        request.path = path
    else:
        request.name = what
        step = f"Write its instructions there. {step}"
    added = invocation.call(request)
    lines = [f"Added {added.path}", *_name_ignored([added]), added.problem or step]
    invocation.print(added, lambda: safe("\n".join(lines)))


def _name_ignored(definitions: list[Definition]) -> list[str]:
    return [safe(f"{each.name}: ignored {'; '.join(each.ignored)}.") for each in definitions if each.ignored]


def ls(invocation: Invocation, kind: Kind) -> None:
    """List the agents or the skills that apply here."""
    found = invocation.call(ListDefinitions(cwd=invocation.cwd, kind=kind))
    rows = []
    for definition in found.definitions:
        description = first_line(definition.description, 80)
        if definition.problem:
            description = styled(f"invalid: see `hctl {kind} validate`", "red")
        version = definition.version or definition.digest[:8]
        rows.append((safe(definition.name), definition.scope, safe(version), description))
    invocation.print(found, lambda: format_table(("NAME", "FROM", "VERSION", "DESCRIPTION"), rows))


def validate(invocation: Invocation, kind: Kind) -> int:
    """Print the problem of each invalid agent or skill, and return the exit status."""
    found = invocation.call(ListDefinitions(cwd=invocation.cwd, kind=kind))
    problems = [safe(definition.problem) for definition in found.definitions if definition.problem]
    lines = _name_ignored(found.definitions) + (problems or [f"All {len(found.definitions)} are valid."])
    invocation.print(found, lambda: "\n".join(lines))
    return 2 if problems else 0


def describe(found: Resolution) -> str:
    """Describe the agent or skill that was chosen, and why it was."""
    definition = found.definition or Definition(kind="agent", name=found.name, scope="", path="")
    uses = [f"{use.at[:19]}Z  {safe(use.by)}" for use in found.uses[:5]]
    if uses:
        uses.insert(0, pluralize(found.use_count, "time"))
    return format_fields(
        [
            (definition.kind.capitalize(), safe(found.name)),
            ("Because", "\n".join(first_few(found.reasons))),
            ("Description", safe(definition.description)),
            ("Model", safe(found.model or "")),
            ("Version", safe(definition.version or "")),
            ("Digest", definition.digest[:12]),
            ("Source", safe(definition.source or "")),
            ("Files", "\n".join(first_few(definition.attachments))),
            ("Ignored", "\n".join(map(safe, definition.ignored))),
            ("Used here", "\n".join(uses)),
        ]
    )


def sync(invocation: Invocation, hosts: tuple[Host, ...], *, dry_run: bool) -> None:
    """Write agents and skills to the hosts named, or else to each host that is installed."""
    chosen = hosts or [host for host in HOSTS if installation.is_present(host, invocation.env)]
    if not chosen:
        raise HarnessError(ErrorCode.NOT_FOUND, "No agent program was found.", "Name one with --host.")
    synced = invocation.call(
        Sync(cwd=invocation.cwd, env=invocation.env, hosts=list(chosen), dry_run=dry_run)
    )
    invocation.print(synced, lambda: _describe_sync(synced, dry_run=dry_run))


def _describe_sync(synced: Synced, *, dry_run: bool) -> str:
    lines = []
    for file in synced.files:
        if file.outcome == "unchanged":
            continue
        line = f"{file.outcome:<8}{safe(file.path)}"
        if file.reason:
            line += f" ({file.reason})"
        lines.append(line)
    if not lines:
        lines.append("Everything is up to date.")
    lines += [styled(safe(warning), "yellow") for warning in synced.warnings]
    if dry_run:
        lines.append("Dry run: nothing was changed.")
    return "\n".join(lines)


def sync_options(function: F) -> F:
    """Add the options of `agent sync` and `skill sync`."""
    hosts = click.Choice(HOSTS, case_sensitive=False)
    host = click.option("--host", "hosts", type=hosts, multiple=True, help="Only for this one. Repeatable.")
    dry_run = click.option("--dry-run", is_flag=True, help="Only say what would change.")
    return host(dry_run(function))
