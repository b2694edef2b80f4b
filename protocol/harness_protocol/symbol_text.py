"""Words an outline and a list of references, alike for a terminal and for a model."""

from itertools import groupby

from harness_protocol.symbols import Outline, References


def describe_outline(outline: Outline) -> str:
    """List each file's definitions with their lines, indented as they are nested."""
    lines = []
    for path, symbols in groupby(outline.symbols, key=lambda symbol: symbol.path):
        lines.append(path)
        for symbol in symbols:
            span = f"{symbol.start_line}-{symbol.end_line}"
            lines.append(f"  {span:<10} {'  ' * len(symbol.within)}{symbol.kind} {symbol.name}")
    return "\n".join([*(lines or ["No definitions were found."]), *_describe_gaps(outline)])


def describe_references(found: References) -> str:
    lines = []
    if found.definitions:
        lines.append("Defined:")
        lines += [f"  {each.path}:{each.line}{_in(each.within)}: {each.text}" for each in found.definitions]
    if found.references:
        lines.append("Used:")
        lines += [f"  {each.path}:{each.line}{_in(each.within)}: {each.text}" for each in found.references]
    if not lines:
        lines.append("No code has that name. Case matters; for a part of a name, use search.")
    return "\n".join([*lines, *_describe_gaps(found)])


def _in(within: list[str]) -> str:
    return f" in {'.'.join(within)}" if within else ""


def _describe_gaps(result: Outline | References) -> list[str]:
    gaps = []
    if result.omitted:
        gaps.append(f"{result.omitted:,} more are past the limit.")
    if result.unread_files:
        gaps.append(f"This is incomplete: there was no time to read {result.unread_files:,} files.")
    return gaps
