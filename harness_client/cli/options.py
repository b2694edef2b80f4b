"""The options that sibling commands share, so that each has one spelling and one meaning."""

import click

from harness_client.cli.invocation import Seconds

# For the commands that follow the work which they set going.
detach_option = click.option(
    "--detach", is_flag=True, help="Return once that is recorded, and notify when the run stops."
)
timeout_option = click.option(
    "--timeout",
    type=Seconds(0, 1e9),
    metavar="SECONDS",
    help="Stop following after this long, with status 5. The work goes on.",
)
# For those that let a run go on, and return at once.
follow_option = click.option("--follow", "-f", is_flag=True, help="Then follow the run, as `hctl wait` does.")
land_option = click.option(
    "--land", is_flag=True, help="Land it once it is proved beyond doubt, resolving any conflict."
)
