"""The `hctl restore` command, which replaces the database with a backup.

The daemon's program does the work while it is not serving, in three steps: inspect the backup, stage a copy of it,
and swap that in.
"""

import os
from typing import Any

import click
import msgspec

from harness_client.autostart import run_offline_step
from harness_client.cli.backup import describe
from harness_client.cli.daemon import stop_daemon
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.run_text import next_step
from harness_client.connect import find_places
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.upkeep import Backup


@click.command()
@click.argument("file", type=click.Path())
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. Required without a terminal.")
@pass_invocation
def restore(invocation: Invocation, file: str, yes: bool) -> None:
    """Go back to a backup, and keep the database that it replaces.

    It stops the daemon. Unfinished runs and consumers come back paused, and nothing goes to a remote until you
    resume them. The index is built again. To undo it, restore the folder that it names.

    \b
    Examples:
      hctl restore ~/harnessd.db
    """
    path = os.path.abspath(os.path.join(file, "harness.db") if os.path.isdir(file) else file)
    found = msgspec.convert(_run_recovery_step(invocation, "inspect", path)["backup"], Backup)
    question = f"Replace the database with {describe(found)}?"
    if not yes and not (invocation.can_ask and click.confirm(question)):
        code = ErrorCode.CANCELLED if invocation.can_ask else ErrorCode.INVALID_PARAMS
        raise HarnessError(
            code,
            "Nothing was restored, since that must be confirmed.",
            "Run it on a terminal, or with --yes.",
        )
    # Stop first: a run's own process may not stop the daemon, so it fails here, before anything is staged.
    stop_daemon(invocation)
    kept = _run_recovery_step(invocation, "stage", path)["kept"]
    # A hook may have started another meanwhile. Any that starts from now on does the swap itself.
    stop_daemon(invocation)
    try:
        _run_recovery_step(invocation, "swap", path)
    except HarnessError as error:
        if error.code != ErrorCode.ALREADY_RUNNING:
            raise
    hint = next_step(
        "See the paused runs with `hctl inbox --all`, and `hctl resume` those that should go on."
    )
    invocation.print(
        {"backup": found, "replaced": kept},
        lambda: f"Restored {describe(found)}.\nWhat it replaced is in {kept}.\n{hint}",
    )


def _run_recovery_step(invocation: Invocation, step: str, path: str) -> dict[str, Any]:
    return run_offline_step(find_places(invocation.home), invocation.env, step, path)
