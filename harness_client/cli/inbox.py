"""The `hctl inbox` command, which lists the approvals and runs that wait for the user."""

import os
from datetime import UTC, datetime

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import first_few, first_line, format_duration, one_line, safe, styled
from harness_client.cli.run_text import describe_operation, next_step
from harness_protocol.decisions import Inbox, InboxItem, ReadInbox
from harness_protocol.errors import ErrorCode, HarnessError

_COLOURS = {"READY_FOR_QA": "green", "FAILED": "red"}


@click.command()
@click.option(
    "--all",
    "-a",
    "everywhere",
    is_flag=True,
    help="Cover every project. Outside a project, that is the default.",
)
@pass_invocation
def inbox(invocation: Invocation, everywhere: bool) -> None:
    """List the approvals and runs that wait for you.

    A failed run is listed until you retry, revise or dismiss it.

    \b
    Examples:
      hctl inbox
      hctl inbox --all --json
    """
    try:
        result = invocation.call(ReadInbox(cwd=None if everywhere else invocation.cwd))
    except HarnessError as error:
        if error.code != ErrorCode.NOT_FOUND:
            raise
        result = invocation.call(ReadInbox())
    invocation.print(result, lambda: _describe(result))


def _describe(result: Inbox) -> str:
    sections = [_describe_item(item) for item in result.items]
    if not result.omitted:
        return "\n\n".join(sections) or "Nothing waits for you."
    if not sections:
        sections.append("Nothing waits for you here.")
    sections.append(f"{result.omitted} more, in other projects or past the first 50: see `hctl inbox --all`.")
    return "\n\n".join(sections)


def _describe_item(item: InboxItem) -> str:
    age = format_duration((datetime.now(UTC) - datetime.fromisoformat(item.since)).total_seconds())
    state = styled(item.state, _COLOURS.get(item.state, "yellow"), bold=True)
    lines = [
        f"{item.run}  {state} for {age}, in {safe(os.path.basename(item.project))}",
        first_line(item.task, 100),
    ]
    if item.approval and not item.approval.subject:
        lines += first_few([f"- {finding.summary}" for finding in item.approval.findings])
        if item.approval.request:
            lines.append(one_line(f"- {describe_operation(item.approval.request)}"))
        lines.append(
            next_step(
                f"Read approval {item.approval.id} with `hctl show {item.run}`; then `hctl approve` or `hctl reject`."
            )
        )
    else:
        if item.reason:
            lines.append(first_line(item.reason, 200))
        if item.hint:
            lines.append(next_step(item.hint))
    return "\n  ".join(lines)
