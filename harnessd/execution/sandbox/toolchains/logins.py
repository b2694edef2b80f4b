"""The files in which package managers keep their logins, and which of them a failed install asks for."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from harnessd.execution.sandbox.toolchains import configs
from harnessd.execution.sandbox.toolchains.homes import Homes

# They are hidden even where their tool's folder is readable, as CARGO_HOME is under /usr or /opt.
_LOGINS = (
    *("$CARGO_HOME/credentials.toml", "$CARGO_HOME/credentials", "$XDG_DATA_HOME/uv/credentials"),
    *("~/.netrc", "~/.pypirc", "~/.git-credentials"),
)
_LOGIN_WANTED = re.compile(
    r"\b(?:E?40[13]|ERR_PNPM_FETCH_40[13]|ENEEDAUTH)\b|unauthori[sz]ed|authori[sz]ation error|no token found"
    r"|User for \S+:|terminal prompts disabled",
    re.IGNORECASE,
)
# These name a registry, and not its host. So the tool's own words must tell.
_WORDS_OF_TOOLS = {
    "credentials.toml": "no token found",
    "credentials": "no token found",
    "auth.toml": "authorization error",
}
_HOST = re.compile(r"(?://|@|\bmachine\s+)([\w-]+(?:\.[\w-]+)+|localhost)")


def find(homes: Homes) -> list[Path]:
    return [path for path in map(homes.users, _LOGINS) if os.path.exists(path)]


def wanted_by(failure: str, withheld: Sequence[Path]) -> list[Path]:
    """List the files that hold a login for the registry which, as a failure says, turned its client away."""
    if not _LOGIN_WANTED.search(failure):
        return []
    failure = failure.lower()
    wanted = []
    for path in filter(os.path.isfile, withheld):
        signs = _HOST.findall((configs.read(path) or "").lower())
        if path.name in _WORDS_OF_TOOLS:
            signs = [_WORDS_OF_TOOLS[path.name]]
        # The last two are for publishing and for pushing.
        if any(sign in failure for sign in signs) and path.name not in (".pypirc", ".git-credentials"):
            wanted.append(path)
    return wanted
