"""Copies the configs of the user's package managers for a child, so that mirrors, proxies and certificates hold."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from harness_protocol import user_text
from harnessd.execution.sandbox.toolchains.cleaning import Cleaner, Format
from harnessd.execution.sandbox.toolchains.homes import Homes

_MAC = "~/Library/Application Support"
# The user's own configs. Each has a copy in the private home.
USERS: dict[str, Format] = {
    **dict.fromkeys(("$XDG_CONFIG_HOME/pip/pip.conf", "~/.pip/pip.conf", "$PIP_CONFIG_FILE"), "lines"),
    **dict.fromkeys((f"{_MAC}/pip/pip.conf", "$GOENV", f"{_MAC}/go/env"), "lines"),
    **dict.fromkeys(("$XDG_CONFIG_HOME/uv/uv.toml", "$UV_CONFIG_FILE"), "toml"),
    **dict.fromkeys(("$POETRY_CONFIG_DIR/config.toml", f"{_MAC}/pypoetry/config.toml"), "toml"),
    # Beside its passwords, it names the certificates of Poetry's sources.
    **dict.fromkeys(("$POETRY_CONFIG_DIR/auth.toml", f"{_MAC}/pypoetry/auth.toml"), "toml"),
    **dict.fromkeys(
        ("~/.condarc", "~/.mambarc", "~/.conda/.condarc", "~/.conda/condarc", "$CONDARC"), "yaml"
    ),
    **dict.fromkeys(("$XDG_CONFIG_HOME/conda/.condarc", "$XDG_CONFIG_HOME/conda/condarc"), "yaml"),
    **dict.fromkeys(("$NPM_CONFIG_USERCONFIG", "~/.yarnrc"), "lines"),
    **dict.fromkeys(("$XDG_CONFIG_HOME/pnpm/rc", "~/Library/Preferences/pnpm/rc"), "lines"),
    **dict.fromkeys(("$XDG_CONFIG_HOME/pnpm/config.yaml", "~/.yarnrc.yml"), "yaml"),
    **dict.fromkeys(("$CARGO_HOME/config.toml", "$CARGO_HOME/config", "$RUSTUP_HOME/settings.toml"), "toml"),
    **dict.fromkeys(("$MISE_GLOBAL_CONFIG_FILE", "$MISE_CONFIG_DIR/settings.toml", "~/.bunfig.toml"), "toml"),
    **dict.fromkeys(("~/.m2/settings.xml", "~/.nuget/NuGet/NuGet.Config"), "xml"),
    "$XDG_CONFIG_HOME/NuGet/NuGet.Config": "xml",
    **dict.fromkeys(("$GRADLE_USER_HOME/init.gradle", "$GRADLE_USER_HOME/init.gradle.kts"), "script"),
    "$GRADLE_USER_HOME/gradle.properties": "properties",
    "$BUNDLE_USER_CONFIG": "bundler",
    "$MISE_DATA_DIR/installs/.mise-installs.toml": "toml",
    "$COREPACK_HOME/lastKnownGood.json": "json",
    "$XDG_CONFIG_HOME/git/ignore": "lines",
}
# The machine's configs, and those inside an installation. A child reads them where they are, unless they hold a
# credential. Some back ends can then only hide them, so a copy stands in for the user's own config, if there is none.
SYSTEM: dict[str, tuple[Format, str | None]] = {
    **dict.fromkeys(("/etc/pip.conf", "/etc/xdg/pip/pip.conf"), ("lines", "~/.pip/pip.conf")),
    **dict.fromkeys(("/etc/uv/uv.toml", "/etc/xdg/uv/uv.toml"), ("toml", "$XDG_CONFIG_HOME/uv/uv.toml")),
    **dict.fromkeys(("/etc/conda/.condarc", "/etc/conda/condarc"), ("yaml", "~/.conda/condarc")),
    "/etc/npmrc": ("lines", "$NPM_CONFIG_USERCONFIG"),
}
_IN_A_PREFIX: dict[str, tuple[Format, str | None]] = {
    "pip.conf": ("lines", "~/.pip/pip.conf"),
    "etc/npmrc": ("lines", "$NPM_CONFIG_USERCONFIG"),
    **dict.fromkeys((".condarc", "condarc", ".mambarc"), ("yaml", "~/.conda/.condarc")),
    # conda keeps an environment's variables in the first two, and the URLs of its channels in the others.
    "conda-meta/state": ("json", None),
    **dict.fromkeys(("etc/conda/activate.d/env_vars.sh", "conda-meta/history"), ("lines", None)),
    **dict.fromkeys(("pkgs/urls", "pkgs/urls.txt"), ("lines", None)),
}
# Yarn looks for these in every folder above a checkout, and under Landlock fails at one that it cannot read.
_SOUGHT_FROM_BELOW = (".npmrc", ".yarnrc", ".yarnrc.yml")
GRADLE_SCRIPTS = "$GRADLE_USER_HOME/init.d"
_MAX_SCRIPTS = 50
_MAX_BYTES = 1024 * 1024


@dataclass
class ConfigCopies:
    """What a child gets of the configs."""

    files: dict[PurePath, bytes | None] = field(default_factory=dict)  # for the private home
    readable: list[Path] = field(default_factory=list)  # originals that hold no credential
    cleaned: dict[Path, bytes] = field(default_factory=dict)  # those that hold one, each without it


def copy(homes: Homes, prefixes: Sequence[Path], cleaner: Cleaner) -> ConfigCopies:
    """Clean every config that the user's tools read. `prefixes` are the folders of their installations."""
    copies = ConfigCopies()

    def clean(path: Path, file_format: Format) -> bytes | None:
        text = None if homes.is_childs_own(path) else read(path)
        if text is None:
            return None
        met_before = cleaner.credentials_met
        content = cleaner.clean_file(text, file_format).encode()
        if cleaner.credentials_met > met_before:
            copies.cleaned[path] = content
        return content

    # A script that the child has and the user has not is removed.
    scripts = gradle_scripts(homes.users(GRADLE_SCRIPTS))
    scripts |= gradle_scripts(homes.private_home / homes.private(GRADLE_SCRIPTS))
    for template, file_format in (USERS | scripts).items():
        path = homes.users(template)
        copies.files[homes.private(template)] = clean(path, file_format)
        if path.name in _SOUGHT_FROM_BELOW and path not in copies.cleaned:
            copies.readable.append(path)
    for path, (file_format, stand_in) in _shared_configs(prefixes):
        content = clean(path, file_format)
        if path not in copies.cleaned:
            copies.readable += [path] if content is not None and stand_in else []
        elif stand_in and copies.files[homes.private(stand_in)] is None:
            copies.files[homes.private(stand_in)] = content
    return copies


def gradle_scripts(folder: Path) -> dict[str, Format]:
    """List the init scripts in a folder, as `USERS` would."""
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith((".gradle", ".gradle.kts")))
    except OSError:
        return {}
    return {f"{GRADLE_SCRIPTS}/{name}": "script" for name in names[:_MAX_SCRIPTS]}


def read(path: Path) -> str | None:
    """Read a config as its user saved it. Returns None if there is none that can be read."""
    try:
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            return user_text.decode(file.read(_MAX_BYTES), errors="replace")
    except OSError:
        return None


def _shared_configs(prefixes: Sequence[Path]) -> Iterator[tuple[Path, tuple[Format, str | None]]]:
    for name, kind in SYSTEM.items():
        yield Path(name), kind
    for prefix in prefixes:
        for name, kind in _IN_A_PREFIX.items():
            if os.path.exists(f"{prefix}/{name}"):
                yield prefix / name, kind
