"""Finds the user's toolchains, and what a confined child needs in order to use them. It does blocking I/O."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from harnessd.execution.children import Launch

# What lies beside a `bin` on the PATH, and its programs need.
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg", "versions", "installs")
_TOOLCHAINS_AT_HOME = (
    *(".rustup", ".local/share/uv/python", ".local/share/uv/tools", ".local/share/mise/installs"),
    *(".local/share/pipx/venvs", ".local/pipx/venvs"),
)
_MAX_LINKS = 40
_TOOLCHAIN_VARIABLES = ("JAVA_HOME", "GOROOT", "RUSTUP_HOME")


@dataclass(frozen=True)
class Toolchains:
    """What a child is given so that the user's tools work."""

    readable: Sequence[Path] = ()  # those in the user's home are linked from the private one
    # Further links in the private home, and files to put there, by their relative paths.
    links: Mapping[PurePath, Path] = field(default_factory=dict)
    files: Mapping[PurePath, bytes] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)


def find(launch: Launch, home: Path, private_home: Path) -> Toolchains:
    """Find where a child's program, and those on its PATH, are installed. `launch` has the user's variables."""
    paths = [
        path
        for path in _toolchain_paths(launch, home)
        if path.is_absolute() and not home.is_relative_to(path) and not path.is_relative_to(launch.cwd)
    ]
    return Toolchains(readable=paths)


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
