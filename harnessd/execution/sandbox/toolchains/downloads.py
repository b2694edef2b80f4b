"""Lends a child the Go modules and the crates that the user has fetched, so that it need not fetch them again.

Both tools write in their caches, so the child has its own. It is given copies of those of the user's archives that the
checkout's lock files name. A private dependency thus builds with no credential. A lock file may be an agent's work: it
only chooses among files that the child can read anyway.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath

from harnessd.execution.sandbox import project_files
from harnessd.execution.sandbox.toolchains import configs
from harnessd.execution.sandbox.toolchains.homes import Homes, users_place

_GO_MODULE = re.compile(r"^((?:\w[\w.~-]*/)*\w[\w.~-]*) (v[\w.+-]+)(?:/go\.mod)? h1:", re.MULTILINE)
_CRATE = re.compile(r'^name = "([\w-]+)"\r?\nversion = "([\w.+-]+)"\r?\nsource = ', re.MULTILINE)
_MAX_PACKAGES = 5000


def sources(homes: Homes) -> list[Path]:
    """List the folders in which the user has the sources of dependencies."""
    return [_go_modules(homes), homes.users("$CARGO_HOME/registry"), homes.users("$CARGO_HOME/git/checkouts")]


def clones(homes: Homes) -> list[Path]:
    """List the repositories among those sources, whose configs may hold a token."""
    indexes = homes.users("$CARGO_HOME/registry/index").glob("*/.git")
    return [_go_modules(homes) / "cache/vcs", *indexes]


def files_to_lend(homes: Homes) -> dict[PurePath, Path]:
    """Return the user's files that the child's caches still lack, by where they belong in its home."""
    offered: dict[str, str] = {}
    for path in project_files.walk(homes.checkout, ("go.sum", "Cargo.lock")):
        if path.name == "go.sum":
            offered |= dict(_go_files(path, homes))
        elif path.name == "Cargo.lock":
            offered |= dict(_cargo_files(path, homes))
    return {
        PurePath(relative): Path(original)
        for relative, original in offered.items()
        if os.path.isfile(original) and not os.path.lexists(f"{homes.private_home}/{relative}")
    }


def _go_files(go_sum: Path, homes: Homes) -> Iterator[tuple[str, str]]:
    users = _go_modules(homes)
    private = homes.private("$GOMODCACHE")
    for module, version in _GO_MODULE.findall(configs.read(go_sum) or "")[:_MAX_PACKAGES]:
        # Go spells a capital as `!` and the small letter.
        name = re.sub("[A-Z]", lambda capital: f"!{capital[0].lower()}", f"{module}/@v/{version}")
        for ending in ("mod", "info", "zip", "ziphash"):
            yield f"{private}/cache/download/{name}.{ending}", f"{users}/cache/download/{name}.{ending}"


def _cargo_files(cargo_lock: Path, homes: Homes) -> Iterator[tuple[str, str]]:
    users = homes.users("$CARGO_HOME/registry")
    private = homes.private("$CARGO_HOME/registry")
    crates = _CRATE.findall(configs.read(cargo_lock) or "")[:_MAX_PACKAGES]
    for registry in (folder.name for folder in users.glob("cache/*") if crates):
        wanted = [f"index/{registry}/config.json"]
        for name, version in crates:
            wanted.append(f"cache/{registry}/{name}-{version}.crate")
            wanted.append(f"index/{registry}/.cache/{_index_entry(name.lower())}")
        yield from ((f"{private}/{relative}", f"{users}/{relative}") for relative in wanted)


def _index_entry(crate: str) -> str:
    """Return the path of a crate's entry in a registry's index."""
    if len(crate) < 3:
        return f"{len(crate)}/{crate}"
    if len(crate) == 3:
        return f"3/{crate[0]}/{crate}"
    return f"{crate[:2]}/{crate[2:4]}/{crate}"


def _go_modules(homes: Homes) -> Path:
    """Return the user's module cache, which `go env -w` may have moved."""
    config = "~/Library/Application Support/go/env" if sys.platform == "darwin" else "$GOENV"
    written = dict(re.findall(r"(?m)^(GOMODCACHE|GOPATH)=(.*)", configs.read(homes.users(config)) or ""))
    return users_place("$GOMODCACHE", {**written, **homes.env}, homes.home)
