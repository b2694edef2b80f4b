import os
from datetime import UTC, datetime

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import duration, first_line, safe, some, styled
from harness_client.cli.run_text import next_step, operation_of
from harness_protocol.decisions import Inbox, InboxItem, ReadInbox
from harness_protocol.errors import ErrorCode, HarnessError

_COLOURS = {"READY_FOR_QA": "green", "FAILED": "red"}


@click.command()
@click.option("--all", "-a", "everywhere", is_flag=True, help="Cover every project, as it does outside one.")
@invoked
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
    sections = list(map(_item, result.items)) or [
        "Nothing waits for you" + (" here." if result.omitted else ".")
    ]
    if result.omitted:
        sections.append(
            f"{result.omitted} more, in other projects or past the first 50: see `hctl inbox --all`."
        )
    return "\n\n".join(sections)


def _item(item: InboxItem) -> str:
    age = duration((datetime.now(UTC) - datetime.fromisoformat(item.since)).total_seconds())
    state = styled(item.state, _COLOURS.get(item.state, "yellow"), bold=True)
    lines = [
        f"{item.run}  {state} for {age}, in {safe(os.path.basename(item.project))}",
        first_line(item.task, 100),
    ]
    if item.approval and not item.approval.subject:
        lines += some([f"- {finding.summary}" for finding in item.approval.findings])
        lines += some([f"- {operation_of(item.approval.request)}"]) if item.approval.request else []
        lines.append(
            next_step(
                f"Read approval {item.approval.id} with `hctl show {item.run}`; then `hctl approve` or `hctl reject`."
            )
        )
    else:
        lines += [first_line(item.reason, 200)] if item.reason else []
        lines += [next_step(item.hint)] if item.hint else []
    return "\n  ".join(lines)
