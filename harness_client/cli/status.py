import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import duration, fields, safe
from harness_protocol.daemon import GetStatus, Occupancy, Status

_SEARCH = {
    "off": "by words alone (embedder = none)",
    "unused": "{0} is loaded on first use",
    "downloading": "by words alone, while {0} is downloading",
    "loading": "by words alone, while {0} is loading",
    "ready": "by words and meaning, with {0}",
    "unavailable": "by words alone, since {0} is unavailable: {1}",
}


@click.command()
@invoked
def status(invocation: Invocation) -> None:
    """Show the daemon, its runs and its backlog.

    \b
    Examples:
      hctl status
      hctl status --json
    """
    print_status(invocation, invocation.call(GetStatus(timeout_s=30)))


def print_status(invocation: Invocation, now: Status) -> None:
    def as_text() -> str:
        backlog, model = now.outbox, now.embedder
        outbox = f"{backlog.pending} pending, {backlog.leased} leased, {backlog.quarantined} quarantined"
        outbox += f"; {duration(backlog.lag_s)} behind" if backlog.lag_s >= 1 else ""
        outbox += " (see `hctl outbox ls`)" if backlog.quarantined else ""
        return fields(
            [
                ("Daemon", f"harnessd {now.version}, pid {now.pid}, since {now.started_at[:19]}Z"),
                ("Socket", safe(now.socket)),
                (
                    "Runs",
                    ", ".join(f"{count} {state}" for state, count in now.runs.items()) or "none unfinished",
                ),
                ("Slots", _use(now.slots)),
                ("Pools", f"interactive {_use(now.pools.interactive)}; bulk {_use(now.pools.bulk)}"),
                ("Outbox", outbox),
                ("Search", safe(_SEARCH.get(model.state, model.state).format(model.name, model.problem))),
                (
                    "Captured",
                    ", ".join(f"{host} at {at[:19]}Z" for host, at in now.captured_at.items())
                    or "nothing yet",
                ),
            ]
        )

    invocation.print(now, as_text)


def _use(pool: Occupancy) -> str:
    return f"{pool.busy} of {pool.size} busy" + (f", {pool.waiting} waiting" if pool.waiting else "")
