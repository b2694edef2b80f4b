"""Removes credentials from text that is about to be recorded, and keeps the text around them.

It is for prose and output. Names, keys and paths must not pass through it: two of them could become one.
"""

import re
from typing import Any

from harness_protocol import known_secrets, named_secrets, token_formats
from harness_protocol.escapes import without_escapes

REDACTED = known_secrets.REDACTED

_KEY_MARK = r"-----{} [A-Z0-9 ]{{0,30}}PRIVATE KEY(?: BLOCK)?-----"
_KEY_BEGIN, _KEY_END = _KEY_MARK.format("BEGIN"), _KEY_MARK.format("END")
_MAX_KEY_CHARS = 16_384
_PRIVATE_KEY = re.compile(
    rf"{_KEY_BEGIN}(?:(?:(?!-----).){{0,{_MAX_KEY_CHARS}}}+{_KEY_END}"
    # A key whose end was cut off: take the base64 that follows.
    r"|(?:(?:\s|\\[nr]){1,40}[A-Za-z0-9+/=]{16,})*)",
    re.DOTALL,
)
_UNFINISHED_KEY = re.compile(rf"{_KEY_BEGIN}(?:(?!-----).){{0,{_MAX_KEY_CHARS}}}+\Z", re.DOTALL)

_SHORTEST_SECRET_CHARS = 6

# The fields of our own records that hold names, keys or paths. Their text is never altered.
NAME_FIELDS = frozenset(
    """about agent base branch changed_paths check checks_from commit contract_hash copy cwd digest failed_earlier
    failures file files flaky_tests folder head id included kind known_failures location manifest must_pass name
    origin_thread parent path paths phase project promoted repository root state status target test tests thread
    threads topic tree uncommitted workflow worktree worktrees""".split()
)


def redact(text: str) -> str:
    """Replace the values that this process knows to be secret, and all that `redact_by_shape` does."""
    if len(text) < _SHORTEST_SECRET_CHARS:
        return text
    return redact_by_shape(known_secrets.mask(text))


def redact_by_shape(text: str) -> str:
    """Replace private keys, tokens of known formats, and values whose names say that they are secret.

    Its result is the same in every process.
    """
    if "PRIVATE KEY" in text:
        text = _PRIVATE_KEY.sub(REDACTED, text)
    return token_formats.mask(named_secrets.mask(text))


def publishable(text: str) -> str:
    """Return text as it may leave the daemon, in a commit message, a pull request or a notification."""
    # In this order, since a colour code may have split a secret.
    return redact(without_escapes(text))


def redact_json(value: Any, field: str = "") -> Any:
    """Redact each string of a JSON value, except for keys and the fields that hold names.

    Encoded JSON cannot be treated as text: escapes hide secrets.
    """
    if isinstance(value, str):
        if field in NAME_FIELDS:
            return value
        if (value and field.lower() == "authorization") or named_secrets.is_secret_field(field, value):
            return REDACTED
        return redact(value)
    if isinstance(value, list | tuple):
        return [redact_json(item, field) for item in value]
    if isinstance(value, dict):
        return {key: redact_json(item, str(key)) for key, item in value.items()}
    return value


class StreamRedactor:
    """Redacts text that arrives in pieces, holding back whatever a secret could still span."""

    _MAX_HELD_CHARS = 1024 * 1024

    def __init__(self) -> None:
        self._held = ""

    def feed(self, text: str) -> str:
        """Return the part of the stream that is now safe to record."""
        text = self._held + text
        cut = max(text.rfind("\n"), text.rfind("\r")) + 1
        if "PRIVATE KEY" in text:
            key = _UNFINISHED_KEY.search(text, 0, cut)
            if key:
                cut = key.start()
        if len(text) - cut > self._MAX_HELD_CHARS:
            cut = max(cut, text.rfind(" ", len(text) - _MAX_KEY_CHARS) + 1) or len(text)
        self._held = text[cut:]
        return redact(text[:cut])

    def flush(self) -> str:
        """Return the rest, at the end of the stream."""
        text = self._held
        self._held = ""
        return redact(text)
