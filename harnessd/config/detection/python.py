"""Python projects: uv, Poetry, tox, conda, a plain venv, or whatever Python is on the PATH."""

import re
import shlex
import shutil
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from harness_protocol import bounded_toml
from harnessd.config.detection import linters
from harnessd.config.detection.findings import (
    Detected,
    Machine,
    manifest,
    one_check,
    table,
    text_of,
    texts,
    workspace_members,
)
from harnessd.config.detection.layout import Layout, is_side_folder
from harnessd.config.project import JUNIT_MARK, Check, Install

MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")

_PYTEST = f"-m pytest -q --junitxml={JUNIT_MARK}"
_TEST_FILES = ("test_*.py", "*_test.py", "tests.py")
_TEST_EXTRAS = ("test", "tests", "testing", "dev")
# Otherwise Poetry installs into whichever environment is active, which is the user's.
_POETRY = "env -u CONDA_PREFIX POETRY_VIRTUALENVS_CREATE=true POETRY_VIRTUALENVS_IN_PROJECT=true poetry"
_CONDA_FILES = ("environment.yml", "environment.yaml")
# How each program makes an environment or brings it up to date, and how it runs a command there.
_CONDA_COMMANDS = {
    "conda": ("conda env update --prune", "conda run --no-capture-output"),
    "micromamba": ("micromamba create -y", "micromamba run"),
}
_MAX_UNITTEST_FILES = 500
# unittest silently skips plain functions, and classes with no base.
_ONLY_FOR_PYTEST = re.compile(
    r"pytest|^(?:async )?def test|^class Test\w*(?:\((?:object)?\))?:", re.MULTILINE
)


def detect(layout: Layout, machine: Machine, *, has_other_tests: bool) -> dict[str, Detected]:
    """Return each project's checks, by folder. A uv workspace's checks cover its members."""
    root = layout.root
    found: dict[str, Detected] = {}
    test_files = _test_files_by_project(layout, has_other_tests=has_other_tests)
    for folder, files in test_files.items():
        is_only_project = folder == root and len(test_files) == 1
        if not files and not (is_only_project and (_configures_pytest(root) or _configures_tox(root))):
            continue
        inner_projects = [other for other in test_files if folder in other.parents]
        options = _collection_options(folder, files, inner_projects)
        workspace = next((outer for outer in test_files if is_member(outer, folder)), None)
        if workspace is None:
            found[str(folder.relative_to(root))] = _detect_project(folder, machine, files, options)
            continue
        shared = _detect_uv(workspace, _pyproject(workspace), options)
        member = str(folder.relative_to(workspace))
        project = found.setdefault(str(workspace.relative_to(root)), Detected(install=shared.install))
        project.checks[f"tests:{member}"] = Check(run=shared.checks["tests"].run, cwd=member)
    for name, project in found.items():
        linters.add_for_python(project, root / name, root)
    return found


def is_member(workspace: Path, folder: Path) -> bool:
    """Whether `folder` is a member of the uv workspace in `workspace`."""
    if workspace not in folder.parents or not (workspace / "uv.lock").is_file():
        return False
    settings = table(_pyproject(workspace), "tool", "uv", "workspace")
    patterns = texts(settings.get("members")) + [f"!{each}" for each in texts(settings.get("exclude"))]
    return folder in workspace_members(workspace, patterns, "pyproject.toml")


def _test_files_by_project(layout: Layout, *, has_other_tests: bool) -> dict[Path, list[Path]]:
    """The root, and each project below it that needs a check of its own, with its test files."""
    root = layout.root
    has_manifest = any((root / name).is_file() for name in MANIFESTS)
    # Inside a Python project, a requirements.txt alone does not make another.
    manifests = ("pyproject.toml", "setup.py") if has_manifest else MANIFESTS
    folders = [root / each for each in layout.projects(*manifests)]
    test_paths = _test_paths(root)
    found: dict[Path, list[Path]] = {root: []}
    for name in layout.files(*_TEST_FILES):
        path, parts = root / name, name.split("/")
        owner = next((folder for folder in path.parents if folder in folders), root)
        if any(fnmatchcase(name, each) or fnmatchcase(name, f"{each}/*") for each in test_paths):
            owner = root
        elif owner == root and not has_manifest and not _is_usual_place(parts[:-1], has_other_tests):
            continue
        if path.is_file():
            found.setdefault(owner, []).append(path)
    return dict(sorted(found.items()))


def _is_usual_place(folders: list[str], has_other_tests: bool) -> bool:
    """Whether tests usually lie in these folders. With no manifest, scripts/test_connection.py may be no test."""
    if not folders or folders[0] in ("tests", "test"):
        return True
    return (
        not has_other_tests and not is_side_folder(folders[0]) and (len(folders) == 1 or "tests" in folders)
    )


def _collection_options(folder: Path, files: list[Path], inner_projects: list[Path]) -> str:
    """Return the options that make pytest collect these files, and none of the inner projects'."""
    options = [shlex.quote(f"--ignore={inner.relative_to(folder)}") for inner in inner_projects]
    # Django's tests.py files load only under its own runner, or under settings that name them.
    is_configured = "python_files" in _pytest_settings(folder) or (folder / "manage.py").is_file()
    if not is_configured and any(path.name == "tests.py" for path in files):
        options.append(f"-o 'python_files={' '.join(_TEST_FILES)}'")
    return "".join(f" {option}" for option in options)


def _detect_project(root: Path, machine: Machine, test_files: list[Path], options: str) -> Detected:
    """Choose one project's test command, and its install or setup. `options` are for pytest."""
    pyproject = _pyproject(root)
    if (root / "uv.lock").is_file():
        return _detect_uv(root, pyproject, options)
    if (root / "poetry.lock").is_file() or table(pyproject, "tool", "poetry", "dependencies"):
        groups = table(pyproject, "tool", "poetry", "group")
        wanted = [name for name in _TEST_EXTRAS if table(groups, name).get("optional")]
        run = f"{_POETRY} install --all-extras" + "".join(f" --with {name}" for name in wanted)
        return one_check(
            f".venv/bin/python {_PYTEST}{options}",
            install=Install(run=run, inputs=["poetry.lock", "pyproject.toml"]),
        )

    if _configures_tox(root):
        if shutil.which("tox", path=machine.path):
            return one_check("tox -e py", "tox -e py --notest")
        if not test_files or not machine.has_pytest():
            tox = Install(run=f"{machine.python} -m venv .venv && .venv/bin/pip install -q tox", inputs=[])
            return one_check(".venv/bin/tox -e py", ".venv/bin/tox -e py --notest", install=tox)

    if not any(root.glob("*/pyvenv.cfg")):
        has_src_layout = any(root.glob("src/*/*.py")) or any(root.glob("src/*.py"))
        pytest = _PYTEST + options
        # Not through PYTHONPATH, which would drop what keeps an editable install from the user's checkout.
        if has_src_layout and "pythonpath" not in _pytest_settings(root):
            pytest += " -o pythonpath=src"
        with_conda = _detect_conda(root, machine, pytest)
        if with_conda:
            return with_conda
        if machine.has_pytest():
            return _detect_users_python(root, pyproject, machine, pytest)
        start_option = _unittest_start(root, test_files)
        if start_option is not None:
            command = f"{machine.python} -m unittest discover{start_option}"
            if has_src_layout:
                command = f"PYTHONPATH=src:$PYTHONPATH {command}"
            return one_check(command)
    # The user's own environment holds the user's code, so each checkout gets one of its own.
    packages = " ".join(["pytest", *_pip_requirements(root, pyproject)])
    run = f"{machine.python} -m venv .venv && .venv/bin/pip install -q {packages}"
    inputs = ["pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt"]
    return one_check(f".venv/bin/python {_PYTEST}{options}", install=Install(run=run, inputs=inputs))


def _detect_conda(root: Path, machine: Machine, pytest: str) -> Detected | None:
    """Give each checkout a conda environment of its own, if the project describes one that has pytest."""
    file = next((name for name in _CONDA_FILES if re.search(r"-\s*pytest\b", text_of(root / name))), None)
    program = next((name for name in _CONDA_COMMANDS if shutil.which(name, path=machine.path)), None)
    if not file or not program:
        return None
    install, run = _CONDA_COMMANDS[program]
    return one_check(f"{run} -p ./.conda python {pytest}", f"{install} -q -p ./.conda -f {file}")


def _detect_users_python(root: Path, pyproject: dict[str, Any], machine: Machine, pytest: str) -> Detected:
    """Test with the packages that the user's Python has.

    A run must not install into that Python. So if the project lists its dependencies, an environment is laid over it
    for those that are missing, such as one that an agent has added. That cannot be done over a virtual environment.
    """
    lists_dependencies = (
        table(pyproject, "project").get("dependencies") or (root / "requirements.txt").is_file()
    )
    python = shutil.which(machine.python, path=machine.path)
    is_virtual = python and (Path(python).parent.parent / "pyvenv.cfg").exists()
    if not lists_dependencies or is_virtual or not machine.has_pip():
        return one_check(f"{machine.python} {pytest}")
    install = " ".join(_pip_requirements(root, pyproject))
    create = f"{machine.python} -m venv --system-site-packages --without-pip .venv"
    return one_check(
        f".venv/bin/python {pytest}", f"{create} && .venv/bin/python -m pip install -q {install}"
    )


def _detect_uv(root: Path, pyproject: dict[str, Any], pytest_options: str) -> Detected:
    groups = table(pyproject, "dependency-groups")
    options = []
    if table(pyproject, "tool", "uv", "workspace"):
        options.append("--all-packages")
    # uv refuses to install extras together that are declared to conflict.
    if "conflicts" not in table(pyproject, "tool", "uv"):
        options.append("--all-extras")
    if "pytest" not in str(groups.get("dev")):
        options += [f"--group {shlex.quote(name)}" for name in groups if "pytest" in str(groups[name])][:1]
    runner = "uv run" if 'name = "pytest"' in text_of(root / "uv.lock") else "uv run --with pytest"
    install = Install(run=" ".join(["uv sync --locked", *options]), inputs=["uv.lock", "pyproject.toml"])
    return one_check(f"{runner} python {_PYTEST}{pytest_options}", install=install)


def _pytest_settings(root: Path) -> str:
    return "\n".join(
        text_of(root / name) for name in ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini")
    )


def _pyproject(root: Path) -> dict[str, Any]:
    return manifest(root / "pyproject.toml", bounded_toml.loads)


def _configures_pytest(root: Path) -> bool:
    has_section = re.search(r"^\[(?:tool[:.])?pytest\b", _pytest_settings(root), re.MULTILINE)
    return bool(has_section) or "pytest" in table(_pyproject(root), "tool") or (root / "pytest.ini").is_file()


def _configures_tox(root: Path) -> bool:
    """Whether tox has commands for its usual environment. Many a tox.ini holds only the settings of other tools."""
    settings = "\n".join(
        text_of(root / name) for name in ("tox.ini", "setup.cfg", "tox.toml", "pyproject.toml")
    )
    section = r"^\[(?:testenv|(?:tool\.tox\.)?env_run_base)\].*(?:\n(?!\[).*)*?\ncommands *="
    return bool(re.search(section, settings, re.MULTILINE))


def _test_paths(root: Path) -> list[str]:
    """pytest's `testpaths`, from TOML or INI."""
    setting = re.search(r"^testpaths *= *(\[[^\]]*|.*(?:\n[ \t]+.*)*)", _pytest_settings(root), re.MULTILINE)
    if not setting:
        return []
    paths = re.findall(r"[\w.*/-]+", re.sub(r"#.*", "", setting[1]))
    return [path.removeprefix("./").rstrip("/") for path in paths]


def _unittest_start(root: Path, test_files: list[Path]) -> str | None:
    """The option with which `unittest discover` finds every one of these files, if there is one."""
    if not test_files or len(test_files) > _MAX_UNITTEST_FILES:
        return None
    for text in map(text_of, test_files):
        if "unittest" not in text or _ONLY_FOR_PYTEST.search(text):
            return None
    for start in (root, test_files[0].parent):
        if all(_is_discovered(path, start) for path in test_files):
            return "" if start == root else f" -s {shlex.quote(str(start.relative_to(root)))}"
    return None


def _is_discovered(path: Path, start: Path) -> bool:
    """Whether `unittest discover`, started in `start`, finds this file."""
    packages = (folder for folder in path.parents if folder != start and folder.is_relative_to(start))
    is_in_packages = all((folder / "__init__.py").exists() for folder in packages)
    return path.name.startswith("test") and path.is_relative_to(start) and is_in_packages


def _pip_requirements(root: Path, pyproject: dict[str, Any]) -> list[str]:
    """Return the arguments of `pip install` for the project and what its tests need."""
    names = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt", "requirements/test.txt")
    wanted = [f"-r {name}" for name in names if (root / name).is_file()]
    if "project" in pyproject or (root / "setup.py").is_file():
        extras = table(pyproject, "project", "optional-dependencies")
        extra = next((name for name in _TEST_EXTRAS if name in extras), None)
        wanted.append(f"-e '.[{extra}]'" if extra else "-e .")
    groups = table(pyproject, "dependency-groups")
    group: list[object] = next(
        (groups[name] for name in _TEST_EXTRAS if isinstance(groups.get(name), list)), []
    )
    return wanted + [shlex.quote(item) for item in group if isinstance(item, str) and item != "pytest"]
