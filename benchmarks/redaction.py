"""Measures redaction both ways: made-up secrets that it catches, and lines of real source that it alters.

python -m benchmarks.redaction [--seed N] [--show] FOLDER...
"""

import argparse
import base64
import random
import string
import uuid
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from harness_protocol.redaction import redact_by_shape

_SECRETS = 20_000
_SOURCE_SUFFIXES = frozenset(
    ".c .go .h .java .js .jsx .md .php .py .rb .rs .rst .sh .toml .ts .tsx .yaml .yml".split()
)
# A longer line is minified or generated.
_MAX_LINE_CHARS = 500
_ALPHANUMERIC = string.ascii_letters + string.digits
_WORDS = (
    "amber bridge canyon dragon falcon garden harbor island monkey orange pepper river summer tiger".split()
)
_OWNERS = ("", "db", "smtp", "stripe", "redis", "admin", "github", "backup")
_NAMES = (
    "password",
    "passwd",
    "secret",
    "client secret",
    "api key",
    "access token",
    "auth token",
    "secret key",
)
_PREFIXES = {"ghp_": 36, "github_pat_": 82, "glpat-": 20, "sk-ant-api03-": 93, "sk-proj-": 74, "xai-": 80}
_PREFIXES |= {"gsk_": 52, "hf_": 34, "npm_": 36, "sk_live_": 24, "AIza": 35, "lin_api_": 40, "dckr_pat_": 27}
_PLACES = {
    "variable": ("{upper}={value}", 'export {upper}="{value}"', "docker run -e {upper}={value} app"),
    "JSON": ('{{"{snake}": "{value}"}}', '  "{camel}": "{value}",'),
    "YAML or INI": ("{snake}: {value}", "{snake} = {value}", "  {upper}: '{value}'"),
    "code": ('{snake} = "{value}"', "const {camel} = '{value}';", 'connect({snake}="{value}")'),
    "header": ("x-{kebab}: {value}", "curl -H 'Authorization: Bearer {value}' localhost"),
    "option or URL": (
        "tool --{kebab}={value}",
        "postgres://app:{value}@db/main",
        "/v1?{snake}={value}&page=2",
    ),
    "prose": ("The {words} is {value}, if you need it.",),
}


def _made_up_value(chance: random.Random) -> tuple[str, str]:
    """A kind of value, and one of that kind."""

    def letters(count: int) -> str:
        return "".join(chance.choices(_ALPHANUMERIC, k=count))

    prefix, word = chance.choice(list(_PREFIXES)), chance.choice(_WORDS)
    keys = [letters(32), chance.randbytes(20).hex(), base64.urlsafe_b64encode(chance.randbytes(32)).decode()]
    keys.append(str(uuid.UUID(bytes=chance.randbytes(16))))
    passwords = [f"{word}{chance.randrange(10, 9999)}", f"{word.title()}{chance.randrange(99)}!", letters(12)]
    values = {
        "issued token": prefix + letters(_PREFIXES[prefix]),
        "random key": chance.choice(keys),
        "password": chance.choice(passwords),
        "only words": chance.choice(["", "-"]).join(chance.sample(_WORDS, chance.randint(2, 4))),
    }
    return chance.choice(list(values.items()))


def made_up_secrets(seed: int, count: int) -> Iterator[tuple[str, str, str, str]]:
    """The kind of value, the kind of place, the value, and a line that holds it."""
    chance = random.Random(seed)
    for _ in range(count):
        (kind, value), place = _made_up_value(chance), chance.choice(list(_PLACES))
        words = f"{chance.choice(_OWNERS)} {chance.choice(_NAMES)}".split()
        line = chance.choice(_PLACES[place]).format(
            value=value,
            words=" ".join(words),
            snake="_".join(words),
            upper="_".join(words).upper(),
            kebab="-".join(words),
            camel=words[0] + "".join(map(str.title, words[1:])),
        )
        yield kind, place, value, line


def source_lines(folder: Path) -> Iterator[tuple[Path, str]]:
    """Yield the lines of real source on which redaction should change nothing."""
    for path in sorted(folder.rglob("*")):
        if path.suffix in _SOURCE_SUFFIXES and path.is_file():
            for line in path.read_text(errors="replace").splitlines():
                if line.strip() and len(line) <= _MAX_LINE_CHARS:
                    yield path, line


def main() -> None:
    """Print the share of secrets that are caught, and of source lines that are altered."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="real source, which is only read")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--show", action="store_true", help="print each altered line")
    arguments = parser.parse_args()

    tried, caught = Counter[str](), Counter[str]()
    for kind, place, value, line in made_up_secrets(arguments.seed, _SECRETS):
        groups = ["all", f"value: {kind}", f"place: {place}"]
        tried.update(groups)
        redacted = redact_by_shape(line)
        if value[:8] not in redacted and value[-8:] not in redacted:
            caught.update(groups)
    for group in sorted(tried):
        print(f"caught {caught[group] / tried[group]:7.1%} of {tried[group]:6,}  {group}")

    lines, altered = Counter[str](), Counter[str]()
    for folder in arguments.folders:
        for path, line in source_lines(folder):
            lines.update(["all", folder.name])
            if redact_by_shape(line) != line:
                altered.update(["all", folder.name])
                if arguments.show:
                    print(f"{path}: {line.strip()}")
    for name in lines:
        print(
            f"altered {altered[name]:5,} of {lines[name]:9,} lines, {altered[name] / lines[name]:.4%}  {name}"
        )


if __name__ == "__main__":
    main()
