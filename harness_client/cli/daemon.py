"""The `hctl daemon` group of commands, which starts, stops and inspects the daemon, and installs it as a service."""

import json
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import join_nonempty, safe, styled
from harness_client.cli.status import print_status
from harness_client.connect import connect, find_places
from harness_protocol.daemon import GetStatus, StopDaemon
from harness_protocol.errors import ErrorCode, HarnessError

_EXIT_TIMEOUT_S = 60


@click.group()
def daemon() -> None:
    """Start, stop, inspect or install the daemon.

    Other commands start it when they need it.

    \b
    Examples:
      hctl daemon status
      hctl daemon stop && hctl daemon start
    """


@daemon.command()
@pass_invocation
def start(invocation: Invocation) -> None:
    """Start the daemon, unless it is running."""
    print_status(invocation, invocation.call(GetStatus(timeout_s=30)))


@daemon.command()
@pass_invocation
def stop(invocation: Invocation) -> None:
    """Stop the daemon, and return once it has exited.

    Agents and checks are stopped too. Their runs go on at the next start.
    """
    pid = stop_daemon(invocation)
    if pid is None:
        invocation.print({"stopped": False, "pid": None}, lambda: "The daemon is not running.")
    else:
        invocation.print({"stopped": True, "pid": pid}, lambda: f"Stopped the daemon (pid {pid}).")


@daemon.command()
@pass_invocation
def status(invocation: Invocation) -> None:
    """Show the daemon without starting it. The exit status is 4 if it is not running."""
    with invocation.connect(autostart=False) as client:
        print_status(invocation, client.call(GetStatus(timeout_s=30)))


@daemon.command()
@click.option(
    "--last",
    "-n",
    type=click.IntRange(1),
    default=50,
    metavar="N",
    help="Print the last N entries (default 50).",
)
@pass_invocation
def logs(invocation: Invocation, last: int) -> None:
    """Print the end of the daemon's own log. This works even if it cannot start."""
    places = find_places(invocation.home)
    with suppress(HarnessError):
        connect(places, autostart=True).close()
    latest: deque[str] = deque(maxlen=last)
    for path in (f"{places.daemon_log}.1", places.daemon_log):
        with suppress(OSError):
            latest.extend(Path(path).read_text(encoding="utf-8", errors="replace").splitlines())
    for line in latest:
        # A crash can cut the last line short.
        with suppress(ValueError):
            entry = json.loads(line)
            click.echo(line if invocation.as_json else _describe_log_entry(entry))


@daemon.command()
@click.option("--dry-run", is_flag=True, help="Only print the files that it would write.")
@pass_invocation
def install(invocation: Invocation, dry_run: bool) -> None:
    """Have systemd or launchd run the daemon: from login on, and again if it dies.

    A daemon that is running is stopped first; its runs go on in the service.
    """
    from harness_client.service import installing

    places = find_places(invocation.home)
    service, texts = installing.plan(places, invocation.env)
    result = service._asdict() | {"dry_run": dry_run}
    if dry_run:
        listing = "\n".join(f"==> {path} <==\n{text}" for path, text in texts.items())
        invocation.print(result, lambda: safe(listing))
        return
    installing.require_installable(service, texts)
    stop_daemon(invocation)
    installing.install(places, service, texts)
    lines = [
        *(f"Wrote {path}" for path in texts),
        f"{service.manager} runs the daemon now, as pid {invocation.call(GetStatus()).pid}.",
    ]
    if service.manager == "systemd":
        lines.append("To keep it running after you log out: loginctl enable-linger")
    invocation.print(result, lambda: safe("\n".join(lines)))


@daemon.command()
@pass_invocation
def uninstall(invocation: Invocation) -> None:
    """Stop the service, and remove its files. Your data stays."""
    from harness_client.service import control, installing

    places = find_places(invocation.home)
    service = control.installed(places)
    if service is None:
        invocation.print({"files": []}, lambda: "No service is installed.")
        return
    stop_daemon(invocation)
    problem = installing.uninstall(places, service)
    lines = [
        problem,
        *(f"Removed {path}" for path in service.files),
        "hctl starts the daemon itself from now on.",
    ]
    invocation.print(service._asdict(), lambda: safe(join_nonempty("\n", lines)))


def _describe_log_entry(entry: dict[str, object]) -> str:
    moment, level, action, traceback = (
        str(entry.pop(name, "")) for name in ("time", "level", "action", "traceback")
    )
    details = " ".join(f"{name}={value}" for name, value in entry.items())
    return styled(moment, dim=True) + safe(f" {level:<7} {action} {details}\n{traceback}").rstrip()


def stop_daemon(invocation: Invocation) -> int | None:
    """Stop the daemon and wait for it to exit. Return its pid, or None if none was running."""
    import psutil

    try:
        with invocation.connect(autostart=False) as client:
            pid = client.call(StopDaemon(timeout_s=30)).pid
    except HarnessError as error:
        if error.code == ErrorCode.NOT_RUNNING:
            return None
        raise
    deadline = time.monotonic() + _EXIT_TIMEOUT_S
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                raise HarnessError(
                    ErrorCode.BUSY, f"The daemon (pid {pid}) is still stopping.", "See why: hctl daemon logs"
                )
            time.sleep(0.01)
    return pid
