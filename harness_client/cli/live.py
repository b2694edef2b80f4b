"""Progress on a terminal: under the run's events, a spinner with the elapsed time and the latest output."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from harness_client.cli.invocation import Invocation
from harness_client.cli.output import format_duration, safe
from harness_protocol.errors import HarnessError
from harness_protocol.runs import ReadLogs


@contextmanager
def live_progress(invocation: Invocation, run_id: str) -> Iterator[Callable[[str], None]]:
    """Give a function that prints a lasting line above the spinner."""
    console = Console(stderr=invocation.as_json)
    spinner = Spinner("dots", style="cyan")
    started_at = time.monotonic()
    latest_output = ""

    def watch_output() -> None:
        nonlocal latest_output
        with suppress(HarnessError), invocation.connect(autostart=False) as client:
            for piece in client.stream(ReadLogs(run=run_id, follow=True)):
                # The base is checked beside the agent's turn, and is not what the user waits for.
                if piece.log.split("-")[1] == "base":
                    continue
                latest_output = safe(piece.text).strip().rpartition("\n")[2].strip() or latest_output

    def status_line() -> Spinner:
        elapsed = format_duration(time.monotonic() - started_at)
        spinner.text = Text.assemble(f"{elapsed}  ", (latest_output or "Ctrl-C detaches", "dim"))
        spinner.text.expand_tabs()
        spinner.text.truncate(console.width - 3, overflow="ellipsis")
        return spinner

    def print_line(line: str) -> None:
        console.print(Text.from_ansi(line))

    threading.Thread(target=watch_output, daemon=True).start()
    with Live(console=console, get_renderable=status_line, transient=True, refresh_per_second=8):
        yield print_line
