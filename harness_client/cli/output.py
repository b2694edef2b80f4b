"""Formats text for terminals and pipes.

Whatever came from an agent, a check or a file could hold escape sequences, so it passes through `safe`, which
removes them, or `visible`, which spells them out.
"""

import os
import re
from collections.abc import Iterable, Sequence

import click
import msgspec

from harness_protocol import escapes

safe = escapes.without_escapes


def visible(text: str) -> str:
    """Spell out control characters. Use it for text under review, of which nothing may be hidden."""
    return re.sub(escapes.CONTROLS, lambda control: ascii(control[0])[1:-1], text.replace("\r\n", "\n"))


def only_styled(text: str) -> str:
    """Remove every escape sequence but our own colours. It guards against a foreign part that `safe` missed."""
    parts = re.split(r"(\x1b\[(?:[012]|3[0-7])m)", text)
    # The split leaves the colour codes at the odd places.
    parts[::2] = map(safe, parts[::2])
    return "".join(parts)


def as_json(value: object) -> bytes:
    """Encode a value as JSON that is safe to print. JSON escapes ESC, but not the one-byte controls that terminals
    obey too.
    """
    return re.sub(
        rb"\xc2([\x80-\x9f])", lambda control: b"\\u00%x" % control[1][0], msgspec.json.encode(value)
    )


def styled(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    """Colour text, unless NO_COLOR is set. click removes the colour again if the stream is not a terminal."""
    if os.environ.get("NO_COLOR"):
        return text
    return click.style(text, fg=colour, bold=bold or None, dim=dim or None)


def coloured_diff(patch: str) -> str:
    """Colour a unified diff, with its control characters spelled out."""
    colours = {"+": "green", "-": "red", "@": "cyan"}
    lines = []
    for line in visible(patch).split("\n"):
        if line.startswith(("diff ", "index ", "--- ", "+++ ")):
            lines.append(styled(line, bold=True))
        else:
            lines.append(styled(line, colours.get(line[:1])))
    return "\n".join(lines)


def one_line(text: str) -> str:
    """Spell out control characters and newlines, so that foreign text cannot pass for a line of ours."""
    return visible(text).replace("\n", "\\n")


def first_few(lines: Sequence[str], most: int = 10) -> list[str]:
    """Return the first `most` lines, each passed through `one_line`, and then a count of the rest."""
    shown = [one_line(line) for line in lines[:most]]
    if len(lines) > most:
        shown.append(f"and {len(lines) - most} more")
    return shown


def join_nonempty(separator: str, parts: Iterable[str | None]) -> str:
    """Join the parts that are neither empty nor None."""
    return separator.join(part for part in parts if part)


def format_fields(pairs: Iterable[tuple[str, str | None]], indent: str = "") -> str:
    """Lay out labelled values in a column. Empty ones are left out, and the later lines of a value line up."""
    present = [(label, value) for label, value in pairs if value]
    width = max(len(label) for label, _ in present) + 2
    return "\n".join(
        indent + styled(label.ljust(width), dim=True) + value.replace("\n", "\n" + indent + " " * width)
        for label, value in present
    )


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]], *, if_empty: str | None = None) -> str:
    """Lay out rows in columns, or return `if_empty` if that is given and there are no rows.

    Cells may be styled. The last column is not padded, so it can be of any length.
    """
    if not rows and if_empty is not None:
        return if_empty
    widths = [max(len(click.unstyle(cell)) for cell in column) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell + " " * (width - len(click.unstyle(cell))) for cell, width in zip(cells, widths, strict=True)
        )
        return "  ".join(padded).rstrip()

    return "\n".join([styled(line(header), dim=True), *map(line, rows)])


def first_line(text: str, max_chars: int) -> str:
    """Return a text's first line, made safe, and ending in "..." if anything was left out."""
    line, _, rest = safe(text).strip().partition("\n")
    if len(line) <= max_chars and not rest:
        return line
    return line[: max_chars - 3].rstrip() + "..."


def format_duration(seconds: float) -> str:
    """Format a time in the one unit that suits it, as in 45s, 2.5m, 12h or 3d."""
    if seconds < 90:
        return f"{seconds:.0f}s"
    for unit, unit_s, limit in (("m", 60, 90), ("h", 3600, 48)):
        amount = seconds / unit_s
        if amount < 10:
            return f"{round(amount, 1):g}{unit}"
        if amount < limit:
            return f"{amount:.0f}{unit}"
    return f"{seconds / 86400:.0f}d"


def format_size(byte_count: int) -> str:
    """Format a number of bytes in MB or kB."""
    if byte_count >= 100_000:
        return f"{byte_count / 1e6:.1f} MB"
    return f"{byte_count / 1e3:.0f} kB"


def pluralize(count: int, noun: str) -> str:
    """Put a count before a noun, as in "1 file" and "2 files"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
