"""Makes a caller's environment fit for a run: its children must see the run's code, never the user's."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_USERS_OWN = (
    "VIRTUAL_ENV",
    "VIRTUAL_ENV_PROMPT",
    "UV_PROJECT_ENVIRONMENT",
    "UV_PROJECT",
    "POETRY_ACTIVE",
    "OLDPWD",
)
_REDIRECTING = frozenset(
    [
        "GIT_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_COMMON_DIR",
        "GIT_PREFIX",
        "GIT_OBJECT_DIRECTORY",
        "GIT_NAMESPACE",
        "GIT_LITERAL_PATHSPECS",
        "NOTIFY_SOCKET",
        "LISTEN_PID",
        "LISTEN_FDS",
        "LISTEN_FDNAMES",
        "WATCHDOG_PID",
        "WATCHDOG_USEC",
    ]
)
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH")
_PROBE_TIMEOUT_S = 10

SHIM = Path(__file__).resolve().with_name("python_shim")
_PYTHON_SIGNS = (
    "pyproject.toml",
    "setup.py",
    "*/pyproject.toml",
    "*/*/pyproject.toml",
    "*/setup.py",
    "src/*.py",
    "src/*/*.py",
)


def without_redirection(env: Mapping[str, str]) -> dict[str, str]:
    """Less what would point git at another checkout, or a child at a service manager."""
    return {name: value for name, value in env.items() if name not in _REDIRECTING}


def for_run(env: Mapping[str, str], root: Path) -> dict[str, str]:
    kept = {name: value for name, value in without_redirection(env).items() if name not in _USERS_OWN}
    for name in _SEARCH_PATHS:
        if name in kept:
            entries = [entry for entry in kept.pop(name).split(os.pathsep) if not _is_inside(root, entry)]
            if entries:
                kept[name] = os.pathsep.join(entries)
    return kept


def in_checkout(env: Mapping[str, str], checkout: Path, other_checkouts: Sequence[str]) -> dict[str, str]:
    """Any Python that is started will import from `checkout` what it has installed from the others."""
    result = {**env, "PWD": str(checkout)}
    if others := [other for other in other_checkouts if other != str(checkout)]:
        result["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SHIM), env.get("PYTHONPATH")]))
        result["HARNESS_CHECKOUTS"] = "\n".join([str(checkout), *others])
    return result


def installable_checkouts(root: Path, project: Path) -> list[str]:
    """The work trees of a Python project, any of which the user may have installed as editable."""
    if not any(any(root.glob(pattern)) for pattern in _PYTHON_SIGNS):
        return []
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


def _is_inside(root: Path, entry: str) -> bool:
    # A link inside the checkout to a folder elsewhere counts, and so does the reverse.
    paths = (Path(os.path.normpath(entry)), Path(os.path.realpath(entry)))
    return os.path.isabs(entry) and any(path.is_relative_to(root) for path in paths)
