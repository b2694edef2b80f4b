"""Node projects and workspaces: npm, pnpm, yarn or bun."""

import json
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from harnessd.config import watch_modes
from harnessd.config.detection import linters
from harnessd.config.detection.findings import (
    Detected,
    Machine,
    manifest,
    table,
    text_of,
    texts,
    workspace_members,
)
from harnessd.config.detection.layout import Layout
from harnessd.config.project import JUNIT_MARK, Check, Install

_NPM_PLACEHOLDER = "no test specified"
# The package manager and its install command, by the file that shows which is in use.
_INSTALLS = {
    "pnpm-lock.yaml": ("pnpm", "pnpm install --frozen-lockfile"),
    "pnpm-workspace.yaml": ("pnpm", "pnpm install --no-lockfile"),
    "yarn.lock": ("yarn", "yarn install --frozen-lockfile"),
    "bun.lock": ("bun", "bun install --frozen-lockfile"),
    "package-lock.json": ("npm", "npm ci"),
}
# The options that make a runner write a JUnit report. Each key matches the start of the script's last command.
_REPORTING = {
    "vitest": f"--reporter=default --reporter=junit --outputFile.junit={JUNIT_MARK}",
    # Before version 6, mocha knows the option only in the plural.
    r"mocha(?!.* (?:-R|--reporter))": f"--reporter=xunit --reporter-options output={JUNIT_MARK}",
}
_MAX_PACKAGE_CHECKS = 30
_TEST_FILES = (
    "*.test.*",
    "*.spec.*",
    "*_test.*",
    "test.*",
    "test-*.*",
    "test/",
    "tests/",
    "__tests__/",
    "spec/",
)
# A script that does nothing but run the packages' own.
_DELEGATES = re.compile(
    r"(?:npx )?(?:turbo|lerna|nx) [^;&|]*"
    r"|(?:pnpm|npm|yarn|bun)(?=[^;&|]* (?:-r|--recursive|-ws?|(?:--)?workspaces?|--filter|-F)\b)[^;&|]*"
)
_EACH_PACKAGE = {
    "pnpm": "pnpm -r run test",
    "bun": "bun run --filter '*' test",
    "npm": "npm test --workspaces --if-present",
}
_CALL = re.compile(r"\b(?:npm run(?:-script)?|(?:pnpm|yarn|bun)(?: run)?) (?P<script>[\w:.-]+)(?: --(?!\S))?")
_MAX_SCRIPT_DEPTH = 3
_MAX_SCRIPT_CHARS = 4000


def detect(layout: Layout, machine: Machine) -> dict[str, Detected]:
    """Return each project's checks, by folder. A workspace's checks cover its members."""
    found: dict[str, Detected] = {}
    covered: set[Path] = set()
    for folder in layout.projects("package.json", "pnpm-workspace.yaml"):
        root = layout.root / folder
        if root not in covered:
            # A package that the workspace names in order to leave it out is left out here too.
            named = [pattern.removeprefix("!") for pattern in _member_patterns(root)]
            covered |= workspace_members(root, named, "package.json")
            project = _detect_project(layout, machine, folder, _members(root))
            if folder == "." or project.has_tests:
                found[folder] = project
    return found


def is_member(workspace: Path, folder: Path) -> bool:
    """Whether `folder` is one of the packages of `workspace`."""
    return str(folder.relative_to(workspace)) in _members(workspace)


def _manager_and_install(root: Path, package: dict[str, Any], machine: Machine) -> tuple[str, str | None]:
    """Choose the package manager. A project may have the lock files of several, and the user only one of them."""
    locked = [tools for lock, tools in _INSTALLS.items() if (root / lock).is_file()]
    installed = [tools for tools in locked if shutil.which(tools[0], path=machine.path)]
    if locked:
        return (installed or locked)[0]
    if any(package.get(key) for key in ("dependencies", "devDependencies", "workspaces")):
        return "npm", "npm install --no-package-lock"
    return "npm", None


def _detect_project(
    layout: Layout, machine: Machine, folder: str, members: dict[str, dict[str, Any]]
) -> Detected:
    root = layout.root / folder
    package = manifest(root / "package.json", json.loads)
    scripts = table(package, "scripts")
    manager, install = _manager_and_install(root, package, machine)
    checks: dict[str, Check] = {
        name: linters.as_check(_command_without_watch(manager, scripts, name) or f"{manager} run {name}")
        for name in ("lint", "typecheck", "type-check")
        if name in scripts
    }
    tests = _workspace_tests(manager, package, members)
    called = " ".join(
        _inline_scripts(scripts, str(scripts.get(name, ""))) for name in (*checks, "pretest", "test")
    )
    for linter in linters.configured(linters.NODE, root, layout.root):
        # A script may call its tool under another name, as `next lint` and `vue-tsc` do.
        has_script = {"eslint": "lint" in checks, "tsc": bool(checks.keys() & {"typecheck", "type-check"})}
        if tests and linter.name not in called and not has_script.get(linter.name):
            checks[linter.name] = linters.as_check(f"{_launcher(manager)} {linter.command}")
    for check in tests.values():
        if not layout.files(*_TEST_FILES, under=str(Path(folder, check.cwd))):
            check.allow_no_tests = True
    if tests and _members_need_build(members):
        build = f"{manager} run build" if "build" in scripts else _build_all_command(manager)
        checks["build"] = Check(run=build)
        for name, check in (checks | tests).items():
            check.needs = ["build"] if name not in ("build", "lint") else []
    found = Detected(checks | tests)
    if install:
        locks = [name for name in _INSTALLS if (root / name).is_file()]
        found.install = Install(run=install, inputs=[*locks, "package.json"])
    return found


def _workspace_tests(
    manager: str, package: dict[str, Any], members: dict[str, dict[str, Any]]
) -> dict[str, Check]:
    """Return checks for the root's tests and each member's, since the root's script may not reach the members."""
    found = {
        f"tests:{folder}": check
        for folder, member in members.items()
        if (check := _test_check(manager, member, folder))
    }
    if len(found) > _MAX_PACKAGE_CHECKS:
        found = {"tests-packages": Check(run=_EACH_PACKAGE.get(manager, _EACH_PACKAGE["npm"]))}
    own = _test_check(manager, package)
    # A script that only calls each package's gives no results for each test, but theirs can.
    if own is None or (found and _DELEGATES.fullmatch(str(package["scripts"]["test"]))):
        return found
    return {"tests": own} | found


def _test_check(manager: str, package: dict[str, Any], folder: str = ".") -> Check | None:
    """Return the check for a package's `test` script, if it has one."""
    scripts = table(package, "scripts")
    script = str(scripts.get("test", _NPM_PLACEHOLDER))[:_MAX_SCRIPT_CHARS]
    if _NPM_PLACEHOLDER in script:
        return None
    # `bun test` is a runner of its own, and `pnpm test` refuses the script's options before version 9.
    command = f"{manager} run test" if manager in ("bun", "pnpm") else f"{manager} test"
    separator = "--" if manager == "npm" else ""
    without_watch = _command_without_watch(manager, scripts, "test")
    if without_watch:
        command = without_watch
        separator = ""
        script = watch_modes.once(_inline_scripts(scripts, script))
    if watch_modes.needs_ci(_inline_scripts(scripts, script)):
        command = f"CI=true {command}"
    options = _report_options(script)
    if options:
        command = " ".join(filter(None, [command, separator, options]))
    return Check(run=command, cwd=folder)


def _report_options(script: str) -> str | None:
    """Return the options that make a script's runner write a report, if it has any."""
    last_command = re.split(r"&&|;", script)[-1].strip()
    runner = re.sub(r"^(?:\w+=\S+ +|cross-env +|npx +|c8 +|nyc +)*", "", last_command)
    if "|" in runner:
        return None
    for start, options in _REPORTING.items():
        if re.match(rf"{start}(?: |$)", runner):
            return options
    return None


def _command_without_watch(manager: str, scripts: dict[str, Any], name: str) -> str | None:
    """A command that runs a script once, if the script would wait for changes. It takes further arguments.

    No flag undoes a watch flag for every runner, so the script's text is run without it.
    """
    script = _inline_scripts(scripts, str(scripts[name]))
    once = watch_modes.once(script)
    if once == script:
        return None
    launcher = _launcher(manager)
    if f"pre{name}" in scripts:
        once = f"{manager} run pre{name} && {once}"
    if re.fullmatch(r"(?!\w+=)[^;&|<>`$\n]*", once):
        return f"{launcher} {once}"
    if manager in ("yarn", "bun"):
        launcher = "npm exec --no --"
    with_arguments = shlex.quote(f'{once} "$@"')
    return f"{launcher} env sh -c {with_arguments} sh"


def _launcher(manager: str) -> str:
    """The words that start a program of the project's own packages."""
    return {"npm": "npm exec --no --", "yarn": "yarn", "bun": "bun run"}.get(manager, f"{manager} exec")


def _inline_scripts(scripts: dict[str, Any], script: str) -> str:
    """Replace each call of another script with that script's text."""
    for _ in range(_MAX_SCRIPT_DEPTH):
        if len(script) <= _MAX_SCRIPT_CHARS:
            script = _CALL.sub(
                lambda call: str(scripts.get(call["script"], call[0]))[:_MAX_SCRIPT_CHARS], script
            )
    return script


def _members(root: Path) -> dict[str, dict[str, Any]]:
    """The manifests of a workspace's packages, by folder."""
    return {
        str(folder.relative_to(root)): manifest(folder / "package.json", json.loads)
        for folder in sorted(workspace_members(root, _member_patterns(root), "package.json"))
    }


def _member_patterns(root: Path) -> list[str]:
    """The globs that name a workspace's packages, from pnpm-workspace.yaml or package.json."""
    pnpm_workspace = text_of(root / "pnpm-workspace.yaml")
    block = re.search(r"^packages:(.*(?:\n(?:[\s#-].*)?)*)", pnpm_workspace, re.MULTILINE)
    if block:
        return re.findall(r"[!\w.*@][\w.*/@-]*", re.sub(r"#.*", "", block[1]))
    package = manifest(root / "package.json", json.loads)
    return texts(table(package, "workspaces").get("packages") or package.get("workspaces"))


def _members_need_build(members: dict[str, dict[str, Any]]) -> bool:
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


def _build_all_command(manager: str) -> str:
    return "pnpm -r run build" if manager == "pnpm" else "npm run build --workspaces --if-present"
