"""Works out a project's checks and setup from its files, for `hctl init` and for runs with no harness.toml.

The checks must cover the whole folder. So each ecosystem's module finds all of its projects, in subfolders
too, and this module gives their checks names and joins their setups.
"""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import UNSET, structs

from harnessd.config.detection import go, node, python, rust
from harnessd.config.detection.findings import Detected, Machine, one_check, text_of
from harnessd.config.detection.layout import Layout, is_side_folder
from harnessd.config.values import in_folder

__all__ = ["Detected", "Machine", "detect", "nearest_project"]

_MANIFESTS = ("package.json", "go.mod", "go.work", "Cargo.toml", *python.MANIFESTS)
# Ecosystems whose tests we cannot run. If the root is one, the tests of its subfolders are only a small part.
_OTHER_MANIFESTS = (
    *("pom.xml", "build.gradle*", "settings.gradle*", "build.sbt", "Gemfile", "composer.json", "mix.exs"),
    *("*.sln", "*.csproj", "CMakeLists.txt", "meson.build", "Package.swift", "pubspec.yaml"),
)
_MAX_NAME_CHARS = 60


def detect(root: Path, machine: Machine, committed: Collection[str] | None = None) -> Detected:
    """`committed` are git's files, from `root`. A project in a subfolder counts only if it is among them."""
    layout, make = Layout(root, committed), _make(root)
    by_stack = {
        "python": python.detect(layout, machine, has_other_tests=bool(make.checks)),
        "node": node.detect(layout),
        "go": go.detect(layout, machine),
        "rust": rust.detect(layout),
    }
    found = Detected()
    for folder in sorted({folder for projects in by_stack.values() for folder in projects}):
        here = {stack: projects[folder] for stack, projects in by_stack.items() if folder in projects}
        here = {stack: project for stack, project in here.items() if project.checks}
        for stack, project in here.items():
            _add(found, project, folder, prefix=f"{stack}-" if len(here) > 1 else "")
    if not any(projects["."].has_tests for projects in by_stack.values() if "." in projects):
        if not make.checks and any(any(root.glob(pattern)) for pattern in _OTHER_MANIFESTS):
            return Detected()
        found.checks |= make.checks
    # A part with no tests yet need only build. If no part has any, nothing would be proved.
    if all(check.allow_no_tests for name, check in found.checks.items() if "tests" in name):
        for check in found.checks.values():
            check.allow_no_tests = UNSET
    return found


def nearest_project(folders: Sequence[Path]) -> Path | None:
    """Of a folder and its parents, nearest first, the one that is a project. Does blocking I/O.

    A member of a workspace gives way to the workspace, since the other members may depend on it.
    """
    projects = [
        folder
        for folder in folders
        if any((folder / name).is_file() for name in _MANIFESTS)
        and not any(map(is_side_folder, folder.relative_to(folders[-1]).parts[-1:]))
    ]
    if not projects or projects == folders[-1:]:
        return None
    machine = Machine("python3", has_pytest=lambda: True)
    tested = (folder for folder in (*projects, folders[-1]) if detect(folder, machine).has_tests)
    nearest = next(tested, projects[0])
    for outer in projects:
        if outer in nearest.parents and any(
            stack.is_member(outer, nearest) for stack in (python, node, go, rust)
        ):
            nearest = outer
    return nearest


def _add(found: Detected, project: Detected, folder: str, prefix: str) -> None:
    """Add a project's checks, setup and caches, which name paths from its `folder`."""
    names: dict[str, str] = {}
    for name, check in project.checks.items():
        cwd = str(Path(folder, check.cwd))
        place = "" if cwd == "." else "-" + re.sub(r"[^A-Za-z0-9.-]+", "-", cwd)
        stem = prefix + name.partition(":")[0]
        wanted = stem + place[len(stem) - _MAX_NAME_CHARS :]
        names[name], number = wanted, 1
        while names[name] in found.checks:
            number += 1
            names[name] = f"{wanted}-{number}"
        found.checks[names[name]] = structs.replace(check, cwd=cwd)
    for name, check in project.checks.items():
        found.checks[names[name]].needs = [names[needed] for needed in check.needs]
    if project.setup:
        setup = project.setup if folder == "." else f"({in_folder(folder, project.setup)})"
        found.setup = f"{found.setup} && {setup}" if found.setup else setup
    found.caches += [str(Path(folder, cache)) for cache in project.caches]


def _make(root: Path) -> Detected:
    rules = "\n".join(text_of(root / name) for name in ("GNUmakefile", "makefile", "Makefile"))
    targets = {
        target
        for line in re.findall(r"^([\w.-][\w. -]*+)::?(?![:=])", rules, re.MULTILINE)
        for target in line.split()
    }
    for target in ("test", "tests", "check"):
        if target in targets:
            return one_check(f"make {target}")
    return Detected()
