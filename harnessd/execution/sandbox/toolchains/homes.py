"""Knows where each tool keeps its things: in the user's home, and in a child's private one.

A place is written as a template, such as `$CARGO_HOME/bin` or `~/.npmrc`.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

# Variables that name what a child only reads, each with its tool's default. They keep the user's value.
_SHARED = {
    "PYENV_ROOT": "~/.pyenv",
    "RBENV_ROOT": "~/.rbenv",
    "NVM_DIR": "~/.nvm",
    "FNM_DIR": "$XDG_DATA_HOME/fnm",
    "VOLTA_HOME": "~/.volta",
    "ASDF_DATA_DIR": "~/.asdf",
    "SDKMAN_DIR": "~/.sdkman",
    "MAMBA_ROOT_PREFIX": "~/micromamba",
}
# Variables that name what a tool writes, or a config of which the child has a copy. They lead into its home.
_PRIVATE = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_STATE_HOME": "~/.local/state",
    "PYTHONUSERBASE": "~/.local",
    "PIP_CACHE_DIR": "$XDG_CACHE_HOME/pip",
    "PIP_CONFIG_FILE": "~/.pip/named.conf",
    "PRE_COMMIT_HOME": "$XDG_CACHE_HOME/pre-commit",
    "UV_CACHE_DIR": "$XDG_CACHE_HOME/uv",
    "UV_CONFIG_FILE": "$XDG_CONFIG_HOME/uv/named.toml",
    "UV_PYTHON_INSTALL_DIR": "$XDG_DATA_HOME/uv/python",
    "UV_TOOL_DIR": "$XDG_DATA_HOME/uv/tools",
    "POETRY_CACHE_DIR": "$XDG_CACHE_HOME/pypoetry",
    "POETRY_CONFIG_DIR": "$XDG_CONFIG_HOME/pypoetry",
    "POETRY_HOME": "$XDG_DATA_HOME/pypoetry",
    "CONDARC": "~/.conda/named.yml",
    "CONDA_PKGS_DIRS": "~/.conda/pkgs",
    "NPM_CONFIG_CACHE": "~/.npm",
    "NPM_CONFIG_USERCONFIG": "~/.npmrc",
    "NPM_CONFIG_STORE_DIR": "$PNPM_HOME/store",
    "PNPM_HOME": "$XDG_DATA_HOME/pnpm",
    "YARN_CACHE_FOLDER": "$XDG_CACHE_HOME/yarn",
    "COREPACK_HOME": "$XDG_CACHE_HOME/node/corepack",
    "BUN_INSTALL": "~/.bun",
    "PLAYWRIGHT_BROWSERS_PATH": "$XDG_CACHE_HOME/ms-playwright",
    "CYPRESS_CACHE_FOLDER": "$XDG_CACHE_HOME/Cypress",
    "GOPATH": "~/go",
    "GOBIN": "$GOPATH/bin",
    "GOMODCACHE": "$GOPATH/pkg/mod",
    "GOCACHE": "$XDG_CACHE_HOME/go-build",
    "GOENV": "$XDG_CONFIG_HOME/go/env",
    "CARGO_HOME": "~/.cargo",
    "RUSTUP_HOME": "~/.rustup",
    "SCCACHE_DIR": "$XDG_CACHE_HOME/sccache",
    "CCACHE_DIR": "$XDG_CACHE_HOME/ccache",
    "GRADLE_USER_HOME": "~/.gradle",
    "BUNDLE_USER_HOME": "~/.bundle",
    "BUNDLE_USER_CONFIG": "$BUNDLE_USER_HOME/config",
    "MISE_CACHE_DIR": "$XDG_CACHE_HOME/mise",
    "MISE_CONFIG_DIR": "$XDG_CONFIG_HOME/mise",
    "MISE_DATA_DIR": "$XDG_DATA_HOME/mise",
    "MISE_STATE_DIR": "$XDG_STATE_HOME/mise",
    "MISE_GLOBAL_CONFIG_FILE": "$MISE_CONFIG_DIR/config.toml",
}
_DEFAULTS = _SHARED | _PRIVATE
_TEMPORARY_FOLDERS = (Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"))


@dataclass(frozen=True, kw_only=True)
class Homes:
    """The user's home and variables, and the folders of one child."""

    env: Mapping[str, str]
    home: Path
    private_home: Path
    checkout: Path
    # What the child is given anyway, by the user's settings or by its agent's adapter.
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()

    def users(self, template: str) -> Path:
        """Return the user's own place."""
        return users_place(template, self.env, self.home)

    def private(self, template: str) -> PurePath:
        """Return the child's counterpart of a place, relative to its home."""
        start, _, rest = template.partition("/")
        if start == "~":
            return PurePath(rest)
        named = _named_by(start[1:], self.env)
        if named and self.home in named.parents and not named.is_relative_to(self.checkout):
            return named.relative_to(self.home) / rest
        return self.private(_DEFAULTS[start[1:]]) / rest

    def variables(self) -> dict[str, str]:
        """Return those of the user's variables that must lead into the private home."""
        moved = {}
        for name in self.env:
            named = _named_by(name.upper(), self.env) if name.upper() in _PRIVATE else None
            if named and not self.is_childs_own(named) and named not in self.readable:
                moved[name] = str(self.private_home / self.private(f"${name.upper()}"))
        return moved

    def java_variables(self, passed: Mapping[str, str]) -> dict[str, str]:
        """Return what leads Maven and Gradle to the private home, since Java ignores HOME."""
        variables = {}
        if "GRADLE_USER_HOME" not in self.env:
            variables["GRADLE_USER_HOME"] = str(self.private_home / ".gradle")
        # Maven's launcher splits its options at spaces.
        if len(str(self.private_home).split()) == 1:
            variables["MAVEN_OPTS"] = (
                f"{passed.get('MAVEN_OPTS', '')} -Duser.home={self.private_home}".strip()
            )
        return variables

    def is_granted(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in (*self.readable, *self.writable))

    def is_childs_own(self, path: Path) -> bool:
        """Return whether a child can write a path. A link or a shebang there must never decide what is given."""
        return f"{path}/".startswith(self._childs_folders)

    def may_give(self, path: Path) -> bool:
        """Return whether a path can be a part of a toolchain: it is no child's, and does not hold all else."""
        if not path.is_absolute() or self.is_childs_own(path) or not os.path.exists(path):
            return False
        real = Path(os.path.realpath(path))
        return not self.is_childs_own(real) and self._too_wide.isdisjoint([path, real])

    @cached_property
    def _childs_folders(self) -> tuple[str, ...]:
        return tuple(f"{folder}/" for folder in (self.checkout, self.private_home, *self.writable))

    @cached_property
    def _too_wide(self) -> set[Path]:
        shared = [self.users(f"${name}") for name in _PRIVATE if name.startswith("XDG_")]
        folders = [self.home, self.home.resolve(), *shared, *_TEMPORARY_FOLDERS]
        return {*folders, *(outer for folder in folders for outer in folder.parents)}


def users_place(template: str, env: Mapping[str, str], home: Path) -> Path:
    """Return the path that a template stands for in the user's own shell."""
    start, _, rest = template.partition("/")
    if start == "~":
        return home / rest
    if not start:
        return Path(template)
    return (_named_by(start[1:], env) or users_place(_DEFAULTS[start[1:]], env, home)) / rest


def _named_by(name: str, env: Mapping[str, str]) -> Path | None:
    """Return the path in a variable, or the first of several. npm takes its variables in either case."""
    value = (env.get(name) or env.get(name.lower(), "")).partition(os.pathsep)[0]
    if not os.path.isabs(value) or value == os.devnull:
        return None
    return Path(os.path.normpath(value))
