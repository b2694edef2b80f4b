"""What `hctl agent` and `hctl skill` share."""

import os

import click

from harness_client.cli.invocation import F, Invocation
from harness_client.cli.output import counted, fields, first_line, safe, some, styled, table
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


def adding_options(function: F) -> F:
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
    """`what` is a path, or else the name of a new one."""
    path = os.path.abspath(os.path.join(invocation.cwd, os.path.expanduser(what)))
    is_path = "/" in what or what.lower().endswith(".md") or os.path.isfile(os.path.join(path, "SKILL.md"))
    added = invocation.call(
        AddDefinition(
            cwd=invocation.cwd,
            kind=kind,
            scope="project" if project else "user",
            path=path if is_path else None,
            name=None if is_path else what,
            description=description,
            source=source,
            replace=replace,
        )
    )
    step = (
        added.problem
        or f"{'' if is_path else 'Write its instructions there. '}`hctl {kind} sync` gives it to your agents."
    )
    invocation.print(added, lambda: safe(f"Added {added.path}\n{step}"))


def ls(invocation: Invocation, kind: Kind) -> None:
    found = invocation.call(ListDefinitions(cwd=invocation.cwd, kind=kind))
    rows = [
        (
            safe(each.name),
            each.scope,
            safe(each.version or each.digest[:8]),
            styled(f"invalid: see `hctl {kind} validate`", "red")
            if each.problem
            else first_line(each.description, 80),
        )
        for each in found.definitions
    ]
    invocation.print(found, lambda: table(("NAME", "FROM", "VERSION", "DESCRIPTION"), rows))


def validate(invocation: Invocation, kind: Kind) -> int:
    found = invocation.call(ListDefinitions(cwd=invocation.cwd, kind=kind))
    problems = [safe(each.problem) for each in found.definitions if each.problem]
    invocation.print(found, lambda: "\n".join(problems) or f"All {len(found.definitions)} are valid.")
    return 2 if problems else 0


def describe(found: Resolution) -> str:
    definition = found.definition or Definition(kind="agent", name=found.name, scope="", path="")
    uses = [f"{use.at[:19]}Z  {safe(use.by)}" for use in found.uses[:5]]
    return fields(
        [
            (definition.kind.capitalize(), safe(found.name)),
            ("Because", "\n".join(some(found.reasons))),
            ("Description", safe(definition.description)),
            ("Model", safe(found.model or "")),
            ("Version", safe(definition.version or "")),
            ("Digest", definition.digest[:12]),
            ("Source", safe(definition.source or "")),
            ("Files", "\n".join(some(definition.attachments))),
            ("Used here", "\n".join([counted(found.use_count, "time"), *uses]) if uses else None),
        ]
    )


def sync(invocation: Invocation, hosts: tuple[Host, ...], *, dry_run: bool) -> None:
    chosen = hosts or [host for host in HOSTS if installation.is_present(host, invocation.env)]
    if not chosen:
        raise HarnessError(ErrorCode.NOT_FOUND, "No agent program was found.", "Name one with --host.")
    synced = invocation.call(
        Sync(cwd=invocation.cwd, env=invocation.env, hosts=list(chosen), dry_run=dry_run)
    )
    invocation.print(synced, lambda: _account(synced, dry_run=dry_run))


def _account(synced: Synced, *, dry_run: bool) -> str:
    lines = [
        f"{each.outcome:<8}{safe(each.path)}" + (f" ({each.reason})" if each.reason else "")
        for each in synced.files
        if each.outcome != "unchanged"
    ]
    lines = (lines or ["Everything is up to date."]) + [
        styled(safe(warning), "yellow") for warning in synced.warnings
    ]
    return "\n".join(lines + ["Dry run: nothing was changed."] * dry_run)


def syncing_options(function: F) -> F:
    hosts = click.Choice(HOSTS, case_sensitive=False)
    function = click.option("--dry-run", is_flag=True, help="Only say what would change.")(function)
    return click.option("--host", "hosts", type=hosts, multiple=True, help="Only for this one. Repeatable.")(
        function
    )
