"""Makes a caller's environment fit for a run: its children must see the run's code, never the user's."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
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

# Prints where this Python imports from. setuptools keeps some editable installs in a finder's MAPPING.
_PROBE = """
import importlib.util, json, os, sys
mapped = [path for name, module in list(sys.modules.items()) if name.startswith("__editable__")
          for path in getattr(module, "MAPPING", {}).values()]
print(json.dumps([sys.path + [os.path.dirname(path) for path in mapped],
                  bool(importlib.util.find_spec("pytest"))]))
"""


@dataclass(frozen=True)
class PythonFacts:
    import_paths: list[str] = field(default_factory=list)
    has_pytest: bool = False


def without_redirection(env: Mapping[str, str]) -> dict[str, str]:
    """Less what would point git at another checkout, or a child at a service manager."""
    return {name: value for name, value in env.items() if name not in _REDIRECTING}


def for_run(env: Mapping[str, str], root: Path) -> dict[str, str]:
    kept = {name: value for name, value in without_redirection(env).items() if name not in _USERS_OWN}
    for name in _SEARCH_PATHS:
        if name in kept:
            entries = [
                entry for entry in kept.pop(name).split(os.pathsep) if _relative_to(root, entry) is None
            ]
            if entries:
                kept[name] = os.pathsep.join(entries)
    return kept


def in_checkout(env: Mapping[str, str], checkout: Path, source_folders: Iterable[str]) -> dict[str, str]:
    """PYTHONPATH comes before an editable install, so the checkout's code wins over the user's."""
    result = {**env, "PWD": str(checkout)}
    if folders := [str(checkout / folder) for folder in source_folders]:
        result["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, env.get("PYTHONPATH")]))
    return result


def python_command(env: Mapping[str, str]) -> str:
    path = env.get("PATH", os.defpath)
    return (
        "python"
        if shutil.which("python", path=path) and not shutil.which("python3", path=path)
        else "python3"
    )


def probe_python(python: str, env: Mapping[str, str]) -> PythonFacts:
    try:
        probe = subprocess.run(
            [python, "-c", _PROBE],
            env=env,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_TIMEOUT_S,
        )
        return PythonFacts(*json.loads(probe.stdout))
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return PythonFacts()


def editable_folders(root: Path, env: Mapping[str, str], commands: Iterable[str]) -> list[str]:
    """The folders of the user's checkout that are installed, as editable, in a Python that `commands` use."""
    manifests = (
        "pyproject.toml",
        "setup.py",
        "*/pyproject.toml",
        "*/*/pyproject.toml",
        "src/*.py",
        "src/*/*.py",
    )
    if not any(any(root.glob(pattern)) for pattern in manifests):
        return []
    words = [word.strip("'\"") for command in commands for word in command.split()]
    programs = [shutil.which(name, path=env.get("PATH")) for name in (python_command(env), "pytest")]
    programs += [word for word in words if os.path.isabs(word) and os.path.isfile(word)]
    pythons = {
        shutil.which("python3", path=os.path.dirname(program)) for program in programs if program is not None
    }
    paths = [
        path for python in sorted(filter(None, pythons)) for path in probe_python(python, env).import_paths
    ]
    inside = (_relative_to(root, path) for path in paths if "site-packages" not in path)
    return list(dict.fromkeys(str(folder) for folder in inside if folder is not None))


def _relative_to(root: Path, entry: str) -> Path | None:
    if os.path.isabs(entry):
        # A link inside the checkout to a folder elsewhere counts, and so does the reverse.
        for path in (Path(os.path.normpath(entry)), Path(os.path.realpath(entry))):
            if path.is_relative_to(root):
                return path.relative_to(root)
    return None
