"""What became of the work that nobody watched, and the words for it that the inbox and notifications share."""

from msgspec import Struct


class Cost(Struct, kw_only=True):
    """What some runs have cost, with their failed tries and other candidates.

    `usd` is null unless every turn reported its cost. `known_usd` adds up those that did, and `unknown_runs` counts
    the runs with one that did not. `tokens`, in and out, is null unless every turn reported them.
    """

    usd: float | None = 0.0
    known_usd: float = 0.0
    unknown_runs: int = 0
    tokens: int | None = 0


class Landed(Struct, kw_only=True):
    """A run whose work is on its target. `resolutions` counts the times that an agent had to fit it there."""

    run: str
    project: str
    title: str
    commit: str
    resolutions: int


class BatchReport(Struct, kw_only=True):
    """The runs of a batch, counted by what has become of them. A run that was retried counts as its retry.

    `waiting` are those that need a person, and `held` those that cannot begin until another has had one.
    """

    id: str
    name: str
    project: str
    landed: int = 0
    unchanged: int = 0
    ready: int = 0
    failed: int = 0
    waiting: int = 0
    held: int = 0
    cancelled: int = 0
    working: int = 0
    cost: Cost


def describe_counts(batch: BatchReport) -> str:
    """As in "7 landed, 1 failed, 2 held"."""
    counts = {
        "landed": batch.landed,
        "needed no change": batch.unchanged,
        "ready to merge": batch.ready,
        "failed": batch.failed,
        "waiting for you": batch.waiting,
        "held": batch.held,
        "cancelled": batch.cancelled,
        "still working": batch.working,
    }
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def describe_cost(cost: Cost) -> str:
    """An amount, which says so if it is unknown in whole or in part."""
    decimals = 4 if 0 < cost.known_usd < 0.1 else 2
    text = f"${cost.known_usd:.{decimals}f}"
    if cost.unknown_runs:
        runs = "1 run" if cost.unknown_runs == 1 else f"{cost.unknown_runs:,} runs"
        if cost.known_usd:
            text = f"at least {text}, and unknown for {runs}"
        else:
            text = f"unknown, since none was reported for {runs}"
    if cost.tokens:
        text += f" ({cost.tokens:,} tokens)"
    return text
