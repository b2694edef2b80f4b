"""Reads the output of `cargo test`.

A test's id is its file and the name that Cargo gives it, as in `src/cart.rs::cart::tests::empty`. A doc test has no
name, and its line moves with every edit, so those of one item are counted: `src/cart.rs::cart::total (doc 1)`.
"""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness_protocol import bounded_toml
from harnessd.config.detection.findings import manifest, table, text_of
from harnessd.config.detection.layout import Layout
from harnessd.execution.junit import Status, TestResult
from harnessd.execution.runners.results import Results

_TARGET = re.compile(
    r"^ +(?:Running (?:unittests )?(?P<root>\S.*\.rs) \(.*/(?P<binary>\w+)-\w+\)|Doc-tests (?P<crate>\S+))$",
    re.MULTILINE,
)
# What a test's own children print can come before it, and between the dots and the verdict.
_TEST = re.compile(
    r"test (?P<name>[\w:#]+|\S+ - [^\n]{0,500}?\(line \d+\))(?: - (?:should panic|compile fail|compile))? \.\.\. "
    r"(?P<ignored>ignored)?"
)
_DOC_TEST = re.compile(r"(?P<path>\S+) - (?P<item>.*?) ?\(line (?P<line>\d+)\)")
_FAILURES = re.compile(r"^failures:\n((?:    .+\n)+)\ntest result: ", re.MULTILINE)
_DETAIL = re.compile(r"^---- (.+) stdout ----$|^(?:failures|successes):$", re.MULTILINE)
_TARGET_FAILED = re.compile(r"^error: (?:doc)?test failed", re.MULTILINE)
_WENT_ON = re.compile(r"^error: \d+ targets? failed", re.MULTILINE)
_NOT_COMPILED = re.compile(r"^error: could not compile `([^`]+)`", re.MULTILINE)
_COMPILE_ERROR = re.compile(r"^error(?:\[\w+\])?: .*\n *--> (?P<path>[^:\n]+):.*(?:\n.+)*", re.MULTILINE)
_HOLDS_TESTS = re.compile(r"^\s*#\[(?:\w+::)*test\b", re.MULTILINE)
_CONDITIONAL = re.compile(r"#!?\[cfg\((?!test\))")


@dataclass(frozen=True)
class _Package:
    folder: Path
    crates: frozenset[str]  # its own name, and those of its library and programs


def read(output: str, checkout: Path, cwd: Path) -> Results:
    """Read the results from some output. Does blocking I/O."""
    reader = _Reader(checkout, cwd)
    results = Results(is_cut_short=bool(_TARGET_FAILED.search(output)) and not _WENT_ON.search(output))
    targets = list(_TARGET.finditer(output))
    ends = [*(target.start() for target in targets[1:]), len(output)]
    for target, end in zip(targets, ends, strict=False):
        results.add(reader.read_target(target, output[target.end() : end]))
    for name in dict.fromkeys(_NOT_COMPILED.findall(output)):
        # The tests of a macro may compile code that is meant to fail, and print what Cargo says of it.
        if not results.tests or results.is_cut_short:
            results.tests += reader.uncompiled_files(name, output)
            results.is_cut_short = True
    return results


class _Reader:
    """Finds the files of tests. Cargo names a target's first file from its package, and does not name the package."""

    def __init__(self, checkout: Path, cwd: Path) -> None:
        self._checkout = checkout
        self._cwd = cwd
        self._layout = Layout(checkout)
        packages = [_package(checkout / path) for path in self._layout.files("Cargo.toml")]
        self._packages = sorted(packages, key=lambda package: not package.folder.is_relative_to(cwd))
        self._used_roots: set[Path] = set()

    def read_target(self, target: re.Match[str], output: str) -> Results:
        """Read what one test program printed."""
        statuses: dict[str, Status] = {
            test["name"]: "skipped" if test["ignored"] else "passed" for test in _TEST.finditer(output)
        }
        failed = [line.strip() for names in _FAILURES.findall(output) for line in names.splitlines()]
        statuses.update(dict.fromkeys(failed, "failed"))
        has_crashed = bool(_TARGET_FAILED.search(output)) and not failed
        if has_crashed:
            statuses = {name: status for name, status in statuses.items() if f"test {name} ... ok" in output}
        pieces = _DETAIL.split(output)
        details = dict(zip(pieces[1::2], pieces[2::2], strict=True))
        if target["crate"]:
            places = self._doc_places(target["crate"], list(statuses))
        else:
            root = self._root(target["root"], target["binary"], list(statuses))
            places = {name: (_module_file(root, name), name) for name in statuses}
        tests = []
        for name, (file, own_name) in sorted(places.items(), key=lambda place: place[1]):
            detail = ""
            if statuses[name] == "failed":
                # With --nocapture, a test's output is not set apart.
                detail = details.get(name, output).strip()
            tests.append(self._result(file, own_name, statuses[name], detail))
        return Results(tests, is_cut_short=has_crashed)

    def uncompiled_files(self, name: str, output: str) -> list[TestResult]:
        """Give a failure to the test files in which a package has errors, or else to one of its others."""
        errors = list(_COMPILE_ERROR.finditer(output))
        folders = [package.folder for package in self._packages if _crate_name(name) in package.crates]
        if not folders or not errors:
            return []
        under = str(folders[0].relative_to(self._checkout))
        texts = {path: text_of(self._checkout / path) for path in self._layout.files("*.rs", under=under)}
        with_tests = [path for path, text in texts.items() if _HOLDS_TESTS.search(text)]
        named = {error["path"] for error in errors}
        chosen = [path for path in with_tests if any(f"/{path}".endswith(f"/{each}") for each in named)]
        if not chosen:
            chosen = [path for path in with_tests if not _CONDITIONAL.search(texts[path])][:1]
        detail = "\n\n".join(dict.fromkeys(error[0] for error in errors))
        return [self._result(self._checkout / path, "", "errored", detail) for path in chosen]

    def _result(self, file: Path, name: str, status: Status, detail: str) -> TestResult:
        file = Path(os.path.normpath(file))
        path = None
        if file.is_relative_to(self._checkout) and os.path.isfile(file):
            path = str(file.relative_to(self._checkout))
        test_id = "::".join(filter(None, [os.path.relpath(file, self._cwd), name]))
        return TestResult(test_id, status, path, not name, detail)

    def _root(self, written: str, binary: str, names: list[str]) -> Path:
        """Find a target's first file. Several packages may have a `tests/api.rs`, and then its tests tell which."""

        def likelihood(package: _Package) -> tuple[bool, int, bool]:
            root = package.folder / written
            defined = sum(
                f"fn {name.rpartition('::')[2]}(" in text_of(_module_file(root, name)) for name in names[:20]
            )
            return binary in package.crates, defined, root not in self._used_roots

        owners = [package for package in self._packages if os.path.isfile(package.folder / written)]
        if not owners:
            return self._cwd / written
        root = max(owners, key=likelihood).folder / written
        self._used_roots.add(root)
        return root

    def _doc_places(self, crate: str, names: list[str]) -> dict[str, tuple[Path, str]]:
        """Find the file and the stable name of each doc test. Its path starts at its package or at the workspace."""
        folders = [package.folder for package in self._packages if _crate_name(crate) in package.crates]
        start = folders[0] if folders else self._cwd
        roots = [folder for folder in (start, *start.parents) if folder.is_relative_to(self._checkout)]
        tests = [test for test in map(_DOC_TEST.match, names) if test]
        counts: Counter[tuple[Path, str]] = Counter()
        places = {}
        for test in sorted(tests, key=lambda test: int(test["line"][:9])):
            candidates = [root / test["path"] for root in roots]
            file = next(filter(os.path.isfile, candidates), candidates[0])
            counts[file, test["item"]] += 1
            places[test.string] = (file, f"{test['item']} (doc {counts[file, test['item']]})".lstrip())
        return places


def _package(path: Path) -> _Package:
    settings = manifest(path, bounded_toml.loads)
    programs = settings["bin"] if isinstance(settings.get("bin"), list) else []
    owners = [settings.get("package"), settings.get("lib"), *programs]
    return _Package(path.parent, frozenset(_crate_name(str(table(each).get("name"))) for each in owners))


def _crate_name(name: str) -> str:
    return name.replace("-", "_")


def _module_file(root: Path, name: str) -> Path:
    """Follow a test's modules from its target's first file, for as long as they are files."""
    file = root
    folder = root.parent
    for module in name.replace("r#", "").split("::")[:-1]:
        folder /= module
        for candidate in (folder.with_name(f"{folder.name}.rs"), folder / "mod.rs"):
            if os.path.isfile(candidate):
                file = candidate
    return file
