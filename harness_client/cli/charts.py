"""Bar charts, as SVG that needs nothing else."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

# In pixels. A chart has three columns: labels, bars and notes.
_LABELS_WIDTH = 390
_BARS_WIDTH = 300
_NOTES_WIDTH = 200
_WIDTH = _LABELS_WIDTH + _BARS_WIDTH + _NOTES_WIDTH
_ROW_HEIGHT = 24
_COLOURS = ("#3b7dd8", "#e08a1e", "#8a63c9", "#2a9d8f", "#c9558f", "#8c8c3a", "#6b7f95", "#a86b45")
_MAX_LABEL_CHARS = 58


class Bar(NamedTuple):
    """One row of a chart: a bar of stacked, named parts, and a note after it.

    A bar with no `parts` shows only its note, so that an unknown value is not drawn as zero. `mark` is a value at
    which a line is drawn across the bar.
    """

    label: str
    parts: Mapping[str, float]
    note: str
    mark: float | None = None


def chart(title: str, bars: Sequence[Bar], colours: Mapping[str, str] = {}, top: float | None = None) -> str:
    """Draw a chart with a legend. `top` is the value of a full-width bar, by default that of the longest."""
    names = list(dict.fromkeys(name for bar in bars for name in bar.parts))
    palette = {name: colours.get(name) or _COLOURS[index % len(_COLOURS)] for index, name in enumerate(names)}
    longest = max((sum(bar.parts.values()) for bar in bars), default=0)
    scale = _BARS_WIDTH / (top or longest or 1)

    shapes = [f'<text x="8" y="22" font-weight="bold" font-size="15">{escape(title)}</text>']
    y = 36
    for bar in bars:
        shapes += _draw_bar(bar, y, scale, palette)
        y += _ROW_HEIGHT
    legend, y = _draw_legend(palette, y)
    height = y + 6
    frame = f'viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" role="img" aria-label="{escape(title)}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="12" fill="#222">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            *legend,
            "</svg>\n",
        ]
    )


def _draw_bar(bar: Bar, y: int, scale: float, palette: Mapping[str, str]) -> list[str]:
    label = bar.label
    if len(label) > _MAX_LABEL_CHARS:
        label = f"{label[: _MAX_LABEL_CHARS - 1]}\u2026"
    shapes = [f'<text x="{_LABELS_WIDTH - 8}" y="{y + 13}" text-anchor="end">{escape(label)}</text>']
    x = float(_LABELS_WIDTH)
    for name, value in bar.parts.items():
        box = f'x="{x:.1f}" y="{y}" width="{value * scale:.1f}" height="17" fill="{palette[name]}"'
        shapes.append(f"<rect {box}><title>{escape(name)}</title></rect>")
        x += value * scale
    if bar.mark is not None:
        mark_x = _LABELS_WIDTH + bar.mark * scale
        shapes.append(f'<rect x="{mark_x - 1:.1f}" y="{y - 3}" width="2" height="23"/>')
        x = max(x, mark_x)
    shapes.append(f'<text x="{x + 6:.1f}" y="{y + 13}">{escape(bar.note)}</text>')
    return shapes


def _draw_legend(palette: Mapping[str, str], y: int) -> tuple[list[str], int]:
    """Return the legend's shapes, and the y at which it ends. Parts without a name have no entry."""
    shapes = []
    x = 8
    for name in filter(None, palette):
        length = 30 + 7 * len(name)
        if x + length > _WIDTH:
            x = 8
            y += _ROW_HEIGHT
        shapes.append(f'<rect x="{x}" y="{y + 6}" width="11" height="11" fill="{palette[name]}"/>')
        shapes.append(f'<text x="{x + 15}" y="{y + 16}">{escape(name)}</text>')
        x += length
    if shapes:
        y += _ROW_HEIGHT
    return shapes, y
