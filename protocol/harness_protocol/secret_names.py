"""Decides from the name of a variable, field, option or header whether it holds a secret.

Standard library only, and quick to import: hooks load this.
"""

import re
from functools import lru_cache

# What a name says of its value.
NOT_SECRET, MAYBE_SECRET, SECRET = range(3)

# Every name that is not NOT_SECRET holds one of these, in lower case.
NAME_PARTS = ("pass", "pwd", "secret", "token", "key", "auth", "credential", "pat", "webhook")

_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"  # compiled on first use
# These may end a longer word too, as in PGPASSWORD.
_SECRET_ENDINGS = tuple(
    "password passwd passphrase secret apikey authtoken accesstoken apitoken secretkey accesskey sshpass".split()
)
_PASSWORD_ABBREVIATIONS = frozenset(["pass", "pwd"])
# A `token` may be a lexer's, and a `key` a dictionary's. One of these words before it settles that.
_CREDENTIAL_KINDS = frozenset(
    """access account admin api app application auth bearer bot client consumer deploy encryption github gitlab
    jwt license master npm oauth personal private refresh secret security service session signing slack
    subscription vault webhook""".split()
)
_AMBIGUOUS_ENDINGS = frozenset("token key auth credential credentials secrets pat webhook".split())
# These follow the word that says what a value is, as in SECRET_KEY_BASE.
_QUALIFIERS = frozenset(
    """backup base dev development hex live local new old primary prod production raw secondary staging str
    string test v value""".split()
)
# In the name of a variable such as SECRET_FOR_BILLING, the telling word need not be the last.
_TELLING_WORDS = frozenset(["password", "passwd", "passphrase", "secret", "token"])
_NOT_THE_SECRET_ITSELF = frozenset(
    """algorithm arn backend class cmd command count dir enabled endpoint env expiration expires expiry field file
    format header helper host id label length lifetime limit location method mode name namespace path pattern
    policy prefix prompt provider re regex region size source store timeout ttl type uri url user username var
    version""".split()
)


def words_of(name: str) -> list[str]:
    """Split a name into lower-case words, whether it is written in snake, camel or kebab case."""
    return [word.lower() for word in re.findall(_WORD, name)]


@lru_cache(maxsize=1024)
def secrecy_of(name: str) -> int:
    """Judge a name: SECRET if it plainly says so, MAYBE_SECRET if only a random-looking value would be one."""
    words = words_of(name)
    while len(words) > 1 and words[-1] in _QUALIFIERS:
        words.pop()
    if not words or "public" in words or "publishable" in words:
        return NOT_SECRET
    *before, last = words
    is_variable = name.isupper()
    if last.endswith(_SECRET_ENDINGS):
        return SECRET
    if last in _PASSWORD_ABBREVIATIONS:
        return SECRET if is_variable and before else MAYBE_SECRET
    if last in ("token", "key") and before and before[-1] in _CREDENTIAL_KINDS:
        return SECRET
    if is_variable and last.endswith("token"):
        return SECRET
    if last in _AMBIGUOUS_ENDINGS:
        return MAYBE_SECRET
    if is_variable and last not in _NOT_THE_SECRET_ITSELF and _TELLING_WORDS.intersection(before):
        return MAYBE_SECRET
    return NOT_SECRET
