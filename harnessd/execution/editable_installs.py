"""Finds a check that would import the user's code through an editable install.

`python_shim` points such installs at the checkout under test, but Python loads it only through PYTHONPATH.
All of this does blocking I/O.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harnessd.config.detection.findings import text_of
from harnessd.config.shell_steps import Step

KEEP_PYTHONPATH = (
    "Add to the variable, as in PYTHONPATH=tests:$PYTHONPATH, and drop Python's -I or -E. "
    "Or have `setup` give each checkout a venv of its own."
)
_REPLACES_PYTHONPATH = re.compile(r"(?<!\S)PYTHONPATH=(?!\S*\$[{(]?PYTHONPATH)(\S*)")
_IGNORES_PYTHONPATH = re.compile(r"(?<!\S)python[\d.]* (?:-[A-Za-z]+ )*-[bBOqsSuv]*[IE]")
_OWN_ENVIRONMENT = re.compile(r"\b(?:uv|poetry|pdm|hatch|pipenv) run\b|env/bin/|\b[tn]ox\b")
_CURRENT_FOLDER = re.compile(r"\$[{(]?(?:PWD|pwd|CURDIR)[})]?")


def step_importing_users_code(
    steps: Sequence[Step], env: Mapping[str, str], checkout: Path, cwd: str
) -> str | None:
    """Find the first step that loses the shim, and does not itself put the checkout's code first."""
    if any(_OWN_ENVIRONMENT.search(step.text) for step in steps):
        return None
    others = [os.fsdecode(bytes.fromhex(path)) for path in env.get("HARNESS_CHECKOUTS", "").split()[1:]]
    for step in steps:
        replaced = _REPLACES_PYTHONPATH.search(step.text)
        if _IGNORES_PYTHONPATH.search(step.text):
            searched_first = []
        elif replaced:
            searched_first = _CURRENT_FOLDER.sub(".", re.sub("['\"]", "", replaced[1])).split(os.pathsep)
            if any(re.search(r"python[\d.]* -m ", other.text) for other in steps):
                searched_first.append(".")
        else:
            continue
        covered = {Path(os.path.normpath(checkout / cwd / entry)) for entry in searched_first}
        if any(checkout / folder not in covered for folder in _installed_folders(env, others)):
            return step.text
    return None


def site_folders(env: Mapping[str, str]) -> list[Path]:
    """List the folders in which the Python on the PATH has its packages."""
    python = shutil.which("python3", path=env.get("PATH", ""))
    if not python:
        return []
    prefixes = [Path(python).parent.parent]
    if not (prefixes[0] / "pyvenv.cfg").exists():
        prefixes.append(Path(env.get("HOME", "/"), ".local"))
    return [site for prefix in prefixes for site in prefix.glob("lib/python3*/*-packages")]


def editable_folders(site: Path) -> list[Path]:
    """List the folders elsewhere from which a folder of packages has Python import."""
    folders = [Path(line) for path in site.glob("*.pth") for line in text_of(path).splitlines()]
    # These name each package's own folder.
    for finder in site.glob("__editable__*finder.py"):
        folders += [Path(package).parent for package in re.findall(r"': '(/[^']*)'", text_of(finder))]
    return [folder for folder in folders if folder.is_absolute()]


def _installed_folders(env: Mapping[str, str], work_trees: Sequence[str]) -> Iterator[Path]:
    """Yield the folders of `work_trees`, from their roots, that the Python on the PATH imports from."""
    for site in site_folders(env):
        for folder in editable_folders(site):
            yield from (folder.relative_to(root) for root in work_trees if folder.is_relative_to(root))
