"""Has a check run only some of its tests, as far as its runner can be told to. It reads Cargo's manifests.

More tests than were asked for may run, or all of them: the check's own options come first.
"""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from harnessd.config.detection.findings import text_of
from harnessd.config.values import Command, as_text
from harnessd.execution.junit import TestResult
from harnessd.syntax.trees import language_of

_MAX_NAMES = 200
_MAX_IGNORED_FILES = 300
# These match only the last step of a command, to which arguments can be added.
_UNITTEST = re.compile(r"-m unittest\b[^;&|\n#()]*\Z")
_CARGO = re.compile(r"\bcargo test\b(?!.* -- )[^;&|\n#()]*\Z")
_CHOOSES_TARGETS = re.compile(r"--(?:lib|bins?|tests?|examples?|bench(?:es)?|doc|all-targets)(?![\w-])")
_CARGO_FILE = re.compile(r"(?P<package>(?:.*/)?)(?:tests/(?P<test>[\w-]+)|src/.+)\.rs")
_LAYS_OUT_TARGETS = re.compile(r"^\s*(?:\[\[test\]\]|autotests\b|test\s*=\s*false)", re.MULTILINE)


@dataclass(frozen=True)
class Narrowing:
    """How to run a check."""

    command: Command
    variables: Mapping[str, str] = field(default_factory=dict)
    files_set_aside: Collection[str] = ()


def narrow(
    command: Command,
    env: Mapping[str, str],
    checkout: Path,
    tests: Sequence[TestResult],
    wanted: Collection[TestResult],
) -> Narrowing:
    """Say how to run the `wanted` ones of a check's tests."""
    languages = {language_of(test.file or "") for test in wanted}
    other_files = sorted({test.file for test in tests if test.file} - {test.file for test in wanted})
    names = sorted({name_of(test) for test in wanted})
    has_names = len(names) <= _MAX_NAMES and all(re.fullmatch(r"[\w.]+", name) for name in names)
    if languages == {"javascript"}:
        # Its runners share no option. A file that is a test's helper, or that the command names, must stay.
        cases = (file for file in other_files if re.search(r"[._-](?:test|spec)\.\w+\Z", file))
        return Narrowing(
            command,
            files_set_aside=[file for file in cases if PurePosixPath(file).name not in as_text(command)],
        )
    if languages == {"python"} and _UNITTEST.search(as_text(command)):
        if has_names:
            command = _with_arguments(command, [f"-k*.{name}" for name in names])
    elif languages == {"python"}:
        options = [f"--ignore={checkout / file}" for file in other_files[:_MAX_IGNORED_FILES]]
        if has_names:
            options += ["-k", " or ".join(names)]
        return Narrowing(
            command, {"PYTEST_ADDOPTS": f"{env.get('PYTEST_ADDOPTS', '')} {shlex.join(options)}"}
        )
    elif languages == {"rust"} and has_names and _CARGO.search(as_text(command)):
        command = _with_arguments(command, [*_cargo_targets(command, checkout, wanted), "--", *names])
    elif (
        languages <= {"go", None}
        and has_names
        and all(name.startswith(("Test", "Example")) for name in names)
    ):
        return Narrowing(command, {"GOFLAGS": f"{env.get('GOFLAGS', '')} -run=^({'|'.join(names)})$".strip()})
    return Narrowing(command)


def narrow_to_programs(
    command: Command,
    env: Mapping[str, str],
    checkout: Path,
    tests: Sequence[TestResult],
    files: set[str],
    *,
    keeps_names: bool,
) -> Narrowing:
    """Say how to run only the Go packages or Cargo targets that hold some test files, each with all its tests.

    The test files of one such program cannot be parted. `keeps_names` says that `tests` still have the same names.
    """
    languages = {language_of(file) for file in files}
    if languages == {"rust"} and _CARGO.search(as_text(command)):
        wanted = [test for test in tests if test.file in files]
        # Doc tests stay with their code, and so are never compared.
        if files == {test.file for test in wanted if not _is_doc_test(test)}:
            wanted = [test for test in wanted if not _is_doc_test(test)]
        return Narrowing(_with_arguments(command, _cargo_targets(command, checkout, wanted)))
    folders = {PurePosixPath(file).parent for file in files}
    wanted = [test for test in tests if PurePosixPath(test.file or "").parent in folders]
    if languages == {"go"} and keeps_names and wanted and not any(test.is_whole_file for test in wanted):
        return narrow(command, env, checkout, tests, wanted)
    return Narrowing(command)


def _cargo_targets(command: Command, checkout: Path, wanted: Collection[TestResult]) -> list[str]:
    """Give the options with which Cargo builds only the programs of these tests, or none if that is in doubt."""
    if _CHOOSES_TARGETS.search(as_text(command)):
        return []
    options = set()
    for test in wanted:
        place = _CARGO_FILE.fullmatch(test.file or "")
        if not place or test.is_whole_file:
            return []
        package = checkout / place["package"]
        if _LAYS_OUT_TARGETS.search(text_of(package / "Cargo.toml")):
            return []
        if place["test"] and not test.id.partition("::")[2].startswith(f"{place['test']}::"):
            options.add(f"--test={place['test']}")
        elif not place["test"] and (package / "src/lib.rs").is_file():
            options.update(["--lib", "--bins"])
        else:
            return []
    # Cargo cannot be asked for doc tests together with others.
    if any(map(_is_doc_test, wanted)):
        return []
    return sorted(options)


def _is_doc_test(test: TestResult) -> bool:
    return "(doc " in test.id


def name_of(test: TestResult) -> str:
    """Return the name of a test's function, less its file, class, parameters and subtests."""
    return test.id.partition("[")[0].rpartition("::")[2].partition("/")[0]


def _with_arguments(command: Command, arguments: list[str]) -> Command:
    if not arguments:
        return command
    if isinstance(command, str):
        return f"{command} {shlex.join(arguments)}"
    # In `sh -c "cargo test"`, they would go to the shell.
    if any(" " in word for word in command):
        return command
    return [*command, *arguments]
