"""The formatters that a project's files show it to use."""

import json
import re
from pathlib import Path

from harness_protocol import bounded_toml
from harnessd.config.detection.findings import manifest, table, text_of

_NODE_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun"}


def detect_formatters(root: Path) -> list[str]:
    makefile = text_of(root / "Makefile")
    found = [
        f"make {name}" for name in ("format", "fmt") if re.search(rf"^{name} *:", makefile, re.MULTILINE)
    ]
    found += ["gofmt -w .", "gofmt -l .", "go fmt ./..."] * (root / "go.mod").is_file()
    found += ["cargo fmt", "cargo fmt --all"] * (root / "Cargo.toml").is_file()
    return [*_python(root), *_node(root), *found]


def _python(root: Path) -> list[str]:
    tools = table(manifest(root / "pyproject.toml", bounded_toml.loads), "tool")
    has_ruff = "ruff" in tools or any((root / name).is_file() for name in ("ruff.toml", ".ruff.toml"))
    commands = ["ruff format .", "ruff check --fix .", "ruff check ."] * has_ruff
    commands += [f"{name} ." for name in ("black", "isort") if name in tools]
    runners = ["uv run "] * (root / "uv.lock").is_file() + ["poetry run "] * (root / "poetry.lock").is_file()
    return [prefix + command for command in commands for prefix in ("", ".venv/bin/", *runners)]


def _node(root: Path) -> list[str]:
    package = manifest(root / "package.json", json.loads)
    manager = next((name for lock, name in _NODE_MANAGERS.items() if (root / lock).is_file()), "npm")
    scripts = [f"{manager} run {name}" for name in ("format", "fmt") if name in table(package, "scripts")]
    has_prettier = "prettier" in table(package, "devDependencies")
    return scripts + ["npx prettier --write .", "npx prettier --check ."] * has_prettier
