"""Go modules. `go test ./...` stops at the edge of a module, even in a workspace, so each gets a check."""

import os
import re
from pathlib import Path

from harnessd.config.detection import linters
from harnessd.config.detection.findings import Detected, one_check, text_of
from harnessd.config.detection.layout import Layout
from harnessd.config.project import Install


def detect(layout: Layout) -> dict[str, Detected]:
    """Return each module's check, by folder."""
    workspaces = {
        layout.root / folder: _used_modules(layout.root / folder) for folder in layout.projects("go.work")
    }
    modules = {layout.root / folder for folder in layout.projects("go.mod")}.union(*workspaces.values())
    all_modules = {(layout.root / path).parent for path in layout.files("go.mod")}
    tested = {
        next((folder for folder in (layout.root / path).parents if folder in all_modules), None)
        for path in layout.files("*_test.go")
    }
    found = {}
    for module in sorted(modules & all_modules):
        folder = str(module.relative_to(layout.root))
        if folder != "." and not layout.files("*.go", under=folder):
            continue
        workspace = next((each for each in (module, *module.parents) if each in workspaces), None)
        variables = "GOWORK=off " if workspace and module not in workspaces[workspace] else ""
        found[folder] = one_check(f"{variables}go test ./...", allow_no_tests=module not in tested)
        if _needs_downloads(module, workspace):
            found[folder].install = Install(run=f"{variables}go mod download", inputs=["go.mod", "go.sum"])
        linters.add(found[folder], linters.GO, module, layout.root)
    return found


def is_member(workspace: Path, folder: Path) -> bool:
    """Whether the go.work in `workspace` uses the module in `folder`."""
    return folder in _used_modules(workspace)


def _needs_downloads(module: Path, workspace: Path | None) -> bool:
    """Whether a module has dependencies that are not vendored. A sandbox learns their hosts from the install."""
    is_vendored = any((folder / "vendor/modules.txt").is_file() for folder in (module, workspace or module))
    return bool(text_of(module / "go.sum").strip()) and not is_vendored


def _used_modules(workspace: Path) -> set[Path]:
    """The folders in the `use` lines and blocks of a go.work."""
    text = re.sub(r"//.*", "", text_of(workspace / "go.work"))
    uses = re.findall(r"^[ \t]*use\b[ \t]*(\([^)]*|.*)", text, re.MULTILINE)
    entries = (line.strip('()"` \t\r') for use in uses for line in use.splitlines())
    return {Path(os.path.normpath(workspace / entry)) for entry in entries if entry}
