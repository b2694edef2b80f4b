import json
from pathlib import Path
from typing import Any

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import coloured_diff, safe, styled
from harness_client.cli.run_text import next_step
from harness_client.diagnosis import CODEX_TRUST
from harness_client.hosts import installation, jsonc, setting_up
from harness_client.hosts.events import HOSTS
from harness_client.hosts.installation import Options
from harness_client.hosts.setting_up import Change, Plan, Record
from harness_protocol import bounded_toml
from harness_protocol.conversations import SetCapture
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.hosts import TITLES
from harness_protocol.redaction import redact


@click.command()
@click.argument("host", required=False, type=click.Choice(HOSTS, case_sensitive=False), metavar="[HOST]")
@click.option("--yes", is_flag=True, help="Do not ask first.")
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
@invoked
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
    env, known = invocation.env, setting_up.records(invocation.env)
    chosen = (
        [host] if host else [each for each in HOSTS if each in known or installation.is_present(each, env)]
    )
    if not chosen and not remove:
        hint = "Install one of them, or name it, as in `hctl setup claude`."
        raise HarnessError(ErrorCode.NOT_FOUND, "Neither Claude Code, Codex nor OpenCode was found.", hint)

    def plan(each: str) -> Plan:
        old = known.get(each, Record())
        options = Options(
            old.runs if runs is None else runs, old.stop_hook if stop_hook is None else stop_hook
        )
        return setting_up.plan(each, env, None if remove else options)

    plans = list(map(plan, chosen))
    click.echo("\n\n".join(map(_describe, plans)), err=invocation.as_json)
    if any(each.changes for each in plans) and not (yes or dry_run):
        capture = _ask(invocation, capture, is_first=not known and not remove)
        # A host may have written to its files while the question was open.
        plans = list(map(plan, chosen))
    backups = (
        []
        if dry_run
        else [path for each in plans if not each.refusal for path in setting_up.carry_out(each, env)]
    )
    if capture and not (dry_run or remove):
        invocation.call(SetCapture(cwd=invocation.cwd, on=capture == "all", by_default=True))
    result = {"dry_run": dry_run, "hosts": list(map(_as_json, plans)), "backups": list(map(str, backups))}
    closing = _closing(plans, capture, dry_run=dry_run) + [
        f"Backups are in {safe(str(path.parent))}." for path in backups[:1]
    ]
    invocation.print(result, lambda: "\n" + "\n".join(closing))
    return int(any(each.refusal for each in plans))


def _ask(invocation: Invocation, capture: str | None, *, is_first: bool) -> str | None:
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


def _describe(plan: Plan) -> str:
    title = styled(TITLES[plan.host], bold=True)
    if plan.refusal:
        return f"{title}: {styled(safe(plan.refusal), 'red')}"
    if not plan.changes:
        return f"{title}: {'already set up' if plan.record else 'nothing of ours is there'}."
    return "\n".join([title, *map(_diff, plan.changes)])


def _diff(change: Change) -> str:
    """Only the entries that change, since the rest of a file could hold the user's keys."""
    if change.path.suffix == ".js":
        fate = "goes" if change.after is None else "is written"
        return coloured_diff(f"--- {change.path}\n(our plugin {fate})")
    before, after = _entries(change.path, change.before), _entries(change.path, change.after)
    lines = [f"- {entry}" for entry in before if entry not in after]
    lines += [f"+ {entry}" for entry in after if entry not in before]
    return coloured_diff(redact("\n".join([f"--- {change.path}", *lines])))


def _entries(path: Path, text: str | None) -> list[str]:
    """One line for each hook, server or rule."""
    text = (text or "").removeprefix("\ufeff")
    entries = []
    for section, table in (bounded_toml.loads if path.suffix == ".toml" else jsonc.loads)(text).items():
        for key, value in table.items() if isinstance(table, dict) else ():
            items = value if isinstance(value, list) else [value]
            entries += [
                f"{section}.{key}: {json.dumps(item, ensure_ascii=False, default=str)}" for item in items
            ]
    return entries


def _as_json(plan: Plan) -> dict[str, Any]:
    return {
        "host": plan.host,
        "changed": [str(change.path) for change in plan.changes],
        "refusal": plan.refusal,
    }


def _closing(plans: list[Plan], capture: str | None, *, dry_run: bool) -> list[str]:
    changed = [plan for plan in plans if plan.changes]
    if dry_run or not changed:
        return ["Dry run: nothing was changed." if dry_run else "No file was changed."] + [
            f"Capture is on in {capture} projects."
        ] * bool(capture and not dry_run)
    names = ", ".join(TITLES[plan.host] for plan in changed)
    if not changed[0].record:
        return [f"Taken out of {names}. What was remembered stays."]
    lines = [f"Set up {names}. It holds from the next session; text in <private> tags is never stored."]
    has_new_hooks = any(change.path.name == "hooks.json" for plan in changed for change in plan.changes)
    steps = [f"Codex skips new hooks until you trust them. {CODEX_TRUST}"] * has_new_hooks
    steps += ["Run `hctl capture on` in each project that is to be remembered."] * (capture == "chosen")
    return lines + list(
        map(
            next_step,
            [*steps, "`hctl thread import` reads your past conversations, and `hctl doctor` checks it all."],
        )
    )
