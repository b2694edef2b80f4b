"""Keeps terminal escape sequences and control characters out of text that others will display."""

import re

_SEQUENCES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]P^_X][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b[()][0-~]|\x9b[0-9;]+m"
CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def without_escapes(text: str) -> str:
    """Remove escape sequences, and all control characters but tab and newline."""
    text = text.encode(errors="replace").decode()
    if text.isprintable():
        return text
    return re.sub(f"{_SEQUENCES}|{CONTROLS}", "", re.sub(r"\r+\n?", "\n", text))
