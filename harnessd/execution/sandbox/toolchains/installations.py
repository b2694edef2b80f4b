"""Finds where the user's programs, and all that they load, are installed."""

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePath
from typing import NamedTuple

from harnessd.execution import editable_installs, environment
from harnessd.execution.sandbox.toolchains.homes import Homes

# What installers keep apart from the PATH. One with a `*` is linked entry by entry, so that the child can install
# further versions or programs beside the user's.
_INSTALLED = (
    *("$PYENV_ROOT", "$RBENV_ROOT", "$NVM_DIR", "$FNM_DIR/node-versions", "$VOLTA_HOME/tools"),
    *("$ASDF_DATA_DIR/installs", "$ASDF_DATA_DIR/plugins", "$SDKMAN_DIR/candidates"),
    *("$MISE_DATA_DIR/installs/*/*", "$MISE_DATA_DIR/plugins/*"),
    *("$UV_PYTHON_INSTALL_DIR/*", "$UV_TOOL_DIR/*", "$POETRY_HOME/venv", "$POETRY_HOME/python/*"),
    *(
        "$XDG_DATA_HOME/pipx/venvs/*",
        "$XDG_DATA_HOME/pipx/shared",
        "~/.local/pipx/venvs/*",
        "~/.local/pipx/shared",
    ),
    *("$PYTHONUSERBASE/bin/*", "$PYTHONUSERBASE/lib/python*/site-packages/*"),
    *("~/Library/Python/*/lib/python/site-packages/*", "~/.conda/envs/*", "$MAMBA_ROOT_PREFIX/envs/*"),
    *("$PNPM_HOME/global", "$PNPM_HOME/.tools/*/*", "$COREPACK_HOME/v1/*/*", "$BUN_INSTALL/install/global"),
    *("$PLAYWRIGHT_BROWSERS_PATH/*", "$CYPRESS_CACHE_FOLDER/*", "~/.cache/puppeteer/*/*"),
    *("$GOBIN/*", "$CARGO_HOME/bin/*", "$CARGO_HOME/env", "$RUSTUP_HOME/toolchains/*"),
    # Version managers look for these in every folder above a checkout.
    *("~/.tool-versions", "~/.python-version", "~/.node-version", "~/.nvmrc", "~/.ruby-version"),
)
# Folders of installations, each of which may have configs of its own.
_PREFIXES = (
    "$RUSTUP_HOME/toolchains/*",
    *("$PYENV_ROOT/versions/*", "$PYENV_ROOT/versions/*/envs/*", "$NVM_DIR/versions/node/*"),
    *(
        "$FNM_DIR/node-versions/*/installation",
        "$VOLTA_HOME/tools/image/node/*",
        "$ASDF_DATA_DIR/installs/*/*",
    ),
    *("$MISE_DATA_DIR/installs/*/*", "$UV_PYTHON_INSTALL_DIR/*", "$UV_TOOL_DIR/*", "$POETRY_HOME/venv"),
    *("$XDG_DATA_HOME/pipx/venvs/*", "~/.local/pipx/venvs/*", "~/.conda/envs/*", "$MAMBA_ROOT_PREFIX/envs/*"),
)
# These are on the PATH, and their tools also write in them.
_NEVER_LINKED = ("$PNPM_HOME", "$MISE_DATA_DIR/shims")
_ROOT_VARIABLES = ("JAVA_HOME", "GOROOT", "DOTNET_ROOT", "CONDA_PREFIX")
_LIBRARY_VARIABLES = ("PYTHONPATH", "NODE_PATH")
_PROGRAM_VARIABLES = ("CONDA_EXE", "MAMBA_EXE", "UV_PYTHON", "CC", "CXX", "RUSTC", "RUSTC_WRAPPER")
_BIN_NAMES = ("bin", "sbin", "shims", "condabin")
# What lies beside a `bin`, and its programs need.
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "versions", "installs")
# A prefix with one of these is a toolchain and nothing else: a conda environment, Go, or a JDK.
_SIGNS_OF_A_WHOLE_TOOLCHAIN = ("conda-meta", "pkg/tool", "lib/modules")
# They are large, and lead to nothing of the user's.
_SYSTEM_BINS = tuple(map(Path, ("/bin", "/sbin", "/usr/bin", "/usr/sbin")))
CREDENTIAL_NAME = re.compile(
    r"\.env(?:\..*)?|\.netrc|\.?(?:credentials?|secrets?|auth|token)(?:\.\w+)?|.*\.key"
)
_SHEBANG = re.compile(rb"#![ \t]*(/\S+)")
_MAX_SHEBANG_BYTES = 512
_MAX_PROGRAMS = 2000


@dataclass
class Installations:
    """What a child gets of the user's installed programs."""

    readable: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)
    prefixes: list[Path] = field(default_factory=list)
    links: dict[PurePath, Path] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)


class _Listing(NamedTuple):
    """What matters in a folder of programs."""

    leads_to: list[Path]  # the targets of its links, and the interpreters of its scripts
    credentials: list[Path]


def find(homes: Homes, program: str, git_dir: Path) -> Installations:
    """Find the installations of a child's program and scripts, of all on the PATH, and of version managers."""
    found = Installations()
    entries = homes.env.get("PATH", os.defpath).split(os.pathsep)
    bins = [path for path in map(_normal, dict.fromkeys(entries)) if homes.may_give(path)]
    # The user's settings may name an agent's script, which is then among the readable files.
    scripts = [path for path in homes.readable if os.access(path, os.X_OK)]
    wanted = [_normal(program), *scripts, *_named_by(_PROGRAM_VARIABLES, homes)]
    for folder in bins:
        _add_bin(found, folder, homes)
        if folder not in _SYSTEM_BINS:
            listing = _listing(folder)
            wanted += listing.leads_to
            found.hidden += listing.credentials
    _add_programs(found, wanted, homes)
    found.readable += _named_by(_ROOT_VARIABLES, homes)
    _add_libraries(found, homes, git_dir)
    found.readable = [path for path in dict.fromkeys(found.readable) if homes.may_give(path)]
    _link_and_add_installed(found, homes)
    versions = [path for template in _PREFIXES for path in _matches(template, homes).values()]
    found.prefixes += versions
    found.prefixes = list(dict.fromkeys(found.prefixes))
    # A version may be a link to one that was installed elsewhere, as after `rustup toolchain link`.
    found.readable += filter(_leads_out_of_its_folder, versions)
    found.variables = _variables(bins, homes)
    return found


def _add_bin(found: Installations, folder: Path, homes: Homes) -> None:
    """Add a folder of programs, and what they need beside it.

    That is seldom the whole prefix: ~/.cargo and ~/.local/share hold credentials.
    """
    found.readable.append(folder)
    prefix = folder.parent
    if folder.name == ".bin" and prefix.name == "node_modules":
        found.readable.append(prefix)
    if folder.name not in _BIN_NAMES or prefix in found.prefixes:
        return
    if prefix != homes.home:
        found.prefixes.append(prefix)
    if homes.may_give(prefix) and any(os.path.exists(prefix / sign) for sign in _SIGNS_OF_A_WHOLE_TOOLCHAIN):
        found.readable.append(prefix)
        found.prefixes += prefix.glob("envs/*")
    else:
        found.readable += [prefix / name for name in _BESIDE_BIN if (prefix / name) != homes.home / "share"]


def _add_programs(found: Installations, programs: Sequence[Path], homes: Homes) -> None:
    """Add some programs, each link on the way to them, and their interpreters."""
    # The first on the PATH are taken first, so that only later ones can fall beyond the limit.
    waiting = list(reversed(dict.fromkeys(programs)))
    seen: set[Path] = set()
    while waiting and len(seen) < _MAX_PROGRAMS:
        program = waiting.pop()
        if program in seen or not homes.may_give(program) or not os.path.isfile(program):
            continue
        seen.add(program)
        prefix = program.parent.parent
        packages = [folder for folder in program.parents if folder.name == "node_modules"]
        if packages:
            found.readable.append(packages[-1])
        elif program.parent.name in _BIN_NAMES and not os.path.exists(prefix / ".git"):
            _add_bin(found, program.parent, homes)
            if os.path.exists(prefix / "pyvenv.cfg"):
                waiting.append(program.parent / "python")
        else:
            # A script in a project of the user's opens nothing else of that project.
            found.readable.append(program)
        waiting += filter(None, [_next_step(program)])


def _add_libraries(found: Installations, homes: Homes, git_dir: Path) -> None:
    """Add the folders of the user's from which code is imported: editable installs, and those that a variable names.

    Such a folder may be a whole project, so its history, its settings and its credentials stay hidden.
    """
    sites = filter(homes.may_give, editable_installs.site_folders(homes.env))
    folders = [folder for site in sites for folder in editable_installs.editable_folders(site)]
    for name in _LIBRARY_VARIABLES:
        folders += map(_normal, homes.env.get(name, "").split(os.pathsep))
    libraries = [
        folder for folder in dict.fromkeys(folders) if folder != environment.SHIM and homes.may_give(folder)
    ]
    if not libraries:
        return
    # The project's own code must come from the checkout under test.
    own = environment.work_trees_of(homes.checkout, git_dir)
    for folder in libraries:
        if not any(_are_nested(str(folder.resolve()), root) for root in own):
            found.readable.append(folder)
            found.hidden += [path for path in folder.glob("*") if _is_private(path)]


def _is_private(path: Path) -> bool:
    if path.suffix in (".py", ".js") or (path.is_dir() and not path.name.startswith(".")):
        return False
    return path.name.startswith(".") or bool(CREDENTIAL_NAME.fullmatch(path.name))


def _next_step(program: Path) -> Path | None:
    """Return what a link leads to, or the interpreter that a script names."""
    with suppress(OSError):
        mode = os.lstat(program).st_mode
        if stat.S_ISLNK(mode):
            return _normal(os.path.join(os.path.realpath(program.parent), os.readlink(program)))
        if stat.S_ISREG(mode) and mode & 0o111:
            with open(program, "rb", buffering=0) as file:
                shebang = _SHEBANG.match(file.read(_MAX_SHEBANG_BYTES))
            if shebang and b"\0" not in shebang[1]:
                return _normal(os.fsdecode(shebang[1]))
    return None


def _listing(folder: Path) -> _Listing:
    try:
        return _read_listing(folder, os.stat(folder).st_mtime_ns)
    except OSError:
        return _Listing([], [])


@lru_cache(maxsize=256)
def _read_listing(folder: Path, _changed_at_ns: int) -> _Listing:
    paths = sorted(folder.iterdir())[:_MAX_PROGRAMS]
    steps = dict.fromkeys(filter(None, map(_next_step, paths)))
    credentials = [
        path for path in paths if CREDENTIAL_NAME.fullmatch(path.name) and not os.access(path, os.X_OK)
    ]
    return _Listing([step for step in steps if step.parent != folder], credentials)


def _link_and_add_installed(found: Installations, homes: Homes) -> None:
    """Add what installers keep, and make `~` lead to that and to all that was found before."""
    taken = [homes.private(template) for template in _NEVER_LINKED]
    from_the_path = sorted(path for path in found.readable if homes.home in path.parents)
    for template in _INSTALLED:
        fixed_part = _without_wildcards(template)
        taken.append(homes.private(fixed_part))
        matches = _matches(template, homes)
        if matches:
            found.readable.append(homes.users(fixed_part))
            found.links |= matches
    for path in from_the_path:
        relative = path.relative_to(homes.home)
        if not any(_are_nested(str(relative), str(other)) for other in taken):
            found.links[relative] = path
            taken.append(relative)


def _matches(template: str, homes: Homes) -> dict[PurePath, Path]:
    """Return the user's paths that a template matches, by where they belong in the private home."""
    fixed_part = _without_wildcards(template)
    folder = homes.users(fixed_part)
    if not homes.may_give(folder):
        return {}
    private = homes.private(fixed_part)
    if fixed_part == template:
        return {private: folder}
    matches = {}
    for path in folder.glob(template.removeprefix(f"{fixed_part}/")):
        relative = path.relative_to(folder)
        # Those are locks and notes, of which the child's tools make their own.
        if not any(part.startswith(".") for part in relative.parts):
            matches[private / relative] = path
    return matches


def _variables(bins: Sequence[Path], homes: Homes) -> dict[str, str]:
    """Return the variables by which the tools work in a checkout below a home that they cannot read."""
    variables = {
        # Cargo and mise look for configs in every folder above, and under Landlock fail at one that they can see but
        # not read. Cargo has no documented way to stop that.
        "__CARGO_TEST_ROOT": str(homes.checkout),
        "MISE_CEILING_PATHS": str(homes.checkout.parent),
        # What mise would run on trust is confined too.
        "MISE_TRUSTED_CONFIG_PATHS": str(homes.checkout),
    }
    # What the child installs is found too, but never in place of a program of the user's.
    places = ("$PYTHONUSERBASE/bin", "$GOBIN", "$CARGO_HOME/bin")
    own = [str(homes.private_home / homes.private(place)) for place in places if homes.users(place) in bins]
    if own:
        variables["PATH"] = os.pathsep.join([homes.env["PATH"], *own])
    return variables


def _leads_out_of_its_folder(path: Path) -> bool:
    return os.path.islink(path) and path.resolve().parent != path.parent.resolve()


def _named_by(variables: Sequence[str], homes: Homes) -> list[Path]:
    return [_normal(homes.env[name]) for name in variables if name in homes.env]


def _without_wildcards(template: str) -> str:
    return re.sub(r"/[^/]*\*.*", "", template)


def _are_nested(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


def _normal(path: str) -> Path:
    return Path(os.path.normpath(path))
