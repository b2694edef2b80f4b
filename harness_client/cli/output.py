"""Text for terminals and pipes. Whatever came from an agent, a check or a file passes through `safe`."""

import os
import re
from collections.abc import Iterable, Sequence

import click
import msgspec

from harness_protocol import escapes

safe = escapes.without_escapes


def visible(text: str) -> str:
    """With control characters spelled out, for text under review, of which nothing may be hidden."""
    return re.sub(escapes.CONTROLS, lambda control: ascii(control[0])[1:-1], text.replace("\r\n", "\n"))


def only_styled(text: str) -> str:
    """For a text of ours with so many foreign parts that one could be missed. Only colours are left."""
    return "".join(
        part if n % 2 else safe(part) for n, part in enumerate(re.split(r"(\x1b\[(?:[012]|3[0-7])m)", text))
    )


def as_json(value: object) -> bytes:
    """JSON escapes ESC, but not the controls of one byte that terminals obey as well."""
    return re.sub(
        rb"\xc2([\x80-\x9f])", lambda control: b"\\u00%x" % control[1][0], msgspec.json.encode(value)
    )


def styled(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    """click removes the colour again if the stream is not a terminal."""
    if os.environ.get("NO_COLOR"):
        return text
    return click.style(text, fg=colour, bold=bold or None, dim=dim or None)


def coloured_diff(patch: str) -> str:
    colours = {"+": "green", "-": "red", "@": "cyan"}
    return "\n".join(
        styled(line, bold=True)
        if line.startswith(("diff ", "index ", "--- ", "+++ "))
        else styled(line, colours.get(line[:1]))
        for line in visible(patch).split("\n")
    )


def some(lines: Sequence[str], most: int = 10) -> list[str]:
    """The first few, each made safe and kept to its line."""
    shown = [visible(line).replace("\n", "\\n") for line in lines[:most]]
    return shown + ([f"and {len(lines) - most} more"] if len(lines) > most else [])


def fields(pairs: Iterable[tuple[str, str | None]], indent: str = "") -> str:
    """Labelled values in a column. Empty ones are left out, and the later lines of a value line up."""
    present = [(label, value) for label, value in pairs if value]
    width = max(len(label) for label, _ in present) + 2
    return "\n".join(
        indent + styled(label.ljust(width), dim=True) + value.replace("\n", "\n" + indent + " " * width)
        for label, value in present
    )


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Cells may be styled. The last column is not padded, so it can be of any length."""
    widths = [max(len(click.unstyle(cell)) for cell in column) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell + " " * (width - len(click.unstyle(cell))) for cell, width in zip(cells, widths, strict=True)
        )
        return "  ".join(padded).rstrip()

    return "\n".join([styled(line(header), dim=True), *map(line, rows)])


def first_line(text: str, max_chars: int) -> str:
    line, _, rest = safe(text).strip().partition("\n")
    return line if len(line) <= max_chars and not rest else line[: max_chars - 3].rstrip() + "..."


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f}s"
    for unit, size_s, limit in (("m", 60, 90), ("h", 3600, 48)):
        if seconds / size_s < limit:
            return (
                f"{round(seconds / size_s, 1):g}{unit}"
                if seconds / size_s < 10
                else f"{seconds / size_s:.0f}{unit}"
            )
    return f"{seconds / 86400:.0f}d"


def size(byte_count: int) -> str:
    return f"{byte_count / 1e6:.1f} MB" if byte_count >= 100_000 else f"{byte_count / 1e3:.0f} kB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
