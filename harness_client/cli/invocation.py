"""What every command shares: `-C`, `--json`, and the connection to the daemon."""

import math
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar

import click

from harness_client import own_secrets
from harness_client.cli import output
from harness_client.client import Client
from harness_client.connect import find_places
from harness_protocol import process_limits
from harness_protocol.calls import Call, Result, Write
from harness_protocol.errors import ErrorCode, HarnessError

F = TypeVar("F", bound=Callable[..., Any])

MAX_RECONNECTS = 5


class Invocation:
    """One execution of a command: its folder, its environment, its output format and its connection."""

    def __init__(self, folder: str, *, as_json: bool, home: str | None = None) -> None:
        self.as_json = as_json
        self.home = home
        self._folder = folder
        self._client: Client | None = None

    @property
    def cwd(self) -> str:
        """The folder that the command acts in, with symlinks resolved."""
        try:
            return os.path.realpath(self._folder)
        except FileNotFoundError:
            raise HarnessError(
                ErrorCode.NOT_FOUND, "The current folder no longer exists.", "Change to your repository."
            ) from None

    @property
    def env(self) -> dict[str, str]:
        """This process's environment, less what JSON cannot carry, and with its umask."""
        # The umask can be read only by setting it.
        umask = os.umask(0o077)
        os.umask(umask)
        variables = {name: value for name, value in os.environ.items() if name and _is_unicode(name + value)}
        return variables | {"HARNESS_UMASK": f"{umask:03o}"}

    @property
    def can_ask(self) -> bool:
        """Whether a person is at a terminal to answer questions."""
        return not self.as_json and sys.stdin.isatty() and sys.stdout.isatty()

    @property
    def client(self) -> Client:
        """The shared connection, which is opened on first use and starts the daemon if need be."""
        if self._client is None:
            self._replace_a_limited_daemon()
            self._client = self.connect()
        return self._client

    def _replace_a_limited_daemon(self) -> None:
        """Stop an idle daemon that has the niceness or the hard limits of the command that happened to start it."""
        pid = process_limits.more_limited_daemon(find_places(self.home))
        if pid is None:
            return
        from harness_client.cli.daemon import stop_daemon
        from harness_protocol.daemon import GetStatus

        with suppress(HarnessError):
            with self.connect(autostart=False) as client:
                status = client.call(GetStatus(timeout_s=30))
            if status.pid == pid and not status.slots.busy and not status.pools.interactive.busy:
                stop_daemon(self)

    def connect(self, *, autostart: bool = True) -> Client:
        """Open a separate connection, which the caller must close."""
        return Client(name="hctl", home=self.home, autostart=autostart)

    def disconnect(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    def call(self, call: Call[Result]) -> Result:
        """Send a request and return its result.

        If the daemon dies meanwhile, start another and ask again. An idempotency key makes that safe for a write.
        """
        own_secrets.mask_in(call)
        if isinstance(call, Write):
            call.key = os.urandom(12).hex()
        for _ in range(MAX_RECONNECTS):
            try:
                return self.client.call(call, on_progress=self.say)
            except HarnessError as error:
                if error.code != ErrorCode.DISCONNECTED:
                    raise
                self.disconnect()
        return self.client.call(call, on_progress=self.say)

    def say(self, progress: str) -> None:
        """Print a line of progress. With `--json` it goes to stderr, so that stdout holds only the result."""
        click.echo(output.safe(progress), err=self.as_json)

    def print(self, result: object, as_text: Callable[[], str]) -> None:
        """Print a command's result: as JSON with `--json`, and otherwise as `as_text` formats it."""
        if self.as_json:
            click.echo(output.as_json(result))
        else:
            click.echo(output.only_styled(as_text()))


def _is_unicode(text: str) -> bool:
    return text.isascii() or text.encode(errors="ignore").decode() == text


class Seconds(click.FloatRange):
    """An option's type for a number of seconds. Unlike click's own range, it refuses `nan`."""

    name = "number of seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        if math.isnan(seconds):
            self.fail(f"{value!r} is not a number.", param, ctx)
        return seconds


def folder_option(function: F) -> F:
    """Add `-C DIR`. It is eager, so that every other path on the command line is taken from DIR, as with git."""

    def enter(_: click.Context, __: click.Parameter, folder: str | None) -> None:
        if folder:
            os.chdir(folder)

    return click.option(
        "-C",
        "folder",
        type=click.Path(exists=True, file_okay=False, executable=True),
        metavar="DIR",
        help="Act as if started in DIR.",
        expose_value=False,
        is_eager=True,
        callback=enter,
    )(function)


def pass_invocation(function: Callable[..., int | None]) -> Callable[..., int | None]:
    """Give a command the common options, and an Invocation as its first argument.

    What the command returns is its exit status, and None means 0.
    """

    @click.option("--json", "as_json", is_flag=True, help="Print JSON, and send progress to stderr.")
    @folder_option
    @wraps(function)
    def command(as_json: bool, **arguments: Any) -> int | None:
        return function(Invocation(".", as_json=as_json), **arguments)

    return command
