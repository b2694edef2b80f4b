"""Values that this process knows to be secret, whatever they look like. They are held only in memory.

Standard library only, and quick to import: hooks load this.
"""

import _thread
from collections.abc import Iterable, Iterator, Mapping

from harness_protocol import quick_json
from harness_protocol.secret_names import MAYBE_SECRET, NAME_PARTS, SECRET, secrecy_of

REDACTED = "[REDACTED]"
# Masking a shorter value would spoil ordinary text, and show what the value is.
SHORTEST_CHARS = 8

_MAX_FORMS = 2000
_MAX_VALUE_CHARS = 16_384
_SHORTEST_LINE_CHARS = 20
# What development setups use for a password. These guard nothing, and are ordinary words elsewhere.
_DEFAULTS = frozenset(
    """anonymous changeme database development disabled keycloak localhost optional password placeholder postgres
    postgresql production rabbitmq redacted required undefined wordpress""".split()
)
_UNRESERVED = frozenset(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~")

_lock = _thread.allocate_lock()
_oldest_first: dict[str, None] = {}
# Longest first, so that a value which holds another goes whole. It is replaced, never changed, so readers need no lock.
_longest_first: list[str] = []


def learn(values: Iterable[str]) -> None:
    """Mask these values from now on. When there are too many, those learned longest ago are dropped."""
    global _longest_first
    forms = [form for value in values for form in forms_to_mask(value)]
    with _lock:
        has_new_forms = not _oldest_first.keys() >= set(forms)
        for form in forms:
            _oldest_first.pop(form, None)
            _oldest_first[form] = None
        for form in list(_oldest_first)[:-_MAX_FORMS]:
            del _oldest_first[form]
        if has_new_forms:
            _longest_first = sorted(_oldest_first, key=len, reverse=True)


def mask(text: str) -> str:
    """Replace every known secret in the text."""
    for form in _longest_first:
        if form in text:
            text = text.replace(form, REDACTED)
    return text


def in_variables(variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the secrets in an environment: values whose names mark them as credentials, and passwords in URLs."""
    for name, value in variables.items():
        if is_credential(name, value.strip()):
            yield value.strip()
        if "://" in value:
            authority = value.partition("://")[2].partition("/")[0]
            password = authority.rpartition("@")[0].partition(":")[2]
            if _is_worth_masking(password):
                yield password


def is_credential(name: str, value: str) -> bool:
    """Return whether a variable holds a secret itself, and not a path to one or a setting about one."""
    lowered = name.lower()
    if not any(part in lowered for part in NAME_PARTS) or not _is_worth_masking(value):
        return False
    secrecy = secrecy_of(name.upper() if name.islower() else name)
    if secrecy == MAYBE_SECRET:
        # Such as STRIPE_KEY, but not SORT_KEY=created_at.
        is_a_short_name = len(value) < 16 and value.replace("_", "").replace("-", "").isalpha()
        return not is_a_short_name and not value.isdigit()
    return secrecy == SECRET


def encodings_of(value: str) -> list[str]:
    """Return a value as it is, and as it appears in a JSON string or a URL."""
    percent_encoded = "".join(
        chr(byte) if byte in _UNRESERVED else f"%{byte:02X}" for byte in value.encode(errors="replace")
    )
    return list(dict.fromkeys([value, *in_json(value), percent_encoded]))


def in_json(value: str) -> list[str]:
    """Return a value as it appears inside a JSON string, with and without escapes for non-ASCII."""
    return [quick_json.dumps(value, ensure_ascii=is_ascii)[1:-1] for is_ascii in (False, True)]


def _is_worth_masking(value: str) -> bool:
    if not SHORTEST_CHARS <= len(value) <= _MAX_VALUE_CHARS or value.lower() in _DEFAULTS:
        return False
    return not _is_path(value) and value not in REDACTED


def _is_path(value: str) -> bool:
    if value.startswith(("~/", "./", "../", "/Users/", "/Library/", "/Volumes/")):
        return True
    if not value.startswith("/"):
        return False
    # Base64 may begin with a slash too, but then a capital or a digit soon follows.
    top = value.split("/")[1]
    return top.isalpha() and top.islower() and len(top) > 2


def forms_to_mask(value: str) -> list[str]:
    """Return every string to mask for a value.

    Logs are masked line by line, so each long line of a value counts by itself.
    """
    lines = [line.strip() for line in value.splitlines()]
    if len(lines) <= 1:
        return encodings_of(value)
    long_lines = [
        line for line in lines if len(line) >= _SHORTEST_LINE_CHARS and not line.startswith("-----")
    ]
    return encodings_of(value) + long_lines
