"""Node projects and workspaces: npm, pnpm, yarn or bun."""

import json
import re
from pathlib import Path
from typing import Any

from harnessd.config.detection.findings import Detected, manifest, table, text_of
from harnessd.config.project import JUNIT_MARK, Check

_NPM_PLACEHOLDER = "no test specified"
_INSTALLS = {
    "pnpm-lock.yaml": ("pnpm", "pnpm install --frozen-lockfile"),
    "pnpm-workspace.yaml": ("pnpm", "pnpm install --no-lockfile"),
    "yarn.lock": ("yarn", "yarn install --frozen-lockfile"),
    "bun.lock": ("bun", "bun install --frozen-lockfile"),
    "package-lock.json": ("npm", "npm ci"),
}
# What goes before and after `npm test`, by how the script's last command starts.
_REPORTING = {
    r"vitest(?! +(?:watch|dev))": (
        "",
        f"--reporter=default --reporter=junit --outputFile.junit={JUNIT_MARK}",
    ),
    r"mocha(?!.* (?:-R|--reporter))": ("", f"--reporter=xunit --reporter-option output={JUNIT_MARK}"),
    r"node(?!.* --test-reporter)(?= (?:.* )?--test\b)": (
        f"NODE_OPTIONS='--test-reporter=junit --test-reporter-destination={JUNIT_MARK}'",
        "",
    ),
    "jest": (
        f"JEST_JUNIT_OUTPUT_FILE={JUNIT_MARK} JEST_JUNIT_ADD_FILE_ATTRIBUTE=true "
        "JEST_JUNIT_REPORT_TEST_SUITE_ERRORS=true JEST_JUNIT_CLASSNAME={filepath}",
        "--reporters=default --reporters=jest-junit",
    ),
}
_MAX_PACKAGE_CHECKS = 30


def detect(root: Path) -> Detected:
    package = manifest(root / "package.json", json.loads)
    scripts = table(package, "scripts")
    has_dependencies = any(package.get(key) for key in ("dependencies", "devDependencies", "workspaces"))
    manager, install = next(
        (tools for lock, tools in _INSTALLS.items() if (root / lock).is_file()),
        ("npm", "npm install --no-package-lock" if has_dependencies else None),
    )
    checks: dict[str, Check] = {
        name: Check(run=f"{manager} run {name}") for name in ("lint", "typecheck") if name in scripts
    }
    members = _members(root, package)
    own = _tests(manager, package, package)
    found = {"tests": own} if own else {}
    if not (own and own.has_reports):
        # A script that only calls each package's gives no results for each test, but theirs can.
        theirs = {folder: _tests(manager, member, package, folder) for folder, member in members.items()}
        named = {
            f"tests-{re.sub(r'[^A-Za-z0-9.-]+', '-', folder)[-58:]}": check
            for folder, check in theirs.items()
            if check
        }
        only_delegates = not own or re.fullmatch(
            r"(?:pnpm|npm|yarn|turbo|lerna|nx) [^;&|]*", str(scripts["test"])
        )
        found = named if only_delegates and 0 < len(named) <= _MAX_PACKAGE_CHECKS else found
    if found and _import_built_files(members):
        build = f"{manager} run build" if "build" in scripts else _build_all(manager)
        checks["build"] = Check(run=build)
        for name, check in (checks | found).items():
            check.needs = ["build"] if name not in ("build", "lint") else []
    return Detected(checks | found, install)


def _tests(manager: str, package: dict[str, Any], top: dict[str, Any], folder: str = ".") -> Check | None:
    script = str(table(package, "scripts").get("test", _NPM_PLACEHOLDER))
    if _NPM_PLACEHOLDER in script:
        return None
    # `bun test` is a runner of its own, and `pnpm test` refuses the script's options before version 9.
    command = f"{manager} run test" if manager in ("bun", "pnpm") else f"{manager} test"
    last = re.sub(r"^(?:\w+=\S+ +|cross-env +|npx +|c8 +|nyc +)*", "", re.split(r"&&|;", script)[-1].strip())
    has_jest_junit = any("jest-junit" in table(owner, "devDependencies") for owner in (package, top))
    for start, (before, after) in _REPORTING.items():
        if re.match(rf"{start}(?: |$)", last) and "|" not in last and (start != "jest" or has_jest_junit):
            separator = "--" if after and manager == "npm" else ""
            command = " ".join(filter(None, [before, command, separator, after]))
    return Check(run=command, cwd=folder)


def _members(root: Path, package: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The manifests of a workspace's packages, by folder."""
    declared = table(package, "workspaces").get("packages") or package.get("workspaces")
    patterns = [str(pattern) for pattern in declared] if isinstance(declared, list) else []
    if block := re.search(
        r"^packages:(.*(?:\n(?:[\s#-].*)?)*)", text_of(root / "pnpm-workspace.yaml"), re.MULTILINE
    ):
        patterns = re.findall(r"[!\w.*@][\w.*/@-]*", re.sub(r"#.*", "", block[1]))
    folders: set[Path] = set()
    for pattern in patterns:
        relative = re.sub(r"[^/]*\*\*[^/]*", "**", pattern.removeprefix("!").strip("/"))
        matches = (
            {path.parent for path in root.glob(f"./{relative}/package.json")}
            if ".." not in relative
            else set()
        )
        folders = folders - matches if pattern.startswith("!") else folders | matches
    return {
        str(folder.relative_to(root)): manifest(folder / "package.json", json.loads)
        for folder in sorted(folders - {root})
        if "node_modules" not in folder.relative_to(root).parts
    }


def _import_built_files(members: dict[str, dict[str, Any]]) -> bool:
    """Whether one package needs another to have been built."""
    used = {
        name
        for member in members.values()
        for key in ("dependencies", "devDependencies")
        for name in table(member, key)
    }
    return any(
        str(member.get("name")) in used
        and "build" in table(member, "scripts")
        and re.search(r"\b(?:dist|build|lib|out)/", json.dumps([member.get("main"), member.get("exports")]))
        for member in members.values()
    )


def _build_all(manager: str) -> str:
    return "pnpm -r run build" if manager == "pnpm" else "npm run build --workspaces --if-present"
