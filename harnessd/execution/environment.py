"""Makes a caller's environment fit for a run: its children must see the run's code, never the user's.

`for_run` cleans it once, when the caller lends it. `in_checkout` then points it at one checkout, and
`for_child` takes out, as each child starts, what that child must not have.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harnessd.execution import build_folders, embedded_paths, tracker_tokens
from harnessd.git.repository import without_redirection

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
_PROBE_TIMEOUT_S = 10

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
    """For a caller in the work tree `root`, whose repository also has `work_trees`. Does blocking I/O.

    An entry of PATH inside one is dropped rather than moved, so that the work cannot replace a program.
    """
    work_trees = _without_home([str(root), *work_trees], env)
    kept = {name: value for name, value in without_redirection(env).items() if name not in _USERS_OWN}
    kept = spelled_plainly(kept, work_trees)
    for name in (*_SEARCH_PATHS, *_TEMPORARY_FOLDERS):
        if name in kept:
            entries = [
                entry for entry in kept.pop(name).split(os.pathsep) if not _is_inside(work_trees, entry)
            ]
            if entries:
                kept[name] = os.pathsep.join(entries)
    return kept | build_folders.inside(kept, root) | _python_note(root)


def in_place(env: Mapping[str, str], root: Path, work_trees: Sequence[str]) -> dict[str, str]:
    """For checks in the user's own work tree, which keep the user's tools. Does blocking I/O."""
    kept = spelled_plainly(without_redirection(env), _without_home(work_trees, env))
    return kept | build_folders.for_cargo(kept, root) | _python_note(root)


def spelled_plainly(env: Mapping[str, str], work_trees: Sequence[str]) -> dict[str, str]:
    home = env.get("HOME", "~")
    return {
        name: value if name in _NEVER_MOVED else embedded_paths.spelled_plainly(value, work_trees, home)
        for name, value in env.items()
    }


def in_checkout(env: Mapping[str, str], checkout: Path, work_trees: Sequence[str]) -> dict[str, str]:
    """Every path into one of `work_trees` leads into `checkout` instead. Pure.

    Any Python that is started will also import from `checkout` what it has installed from the others.
    """
    others = [other for other in work_trees if other != str(checkout)]
    movable = _without_home(others, env)
    result = {
        name: value
        if name in (*_NEVER_MOVED, "PATH", "VIRTUAL_ENV")
        else embedded_paths.moved(value, movable, str(checkout))
        for name, value in env.items()
    }
    # Where the home folder is itself the work tree, its tools stay, and only these are known to be the project's.
    for name, value in env.items():
        if build_folders.is_private(name, value):
            result[name] = embedded_paths.moved(value, others, str(checkout))
    result["PWD"] = str(checkout)
    has_python = result.pop(_NO_PYTHON, None) is None
    if others and has_python:
        result["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SHIM), result.get("PYTHONPATH")]))
        # In hex, since a path may hold any separator.
        result["HARNESS_CHECKOUTS"] = " ".join(os.fsencode(path).hex() for path in (str(checkout), *others))
    return result


def for_child(env: Mapping[str, str], checkout: Path, pass_env: Sequence[str]) -> dict[str, str]:
    """For a child that is about to start in `checkout`. Does blocking I/O."""
    build_folders.create(env, checkout)
    return {
        name: value
        for name, value in tracker_tokens.withheld(env, pass_env).items()
        # The caller's shell may have removed its temporary folder when it ended.
        if name not in _TEMPORARY_FOLDERS or os.path.isdir(value)
    }


def work_trees_of(root: Path, project: Path) -> list[str]:
    """The real paths of all the work trees of a repository. Does blocking I/O."""
    folders = [root, *([project.parent] if project.name == ".git" else [])]
    for link in project.glob("worktrees/*/gitdir"):
        with suppress(OSError):
            folders.append((link.parent / os.fsdecode(link.read_bytes()).rstrip("\n")).parent)
    return list(dict.fromkeys(os.path.realpath(folder) for folder in folders))


def python_command(env: Mapping[str, str]) -> str:
    path = env.get("PATH", os.defpath)
    return (
        "python"
        if shutil.which("python", path=path) and not shutil.which("python3", path=path)
        else "python3"
    )


def has_pytest(python: str, env: Mapping[str, str]) -> bool:
    try:
        probe = subprocess.run(
            [python, "-c", "import importlib.util as u; raise SystemExit(not u.find_spec('pytest'))"],
            env=env,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return probe.returncode == 0


def _python_note(root: Path) -> dict[str, str]:
    has_python = any(any(root.glob(pattern)) for pattern in _PYTHON_SIGNS)
    return {} if has_python else {_NO_PYTHON: "1"}


def _without_home(work_trees: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """A repository of dotfiles is the home folder, and so holds every tool and setting of the user's."""
    return [folder for folder in work_trees if folder != env.get("HOME", "").rstrip("/")]


def _is_inside(work_trees: Sequence[str], entry: str) -> bool:
    return any(Path(entry).is_relative_to(folder) for folder in work_trees)
