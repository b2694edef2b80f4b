"""The linters, formatters and type checkers that a project configures, as checks.

One counts if it has settings there, or if the project's own automation calls it. Each check fails only for problems
that the base lacks, so a tool that fails already, or is not installed, stops no run.
"""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness_protocol import bounded_toml
from harnessd.config.detection.findings import Detected, manifest, table, text_of
from harnessd.config.project import Check


class Linter(NamedTuple):
    """A tool, and the signs that a project uses it."""

    name: str
    command: str
    files: tuple[str, ...] = ()  # globs for its own files of settings
    section: str = ""  # a pattern for its part of a shared file
    call: str = ""  # a pattern for a call of it in automation


_PYTHON = (
    Linter("ruff", "ruff check .", ("ruff.toml", ".ruff.toml"), r"\[tool\.ruff\b", r"ruff check|id: ruff\s"),
    Linter("ruff-format", "ruff format --check .", (), r"\[(?:tool\.ruff\.)?format\]", r"ruff[ -]format"),
    Linter("flake8", "flake8 --extend-exclude=.venv,.conda", (".flake8",), r"\[flake8\]", r"\bflake8\b"),
    Linter("pylint", "pylint $(git ls-files '*.py')", ("pylintrc*", ".pylintrc*"), r"\[(?:tool\.)?pylint\b"),
    Linter("black", "black --check .", (), r"\[tool\.black\]", r"black --check|id: black\b"),
    Linter("isort", "isort --check-only .", (".isort.cfg",), r"\[(?:tool[.:])?isort\]"),
    Linter("mypy", "mypy .", ("mypy.ini", ".mypy.ini"), r"\[(?:tool\.)?mypy\]"),
    Linter("pyright", "pyright", ("pyrightconfig.json",), r"\[tool\.pyright\]"),
)
NODE = (
    Linter("eslint", "eslint .", ("eslint.config.*", ".eslintrc*"), r'\s*"eslintConfig":'),
    Linter("biome", "biome check .", ("biome.json", "biome.jsonc")),
    Linter("oxlint", "oxlint", (".oxlintrc.json",)),
    Linter("prettier", "prettier --check .", (".prettierrc*", "prettier.config.*"), r'\s*"prettier": *\{'),
    Linter("tsc", "tsc --noEmit", ("tsconfig.json",)),
)
GO = (
    Linter("vet", "go vet ./...", call=r"(?i)\bgo[)}]? vet\b"),
    Linter("gofmt", "! gofmt -l . | grep -v ^vendor/", call=r"\bgofmt\b"),
    Linter("golangci-lint", "golangci-lint run", (".golangci.*",), call=r"golangci-lint"),
    Linter("staticcheck", "staticcheck ./...", ("staticcheck.conf",), call=r"\bstaticcheck\b"),
)
RUST = (
    Linter(
        "clippy",
        "cargo clippy --workspace --all-targets -- -D warnings",
        ("clippy.toml", ".clippy.toml"),
        r"\[(?:workspace\.)?lints\.clippy\]",
        r"cargo clippy",
    ),
    Linter("rustfmt", "cargo fmt --all --check", ("rustfmt.toml", ".rustfmt.toml"), call=r"cargo fmt"),
)
RUBY = (
    Linter("rubocop", "bundle exec rubocop", (".rubocop.yml",)),
    Linter("standard", "bundle exec standardrb", (".standard.yml",)),
)
_SHARED_FILES = (
    "pyproject.toml",
    "setup.cfg",
    "tox.ini",
    "ruff.toml",
    ".ruff.toml",
    "package.json",
    "Cargo.toml",
)
_AUTOMATION = (
    *("Makefile", "[Jj]ustfile", ".pre-commit-config.yaml", "lefthook.yml", ".gitlab-ci.yml"),
    ".github/workflows/*.y*ml",
)


def configured(linters: tuple[Linter, ...], folder: Path, root: Path) -> Iterator[Linter]:
    """Yield the linters of the project in `folder`. Automation may lie at the `root`. Does blocking I/O."""
    shared = "\n".join(text_of(folder / name) for name in _SHARED_FILES)
    automation = "\n".join(
        text_of(path) for place in {folder, root} for pattern in _AUTOMATION for path in place.glob(pattern)
    )
    for linter in linters:
        has_file = any(any(folder.glob(pattern)) for pattern in linter.files)
        has_section = linter.section and re.search(f"^{linter.section}", shared, re.MULTILINE)
        if has_file or has_section or (linter.call and re.search(linter.call, automation)):
            yield linter


def as_check(command: str) -> Check:
    return Check(run=command, only_new_problems=True)


def add(project: Detected, linters: tuple[Linter, ...], folder: Path, root: Path) -> None:
    """Give a project a check for each of these linters that it uses."""
    for linter in configured(linters, folder, root):
        project.checks[linter.name] = as_check(linter.command)


def add_for_python(project: Detected, folder: Path, root: Path) -> None:
    """Give a Python project its linters, from its own environment if it has one, and otherwise from the PATH."""
    install = str(project.install.run) if project.install else ""
    locked = text_of(folder / "uv.lock") + text_of(folder / "poetry.lock")
    groups = table(manifest(folder / "pyproject.toml", bounded_toml.loads), "dependency-groups")
    to_install = []
    for linter in configured(_PYTHON, folder, root):
        command = linter.command
        program = command.split()[0]
        if program == "mypy" and _mypy_has_targets(folder):
            command = program
        is_locked = f'name = "{program}"' in locked
        if is_locked and install.startswith("uv "):
            holders = [name for name in groups if re.search(rf"'{program}\b", str(groups[name]))]
            option = "" if "dev" in holders or not holders else f"--group {shlex.quote(holders[0])} "
            command = f"uv run {option}{command}"
        elif is_locked and "poetry install" in install:
            command = f".venv/bin/{command}"
        elif ".venv/bin/pip install" in install:
            command = f".venv/bin/{command}"
            to_install.append(program)
        project.checks[linter.name] = as_check(command)
    if project.install and to_install:
        programs = " ".join(dict.fromkeys(to_install))
        project.install.run = install.replace(
            ".venv/bin/pip install -q", f".venv/bin/pip install -q {programs}", 1
        )


def _mypy_has_targets(folder: Path) -> bool:
    """Whether mypy's settings say what to check, which an argument would override."""
    settings = "\n".join(
        text_of(folder / name) for name in ("pyproject.toml", "setup.cfg", "mypy.ini", ".mypy.ini")
    )
    section = re.search(r"^\[(?:tool\.)?mypy\](.*(?:\n(?!\[).*)*)", settings, re.MULTILINE)
    return bool(section and re.search(r"^(?:files|packages|modules) *=", section[1], re.MULTILINE))
