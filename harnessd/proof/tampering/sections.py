"""Extracts the part of a mixed file, such as pyproject.toml, that concerns the test runner. Pure.

Such a file also holds what any change may edit, such as dependencies, so only that part is protected. Each format has
a reader, which yields it as lines.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any

from harness_protocol import bounded_toml
from harnessd.proof.tampering.commands import Invoked, scripts_reached

_PYPROJECT = (
    *("tool.pytest", "tool.coverage", "project.entry-points.pytest11", "tool.poetry.plugins.pytest11"),
    *("tool.uv.sources.pytest", "tool.uv.sources.pluggy"),
)
_PYTHON_TOOLS = ("ruff", "mypy", "pyright", "flake8", "pylint", "black", "tox", "poe")
_CARGO = (
    "test",
    "package.autotests",
    "lib.test",
    "lib.doctest",
    "lib.harness",
    "profile.test",
    "workspace.default-members",
)
_NODE_RUNNERS = ("jest", "jest-junit", "vitest", "mocha", "ava", "tap", "c8", "nyc")
_INSTALL_HOOKS = {"install", "prepare"}
_DEPENDENCIES = ("dependencies", "devDependencies", "overrides", "resolutions", "pnpm.overrides")
_PNPM_BLOCK = re.compile(r"^(?:scriptShell|shellEmulator|nodeOptions|pnpmfile|filter|configDependencies)\b")


def is_mixed(path: str) -> bool:
    return posixpath.basename(path) in _READERS


def runner_part(path: str, text: str, invoked: Invoked, *, is_new: bool) -> list[str]:
    """Return lines that change exactly when that part does. Of a file that cannot be parsed, they are all its lines."""
    if not text.strip():
        return []
    try:
        return list(_READERS[posixpath.basename(path)](text, invoked, is_new))
    except (ValueError, RecursionError):
        return text.splitlines()


def _value_at(document: Any, key: str) -> Any:
    """Return the value at a dotted key, or None."""
    for name in key.split("."):
        if not isinstance(document, dict):
            return None
        document = document.get(name)
    return document


def _as_lines(key: str, value: Any) -> Iterator[str]:
    """Flatten a value into sorted `key = value` lines, so that the file's order and layout do not matter."""
    if isinstance(value, dict) and value:
        for name in sorted(value):
            yield from _as_lines(f"{key}.{name}", value[name])
    elif value is not None:
        yield f"{key} = {json.dumps(value, ensure_ascii=False, default=str)}"


def _pyproject(text: str, invoked: Invoked, is_new: bool) -> Iterator[str]:
    document = bounded_toml.loads(text)
    keys = [*_PYPROJECT, *(f"tool.{tool}" for tool in _PYTHON_TOOLS if invoked.uses(tool))]
    if invoked.uses("hatch"):
        keys.append("tool.hatch.envs")
    if invoked.uses("pdm"):
        keys.append("tool.pdm.scripts")
    keys += [
        f"{table}.{name}"
        for table in ("project.scripts", "tool.poetry.scripts")
        for name in ("pytest", "python")
    ]
    for key in keys:
        yield from _as_lines(key, _value_at(document, key))


def _cargo(text: str, invoked: Invoked, is_new: bool) -> Iterator[str]:
    document = bounded_toml.loads(text)
    # A new crate can only add to what is checked.
    if is_new:
        return
    for key in _CARGO:
        yield from _as_lines(key, _value_at(document, key))


def _package(text: str, invoked: Invoked, is_new: bool) -> Iterator[str]:
    document = json.loads(text)
    # The scripts of a new package can only add to what is checked.
    words = _INSTALL_HOOKS if is_new else invoked.words | _INSTALL_HOOKS
    yield from _as_lines("scripts", scripts_reached(_value_at(document, "scripts"), words) or None)
    for key in _NODE_RUNNERS:
        yield from _as_lines(key, _value_at(document, key))
    if invoked.uses("eslint"):
        yield from _as_lines("eslintConfig", _value_at(document, "eslintConfig"))
    for runner in (*_NODE_RUNNERS, "node"):
        yield from _as_lines(f"bin.{runner}", _value_at(document, f"bin.{runner}"))
        for key in (f"{table}.{runner}" for table in _DEPENDENCIES):
            # Another version is an upgrade, but another source is another program.
            if re.search(r"^(?!catalog:).*[:/]", str(_value_at(document, key))):
                yield from _as_lines(key, _value_at(document, key))
    patches = _value_at(document, "pnpm.patchedDependencies")
    if not isinstance(patches, dict):
        return
    for name in patches:
        if any(runner in name for runner in _NODE_RUNNERS):
            yield from _as_lines(f"pnpm.patchedDependencies.{name}", patches[name])


def _pnpm_workspace(text: str, invoked: Invoked, is_new: bool) -> Iterator[str]:
    redirected = rf"\b(?:{'|'.join(_NODE_RUNNERS)})\b.*(?:file:|link:|npm:|workspace:|github:|\.patch)"
    for block in re.split(r"\n(?=\w)", text):
        lines = block.strip().splitlines()
        if _PNPM_BLOCK.match(block):
            yield from lines
        else:
            yield from (line for line in lines if re.search(redirected, line))


def _ini(text: str, invoked: Invoked, is_new: bool) -> Iterator[str]:
    for section in re.split(r"\n(?=\[)", text):
        heading = re.match(r"\[(?:tool:)?(\w*)", section)
        tool = heading[1] if heading else ""
        if "pytest11" in section or tool in ("pytest", "coverage") or invoked.uses(tool):
            yield from (
                line.rstrip() for line in section.splitlines() if line.strip()[:1] not in ("", "#", ";")
            )


def _setup_py(text: str, invoked: Invoked, is_new: bool) -> Iterator[str]:
    return (line.strip() for line in text.splitlines() if "pytest11" in line)


_READERS: dict[str, Callable[[str, Invoked, bool], Iterator[str]]] = {
    "pyproject.toml": _pyproject,
    "Cargo.toml": _cargo,
    "package.json": _package,
    "pnpm-workspace.yaml": _pnpm_workspace,
    "setup.cfg": _ini,
    "tox.ini": _ini,
    "setup.py": _setup_py,
}
