"""The `sandbox` runtime: bubblewrap runs this machine's own programs, in namespaces that hold nothing else of it."""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from harness_protocol.projects import RuntimeUsed
from harnessd.adapters.runtimes.probes import Unavailable, probe
from harnessd.config.settings import RuntimeConfig
from harnessd.execution.children import Launch, Meter
from harnessd.execution.runtimes import STARTED, Role, Runtime, View

_CONFINEMENT_OPTIONS = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_PROC_AND_DEV = ("--proc", "/proc", "--dev", "/dev")
_EMPTY_TEMPORARY_FOLDERS = ("--tmpfs", "/tmp", "--tmpfs", "/var/tmp")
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
    """The `Isolation` of bubblewrap, whose path is `program`."""

    program: str

    def tools(self, launch: Launch, home: Path) -> list[Path]:
        """List the system's folders, and the user's toolchains that lie outside them."""
        system = [*map(Path, _SYSTEM), Path("/etc/resolv.conf").resolve()]
        own = set()
        for path in _toolchain_paths(launch, home):
            if not path.is_absolute() or home.is_relative_to(path) or path.is_relative_to(launch.cwd):
                continue
            # The private home covers the real one, even inside a system folder.
            if home in path.parents or not any(path.is_relative_to(folder) for folder in system):
                own.add(path)
        outermost = [path for path in sorted(own) if own.isdisjoint(path.parents)]
        return [*system, *outermost]

    def enclose(self, launch: Launch, view: View) -> Launch:
        argv = [self.program, *_CONFINEMENT_OPTIONS]
        if view.has_network:
            argv.append("--share-net")
        argv += [*_PROC_AND_DEV, *_EMPTY_TEMPORARY_FOLDERS]
        for mount in view.mounts:
            argv += ["--bind" if mount.is_writable else "--ro-bind", str(mount.source), str(mount.target)]
        for secret in (Path("/etc", name) for name in _SYSTEM_SECRETS):
            if not os.access(secret, os.R_OK):
                continue
            if secret.is_dir():
                argv += ["--tmpfs", str(secret)]
            else:
                argv += ["--ro-bind", os.devnull, str(secret)]
        argv += ["--remount-ro", "/", "--chdir", str(launch.cwd)]
        # The shell makes the file that shows the sandbox to have started, and then becomes the command.
        argv += ["/bin/sh", "-c", ': > "$1" && shift && exec "$@"', "sh", str(view.scratch / STARTED)]
        return replace(launch, argv=[*argv, *launch.argv])

    def correct_meter(self, meter: Meter, view: View) -> None:
        """Do nothing: the child is the supervisor's descendant, so its figures are right."""


def open_runtime(role: Role, config: RuntimeConfig, env: Mapping[str, str]) -> Runtime:
    """Find bubblewrap, and see that it can start a command here. Raises Unavailable."""
    program = shutil.which("bwrap", path=env.get("PATH", os.defpath))
    if not program:
        raise Unavailable("bubblewrap's `bwrap` is not on your PATH.", "Install bubblewrap; it needs Linux.")
    fix = "Allow unprivileged user namespaces on this machine."
    probe(
        [program, *_CONFINEMENT_OPTIONS, "--ro-bind", "/", "/", *_PROC_AND_DEV, "/bin/sh", "-c", ":"], {}, fix
    )
    return Runtime(RuntimeUsed(name="sandbox", assurance="isolated"), config, Sandbox(program))


def _toolchain_paths(launch: Launch, home: Path) -> list[Path]:
    """List where the child's program, and those on its PATH, may be installed."""
    search_path = launch.env.get("PATH", os.defpath)
    bins = [Path(os.path.normpath(entry)) for entry in search_path.split(os.pathsep) if os.path.isabs(entry)]
    # A virtual environment's Python is a link to the real one.
    pythons = [folder / "python3" for folder in bins]
    bins += [python.resolve().parent for python in pythons if os.path.islink(python)]
    paths = [path for folder in bins for path in _installation(folder, home)]
    paths += [home / name for name in _TOOLCHAINS_AT_HOME]
    paths += [Path(launch.env[name]) for name in _TOOLCHAIN_VARIABLES if name in launch.env]
    program = shutil.which(launch.argv[0], path=search_path)
    if program:
        paths += _paths_of_program(Path(program))
    return paths


def _installation(bin_folder: Path, home: Path) -> Iterator[Path]:
    """Yield a folder of programs, and what they need beside it.

    That is never the whole prefix: ~/.cargo and ~/.local/share hold credentials.
    """
    yield bin_folder
    prefix = bin_folder.parent
    if bin_folder.name == ".bin" and prefix.name == "node_modules":
        yield prefix
    elif bin_folder.name in ("bin", "shims"):
        yield from (prefix / name for name in _BESIDE_BIN)
        if prefix not in (home, home / ".local"):
            yield prefix / "share"


def _paths_of_program(program: Path) -> list[Path]:
    """List each link on the way to a program, and the program itself."""
    hops = [program]
    while hops[-1].is_symlink() and len(hops) < _MAX_LINKS:
        hops.append(Path(os.path.normpath(hops[-1].parent / hops[-1].readlink())))
    return [_with_its_packages(hop) for hop in (*hops, program.resolve())]


def _with_its_packages(path: Path) -> Path:
    """Return the outermost node_modules that a file is in, or else the file."""
    for folder in reversed(path.parents):
        if folder.name == "node_modules":
            return folder
    return path
