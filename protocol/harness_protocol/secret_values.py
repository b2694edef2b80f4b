"""Tells a secret from the code, placeholder or prose that may stand where a secret could."""

import re
from itertools import pairwise

from harness_protocol.secret_names import NOT_SECRET, secrecy_of, words_of

_SHORTEST_CHARS = 6
_SHORTEST_RANDOM_CHARS = 16

_PLACEHOLDER = re.compile(
    r"""\$[({]|\$[A-Za-z_]+\d?(?![A-Za-z0-9])(?:$|[/:.])|\$[A-Z_][A-Z0-9_]*$|\#\{|%[(A-Z_]+[%)]|%[sdrv]\b|[{<\[(`]
    |(?i:(?:your|insert|replace|enter)[-_ ]|.*[-_ ]here$)|.*(?:\*\*\*|\.\.\.|…|\$\{|\{\w*\}|\[REDACTED\])
    |[xX*•._#-]+$""",
    re.VERBOSE,
)
_LOCATION = re.compile(
    r"(?:~|\.\.?)/|/[a-z]{3,}(?:/|$)|[A-Z]:\\|[a-z+]+://|arn:|urn:|.*\.(?:pem|key|json|txt|crt|p12|ya?ml|py|js|ts)$"
)
_KEYWORDS = frozenset(
    """always boolean default disabled enabled false hidden include inherit masked missing never number object
    optional redacted required same-origin string undefined unknown""".split()
)
# Names of code in which a digit says nothing.
_NUMBERED_TERM = re.compile(
    r"base(?:16|32|58|64)|b64|utf-?(?:8|16|32)|sha-?\d+|md5|u?int\d+|float\d+|x509|oauth[12]|ed25519|x25519|ed448"
    r"|x448|pkcs\d+|aes-?\d+|rsa\d+|secp\d+\w\d|[ehpr]s(?:256|384|512)|ec2|s3|k8s|i18n|2fa|pbkdf2|argon2|v\d|latin-?1",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(r"[-+!~*&@:$]{0,2}[A-Za-z_$][\w$]*(?:(?:[?!]?\.|::|->)[A-Za-z_$#][\w$]*)*[!?]?")
_EXPRESSION = re.compile(r"[-+!~*&@]{0,2}[A-Za-z_$][\w$.:?>-]*[(\[<]")
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")
_KEY_CHARACTERS = re.compile(r"[\w+/=.~:|-]+", re.ASCII)
_PIECE = re.compile(r"[A-Za-z0-9]+")


def looks_random(value: str) -> bool:
    """Return whether a value looks like a generated key: long, and not made of words."""
    if len(value) < _SHORTEST_RANDOM_CHARS or not _KEY_CHARACTERS.fullmatch(value) or _LOCATION.match(value):
        return False
    pieces = _PIECE.findall(_NUMBERED_TERM.sub("-", value[:200]))
    changes = sum(_changes_of_kind(piece) for piece in pieces)
    in_words = sum(len(word) for piece in pieces for word in _PLAIN_WORD.findall(piece) if len(word) > 3)
    return changes >= 4 and in_words < 0.7 * sum(map(len, pieces))


def is_secret_literal(value: str, *, is_variable: bool = False) -> bool:
    """Return whether a value that is certainly no code is a secret, given that its name says so.

    A variable, as in `NAME=value`, seldom holds anything else. In code, such a name often has a label or
    another name for its value.
    """
    if len(value) < _SHORTEST_CHARS or value.lower() in _KEYWORDS:
        return False
    if _PLACEHOLDER.match(value) or _LOCATION.match(value):
        return False
    if is_variable or looks_random(value):
        return True
    is_label = " " in value or (value.istitle() and value.rstrip(":").isalpha())
    has_letters_of_english = any(character.isascii() and character.isalnum() for character in value)
    return has_letters_of_english and not is_label and not _names_a_secret(value)


def is_secret_word(value: str, *, ends_line: bool) -> bool:
    """Return whether an unquoted word is a secret, given that its name says so. It may well be code or prose."""
    if looks_random(value):
        return not _PLACEHOLDER.match(value)
    if not is_secret_literal(value) or _EXPRESSION.match(value):
        return False
    has_digits = any(map(str.isdigit, _NUMBERED_TERM.sub("", value)))
    if _IDENTIFIER.fullmatch(value):
        if "." in value or not has_digits:
            return ends_line and len(value) >= 15 and value.isalpha() and value.islower()
        return True
    if has_digits:
        return True
    is_passphrase = value.count("-") >= 2 and value.islower()
    has_symbols = any(symbol in value[1:-1] for symbol in "!@#$%^&*")
    return (is_passphrase and ends_line) or has_symbols


def is_code(value: str) -> bool:
    """Return whether the unquoted value of `NAME=value` is an expression, or another variable's name."""
    if looks_random(value):
        return False
    if _EXPRESSION.match(value):
        return True
    is_constant = value.isupper() and "_" in value
    return bool(_IDENTIFIER.fullmatch(value)) and (is_constant or "." in value) and _names_a_secret(value)


def _names_a_secret(value: str) -> bool:
    """Return whether a value is the name of a field, such as "access_token" or "X-Api-Key", and not its content."""
    if not _KEY_CHARACTERS.fullmatch(value) or any(map(str.isdigit, _NUMBERED_TERM.sub("", value)[:-1])):
        return False
    words = words_of(value)
    if len(words) == 1:
        return words[0] in (
            "password",
            "passwd",
            "passphrase",
            "secret",
            "apikey",
            "credentials",
            "authorization",
        )
    return any(secrecy_of(word) != NOT_SECRET for word in words) or (value.isupper() and "_" in value)


def _changes_of_kind(piece: str) -> int:
    """Count how often a digit stands next to a letter, or a capital follows a small letter."""
    return sum(
        one.isdigit() != other.isdigit() or (one.islower() and other.isupper())
        for one, other in pairwise(piece)
    )
