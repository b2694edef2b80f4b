"""Decides which files and variables an isolated child gets. Everything is left out unless it is named.

`isolate` turns an `Access` into a `View`, a list of mounts that the sandbox and the container engine both take. It
does blocking I/O.
"""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness_protocol.paths import make_private_folder
from harness_protocol.redaction import redact
from harness_protocol.repositories import PRIVATE_GIT_DIR
from harnessd.execution import environment
from harnessd.execution.children import Launch
from harnessd.execution.runtimes import Mount, Runtime, View
from harnessd.execution.variable_patterns import is_named

_HARMLESS_VARIABLES = (
    *("PATH", "PWD", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_*", "TERM", "TZ", "CI", "NO_COLOR"),
    *("HARNESS_*", "PYTHONPATH", "PYTEST_ADDOPTS", "VIRTUAL_ENV", "JAVA_HOME", "GOROOT", "RUSTUP_*"),
    *("PYENV_ROOT", "PYENV_VERSION"),
)
_NETWORK_VARIABLES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)


@dataclass(frozen=True)
class Access:
    """What a child may reach besides its checkout. `|` joins two."""

    has_network: bool = False
    pass_env: Sequence[str] = ()  # names of variables, in which `*` stands for anything
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()

    def __or__(self, other: "Access") -> "Access":
        return Access(
            self.has_network or other.has_network,
            [*self.pass_env, *other.pass_env],
            [*self.readable, *other.readable],
            [*self.writable, *other.writable],
        )


def isolate(
    runtime: Runtime,
    launch: Launch,
    access: Access,
    *,
    checkout: Path,
    git_dir: Path,
    private_home: Path,
    scratch: Path,
) -> tuple[Launch, View]:
    """Return the command that runs `launch` under an isolating runtime, and what it will see."""
    assert runtime.isolation, "the caller has checked"
    home = environment.home_of(launch.env)
    make_private_folder(private_home)
    # So that `gc` sees it as in use.
    os.utime(private_home)
    home_mount = Mount(home, private_home, is_writable=True)
    readable = [environment.SHIM, *access.readable]
    readable += [environment.expand_home(path, home) for path in runtime.config.readable]
    writable = [*access.writable]
    writable += [environment.expand_home(path, home) for path in runtime.config.writable]
    mounts = [
        *_mounts_in_place(runtime.isolation.tools(launch, home)),
        home_mount,
        *_mounts_in_place(readable),
        *_mounts_in_place([*writable, checkout, scratch], is_writable=True),
        *_git_mounts(checkout, git_dir, scratch),
    ]
    mounts = _in_mounting_order([*mounts, *_masks(mounts, runtime.hidden, scratch)])
    _make_mount_points(mounts, home_mount)
    view = View(mounts, access.has_network, scratch)
    env = _passed_variables(launch.env, access) | {"HOME": str(home)}
    return runtime.isolation.enclose(replace(launch, env=env), view), view


def _passed_variables(env: Mapping[str, str], access: Access) -> dict[str, str]:
    passed = [*_HARMLESS_VARIABLES, *access.pass_env]
    if access.has_network:
        passed += _NETWORK_VARIABLES
    return {name: value for name, value in env.items() if is_named(name, passed)}


def _mounts_in_place(paths: Iterable[Path], *, is_writable: bool = False) -> list[Mount]:
    """Mount each path that exists at its usual place."""
    return [Mount(path, path.resolve(), is_writable) for path in paths if os.path.exists(path)]


def _git_mounts(checkout: Path, git_dir: Path, scratch: Path) -> list[Mount]:
    """Mount the repository read-only, with a config that holds no credential.

    The daemon runs git outside any sandbox, so a child must not be able to redirect it or give it hooks.
    """
    mounts = _mounts_in_place([git_dir, checkout / ".git"])
    if (checkout / ".git").is_file():
        link = Path(os.fsdecode((checkout / ".git").read_bytes()).removeprefix("gitdir: ").rstrip("\n"))
        if link.name == PRIVATE_GIT_DIR and link.parent.parent == git_dir / "worktrees":
            # The daemon never runs git with this directory's config or hooks.
            mounts += _mounts_in_place([link], is_writable=True)
    if (git_dir / "config").is_file():
        lines = os.fsdecode((git_dir / "config").read_bytes()).splitlines(keepends=True)
        kept = [line for line in lines if redact(line) == line and "extraheader" not in line.lower()]
        if kept != lines:
            (scratch / "git-config").write_bytes(os.fsencode("".join(kept)))
            mounts.append(Mount(git_dir / "config", scratch / "git-config"))
    return mounts


def _masks(mounts: Sequence[Mount], hidden: Sequence[Path], scratch: Path) -> list[Mount]:
    """Cover each hidden folder with an empty one, wherever a mount would show it."""
    masks = []
    for secret in {folder.resolve() for folder in hidden if folder.is_dir()}:
        for mount in mounts:
            if secret.is_relative_to(mount.source):
                # Not a tmpfs, which Podman fills with what it covers.
                empty = Path(tempfile.mkdtemp(dir=scratch))
                masks.append(Mount(mount.target / secret.relative_to(mount.source), empty, is_writable=True))
    return masks


def _in_mounting_order(mounts: Sequence[Mount]) -> list[Mount]:
    """Put outer mounts first. Of two at one place, the later wins."""
    by_target = {mount.target: mount for mount in mounts}
    return sorted(by_target.values(), key=lambda mount: len(mount.target.parts))


def _make_mount_points(mounts: Sequence[Mount], home: Mount) -> None:
    """Make the mount points in the private home, where an earlier child may have left a link to divert a mount."""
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
