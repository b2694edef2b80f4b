"""Bar charts, as SVG that needs nothing else."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

_LABELS, _BARS, _NOTES, _ROW = 390, 300, 200, 24
_COLOURS = ("#3b7dd8", "#e08a1e", "#8a63c9", "#2a9d8f", "#c9558f", "#8c8c3a", "#6b7f95", "#a86b45")
_MAX_LABEL_CHARS = 58


class Bar(NamedTuple):
    """One with no `parts` has only its note: what is unknown is not drawn as zero. `mark` is a line across it."""

    label: str
    parts: Mapping[str, float]
    note: str
    mark: float | None = None


def chart(title: str, bars: Sequence[Bar], colours: Mapping[str, str] = {}, top: float | None = None) -> str:
    names = list(dict.fromkeys(name for bar in bars for name in bar.parts))
    colour = {name: colours.get(name) or _COLOURS[n % len(_COLOURS)] for n, name in enumerate(names)}
    scale = _BARS / (top or max((sum(bar.parts.values()) for bar in bars), default=0) or 1)
    shapes, y = [f'<text x="8" y="22" font-weight="bold" font-size="15">{escape(title)}</text>'], 36
    for bar in bars:
        label = (
            bar.label if len(bar.label) <= _MAX_LABEL_CHARS else f"{bar.label[: _MAX_LABEL_CHARS - 1]}\u2026"
        )
        shapes.append(f'<text x="{_LABELS - 8}" y="{y + 13}" text-anchor="end">{escape(label)}</text>')
        x = float(_LABELS)
        for name, value in bar.parts.items():
            box = f'x="{x:.1f}" y="{y}" width="{value * scale:.1f}" height="17" fill="{colour[name]}"'
            shapes.append(f"<rect {box}><title>{escape(name)}</title></rect>")
            x += value * scale
        if bar.mark is not None:
            x = max(x, line := _LABELS + bar.mark * scale)
            shapes.append(f'<rect x="{line - 1:.1f}" y="{y - 3}" width="2" height="23"/>')
        shapes.append(f'<text x="{x + 6:.1f}" y="{y + 13}">{escape(bar.note)}</text>')
        y += _ROW
    width, x = _LABELS + _BARS + _NOTES, 8
    for name in filter(None, names):
        length = 30 + 7 * len(name)
        x, y = (8, y + _ROW) if x + length > width else (x, y)
        shapes.append(f'<rect x="{x}" y="{y + 6}" width="11" height="11" fill="{colour[name]}"/>')
        shapes.append(f'<text x="{x + 15}" y="{y + 16}">{escape(name)}</text>')
        x += length
    height = y + (_ROW if any(names) else 0) + 6
    frame = f'viewBox="0 0 {width} {height}" width="{width}" role="img" aria-label="{escape(title)}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="12" fill="#222">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
