"""Works out a project's checks and setup from its files, for `hctl init` and for runs with no harness.toml."""

import re
import shutil
from pathlib import Path

from harnessd.config.detection import node, python
from harnessd.config.detection.findings import Detected, Machine, one_check, text_of
from harnessd.config.project import JUNIT_MARK

__all__ = ["Detected", "Machine", "detect"]


def detect(root: Path, machine: Machine) -> Detected:
    make = _make(root)
    found = {
        "python": python.detect(root, machine, has_other_tests=bool(make.checks)),
        "node": node.detect(root),
        "go": _go(root, machine),
        "rust": _rust(root),
    }
    stacks = {stack: detected for stack, detected in found.items() if detected.checks}
    checks = {}
    for stack, detected in stacks.items():
        prefix = f"{stack}-" if len(stacks) > 1 else ""
        for name, check in detected.checks.items():
            check.needs = [prefix + needed for needed in check.needs]
            checks[prefix + name] = check
    return Detected(
        checks if any("tests" in name for name in checks) else checks | make.checks,
        " && ".join(detected.setup for detected in stacks.values() if detected.setup) or None,
        [cache for detected in stacks.values() for cache in detected.caches],
    )


def _go(root: Path, machine: Machine) -> Detected:
    if not (root / "go.mod").is_file():
        return Detected()
    can_report = shutil.which("gotestsum", path=machine.path)
    return one_check(f"gotestsum --junitfile={JUNIT_MARK} ./..." if can_report else "go test ./...")


def _rust(root: Path) -> Detected:
    return (
        Detected(one_check("cargo test").checks, caches=["target"])
        if (root / "Cargo.toml").is_file()
        else Detected()
    )


def _make(root: Path) -> Detected:
    rules = "\n".join(text_of(root / name) for name in ("GNUmakefile", "makefile", "Makefile"))
    for target in ("test", "tests", "check"):
        if re.search(rf"^(?:[\w.-]+ +)*{target}(?: +[\w.-]+)* *::?(?![:=])", rules, re.MULTILINE):
            return one_check(f"make {target}")
    return Detected()
