"""Works out a project's checks and setup from its files, for `hctl init` and for runs with no harness.toml."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from harnessd.config.project import JUNIT_MARK, Check

_PYTEST = f"-m pytest -q --junitxml={JUNIT_MARK}"
_TEST_FILES = ("test_*.py", "*_test.py", "tests.py")
_TEST_EXTRAS = ("test", "tests", "testing", "dev")
_NPM_PLACEHOLDER = "no test specified"
_NODE_INSTALLS = {
    "pnpm-lock.yaml": ("pnpm", "pnpm install --frozen-lockfile"),
    "yarn.lock": ("yarn", "yarn install --frozen-lockfile"),
    "bun.lock": ("bun", "bun install --frozen-lockfile"),
    "package-lock.json": ("npm", "npm ci"),
}


@dataclass
class Detected:
    checks: dict[str, Check] = field(default_factory=dict)
    setup: str | None = None


@dataclass(frozen=True)
class Python:
    """The interpreter that a run's children would find on their PATH."""

    command: str
    has_pytest: bool


def detect(root: Path, find_python: Callable[[], Python]) -> Detected:
    found = {
        "python": _python(root, find_python),
        "node": _node(root),
        "go": _by_manifest(root, "go.mod", "go test ./..."),
        "rust": _by_manifest(root, "Cargo.toml", "cargo test"),
    }
    stacks = {stack: detected for stack, detected in found.items() if detected.checks}
    if not stacks:
        return _make(root)
    checks = {
        name if len(stacks) == 1 else f"{stack}-{name}": check
        for stack, detected in stacks.items()
        for name, check in detected.checks.items()
    }
    return Detected(checks, " && ".join(d.setup for d in stacks.values() if d.setup) or None)


def _tests(command: str, setup: str | None = None) -> Detected:
    return Detected({"tests": Check(run=command)}, setup)


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""


def _manifest(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    """A manifest that its own tool would reject tells nothing; that tool will say why."""
    try:
        parsed = parse(_text(path))
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _by_manifest(root: Path, manifest: str, command: str) -> Detected:
    return _tests(command) if (root / manifest).is_file() else Detected()


def _make(root: Path) -> Detected:
    rules = "\n".join(_text(root / name) for name in ("GNUmakefile", "makefile", "Makefile"))
    for target in ("test", "tests", "check"):
        if re.search(rf"^(?:[\w.-]+ +)*{target}(?: +[\w.-]+)* *::?(?![:=])", rules, re.MULTILINE):
            return _tests(f"make {target}")
    return Detected()


def _node(root: Path) -> Detected:
    package = _manifest(root / "package.json", json.loads)
    scripts = package.get("scripts") or {}
    has_dependencies = any(package.get(key) for key in ("dependencies", "devDependencies", "workspaces"))
    manager, install = next(
        (tools for lock, tools in _NODE_INSTALLS.items() if (root / lock).is_file()),
        ("npm", "npm install --no-package-lock" if has_dependencies else None),
    )
    checks = {name: Check(run=f"{manager} run {name}") for name in ("lint", "typecheck") if name in scripts}
    if _NPM_PLACEHOLDER not in scripts.get("test", _NPM_PLACEHOLDER):
        checks["tests"] = Check(run="bun run test" if manager == "bun" else f"{manager} test")
    return Detected(checks, install)


def _python(root: Path, find_python: Callable[[], Python]) -> Detected:
    pyproject = _manifest(root / "pyproject.toml", tomllib.loads)
    test_files = _python_test_files(root)
    if not test_files and "pytest" not in pyproject.get("tool", {}) and not (root / "pytest.ini").is_file():
        return Detected()
    if "pytest" in _text(root / "uv.lock"):
        return _tests(f"uv run python {_PYTEST}", "uv sync --locked --all-extras")
    if (root / "uv.lock").is_file():
        return _tests(f"uv run --with pytest python {_PYTEST}", "uv sync --locked --all-extras")
    if (root / "poetry.lock").is_file():
        return _tests(f"poetry run python {_PYTEST}", "poetry install --all-extras")

    python = find_python()
    if not any(root.glob("*/pyvenv.cfg")):
        source = "PYTHONPATH=src " if any(root.glob("src/*/*.py")) or any(root.glob("src/*.py")) else ""
        if python.has_pytest:
            return _tests(f"{source}{python.command} {_PYTEST}")
        if test_files and all(_is_plain_unittest(_text(path)) for path in test_files):
            folder = test_files[0].relative_to(root).parts[:-1]
            start = f" -s {folder[0]}" if folder and not (root / folder[0] / "__init__.py").exists() else ""
            return _tests(f"{source}{python.command} -m unittest discover{start}")
    # The user's own environment holds the user's code, so each checkout gets one of its own.
    install = " ".join(["pytest", *_pip_requirements(root, pyproject)])
    return _tests(
        f".venv/bin/python {_PYTEST}", f"{python.command} -m venv .venv && .venv/bin/pip install -q {install}"
    )


def _python_test_files(root: Path) -> list[Path]:
    places = ("", "tests/**/", "test/**/", "[!.]*/", "[!.]*/tests/", "src/*/tests/")
    found = (path for place in places for name in _TEST_FILES for path in root.glob(place + name))
    return list(islice(found, 20))


def _is_plain_unittest(source: str) -> bool:
    return "unittest" in source and "pytest" not in source and "\ndef test" not in source


def _pip_requirements(root: Path, pyproject: dict[str, Any]) -> list[str]:
    names = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt", "requirements/test.txt")
    wanted = [f"-r {name}" for name in names if (root / name).is_file()]
    if "project" in pyproject or (root / "setup.py").is_file():
        extras = pyproject.get("project", {}).get("optional-dependencies", {})
        extra = next((name for name in _TEST_EXTRAS if name in extras), None)
        wanted.append(f"-e '.[{extra}]'" if extra else "-e .")
    groups = pyproject.get("dependency-groups", {})
    group: list[object] = next((groups[name] for name in _TEST_EXTRAS if name in groups), [])
    return wanted + [shlex.quote(item) for item in group if isinstance(item, str) and item != "pytest"]
