"""bubblewrap: this machine's own programs, in namespaces that hold nothing else of it."""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from harnessd.adapters.runtimes.probes import Unavailable, ask
from harnessd.execution.children import Launch, Meter
from harnessd.execution.runtimes import STARTED, View

_WALLS = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_BARE_SYSTEM = ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/var/tmp")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store")
# Only root can read these, but the user may be root.
_SYSTEM_SECRETS = ("shadow", "shadow-", "gshadow", "gshadow-", "ssh", "ssl/private")
# What lies beside a `bin` on the PATH, and its programs need.
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg", "versions", "installs")
_TOOLCHAINS_AT_HOME = (
    *(".rustup", ".local/share/uv/python", ".local/share/uv/tools", ".local/share/mise/installs"),
    *(".local/share/pipx/venvs", ".local/pipx/venvs"),
)
_MAX_LINKS = 40
_TOOLCHAIN_VARIABLES = ("JAVA_HOME", "GOROOT", "RUSTUP_HOME")


@dataclass(frozen=True)
class Sandbox:
    program: str

    def tools(self, launch: Launch, home: Path) -> list[Path]:
        search_path = launch.env.get("PATH", os.defpath)
        bins = [Path(os.path.normpath(each)) for each in search_path.split(os.pathsep) if os.path.isabs(each)]
        # A virtual environment's Python is a link to the real one.
        bins += [python.resolve().parent for each in bins if os.path.islink(python := each / "python3")]
        found = [*(path for folder in bins for path in _installation(folder, home))]
        found += [home / name for name in _TOOLCHAINS_AT_HOME]
        found += [Path(launch.env[name]) for name in _TOOLCHAIN_VARIABLES if name in launch.env]
        if program := shutil.which(launch.argv[0], path=search_path):
            found += _program(Path(program))
        system = [*map(Path, _SYSTEM), Path("/etc/resolv.conf").resolve()]
        own = {
            path
            for path in found
            if path.is_absolute() and not home.is_relative_to(path) and not path.is_relative_to(launch.cwd)
        }
        # The private home covers the real one, even inside a system folder.
        own = {path for path in own if home in path.parents or not any(map(path.is_relative_to, system))}
        return [*system, *(path for path in sorted(own) if own.isdisjoint(path.parents))]

    def enclose(self, launch: Launch, view: View) -> Launch:
        argv = [self.program, *_WALLS, *(["--share-net"] if view.has_network else []), *_BARE_SYSTEM]
        for mount in view.mounts:
            argv += ["--bind" if mount.is_writable else "--ro-bind", str(mount.source), str(mount.target)]
        for secret in (Path("/etc", name) for name in _SYSTEM_SECRETS):
            if os.access(secret, os.R_OK):
                argv += (
                    ["--tmpfs", str(secret)] if secret.is_dir() else ["--ro-bind", os.devnull, str(secret)]
                )
        argv += ["--remount-ro", "/", "--chdir", str(launch.cwd)]
        argv += ["/bin/sh", "-c", ': > "$1" && shift && exec "$@"', "sh", str(view.scratch / STARTED)]
        return replace(launch, argv=[*argv, *launch.argv])

    def correct_meter(self, meter: Meter, view: View) -> None:
        """The child is the supervisor's descendant, so its figures are right."""


def find(env: Mapping[str, str]) -> Sandbox:
    program = shutil.which("bwrap", path=env.get("PATH", os.defpath))
    if not program:
        raise Unavailable("bubblewrap's `bwrap` is not on your PATH.", "Install bubblewrap; it needs Linux.")
    fix = "Allow unprivileged user namespaces on this machine."
    ask([program, *_WALLS, "--ro-bind", "/", "/", *_BARE_SYSTEM[:4], "/bin/sh", "-c", ":"], {}, fix)
    return Sandbox(program)


def _installation(bin_folder: Path, home: Path) -> Iterator[Path]:
    """Never the whole prefix: ~/.cargo and ~/.local/share hold credentials."""
    yield bin_folder
    prefix = bin_folder.parent
    if bin_folder.name == ".bin" and prefix.name == "node_modules":
        yield prefix
    elif bin_folder.name in ("bin", "shims"):
        yield from (prefix / name for name in _BESIDE_BIN)
        if prefix not in (home, home / ".local"):
            yield prefix / "share"


def _program(program: Path) -> list[Path]:
    """Each link on the way to it, and the npm package that any of them is in."""
    hops = [program]
    while hops[-1].is_symlink() and len(hops) < _MAX_LINKS:
        hops.append(Path(os.path.normpath(hops[-1].parent / hops[-1].readlink())))
    return [
        next((folder for folder in reversed(hop.parents) if folder.name == "node_modules"), hop)
        for hop in (*hops, program.resolve())
    ]
