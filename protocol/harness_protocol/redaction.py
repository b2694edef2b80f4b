"""Removes credentials from text that is about to be recorded, and keeps the text around them."""

import re
from typing import Any

REDACTED = "[REDACTED]"

_TOKEN_FORMATS = (
    r"gh[pousr]_[A-Za-z0-9]{20,}",  # GitHub
    r"github_pat_\w{20,}",
    r"glpat-[\w-]{20,}",  # GitLab
    r"sk-(?:ant|proj|svcacct|admin|or)-[\w-]{16,}",  # Anthropic, OpenAI, OpenRouter
    r"sk-[A-Za-z0-9]{20,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",  # Stripe
    r"whsec_[A-Za-z0-9]{24,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS
    r"AIza[\w-]{35,}",  # Google
    r"ya29\.[\w-]{20,}",
    r"(?:xox[abeprs]|xapp)-[A-Za-z0-9-]{10,}",  # Slack
    r"npm_[A-Za-z0-9]{30,}",
    r"pypi-[\w-]{50,}",
    r"hf_[A-Za-z0-9]{30,}",
    r"lin_(?:api|oauth)_[A-Za-z0-9]{30,}",  # Linear
    r"SG\.[\w-]{20,100}\.[\w-]{40,}",  # SendGrid
)
# A token may follow an escape or a colour code, whose last letter would otherwise count as a word's.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=\dm)|(?<=%3D))"
_TOKEN = re.compile(rf"(?=[AghlnprsSwxy]){_WORD_START}(?:{'|'.join(_TOKEN_FORMATS)})", re.ASCII)
_JWT = re.compile(r"(?<![\w-])eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}", re.ASCII)
_URL_PASSWORD = re.compile(r"(://[^\s:/@\"']{0,256}:)[^\s/\"']{1,512}(?=@)")
_AUTHORIZATION = re.compile(
    r"""(authorization\\?["']?\]?[ \t]{0,8}[:=][ \t]{0,8}\\?["']?)"""
    r"""(?:(digest[ \t]+)\w+=[^\n]+"""
    r"""|((?:bearer|basic|token|negotiate|ntlm|api-?key|bot)[ \t]+)[\w.~+/=:-]+"""
    # Without a scheme, only what looks like a key: "authorization: required" is prose.
    r"""|(?=[\w.~+/=-]{0,64}\d)[\w.~+/=-]{12,})""",
    re.IGNORECASE | re.ASCII,
)
_AWS_SECRET = re.compile(r"""(secret_?access_?key["']?[ \t]{0,8}[:=][ \t]{0,8}["']?)[\w/+=]{30,}""", re.I)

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
_SHORTEST_TOKEN_CHARS = 15


def redact(text: str) -> str:
    """Replace known token formats, private keys, passwords in URLs and Authorization values."""
    if len(text) < _SHORTEST_SECRET_CHARS:
        return text
    if "PRIVATE KEY" in text:
        text = _PRIVATE_KEY.sub(REDACTED, text)
    if "://" in text:
        text = _URL_PASSWORD.sub(rf"\1{REDACTED}", text)
    if "eyJ" in text:
        text = _JWT.sub(REDACTED, text)
    lowered = text.lower()
    if "authorization" in lowered:
        text = _AUTHORIZATION.sub(rf"\1\2\3{REDACTED}", text)
    if "secret" in lowered:
        text = _AWS_SECRET.sub(rf"\1{REDACTED}", text)
    return (
        _TOKEN.sub(REDACTED, text)
        if max(map(len, text.split()), default=0) >= _SHORTEST_TOKEN_CHARS
        else text
    )


def redact_json(value: Any) -> Any:
    """Redact each string of a JSON value. Encoded JSON cannot be treated as text: escapes hide secrets."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, list | tuple):
        return [redact_json(item) for item in value]
    if isinstance(value, dict):
        return {
            redact(key): REDACTED if key.lower() == "authorization" and item else redact_json(item)
            for key, item in value.items()
        }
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
        if "PRIVATE KEY" in text and (key := _UNFINISHED_KEY.search(text, 0, cut)):
            cut = key.start()
        if len(text) - cut > self._MAX_HELD_CHARS:
            cut = max(cut, text.rfind(" ", len(text) - _MAX_KEY_CHARS) + 1) or len(text)
        self._held = text[cut:]
        return redact(text[:cut])

    def flush(self) -> str:
        """Return the rest, at the end of the stream."""
        text, self._held = self._held, ""
        return redact(text)
