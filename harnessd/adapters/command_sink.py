"""Delivers events to a consumer that is a command."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from harness_protocol.events import Event
from harnessd.bridge.consumers import ConsumerSpec
from harnessd.clock import Clock
from harnessd.execution.children import Children, Launch, Unstartable, describe_exit

_KEPT_BYTES = 500


@dataclass(frozen=True)
class CommandSink:
    """Runs a consumer's command once for each batch, with the events as JSON lines on its standard input."""

    children: Children
    clock: Clock

    async def deliver(self, name: str, spec: ConsumerSpec, batch: Sequence[Event]) -> str | None:
        """Deliver a batch. Returns why that failed, with the end of the command's output, or None if it did not."""
        output_end = bytearray()

        def keep_the_end(output: bytes) -> None:
            output_end[:] = (output_end + output)[-_KEPT_BYTES:]

        launch = Launch(spec.command, Path(spec.cwd), spec.env | {"HARNESS_CONSUMER": name})
        ending = f"took more than {spec.limit_s:g} s"
        with self.clock.limit(spec.limit_s):
            try:
                status = await self.children.run(
                    launch, keep_the_end, stdin=msgspec.json.Encoder().encode_lines(batch)
                )
            except Unstartable as error:
                return f"It cannot be started in {spec.cwd}: {error}."
            if not status:
                return None
            ending = describe_exit(status)
        return f"It {ending}. {output_end.decode(errors='replace')}".strip()
