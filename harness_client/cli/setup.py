"""The `hctl setup` command, which adds our hooks and MCP server to the user's agents, or takes them out.

It shows the planned changes and asks first. `harness_client.hosts` plans and makes them.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import coloured_diff, safe, styled
from harness_client.cli.run_text import next_step
from harness_client.diagnosis import CODEX_TRUST
from harness_client.hosts import installation, setup_plan
from harness_client.hosts.events import HOSTS
from harness_client.hosts.setup_plan import FileEdit, SetupPlan, SetupRecord
from harness_protocol import bounded_toml, jsonc, user_text
from harness_protocol.conversations import SetCapture
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.hosts import TITLES
from harness_protocol.redaction import redact


@click.command()
@click.argument("host", required=False, type=click.Choice(HOSTS, case_sensitive=False), metavar="[HOST]")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@click.option("--dry-run", is_flag=True, help="Only show the changes.")
@click.option("--remove", is_flag=True, help="Take out what setup added.")
@click.option(
    "--capture",
    type=click.Choice(["all", "chosen"], case_sensitive=False),
    help="Capture all projects (the default), or only those where you run `hctl capture on`.",
)
@click.option("--runs/--no-runs", default=None, help="Offer the MCP tools for attached runs.")
@click.option(
    "--stop-hook/--no-stop-hook", default=None, help="Send an agent back while its attached run is unproved."
)
@pass_invocation
def setup(
    invocation: Invocation,
    host: str | None,
    yes: bool,
    dry_run: bool,
    remove: bool,
    capture: str | None,
    runs: bool | None,
    stop_hook: bool | None,
) -> int:
    """Give Claude Code, Codex and OpenCode one memory.

    It adds hooks and an MCP server to each that it finds, or to HOST: claude, codex or opencode. Your own settings stay
    as they are, and each file is backed up. Options that you leave out stay as they were last time.

    \b
    Examples:
      hctl setup
      hctl setup codex --yes --runs
      hctl setup --remove
    """
    env = invocation.env
    known = setup_plan.records(env)
    if host:
        chosen = [host]
    else:
        chosen = [name for name in HOSTS if name in known or installation.is_present(name, env)]
    if not chosen and not remove:
        hint = "Install one of them, or name it, as in `hctl setup claude`."
        raise HarnessError(ErrorCode.NOT_FOUND, "Neither Claude Code, Codex nor OpenCode was found.", hint)

    def make_plan(name: str) -> SetupPlan:
        if remove:
            return setup_plan.plan(name, env, None)
        options = known.get(name, SetupRecord()).options
        if runs is not None:
            options = replace(options, runs=runs)
        if stop_hook is not None:
            options = replace(options, stop_hook=stop_hook)
        return setup_plan.plan(name, env, options)

    plans = [make_plan(name) for name in chosen]
    click.echo("\n\n".join(map(_describe_plan, plans)), err=invocation.as_json)
    if any(plan.changes for plan in plans) and not (yes or dry_run):
        capture = _confirm_changes(invocation, capture, is_first=not known and not remove)
        # A host may have written to its files while the question was open.
        plans = [make_plan(name) for name in chosen]
    backups = []
    for plan in plans:
        if not dry_run and not plan.refusal:
            backups += setup_plan.apply_plan(plan, env)
    if capture and not (dry_run or remove):
        invocation.call(SetCapture(cwd=invocation.cwd, on=capture == "all", by_default=True))
    result = {"dry_run": dry_run, "hosts": list(map(_as_json, plans)), "backups": list(map(str, backups))}
    closing = _summarize(plans, capture, dry_run=dry_run)
    if backups:
        closing.append(f"Backups are in {safe(str(backups[0].parent))}.")
    invocation.print(result, lambda: "\n" + "\n".join(closing))
    return int(any(plan.refusal for plan in plans))


def _confirm_changes(invocation: Invocation, capture: str | None, *, is_first: bool) -> str | None:
    """Have the changes confirmed. At the first setup, also ask which projects to capture. Return that choice."""
    if not invocation.can_ask:
        raise click.UsageError("Nothing was changed. Without a terminal, confirm with --yes.")
    if not click.confirm("\nMake these changes?", default=True):
        raise HarnessError(
            ErrorCode.CANCELLED, "Nothing was changed.", "To set up one agent, name it: hctl setup HOST"
        )
    if capture or not is_first:
        return capture
    question = "Remember your conversations in all projects? If not, only in those that you choose"
    return "all" if click.confirm(question, default=True) else "chosen"


def _describe_plan(plan: SetupPlan) -> str:
    title = styled(TITLES[plan.host], bold=True)
    if plan.refusal:
        return f"{title}: {styled(safe(plan.refusal), 'red')}"
    if not plan.changes:
        return f"{title}: {'already set up' if plan.record else 'nothing of ours is there'}."
    return "\n".join([title, *map(_describe_change, plan.changes)])


def _describe_change(change: FileEdit) -> str:
    """Show a file's change. Only the entries that change are shown, since the rest could hold the user's keys."""
    if change.path.suffix == ".js":
        fate = "goes" if change.after is None else "is written"
        return coloured_diff(f"--- {change.path}\n(our plugin {fate})")
    before = _list_entries(change.path, change.before)
    after = _list_entries(change.path, change.after)
    lines = [f"- {entry}" for entry in before if entry not in after]
    lines += [f"+ {entry}" for entry in after if entry not in before]
    return coloured_diff(redact("\n".join([f"--- {change.path}", *lines])))


def _list_entries(path: Path, text: str | None) -> list[str]:
    """List a settings file's hooks, servers and rules, one on each line."""
    parse = bounded_toml.loads if path.suffix == ".toml" else jsonc.loads
    entries = []
    for section, table in parse(user_text.without_bom(text or "")).items():
        if not isinstance(table, dict):
            continue
        for key, value in table.items():
            items = value if isinstance(value, list) else [value]
            entries += [
                f"{section}.{key}: {json.dumps(item, ensure_ascii=False, default=str)}" for item in items
            ]
    return entries


def _as_json(plan: SetupPlan) -> dict[str, Any]:
    return {
        "host": plan.host,
        "changed": [str(change.path) for change in plan.changes],
        "refusal": plan.refusal,
    }


def _summarize(plans: list[SetupPlan], capture: str | None, *, dry_run: bool) -> list[str]:
    """Return the lines that say what was done, and what the user should do next."""
    if dry_run:
        return ["Dry run: nothing was changed."]
    changed = [plan for plan in plans if plan.changes]
    if not changed:
        lines = ["No file was changed."]
        if capture:
            lines.append(f"Capture is on in {capture} projects.")
        return lines
    names = ", ".join(TITLES[plan.host] for plan in changed)
    if not changed[0].record:
        return [f"Taken out of {names}. What was remembered stays."]
    lines = [f"Set up {names}. It holds from the next session; text in <private> tags is never stored."]
    if any(change.path.name == "hooks.json" for plan in changed for change in plan.changes):
        lines.append(next_step(f"Codex skips new hooks until you trust them. {CODEX_TRUST}"))
    if capture == "chosen":
        lines.append(next_step("Run `hctl capture on` in each project that is to be remembered."))
    lines.append(
        next_step("`hctl thread import` reads your past conversations, and `hctl doctor` checks it all.")
    )
    return lines
