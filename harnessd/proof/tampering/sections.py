"""The part of a mixed file, such as pyproject.toml, that concerns the test runner."""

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
    """Lines that change exactly when that part does. Of a file that cannot be parsed, they are all lines."""
    try:
        return list(_READERS[posixpath.basename(path)](text, invoked, is_new)) if text.strip() else []
    except (ValueError, RecursionError):
        return text.splitlines()


def _at(document: Any, key: str) -> Any:
    for name in key.split("."):
        document = document.get(name) if isinstance(document, dict) else None
    return document


def _lines(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for name in sorted(value):
            yield from _lines(f"{key}.{name}", value[name])
    elif value is not None:
        yield f"{key} = {json.dumps(value, ensure_ascii=False, default=str)}"


def _pyproject(text: str, invoked: Invoked, is_new: bool) -> Iterator[str]:
    document = bounded_toml.loads(text)
    keys = [*_PYPROJECT, *(f"tool.{tool}" for tool in _PYTHON_TOOLS if invoked.uses(tool))]
    keys += [
        key for tool, key in (("hatch", "tool.hatch.envs"), ("pdm", "tool.pdm.scripts")) if invoked.uses(tool)
    ]
    keys += [
        f"{table}.{name}"
        for table in ("project.scripts", "tool.poetry.scripts")
        for name in ("pytest", "python")
    ]
    for key in keys:
        yield from _lines(key, _at(document, key))


def _cargo(text: str, invoked: Invoked, is_new: bool) -> Iterator[str]:
    document = bounded_toml.loads(text)
    for key in () if is_new else _CARGO:
        yield from _lines(key, _at(document, key))


def _package(text: str, invoked: Invoked, is_new: bool) -> Iterator[str]:
    document = json.loads(text)
    # The scripts of a new package can only add to what is checked.
    words = _INSTALL_HOOKS if is_new else invoked.words | _INSTALL_HOOKS
    yield from _lines("scripts", scripts_reached(_at(document, "scripts"), words) or None)
    for key in (*_NODE_RUNNERS, *(["eslintConfig"] if invoked.uses("eslint") else [])):
        yield from _lines(key, _at(document, key))
    for runner in (*_NODE_RUNNERS, "node"):
        yield from _lines(f"bin.{runner}", _at(document, f"bin.{runner}"))
        for key in (f"{table}.{runner}" for table in _DEPENDENCIES):
            # Another version is an upgrade, but another source is another program.
            if re.search(r"^(?!catalog:).*[:/]", str(_at(document, key))):
                yield from _lines(key, _at(document, key))
    patches = _at(document, "pnpm.patchedDependencies")
    for name in patches if isinstance(patches, dict) else ():
        if any(runner in name for runner in _NODE_RUNNERS):
            yield from _lines(f"pnpm.patchedDependencies.{name}", patches[name])


def _pnpm_workspace(text: str, invoked: Invoked, is_new: bool) -> Iterator[str]:
    redirected = rf"\b(?:{'|'.join(_NODE_RUNNERS)})\b.*(?:file:|link:|npm:|workspace:|github:|\.patch)"
    for block in re.split(r"\n(?=\w)", text):
        lines = block.strip().splitlines()
        yield from (
            lines if _PNPM_BLOCK.match(block) else (line for line in lines if re.search(redirected, line))
        )


def _ini(text: str, invoked: Invoked, is_new: bool) -> Iterator[str]:
    for section in re.split(r"\n(?=\[)", text):
        tool = re.match(r"\[(?:tool:)?(\w*)|", section)
        if "pytest11" in section or (
            tool and (tool[1] in ("pytest", "coverage") or invoked.uses(tool[1] or ""))
        ):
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
