"""Which agent takes a run's next turn, or how long the run waits for one. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from harnessd.workflow.progress import PhaseRecord

# Failures that pass by themselves, so that the run waits and tries again.
LIMITS = ("rate_limit", "usage_limit", "network")
MAX_LIMITS_IN_A_ROW = 50

_FIRST_WAIT_S = {"network": 5, "rate_limit": 60, "usage_limit": 1800, "auth": 3600, "outage": 1800}
_MAX_GUESSED_WAIT_S = 3600
# A try costs nothing while the network is away, and it may be back at any moment.
_MAX_NETWORK_WAIT_S = 900
# No plan has a longer window, so a later time is a mistake.
_MAX_WAIT_S = 32 * 86400


@dataclass(frozen=True)
class Wait:
    """A wait for a limit to end, because every agent of the run has met one."""

    until: float  # a wall time
    turn: PhaseRecord  # the turn that met the limit


def choose(
    agents: Sequence[str], turns: Sequence[PhaseRecord], history: Sequence[PhaseRecord], now: float
) -> str | Wait:
    """The first of `agents` that is not held by a limit, or else the shortest wait.

    An agent that has taken over in `turns` keeps the work, since its conversation is the fresher one.
    """
    worked = (
        turn.agent
        for turn in reversed(turns)
        if turn.agent in agents and (turn.input_tokens or turn.is_finished)
    )
    latest = {record.agent: record for record in history}
    waits = []
    for agent in (next(worked, None) or agents[0], *agents):
        turn = latest.get(agent)
        if not turn or not turn.resets_at or turn.resets_at <= now:
            return agent
        waits.append(Wait(turn.resets_at, turn))
    return min(waits, key=lambda wait: wait.until)


def limits_in_a_row(history: Sequence[PhaseRecord]) -> int:
    """How many of the latest turns met a limit, with no other phase between them."""
    return len(list(takewhile(lambda record: record.resets_at, reversed(history))))


def reset_time(kind: str, reported: float | None, history: Sequence[PhaseRecord], now: float) -> float:
    """When to try again after a limit.

    If the `reported` time is unknown or already past, one is guessed, and each guess in a row is longer.
    """
    if reported and reported > now:
        return min(reported, now + _MAX_WAIT_S)
    first_wait_s = 2 if reported else _FIRST_WAIT_S[kind]
    longest_s = _MAX_NETWORK_WAIT_S if kind == "network" else _MAX_GUESSED_WAIT_S
    return now + min(first_wait_s * 2.0 ** limits_in_a_row(history), longest_s)
