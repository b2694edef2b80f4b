"""Writes a child's ~/.gitconfig: who the user is, and how git reaches servers. No helper, alias or key is in it."""

import os
import re

from harnessd.execution.sandbox.toolchains.cleaning import Cleaner
from harnessd.git.repository import Git

_KEPT_KEYS = re.compile(
    r"user\.(?:name|email)|init\.defaultbranch|core\.(?:autocrlf|eol)|filter\.lfs\.\w+"
    r"|http\.(?:.+\.)?(?:sslcainfo|sslcapath|sslverify|sslbackend|proxy)|url\.https?://[^@]+\.insteadof"
)


def config_for_child(users_git: Git, cleaner: Cleaner) -> bytes:
    """Ask git for the user's settings in this repository, so that their `includeIf` counts."""
    lines = []
    for entry in (users_git.maybe("config", "--global", "--includes", "--null", "--list") or "").split("\0"):
        key, _, value = entry.partition("\n")
        if not _KEPT_KEYS.fullmatch(key):
            continue
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        cleaned = cleaner.clean_value(name, value)
        if cleaned is not None and cleaner.clean_value("url", subsection) == subsection:
            lines.append(f"[{section} {_quoted(subsection)}]" if subsection else f"[{section}]")
            lines.append(f"\t{name} = {_quoted(cleaned)}")
    return os.fsencode("".join(f"{line}\n" for line in lines))


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
