"""Decides what may be kept of a conversation. The daemon applies it, and so does a hook that has to spool."""

import re

from harness_protocol.redaction import redact

MAX_CAPTURED_CHARS = 100_000
_OUTPUT_START_CHARS, _OUTPUT_END_CHARS = 150, 350
_MAX_HEADLINE_CHARS = 400
_PRIVATE_TAG = re.compile(r"<\s{0,8}(/?)\s{0,8}private(?:\s[^<>]{0,200})?>", re.IGNORECASE)
# Context that we or the host injected. A host may have cut ours short, and then it has no closing tag.
_INJECTED = re.compile(
    r"<(harness-context|system-reminder)>(?:(?!<\1>).)*?</\1>|<harness-context>\nRecalled data.*", re.DOTALL
)
# Commands whose output is not kept: they print recalled text, or secrets that have no known format.
_UNQUOTABLE = re.compile(
    r"\b(?:hctl|printenv)\b|\.(?:env|envrc|pgpass|netrc|npmrc|pypirc|ssh|aws)\b|\bcredentials\b"
    r"|(?:^|[\s;&|(/])(?:env|set|export|declare)(?: +-[0px]+)? *(?:$|[|;&)]|\d?>)",
    re.IGNORECASE | re.MULTILINE,
)


def cleaned(text: str) -> str:
    """Return a message without its private parts, injected context and secrets, and cut to the limit."""
    text = _INJECTED.sub("", without_private(text))
    redacted = redact(text[: 2 * MAX_CAPTURED_CHARS]).strip()
    return redacted[:MAX_CAPTURED_CHARS].encode(errors="replace").decode()


def concise(headline: str, output: str) -> str:
    """Summarize a tool call: its headline on one line, and then the start and end of its output."""
    shown = " ".join(cleaned(headline).split())[:_MAX_HEADLINE_CHARS]
    if _UNQUOTABLE.search(headline) or _PRIVATE_TAG.search(headline):
        return shown
    output = redact(_INJECTED.sub("", without_private(output))).strip().encode(errors="replace").decode()
    if len(output) > _OUTPUT_START_CHARS + _OUTPUT_END_CHARS:
        output = f"{output[:_OUTPUT_START_CHARS]} [...] {output[-_OUTPUT_END_CHARS:]}"
    return f"{shown}\n{output}".strip()


def without_private(text: str) -> str:
    """Remove the text inside <private> tags. They may nest, and one that is never closed hides all the rest."""
    kept = []
    depth = 0
    start = 0
    for tag in _PRIVATE_TAG.finditer(text):
        if not depth:
            kept.append(text[start : tag.start()])
        is_closing = bool(tag[1])
        if not is_closing:
            depth += 1
        elif depth:
            depth -= 1
        start = tag.end()
    if not depth:
        kept.append(text[start:])
    return "".join(kept)
