"""Formats the inbox: what landed, what is ready, what failed, what waits, and what it all cost."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime

from harness_client.cli.merge_text import describe_standing
from harness_client.cli.output import (
    first_few,
    first_line,
    format_duration,
    join_nonempty,
    one_line,
    pluralize,
    safe,
    styled,
)
from harness_client.cli.run_text import describe_operation, describe_usage, next_step
from harness_protocol.decisions import Inbox, InboxItem
from harness_protocol.news import BatchReport, Cost, Landed, describe_cost, describe_counts
from harness_protocol.proof_text import describe_concern

_COLOURS = {"READY_FOR_QA": "green", "FAILED": "red", "BLOCKED": "red"}
_MAX_LANDED_LINES = 20


def describe_inbox(inbox: Inbox) -> str:
    """What needs a decision comes last, where it is still on the screen."""
    ready = [item for item in inbox.items if item.state == "READY_FOR_QA"]
    failed = [item for item in inbox.items if item.state == "FAILED"]
    others = [item for item in inbox.items if item.state not in ("READY_FOR_QA", "FAILED")]
    sections = [
        _describe_landed(inbox),
        _describe_items("Ready", ready),
        _suggest_merging_all(ready),
        _describe_items("Failed", failed),
        _describe_items("Waiting for you", others),
        _describe_totals(inbox),
    ]
    return join_nonempty("\n\n", sections)


def describe_news(inbox: Inbox) -> str:
    """The inbox less its items. Empty if nothing has landed, and there is no recent batch."""
    if not inbox.landed and not inbox.batches:
        return ""
    return join_nonempty("\n\n", [_describe_totals(inbox), _describe_landed(inbox)])


def format_item_state(item: InboxItem) -> str:
    """An item's state, with how it stands to its target, and how many runs it holds."""
    remarks = [describe_standing(item)]
    if item.state == "READY_FOR_QA" and item.outcome == "unproved":
        remarks = ["stale"]
    elif item.hold:
        remarks = [f"held, with {len(item.holds):,} more" if item.holds else "held"]
    if item.holds and not item.hold:
        remarks.append(f"holds {len(item.holds):,}")
    colour = _COLOURS.get(item.state, "yellow")
    if colour == "green" and (item.conflicts or item.landing or item.concerns or item.outcome != "proved"):
        colour = "yellow"
    remark = join_nonempty(", ", remarks)
    return styled(f"{item.state} ({remark})" if remark else item.state, colour, bold=True)


def _describe_landed(inbox: Inbox) -> str:
    if not inbox.landed:
        return ""
    shown = inbox.landed[-_MAX_LANDED_LINES:]
    names_projects = len({each.project for each in shown}) > 1
    lines = [styled(f"Landed ({inbox.landed_count:,})", bold=True)]
    if inbox.landed_count > len(shown):
        lines.append(f"... {inbox.landed_count - len(shown):,} before these")
    lines += [_describe_one_landed(each, names_project=names_projects) for each in shown]
    lines.append(
        next_step("Read one with `hctl show RUN` or `hctl diff RUN`. `hctl inbox --clear` clears this list.")
    )
    return "\n".join(lines)


def _describe_one_landed(landed: Landed, *, names_project: bool) -> str:
    line = f"{landed.run}  {styled(f'as {landed.commit[:8]}', dim=True)}  "
    if names_project:
        line += f"{_name_of(landed.project)}: "
    line += first_line(landed.title, 72)
    if landed.resolutions:
        line += styled(" (after a resolution)", "yellow")
    return line


def _describe_items(heading: str, items: Sequence[InboxItem]) -> str:
    if not items:
        return ""
    return styled(f"{heading} ({len(items)})", bold=True) + "\n" + "\n\n".join(map(_describe_item, items))


def _describe_item(item: InboxItem) -> str:
    age = format_duration((datetime.now(UTC) - datetime.fromisoformat(item.since)).total_seconds())
    heading = f"{item.run}  {format_item_state(item)} for {age}, in {_name_of(item.project)}"
    lines = [
        join_nonempty("; ", [heading, describe_usage(item.usage, "")]),
        first_line(item.title or item.task, 100),
    ]
    hint = item.hint
    if item.approval and not item.approval.subject:
        lines += first_few([f"- {finding.summary}" for finding in item.approval.findings])
        if item.approval.request:
            lines.append(one_line(f"- {describe_operation(item.approval.request)}"))
        hint = f"Read approval {item.approval.id} with `hctl show {item.run}`; then `hctl approve` or `hctl reject`."
    elif item.questions:
        lines += first_few([f"{each.id} {first_line(each.question, 200)}" for each in item.questions], 3)
    elif item.reason:
        lines.append(first_line(item.reason, 200))
    lines += first_few([f"- {describe_concern(concern)}" for concern in item.concerns], 3)
    if item.conflicts:
        lines.append(f"Conflicts: {', '.join(first_few(item.conflicts, 5))}")
    if item.holds:
        how = "Held likewise" if item.hold else "Held until it is proved"
        lines.append(f"{how}: {', '.join(first_few(item.holds, 5))}")
    if hint:
        lines.append(next_step(hint))
    return "\n  ".join(lines)


def _suggest_merging_all(ready: Sequence[InboxItem]) -> str:
    """Only where none of them has a reason to be looked at first."""
    if len(ready) < 2 or any(item.concerns or item.approval or item.landing for item in ready):
        return ""
    if len({item.project for item in ready}) > 1:
        return ""
    return next_step("To land them all, resolving any conflicts: `hctl merge --all --resolve`.")


def _describe_totals(inbox: Inbox) -> str:
    lines = [_describe_batch(batch) for batch in inbox.batches]
    if not inbox.items:
        lines.append("Nothing waits for you here." if inbox.omitted else "Nothing waits for you.")
    if inbox.omitted:
        lines.append(f"{inbox.omitted} more, in other projects or past the first 50: see `hctl inbox --all`.")
    if inbox.working:
        lines.append(f"Still working, queued or landing: {pluralize(inbox.working, 'run')}. See `hctl top`.")
    if inbox.limit:
        lines.append(f"Of those, at a usage limit: {inbox.limited:,}. {first_line(inbox.limit, 200)}")
    if inbox.cost != Cost() and [inbox.cost] != [batch.cost for batch in inbox.batches]:
        lines.append(f"Cost in all: {describe_cost(inbox.cost)}.")
    return "\n".join(lines)


def _describe_batch(batch: BatchReport) -> str:
    name = "A batch from stdin" if batch.name == "-" else one_line(batch.name)
    counts = describe_counts(batch)
    return f"{styled(name, bold=True)}, in {_name_of(batch.project)}: {counts}. Cost: {describe_cost(batch.cost)}."


def _name_of(project: str) -> str:
    return safe(os.path.basename(project))
