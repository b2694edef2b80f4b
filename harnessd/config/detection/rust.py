"""Cargo packages and workspaces."""

import re
from pathlib import Path

from harness_protocol import bounded_toml
from harnessd.config.detection import linters
from harnessd.config.detection.findings import Detected, manifest, one_check, table, text_of, texts
from harnessd.config.detection.layout import Layout
from harnessd.config.project import Install

_TEST = re.compile(r"#\[(?:\w+::)*\w*test\b|^[ \t]*//[/!] ?```", re.MULTILINE)
_DEPENDENCIES = ("dependencies", "dev-dependencies", "build-dependencies")


def detect(layout: Layout) -> dict[str, Detected]:
    """Return each project's check, by folder. A workspace's check covers its members."""
    root = layout.root
    found = {}
    folders = [root / folder for folder in layout.projects("Cargo.toml")]
    workspaces = [folder for folder in folders if _is_workspace(folder)]
    for folder in folders:
        outer = [workspace for workspace in workspaces if workspace in folder.parents]
        if outer and is_member(outer[-1], folder):
            continue
        name = str(folder.relative_to(root))
        has_tests = any(_TEST.search(text_of(root / path)) for path in layout.files("*.rs", under=name))
        # A package that its workspace excludes is often one that builds only for another platform.
        if outer and not has_tests:
            continue
        # Without the option, a workspace tests only its root package or its `default-members`.
        command = "cargo test --workspace" if folder in workspaces else "cargo test"
        found[name] = one_check(command, allow_no_tests=not has_tests)
        if _needs_downloads(layout, name):
            found[name].install = Install(run="cargo fetch", inputs=["Cargo.lock", "Cargo.toml"])
        found[name].caches = ["target"]
        linters.add(found[name], linters.RUST, folder, root)
    return found


def is_member(workspace: Path, folder: Path) -> bool:
    """Whether the package in `folder`, which lies under `workspace`, is a member of it.

    Cargo refuses such a package unless it is a member, is excluded, or is a workspace itself.
    """
    if not _is_workspace(workspace) or not (folder / "Cargo.toml").is_file() or _is_workspace(folder):
        return False
    settings = table(manifest(workspace / "Cargo.toml", bounded_toml.loads), "workspace")
    if any(folder == workspace / member for member in texts(settings.get("members"))):
        return True
    return not any(folder.is_relative_to(workspace / path) for path in texts(settings.get("exclude")))


def _needs_downloads(layout: Layout, folder: str) -> bool:
    """Whether any package under a folder has a dependency from elsewhere. The install teaches a sandbox its hosts."""
    for path in layout.files("Cargo.toml", under=folder):
        package = manifest(layout.root / path, bounded_toml.loads)
        owners = [package, table(package, "workspace"), *table(package, "target").values()]
        sources = (
            source for owner in owners for key in _DEPENDENCIES for source in table(owner, key).values()
        )
        if any(table(source).keys().isdisjoint(["path", "workspace"]) for source in sources):
            return True
    return False


def _is_workspace(folder: Path) -> bool:
    return "workspace" in manifest(folder / "Cargo.toml", bounded_toml.loads)
