"""Works out a project's checks and setup from its files, for `hctl init` and for runs with no harness.toml.

The checks must cover the whole folder. So each ecosystem's module finds all of its projects, in subfolders
too, and this module gives their checks names and joins their installs and setups.
"""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import UNSET, structs

from harnessd.config.detection import dotnet, go, jvm, linters, node, python, ruby, rust
from harnessd.config.detection.findings import JUST_RECIPE, JUSTFILES, Detected, Machine, one_check, text_of
from harnessd.config.detection.layout import Layout, is_side_folder
from harnessd.config.project import Install
from harnessd.config.values import as_text, in_folder

__all__ = ["Detected", "Machine", "detect", "nearest_project"]

_MANIFESTS = ("package.json", "go.mod", "go.work", "Cargo.toml", "Gemfile", *jvm.MANIFESTS, *python.MANIFESTS)
# If the root has one of these, and no tests that we can run, those of its subfolders are only a small part.
_OTHER_MANIFESTS = (
    *("pom.xml", "build.gradle*", "settings.gradle*", "build.sbt", "Gemfile", "composer.json", "mix.exs"),
    *("*.sln", "*.csproj", "CMakeLists.txt", "meson.build", "Package.swift", "pubspec.yaml"),
)
_MAX_NAME_CHARS = 60


def detect(root: Path, machine: Machine, committed: Collection[str] | None = None) -> Detected:
    """Find the checks, setup and caches of every project under `root`. Does blocking I/O.

    `committed` lists git's files, relative to `root`. A project in a subfolder counts only if it is among them.
    """
    layout = Layout(root, committed)
    make = _detect_task(root)
    by_ecosystem = {
        "python": python.detect(layout, machine, has_other_tests=bool(make.checks)),
        "node": node.detect(layout, machine),
        "go": go.detect(layout),
        "rust": rust.detect(layout),
        "jvm": jvm.detect(layout),
        "ruby": ruby.detect(layout),
        "dotnet": dotnet.detect(layout),
    }
    found = Detected()
    for folder in sorted({folder for projects in by_ecosystem.values() for folder in projects}):
        here = {
            ecosystem: projects[folder]
            for ecosystem, projects in by_ecosystem.items()
            if folder in projects and projects[folder].checks
        }
        for ecosystem, project in here.items():
            _add_project(found, project, folder, prefix=f"{ecosystem}-" if len(here) > 1 else "")
    root_has_tests = any(projects["."].has_tests for projects in by_ecosystem.values() if "." in projects)
    if not root_has_tests:
        if not make.checks and any(any(root.glob(pattern)) for pattern in _OTHER_MANIFESTS):
            return Detected()
        if make.checks and layout.files("*.py"):
            linters.add_for_python(make, root, root)
        found.checks |= make.checks
    # A part with no tests yet need only build. If no part has any, nothing would be proved.
    if all(check.allow_no_tests for name, check in found.checks.items() if "tests" in name):
        for check in found.checks.values():
            check.allow_no_tests = UNSET
    return found


def nearest_project(folders: Sequence[Path]) -> Path | None:
    """Return the nearest folder that is a project, or None if only the root could be. Does blocking I/O.

    `folders` leads from the user's folder up to the repository's root. A project with tests is preferred.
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
            ecosystem.is_member(outer, nearest) for ecosystem in (python, node, go, rust, jvm)
        ):
            nearest = outer
    return nearest


def _add_project(found: Detected, project: Detected, folder: str, prefix: str) -> None:
    """Add a project's checks, install, setup and caches to `found`. The project's paths are relative to `folder`."""
    names: dict[str, str] = {}
    for name, check in project.checks.items():
        cwd = str(Path(folder, check.cwd))
        names[name] = _unused_name(prefix + name.partition(":")[0], cwd, found.checks)
        found.checks[names[name]] = structs.replace(check, cwd=cwd)
    for name, check in project.checks.items():
        found.checks[names[name]].needs = [names[needed] for needed in check.needs]
    if project.install:
        run = as_text(project.install.run)
        if folder != ".":
            run = f"({in_folder(folder, run)})"
        inputs = project.install.inputs
        if found.install:
            run = f"{as_text(found.install.run)} && {run}"
            inputs = list(dict.fromkeys([*found.install.inputs, *inputs]))
        # The patterns are names, which match in any folder.
        found.install = Install(run=run, inputs=inputs)
    if project.setup:
        setup = project.setup if folder == "." else f"({in_folder(folder, project.setup)})"
        found.setup = f"{found.setup} && {setup}" if found.setup else setup
    found.caches += [str(Path(folder, cache)) for cache in project.caches]


def _unused_name(stem: str, cwd: str, taken: Collection[str]) -> str:
    """Name a check after its folder, as in `tests-services-api`. A long folder loses its start."""
    wanted = stem
    if cwd != ".":
        suffix = "-" + re.sub(r"[^A-Za-z0-9.-]+", "-", cwd)
        wanted += suffix[len(stem) - _MAX_NAME_CHARS :]
    name = wanted
    number = 1
    while name in taken:
        number += 1
        name = f"{wanted}-{number}"
    return name


def _detect_task(root: Path) -> Detected:
    """Make a check of the Makefile's or the justfile's target for tests, if it has one."""
    rules = "\n".join(text_of(root / name) for name in ("GNUmakefile", "makefile", "Makefile"))
    targets = {
        target
        for line in re.findall(r"^([\w.-][\w. -]*+)::?(?![:=])", rules, re.MULTILINE)
        for target in line.split()
    }
    recipes = {
        name for name, _, _ in JUST_RECIPE.findall("\n".join(text_of(root / name) for name in JUSTFILES))
    }
    for target in ("test", "tests", "check"):
        if target in recipes and target not in targets:
            return one_check(f"just {target}")
        if target in targets:
            return one_check(f"make {target}")
    return Detected()
