"""Makes a client's environment fit for a run: its children must see the run's code, never the user's.

`for_run` cleans it once, when the client hands it over. `in_checkout` then points it at one checkout, and
`for_child` takes out, as each child starts, what that child must not have.
"""

import glob
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harnessd.execution import build_folders, embedded_paths, tracker_tokens
from harnessd.git.repository import without_redirection

# These tie a shell to the user's own checkout, or to its virtual environment.
_USERS_OWN = (
    "VIRTUAL_ENV",
    "VIRTUAL_ENV_PROMPT",
    "UV_PROJECT_ENVIRONMENT",
    "UV_PROJECT",
    "POETRY_ACTIVE",
    "PIPENV_ACTIVE",
    "PIPENV_CUSTOM_VENV_NAME",
    "HATCH_ENV_ACTIVE",
    "OLDPWD",
    "CDPATH",
    # What direnv and mise remember of the folder that the user's shell was in.
    *("DIRENV_DIR", "DIRENV_FILE", "DIRENV_DIFF", "DIRENV_WATCHES", "__MISE_DIFF", "__MISE_SESSION"),
)
# These name the user's own settings and logins, even if those lie inside a repository.
_NEVER_MOVED = ("HOME", "HARNESSD_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME")
_TEMPORARY_FOLDERS = ("TMPDIR", "TMP", "TEMP")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH")
_TRIAL_TIMEOUT_S = 10

SHIM = Path(__file__).resolve().with_name("python_shim")
_PYTHON_SIGNS = (
    *(f"{'*/' * depth}{name}" for depth in range(4) for name in ("pyproject.toml", "setup.py")),
    *("src/*.py", "src/*/*.py"),
)
# A note from `for_run` to `in_checkout`, which no child sees.
_NO_PYTHON = "HARNESS_NO_PYTHON"


def home_of(env: Mapping[str, str]) -> Path:
    """Return the home folder that an environment names, or a stand-in if it names none that can be used."""
    home = Path(env.get("HOME", ""))
    if home.is_absolute() and home.name:
        return home
    return Path("/home/harness")


def expand_home(path: str, home: Path) -> Path:
    """Turn a path from a settings file, which may start with `~`, into a normal one."""
    path = path.strip()
    if path.startswith("~"):
        path = f"{home}{path[1:]}"
    return Path(os.path.normpath(path))


def for_run(env: Mapping[str, str], root: Path, work_trees: Sequence[str] = ()) -> dict[str, str]:
    """Clean the environment of a client in the work tree `root`, whose repository also has `work_trees`.

    An entry of PATH inside one of them is dropped and not moved, so that the work cannot replace a program. Does
    blocking I/O.
    """
    work_trees = _without_home([str(root), *work_trees], env)
    kept = {name: value for name, value in without_redirection(env).items() if name not in _USERS_OWN}
    kept = _with_real_paths(kept, work_trees)
    for name in (*_SEARCH_PATHS, *_TEMPORARY_FOLDERS):
        if name in kept:
            entries = [
                entry for entry in kept.pop(name).split(os.pathsep) if not _is_inside(work_trees, entry)
            ]
            if entries:
                kept[name] = os.pathsep.join(entries)
    return kept | build_folders.redirect_into(kept, root) | _python_note(root)


def in_place(env: Mapping[str, str], root: Path, work_trees: Sequence[str]) -> dict[str, str]:
    """Prepare an environment for checks in the user's own work tree, which keep the user's tools. Does blocking I/O."""
    kept = _with_real_paths(without_redirection(env), _without_home(work_trees, env))
    return kept | build_folders.redirect_cargo_into(kept, root) | _python_note(root)


def _with_real_paths(env: Mapping[str, str], work_trees: Sequence[str]) -> dict[str, str]:
    """Spell each path into a work tree by its real path, so that `in_checkout` can find it."""
    home = env.get("HOME", "~")
    result = dict(env)
    for name, value in env.items():
        if name not in _NEVER_MOVED:
            result[name] = embedded_paths.with_real_paths(value, work_trees, home)
    return result


def in_checkout(env: Mapping[str, str], checkout: Path, work_trees: Sequence[str]) -> dict[str, str]:
    """Make every path into one of `work_trees` lead into `checkout` instead. Pure.

    Any Python that is started will also import from `checkout` what it has installed from the others.
    """
    others = [other for other in work_trees if other != str(checkout)]
    movable = _without_home(others, env)
    result = dict(env)
    for name, value in env.items():
        if build_folders.is_private(name, value):
            # Where the home folder is itself the work tree, its tools stay, but these are known to be the project's.
            result[name] = embedded_paths.moved(value, others, str(checkout))
        elif name not in (*_NEVER_MOVED, "PATH", "VIRTUAL_ENV"):
            result[name] = embedded_paths.moved(value, movable, str(checkout))
    result["PWD"] = str(checkout)
    has_python = result.pop(_NO_PYTHON, None) is None
    if others and has_python:
        python_path = result.get("PYTHONPATH")
        result["PYTHONPATH"] = f"{SHIM}{os.pathsep}{python_path}" if python_path else str(SHIM)
        # In hex, since a path may hold any separator.
        result["HARNESS_CHECKOUTS"] = " ".join(os.fsencode(path).hex() for path in (str(checkout), *others))
    return result


def for_child(env: Mapping[str, str], checkout: Path, pass_env: Sequence[str]) -> dict[str, str]:
    """Return the environment of a child that is about to start in `checkout`, and make its build folders.

    Does blocking I/O.
    """
    build_folders.create(env, checkout)
    return {
        name: value
        for name, value in tracker_tokens.without_tokens(env, pass_env).items()
        # The client's shell may have removed its temporary folder when it ended.
        if name not in _TEMPORARY_FOLDERS or os.path.isdir(value)
    }


def work_trees_of(root: Path, git_dir: Path) -> list[str]:
    """List the real paths of all the work trees of a repository. Does blocking I/O."""
    folders = [root]
    if git_dir.name == ".git":
        folders.append(git_dir.parent)
    # Unlike Path.glob, this bears with a folder that git removes meanwhile.
    for name in glob.glob("worktrees/*/gitdir", root_dir=git_dir):
        link = git_dir / name
        with suppress(OSError):
            folders.append((link.parent / os.fsdecode(link.read_bytes()).rstrip("\n")).parent)
    return list(dict.fromkeys(os.path.realpath(folder) for folder in folders))


def python_command(env: Mapping[str, str]) -> str:
    """Return the name by which Python is started in an environment. Does blocking I/O."""
    path = env.get("PATH", os.defpath)
    if shutil.which("python", path=path) and not shutil.which("python3", path=path):
        return "python"
    return "python3"


def can_import(python: str, module: str, env: Mapping[str, str]) -> bool:
    """Return whether a Python can import a module. Does blocking I/O."""
    try:
        tried = subprocess.run(
            [python, "-c", f"import importlib.util as u; raise SystemExit(not u.find_spec({module!r}))"],
            env=env,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TRIAL_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return tried.returncode == 0


def _python_note(root: Path) -> dict[str, str]:
    """Return the variable that tells `in_checkout` that a project has no Python, if it has none."""
    has_python = any(any(root.glob(pattern)) for pattern in _PYTHON_SIGNS)
    if has_python:
        return {}
    return {_NO_PYTHON: "1"}


def _without_home(work_trees: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Leave out the home folder. A repository of dotfiles is one, and holds every tool and setting of the user's."""
    return [folder for folder in work_trees if folder != env.get("HOME", "").rstrip("/")]


def _is_inside(work_trees: Sequence[str], entry: str) -> bool:
    return any(Path(entry).is_relative_to(folder) for folder in work_trees)
