"""Digests all that decides what an install makes, other than the tracked files. It does blocking I/O."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from harnessd.config.project import Install
from harnessd.config.values import as_text
from harnessd.execution import environment
from harnessd.execution.sandbox.toolchains.homes import users_place
from harnessd.execution.variable_patterns import is_named
from harnessd.git import checkouts
from harnessd.git.repository import Git
from harnessd.workspace.spec import WorkspaceSpec

# Raised when what is kept changes its form.
_FORMAT = 2
# What an installer may start, though the command does not name it.
_PROGRAMS = ("python3", "python", "uv", "node", "npm", "pnpm", "yarn", "cargo", "rustc", "go", "ruby", "cc")
_VARIABLES = (
    *("UV_*", "PIP_*", "POETRY_*", "CONDA_PREFIX", "PYENV_VERSION", "NODE_ENV", "NODE_OPTIONS", "BUN_*"),
    *("NPM_CONFIG_*", "npm_config_*", "PNPM_*", "pnpm_config_*", "YARN_*", "COREPACK_*", "BUNDLE_*"),
    *("PLAYWRIGHT_*", "PUPPETEER_*", "CYPRESS_*", "CARGO_*", "RUSTUP_TOOLCHAIN", "RUSTFLAGS", "CMAKE_*"),
    *("GOFLAGS", "GOPATH", "GOMODCACHE", "GOPROXY", "GOTOOLCHAIN", "MISE_*_VERSION", "ASDF_*_VERSION"),
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "HOME", "XDG_*_HOME", "HARNESS_UMASK"),
)
# The tools' own settings, and the files that choose the version behind a shim.
_SETTINGS = (
    *("$PYENV_ROOT/version", "$RBENV_ROOT/version", "$VOLTA_HOME/tools/user/platform.json"),
    *("~/.tool-versions", "~/.python-version", "$MISE_GLOBAL_CONFIG_FILE", "$RUSTUP_HOME/settings.toml"),
    *("$XDG_CONFIG_HOME/uv/uv.toml", "$XDG_CONFIG_HOME/uv/.python-version", "$XDG_CONFIG_HOME/pip/pip.conf"),
    *("~/.pip/pip.conf", "$POETRY_CONFIG_DIR/config.toml", "$NPM_CONFIG_USERCONFIG", "~/.yarnrc.yml"),
    *("~/.yarnrc", "$XDG_CONFIG_HOME/pnpm/rc", "$CARGO_HOME/config.toml", "$GOENV"),
)


def key_for(spec: WorkspaceSpec, install: Install, project_git: Git) -> str:
    """Digest the command, the runtime, the toolchain, its settings and the files of `copy`."""
    config, env, root = spec.config, spec.client_env.env, spec.checkout.root
    words = re.findall(r"[\w./+-]+", as_text(install.run))
    names = [word for word in dict.fromkeys([*words, *_PROGRAMS]) if "/" not in word or word[0] == "/"]
    programs = [shutil.which(name, path=env.get("PATH", os.defpath)) for name in names]
    home = environment.home_of(env)
    files = [Path(program) for program in programs if program]
    files += [users_place(place, env, home) for place in _SETTINGS]
    for path in checkouts.to_copy(project_git, root, spec.base, config.copy, config.withheld):
        files += _files_at(root / path)
    variables = sorted(item for item in env.items() if item[0] in words or is_named(item[0], _VARIABLES))
    runtime = (spec.runtime.used.name, spec.runtime.used.image, spec.runtime.isolation is None)
    facts = [_FORMAT, install.run, install.inputs, runtime, config.pass_env, variables, *map(identity, files)]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def identity(path: str | Path) -> str:
    """Describe a file so that the description changes when it is replaced, edited or removed."""
    try:
        facts = os.stat(path)
    except OSError:
        return ""
    if os.path.isdir(path):
        return os.path.realpath(path)
    return f"{os.path.realpath(path)} {facts.st_size} {facts.st_mtime_ns}"


def _files_at(path: Path) -> Iterator[Path]:
    yield path
    for folder, _, names in sorted(os.walk(path)):
        yield from (Path(folder, name) for name in sorted(names))
