"""Decides which files and variables an isolated child gets. Everything is left out unless it is named."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from harness_protocol.redaction import redact
from harness_protocol.repositories import PRIVATE_GIT_DIR
from harnessd.execution.runtimes import Mount

_HARMLESS_VARIABLES = (
    *("PATH", "PWD", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_*", "TERM", "TZ", "CI", "NO_COLOR"),
    *("HARNESS_*", "PYTHONPATH", "PYTEST_ADDOPTS", "VIRTUAL_ENV", "JAVA_HOME", "GOROOT", "RUSTUP_*"),
    *("PYENV_ROOT", "PYENV_VERSION"),
)
_NETWORK_VARIABLES = (
    *(
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "ALL_PROXY",
        "NO_PROXY",
        "http_proxy",
        "https_proxy",
        "all_proxy",
        "no_proxy",
    ),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)


@dataclass(frozen=True)
class Access:
    """What a child needs besides its checkout. `pass_env` holds names, in which `*` stands for anything."""

    has_network: bool = False
    pass_env: Sequence[str] = ()
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()

    def __or__(self, other: "Access") -> "Access":
        return Access(
            self.has_network or other.has_network,
            [*self.pass_env, *other.pass_env],
            [*self.readable, *other.readable],
            [*self.writable, *other.writable],
        )


def is_named(variable: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(variable, pattern.strip()) for pattern in patterns)


def variables(env: Mapping[str, str], access: Access) -> dict[str, str]:
    passed = (*_HARMLESS_VARIABLES, *access.pass_env, *(_NETWORK_VARIABLES if access.has_network else ()))
    return {name: value for name, value in env.items() if is_named(name, passed)}


def shared(paths: Iterable[Path], *, is_writable: bool = False) -> list[Mount]:
    """Each at its usual place. Blocks."""
    return [Mount(path, path.resolve(), is_writable) for path in paths if os.path.exists(path)]


def git_mounts(checkout: Path, git_dir: Path, scratch: Path) -> list[Mount]:
    """The daemon runs git outside any sandbox, so a child must not redirect it or give it hooks. Blocks."""
    mounts = shared([git_dir, checkout / ".git"])
    if (checkout / ".git").is_file():
        link = Path(os.fsdecode((checkout / ".git").read_bytes()).removeprefix("gitdir: ").rstrip("\n"))
        if link.name == PRIVATE_GIT_DIR and link.parent.parent == git_dir / "worktrees":
            # The daemon never runs git with this directory's config or hooks.
            mounts += shared([link], is_writable=True)
    if (git_dir / "config").is_file():
        lines = os.fsdecode((git_dir / "config").read_bytes()).splitlines(keepends=True)
        kept = [line for line in lines if redact(line) == line and "extraheader" not in line.lower()]
        if kept != lines:
            (scratch / "git-config").write_bytes(os.fsencode("".join(kept)))
            mounts.append(Mount(git_dir / "config", scratch / "git-config"))
    return mounts


def arranged(mounts: Sequence[Mount], hidden: Sequence[Path], scratch: Path) -> list[Mount]:
    """Outer ones first. Of two at one place the later wins, and a mask wins over both. Blocks."""
    masks = [
        # Not a tmpfs, which Podman fills with what it covers.
        Mount(mount.target / secret.relative_to(mount.source), Path(tempfile.mkdtemp(dir=scratch)), True)
        for secret in {folder.resolve() for folder in hidden if folder.is_dir()}
        for mount in mounts
        if secret.is_relative_to(mount.source)
    ]
    by_target = {mount.target: mount for mount in (*mounts, *masks)}
    return sorted(by_target.values(), key=lambda mount: len(mount.target.parts))


def make_mount_points(mounts: Sequence[Mount], home: Mount) -> None:
    """In the private home, where an earlier child may have left a link to divert a mount. Blocks."""
    for mount in mounts:
        if mount.target == home.target or not mount.target.is_relative_to(home.target):
            continue
        point = home.source
        parts = mount.target.relative_to(home.target).parts
        for depth, part in enumerate(parts, start=1):
            point /= part
            is_folder = depth < len(parts) or mount.source.is_dir()
            if point.is_symlink() or (is_folder and point.is_file()):
                point.unlink()
            if is_folder:
                point.mkdir(exist_ok=True)
            elif not point.exists():
                point.touch()
