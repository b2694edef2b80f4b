"""Learns the secrets in the files that `copy` brings into a checkout, so that output which shows them is masked."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from harness_protocol import known_secrets, user_text
from harness_protocol.secret_values import looks_random

# `copy` may name a folder of data or of packages. A file of settings is small, and near the top.
_MAX_FILES = 200
_MAX_FILE_BYTES = 64 * 1024
_MAX_UNNAMED_VALUES = 50
# As in .env, INI, TOML, YAML, JSON, .npmrc and .netrc.
_SETTING = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]{1,80}+)["']?(?:[ \t]*[=:](?!//)[ \t]*|(?<=password)[ \t]+)
    (?=(?:"(?P<double>(?:\\.|[^"\\]){0,8192}+)"|'(?P<single>[^']{0,8192}+)'|(?P<bare>[^\n]{0,8192}+)))""",
    re.VERBOSE,
)
_COMMENT = re.compile(r"\s+#.*")
_IDENTIFYING_NAME = re.compile(
    r"(?:id|sha|hash|commit|rev|version|integrity|name|host|url|uri)$", re.IGNORECASE
)


def learn_matching(root: Path, patterns: Sequence[str]) -> None:
    """Learn from what the patterns of `copy` match under `root`. Does blocking I/O."""
    learn(chain.from_iterable(root.glob(pattern) for pattern in patterns))


def learn(paths: Iterable[Path]) -> None:
    """Learn from these files, and from those in these folders. Does blocking I/O."""
    known_secrets.learn(in_files(paths))


def in_files(paths: Iterable[Path]) -> Iterator[str]:
    """Yield the secrets in these files, and in those in these folders. Does blocking I/O."""
    for path in islice(paths, _MAX_FILES):
        for file in islice(_files_at(path), _MAX_FILES):
            with suppress(OSError):
                if file.is_file() and file.stat().st_size <= _MAX_FILE_BYTES:
                    yield from secrets_in(user_text.read(file, errors="replace"))


def secrets_in(text: str) -> list[str]:
    """List the values in a file of settings that are named as secrets, or that look like generated keys."""
    if "\0" in text:
        return []
    named: list[str] = []
    # A file such as config/master.key holds a value and nothing else.
    unnamed = []
    if looks_random(text.strip()):
        unnamed.append(text.strip())
    for setting in _SETTING.finditer(text):
        name = setting["name"]
        value = _value_of(setting)
        # That is code, such as a call or a reference to a variable, and no value.
        if setting["bare"] and ("(" in value or value.startswith("$")) and not name.isupper():
            continue
        named += known_secrets.in_variables({name: value})
        if looks_random(value) and not _IDENTIFYING_NAME.search(name):
            unnamed.append(value)
    # Many such values are data, such as a list of checksums.
    if len(unnamed) > _MAX_UNNAMED_VALUES:
        return named
    return named + unnamed


def _value_of(setting: re.Match[str]) -> str:
    """Return a setting's value, less its quotes, its escapes and any comment."""
    if setting["double"] is not None:
        return setting["double"].replace("\\n", "\n").replace('\\"', '"').replace("\\\\", "\\")
    if setting["single"] is not None:
        return setting["single"]
    return _COMMENT.sub("", setting["bare"]).strip()


def _files_at(path: Path) -> Iterator[Path]:
    """Yield a path and the files under it, but for those of installed packages and of git."""
    yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if name not in ("node_modules", "site-packages", ".git")]
        yield from (Path(folder, name) for name in names)
