"""The `hctl outbox` group of commands, which lists deferred jobs, and retries or drops quarantined ones."""

from typing import Literal

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import first_line, format_table, safe
from harness_client.cli.recall_text import limit_option
from harness_protocol.upkeep import DropJob, ListJobs, RetryJob

_job_argument = click.argument("job", type=click.IntRange(0))


@click.group()
def outbox() -> None:
    """Inspect deferred jobs, and deal with quarantined ones.

    A job that keeps failing is quarantined. It holds up only its own partition, and blocks its run.

    \b
    Examples:
      hctl outbox ls --state quarantined
      hctl outbox retry 42
    """


@outbox.command()
@click.option(
    "--state",
    type=click.Choice(["pending", "leased", "quarantined"], case_sensitive=False),
    help="List only these.",
)
@limit_option(100, 1000)
@pass_invocation
def ls(invocation: Invocation, state: Literal["pending", "leased", "quarantined"] | None, limit: int) -> None:
    """List unfinished jobs, oldest first."""
    result = invocation.call(ListJobs(state=state, limit=limit))
    rows = [
        [
            str(job.id),
            job.state,
            safe(job.kind),
            safe(job.partition),
            str(job.attempts),
            first_line(job.error or "", 200),
        ]
        for job in result.jobs
    ]
    header = ["JOB", "STATE", "KIND", "PARTITION", "FAILURES", "ERROR"]
    if_empty = "There are no such jobs." if state else "The outbox is empty."
    invocation.print(result, lambda: format_table(header, rows, if_empty=if_empty))


@outbox.command()
@_job_argument
@pass_invocation
def retry(invocation: Invocation, job: int) -> None:
    """Give a quarantined job fresh attempts."""
    invocation.print(invocation.call(RetryJob(id=job)), lambda: f"Job {job} will be tried again.")


@outbox.command()
@_job_argument
@pass_invocation
def drop(invocation: Invocation, job: int) -> None:
    """Give up a quarantined job, so that those behind it go on."""
    invocation.print(invocation.call(DropJob(id=job)), lambda: f"Dropped job {job}.")
