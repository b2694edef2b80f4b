"""Finds the secrets that a name gives away: in assignments, fields, headers, options and URLs.

`secret_names` judges the name, and `secret_values` the value. The less certain the name, the more the value must
look like a generated key.
"""

import re

from harness_protocol import secret_values
from harness_protocol.known_secrets import REDACTED
from harness_protocol.secret_names import NAME_PARTS, NOT_SECRET, SECRET, secrecy_of

_MAX_NAME_CHARS = 80
# Spaces, and the colour codes that grep and test runners put between a name and its value.
_GAP = r"(?:[ \t]|\x1b\[[0-9;]{0,12}[mK]){0,40}+"
_VALUE = r"""(?:
    [bru]?(?P<quote>\\?["'`])(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\\\n])){1,4096}+)(?P=quote)
    | (?P<bare>[^\s"'`\\\x1b]{1,4096}+)
)"""
# It starts at the telling part of a name, which is quicker to search for than the name's start.
_NAMED_VALUE = re.compile(
    rf"""(?:{"|".join(NAME_PARTS)})[\w-]{{0,40}}+(?P<name_end>)
    (?:
        (?:\\?["'`]|\*\*)?\]?{_GAP}(?::[ ]?(?:str|string|String|&str)[ ](?==))?
            (?P<sign>:=|=>|=(?![=~])|:(?!:))(?:\*\*(?=[ ]))?{_GAP}
        | (?P<tag>>)(?=[^<>\n]{{1,512}}</)
        | (?P<pair>"[ ]value=|\n[ \t]{{1,20}}value:[ ])
        | (?P<spaced>[ ](?:is[ ])?)
    )(?={_VALUE})""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_NAME = re.compile(r"[\w-]*", re.ASCII)
_NEXT_PARAMETER = re.compile(r"[&;,](?=[\w.-]{1,40}[=:]|$)|</|&&|;$")
_LINE_END = re.compile(r"[ \t]*(?:$|[\r\n]|\\n)")
_AUTHORIZATION = re.compile(
    r"""(?:authorization\\?["']?\]?[ \t]{0,8}[:=,][ \t]{0,8}\\?["']?
        (?:(?P<scheme>basic|bearer|token|negotiate|ntlm|api-?key|key|bot|digest)[ \t]+)?
      | \bbearer[ ]
    )(?P<value>(?<=digest[ ])\w+=[^\n]+|[\w.~+/=:|-]+)""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_COOKIE_HEADER = re.compile(r"""cookie\\?["']?:[ ]\\?["']?[^\n"']{1,8192}""", re.IGNORECASE)
_COOKIE_VALUE = re.compile(r"(?<==)[^\s;\\]+")
_URL_PASSWORD = re.compile(r"""://[^\s:/@"']{0,256}:(?P<value>[^\s/"']{1,512})(?=@)""")
_URL_SIGNATURE = re.compile(r"[?&](?:sig|X-Amz-Signature|X-Goog-Signature)=(?P<value>[\w%+/=-]{32,})")
_COMMAND_PASSWORD = re.compile(
    r"""(?:\bcurl[ ][^\n]{0,200}?(?<=[ ])(?:-u|--user)[ ]["']?[^\s:"']{1,100}:
      | \b(?:mysql|mysqldump|mariadb)[ ][^\n]{0,200}?(?<=[ ])-p["']?
      | \b(?:sshpass|docker[ ]login)[ ][^\n]{0,200}?(?<=[ ])-p[ ]["']?
    )(?P<value>[^\s"']{1,512})""",
    re.VERBOSE,
)
# As in define('DB_PASSWORD', '…') or os.Setenv("API_TOKEN", "…").
_SET_BY_A_CALL = re.compile(
    r"""(?:define|[sS]et_?[eE]nv|put_?env|setdefault|setProperty|SetEnvironmentVariable)\([ ]?
    ["'](?P<name>[\w.-]{1,80})["'],[ ]{0,40}(?P<quote>["'])(?P<value>(?:(?!(?P=quote)).){1,4096}+)(?=(?P=quote))""",
    re.VERBOSE,
)
_STANDS_FOR_A_PASSWORD = re.compile(
    r"\$\{.*\}|\$[A-Za-z_]+|\{.*\}|<.*>|\[.*\]|%s|%\(\w+\)s|\*+|pass(?:word|wd)?"
)


def mask(text: str) -> str:
    """Replace each value whose name marks it as a secret, and keep the name."""
    lowered = text.lower()
    if "://" in text:
        text = _URL_PASSWORD.sub(_without_password, text)
        text = _URL_SIGNATURE.sub(_without_password, text)
    if "authorization" in lowered or "bearer " in lowered:
        text = _AUTHORIZATION.sub(_without_authorization, text)
    if "cookie" in lowered:
        text = _COOKIE_HEADER.sub(lambda header: _COOKIE_VALUE.sub(_mask_random_cookie, header[0]), text)
    if " -p" in text or " -u " in text or " --user " in text:
        text = _COMMAND_PASSWORD.sub(_without_password, text)
    for part in NAME_PARTS:
        if part in lowered:
            return _without_named_values(_SET_BY_A_CALL.sub(_without_argument, text))
    return text


def is_secret_field(name: str, value: str) -> bool:
    """Return whether a field of parsed data, such as JSON, holds a secret."""
    secrecy = secrecy_of(name[-_MAX_NAME_CHARS:])
    if secrecy == SECRET:
        return secret_values.is_secret_literal(value, is_variable=name.isupper())
    return secrecy != NOT_SECRET and _is_secret_under_doubtful_name(name, value)


def _without_named_values(text: str) -> str:
    pieces = []
    position = 0
    for found in _NAMED_VALUE.finditer(text):
        if found.start() < position:
            continue
        span = _secret_span(text, found)
        if span:
            pieces += [text[position : span[0]], REDACTED]
            position = span[1]
    return "".join(pieces) + text[position:]


def _secret_span(text: str, found: re.Match[str]) -> tuple[int, int] | None:
    """Return the start and end of a named value if it is a secret, and otherwise None."""
    name = _name_before(text, found.start("name_end"))
    secrecy = secrecy_of(name)
    if secrecy == NOT_SECRET:
        return None
    # Prose has names of two words, as in "the API key is".
    name_start = found.start("name_end") - len(name)
    if found["spaced"] == " is " and text[name_start - 1 : name_start] == " ":
        secrecy = max(secrecy, secrecy_of(f"{_name_before(text, name_start - 1)}_{name}".lower()))
    is_quoted = found["quoted"] is not None
    if is_quoted:
        start = found.start("quoted")
        value = found["quoted"]
    else:
        start = found.start("bare")
        value = _trim_bare_value(found["bare"])
    end = start + len(value)
    is_option = name.startswith("--")
    # No spaces around `=`, as in a shell, a URL or a connection string. Keyword arguments too, but in lower case.
    is_tight = found["sign"] == "=" and found.end() == found.start("name_end") + 1

    if secrecy != SECRET:
        is_secret = _is_secret_under_doubtful_name(name, value) and not (found["spaced"] and not is_option)
    elif found["spaced"] and not is_option:
        is_secret = _is_secret_in_prose(value)
    elif is_tight and (name.isupper() or is_option):
        is_secret = secret_values.is_secret_literal(value, is_variable=True)
        is_secret = is_secret and (is_quoted or not secret_values.is_code(value))
    elif is_quoted or found["tag"]:
        is_secret = secret_values.is_secret_literal(value)
    else:
        ends_line = bool(_LINE_END.match(text, end))
        is_secret = secret_values.is_secret_word(value, ends_line=ends_line)
        cannot_be_code = "-" in name.strip("-") or (is_tight and text[end : end + 1] in ("&", ";", ""))
        if cannot_be_code and not is_secret and (ends_line or is_tight or text[end] in "\"'"):
            is_secret = len(value) >= 8 and secret_values.is_secret_literal(value)
            is_secret = is_secret and not secret_values.is_code(value)
    return (start, end) if is_secret else None


def _name_before(text: str, end: int) -> str:
    """Return the name that ends at the index `end`."""
    start = max(0, end - _MAX_NAME_CHARS)
    backwards = _NAME.match(text[start:end][::-1])
    assert backwards, "the pattern matches even nothing"
    start = end - backwards.end()
    # The last letter of an escape or of a colour code is no part of the name.
    follows_escape = text[start - 1 : start] == "\\"
    if follows_escape:
        return text[start + 1 : end]
    if text[start - 1 : start] in ("[", ";"):
        return re.sub(r"^\d*(?:m|K(?=[A-Z]{2}.*_))(?=[A-Z])", "", text[start:end])
    return text[start:end]


def _trim_bare_value(bare: str) -> str:
    """Return an unquoted value without the parameters or the punctuation after it."""
    return _NEXT_PARAMETER.split(bare, 1)[0].rstrip(",;.:)]}")


def _is_secret_under_doubtful_name(name: str, value: str) -> bool:
    """Return whether a value is a secret even though its name may be innocent.

    A `key` in code is mostly a dictionary's or a cache's, so that name needs more evidence.
    """
    if not secret_values.looks_random(value):
        return False
    is_a_bare_key = name.lower() == "key"
    return not is_a_bare_key or not (value.islower() or value.isupper())


def _is_secret_in_prose(value: str) -> bool:
    """Return whether what follows "the password is" is a secret. It must plainly not be a word."""
    if secret_values.looks_random(value):
        return True
    is_mixed = any(map(str.isdigit, value)) and any(map(str.islower, value))
    return (
        len(value) >= 7
        and is_mixed
        and "-" not in value
        and secret_values.is_secret_word(value, ends_line=False)
    )


def _without_password(found: re.Match[str]) -> str:
    if _STANDS_FOR_A_PASSWORD.fullmatch(found["value"]):
        return found[0]
    return found[0].removesuffix(found["value"]) + REDACTED


def _without_argument(found: re.Match[str]) -> str:
    if not is_secret_field(found["name"], found["value"]):
        return found[0]
    return found[0].removesuffix(found["value"]) + REDACTED


def _without_authorization(found: re.Match[str]) -> str:
    """Mask the credential in an Authorization header, unless it is prose or a placeholder."""
    value = found["value"].rstrip(".:")
    if found["scheme"]:
        # "Authorization: token refresh" is prose, and "Bearer YOUR_TOKEN" a placeholder.
        is_word = (
            value.isalpha() and len(value) < 16 and (value.islower() or value.istitle() or value.isupper())
        )
        is_secret = not is_word and (
            value.endswith("=") or secret_values.is_secret_literal(value) or "=" in value
        )
    else:
        is_secret = secret_values.looks_random(value) or (len(value) >= 12 and _is_secret_in_prose(value))
    if not is_secret:
        return found[0]
    return found[0].removesuffix(found["value"]) + REDACTED + found["value"][len(value) :]


def _mask_random_cookie(cookie: re.Match[str]) -> str:
    return REDACTED if secret_values.looks_random(cookie[0].replace("%", "")) else cookie[0]
