"""Quotes the agent's code, and reads its comments. Pure."""

import re

from harness_protocol.redaction import redact

_MAX_QUOTED_CHARS = 60


def quoted(text: str) -> str:
    """Make some of the agent's code fit for a concern: short, printable and free of secrets."""
    words = " ".join(redact(text[:2000]).split())
    if len(words) > _MAX_QUOTED_CHARS:
        words = words[:_MAX_QUOTED_CHARS] + "..."
    return "`" + "".join(char if char.isprintable() and char != "`" else "?" for char in words) + "`"


def gives_a_reason(comment: str) -> bool:
    """Return whether a comment is long enough to explain something, and is not just about passing the checks."""
    is_about_checks = re.search(
        r"\b(?:todo|fixme|(?:make|get|keep|so|to) .*(?:pass|green|happy|quiet)|shut)", comment, re.I
    )
    return len(re.findall(r"[A-Za-z][A-Za-z'-]+", comment)) >= 3 and not is_about_checks
