"""The formatters that a project's files show it to use."""

import json
import re
from pathlib import Path

from harness_protocol import bounded_toml
from harnessd.config.detection.findings import manifest, table, text_of

_NODE_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun"}


def detect_formatters(root: Path) -> list[str]:
    """List the commands that format this project, in each form that an agent might type."""
    makefile = text_of(root / "Makefile")
    found = [
        f"make {name}" for name in ("format", "fmt") if re.search(rf"^{name} *:", makefile, re.MULTILINE)
    ]
    if (root / "go.mod").is_file():
        found += ["gofmt -w .", "gofmt -l .", "go fmt ./..."]
    if (root / "Cargo.toml").is_file():
        found += ["cargo fmt", "cargo fmt --all"]
    return [*_python(root), *_node(root), *found]


def _python(root: Path) -> list[str]:
    tools = table(manifest(root / "pyproject.toml", bounded_toml.loads), "tool")
    commands = []
    if "ruff" in tools or any((root / name).is_file() for name in ("ruff.toml", ".ruff.toml")):
        commands += ["ruff format .", "ruff check --fix .", "ruff check ."]
    commands += [f"{name} ." for name in ("black", "isort") if name in tools]
    prefixes = ["", ".venv/bin/"]
    if (root / "uv.lock").is_file():
        prefixes.append("uv run ")
    if (root / "poetry.lock").is_file():
        prefixes.append("poetry run ")
    return [prefix + command for command in commands for prefix in prefixes]


def _node(root: Path) -> list[str]:
    package = manifest(root / "package.json", json.loads)
    manager = next((name for lock, name in _NODE_MANAGERS.items() if (root / lock).is_file()), "npm")
    commands = [f"{manager} run {name}" for name in ("format", "fmt") if name in table(package, "scripts")]
    if "prettier" in table(package, "devDependencies"):
        commands += ["npx prettier --write .", "npx prettier --check ."]
    return commands
