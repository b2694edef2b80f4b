"""Splits a byte stream into lines, for the daemon, both clients and the agent adapters."""

MAX_FRAME_BYTES = 16 * 1024 * 1024


class LineSplitter:
    """Splits a byte stream at LF, holding at most `limit_bytes` of an unfinished line."""

    def __init__(self, limit_bytes: int = MAX_FRAME_BYTES) -> None:
        self._limit_bytes = limit_bytes
        self._partial = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> list[bytes | None]:
        """Return the lines that `data` completes, without blank ones.

        `None` stands for a line over the limit. It is reported once, as soon as it is known to be too
        long, and the stream carries on after its end.
        """
        lines: list[bytes | None] = []
        *endings, rest = data.split(b"\n")
        for ending in endings:
            if self._keep(ending, lines) and self._partial.strip():
                lines.append(bytes(self._partial))
            self._partial.clear()
            self._skipping = False
        self._keep(rest, lines)
        return lines

    def _keep(self, piece: bytes, lines: list[bytes | None]) -> bool:
        """Add a piece to the unfinished line. Return False if that line is over the limit."""
        if self._skipping:
            return False
        if len(self._partial) + len(piece) > self._limit_bytes:
            self._partial.clear()
            self._skipping = True
            lines.append(None)
            return False
        self._partial += piece
        return True
