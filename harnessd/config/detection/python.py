"""Python projects: uv, Poetry, a plain venv, or whatever Python is on the PATH."""

import shlex
import tomllib
from itertools import islice
from pathlib import Path
from typing import Any

from harnessd.config.detection.findings import Detected, Machine, manifest, one_check, table, text_of
from harnessd.config.project import JUNIT_MARK

_PYTEST = f"-m pytest -q --junitxml={JUNIT_MARK}"
_TEST_FILES = ("test_*.py", "*_test.py", "tests.py")
_TEST_EXTRAS = ("test", "tests", "testing", "dev")
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
# Otherwise Poetry installs into whichever environment is active, which is the user's.
_POETRY = "env -u CONDA_PREFIX POETRY_VIRTUALENVS_CREATE=true POETRY_VIRTUALENVS_IN_PROJECT=true poetry"
_MAX_TEST_FILES = 500


def detect(root: Path, machine: Machine, *, has_other_tests: bool) -> Detected:
    pyproject = manifest(root / "pyproject.toml", tomllib.loads)
    is_stray = has_other_tests and not any((root / name).is_file() for name in _MANIFESTS)
    test_files = _test_files(
        root,
        ("", "tests/**/", "test/**/")
        + (() if is_stray else ("[!.]*/", "[!.]*/tests/**/", "[!.]*/*/tests/**/")),
    )
    if not test_files and "pytest" not in table(pyproject, "tool") and not (root / "pytest.ini").is_file():
        return Detected()
    if (root / "uv.lock").is_file():
        return _uv(root, pyproject)
    if (root / "poetry.lock").is_file() or table(pyproject, "tool", "poetry", "dependencies"):
        groups = table(pyproject, "tool", "poetry", "group")
        wanted = [name for name in _TEST_EXTRAS if table(groups, name).get("optional")]
        setup = f"{_POETRY} install --all-extras" + "".join(f" --with {name}" for name in wanted)
        return one_check(f".venv/bin/python {_PYTEST}", setup)

    if not any(root.glob("*/pyvenv.cfg")):
        source = (
            "PYTHONPATH=src:$PYTHONPATH "
            if any(root.glob("src/*/*.py")) or any(root.glob("src/*.py"))
            else ""
        )
        if machine.has_pytest():
            # Not through PYTHONPATH, which would drop what keeps an editable install from the user's checkout.
            options = " -o pythonpath=src" if source and "pythonpath" not in _pytest_settings(root) else ""
            return one_check(f"{machine.python} {_PYTEST}{options}")
        if (start := _unittest_start(root, test_files)) is not None:
            return one_check(f"{source}{machine.python} -m unittest discover{start}")
    # The user's own environment holds the user's code, so each checkout gets one of its own.
    install = " ".join(["pytest", *_pip_requirements(root, pyproject)])
    return one_check(
        f".venv/bin/python {_PYTEST}", f"{machine.python} -m venv .venv && .venv/bin/pip install -q {install}"
    )


def _uv(root: Path, pyproject: dict[str, Any]) -> Detected:
    groups = table(pyproject, "dependency-groups")
    options = ["--all-packages"] if table(pyproject, "tool", "uv", "workspace") else []
    # uv refuses to install extras together that are declared to conflict.
    options += [] if "conflicts" in table(pyproject, "tool", "uv") else ["--all-extras"]
    if "pytest" not in str(groups.get("dev")):
        options += [f"--group {shlex.quote(name)}" for name in groups if "pytest" in str(groups[name])][:1]
    runner = "uv run" if 'name = "pytest"' in text_of(root / "uv.lock") else "uv run --with pytest"
    return one_check(f"{runner} python {_PYTEST}", " ".join(["uv sync --locked", *options]))


def _pytest_settings(root: Path) -> str:
    return "".join(text_of(root / name) for name in ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini"))


def _test_files(root: Path, places: tuple[str, ...]) -> list[Path]:
    found = (path for place in places for name in _TEST_FILES for path in root.glob(place + name))
    own = (path for path in found if "node_modules" not in path.relative_to(root).parts)
    return list(islice(own, _MAX_TEST_FILES))


def _unittest_start(root: Path, test_files: list[Path]) -> str | None:
    """The option with which `unittest discover` finds every one of these files, if there is one."""
    sources = map(text_of, test_files)
    if not test_files or not all(
        "unittest" in text and "pytest" not in text and "\ndef test" not in text for text in sources
    ):
        return None
    for start in (root, test_files[0].parent):
        if all(_is_discovered(path, start) for path in test_files):
            return "" if start == root else f" -s {shlex.quote(str(start.relative_to(root)))}"
    return None


def _is_discovered(path: Path, start: Path) -> bool:
    packages = (folder for folder in path.parents if folder != start and folder.is_relative_to(start))
    is_in_packages = all((folder / "__init__.py").exists() for folder in packages)
    return path.name.startswith("test") and path.is_relative_to(start) and is_in_packages


def _pip_requirements(root: Path, pyproject: dict[str, Any]) -> list[str]:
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
