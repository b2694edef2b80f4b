"""The `hctl gc` command, which removes the worktrees of ended runs, and shrinks the database."""

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import format_size, pluralize, safe
from harness_protocol.upkeep import CollectGarbage


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would be freed.")
@pass_invocation
def gc(invocation: Invocation, dry_run: bool) -> None:
    """Remove the worktrees of ended runs, and shrink the database.

    It covers every project. Uncommitted work is first committed to the run's branch, which stays, as do
    logs and evidence. Files that git ignores go with the worktree.

    \b
    Examples:
      hctl gc --dry-run
    """
    result = invocation.call(CollectGarbage(dry_run=dry_run))

    def as_text() -> str:
        verb = "Would free" if dry_run else "Freed"
        worktrees = pluralize(len(result.worktrees), "worktree")
        lines = [f"Kept the worktree of {kept.run}: {safe(kept.reason)}" for kept in result.kept]
        lines += [f"{verb} the worktree of {run}" for run in result.worktrees]
        lines += [f"Run {rescued.run}: {safe(rescued.reason)}" for rescued in result.rescued]
        lines.append(
            f"{verb} {format_size(result.worktree_bytes)} in {worktrees}, "
            f"and {format_size(result.database_bytes)} in the database."
        )
        return "\n".join(lines)

    invocation.print(result, as_text)
