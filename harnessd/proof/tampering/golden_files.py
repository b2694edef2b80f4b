"""Tells data that belongs to the tests, though it is kept outside their folders. It does blocking I/O."""

import posixpath
import re
from collections.abc import Callable

from harnessd.config.patterns import matcher
from harnessd.git.repository import Git
from harnessd.proof.tampering import sections
from harnessd.syntax import inline_tests, trees

_MAX_READERS = 20
_PLAIN_JAVASCRIPT_MODULE = re.compile(
    r"(?:node:)?(?:test|assert|fs|path|url)(?:/\w+)?|vitest|chai|@jest/globals"
)
_may_be_data = matcher(
    [
        *(
            "*.json",
            "*.jsonl",
            "*.ndjson",
            "*.txt",
            "*.csv",
            "*.tsv",
            "*.yaml",
            "*.yml",
            "*.toml",
            "*.xml",
            "*.html",
        ),
        *("*.out", "*.dat", "*.bin", "*.png", "*.svg", "*.ini", "*.log", "*expected*", "*golden*"),
        *(
            "!requirements*.txt",
            "!*-lock.*",
            "!.*",
            "!tsconfig*.json",
            "!harness.toml",
            "!/docs/**",
            "!index.html",
        ),
    ]
)
_CODE = (
    "*.py",
    "*.js",
    "*.jsx",
    "*.[cm]js",
    "*.ts",
    "*.tsx",
    "*.[cm]ts",
    "*.go",
    "*.rs",
    "*.rb",
    "*.java",
    "*.sh",
)


def may_be_golden(path: str) -> bool:
    return _may_be_data(path) and not trees.language_of(path) and not sections.is_mixed(path)


class GoldenFiles:
    """Finds out who reads a data file of one commit. What the product reads is part of the product."""

    def __init__(
        self, git: Git, commit: str, is_test: Callable[[str], bool], read: Callable[[str, str], str | None]
    ) -> None:
        self._git = git
        self._commit = commit
        self._is_test = is_test
        self._read = read

    def has(self, path: str) -> bool:
        """Return whether tests name a file, or else its folder, and no source does."""
        folder, name = posixpath.split(path)
        places = self._places(rf"[\"'`/ ]{re.escape(name)}")
        if not places and folder:
            # The name of a folder of code is in every import from it, and says nothing of its data.
            beside = self._git.entries(
                "--literal-pathspecs", "ls-tree", "-z", "--name-only", self._commit, f"{folder}/"
            )
            if not any(map(trees.language_of, beside)):
                places = self._places(rf"[\"'`/]{re.escape(posixpath.basename(folder))}[\"'`/]")
        readers = sorted(places, key=self._is_test)[:_MAX_READERS]
        if not all(self._is_test(reader) or self._is_inline(reader, places[reader]) for reader in readers):
            return False
        return any(map(self._runs_the_product, readers))

    def _runs_the_product(self, path: str) -> bool:
        """Return whether a test file can run the project's code. If not, the data is the thing that it tests."""
        language = trees.language_of(path)
        text = self._read(self._commit, path) or ""
        if language == "python":
            modules = set(re.findall(r"(?m)^\s*(?:from|import) +(\.|\w+)", text))
            paths = self._git.entries("ls-tree", "-r", "-z", "--name-only", self._commit)
            own = {
                name for path in paths if path.endswith(".py") for name in path.removesuffix(".py").split("/")
            }
            return not modules.isdisjoint((*own, ".", "subprocess", "importlib", "runpy"))
        if language == "javascript":
            modules = set(re.findall(r"""\b(?:from|import|require)\W{1,3}([\w:@./-]+)["']""", text))
            return any(not _PLAIN_JAVASCRIPT_MODULE.fullmatch(module) for module in modules)
        return True

    def _places(self, pattern: str) -> dict[str, set[int]]:
        """Return the lines of code that match, by their files."""
        found = self._git.attempt(
            "grep", "-I", "-z", "-n", "-o", "-E", "-e", pattern, self._commit, "--", *_CODE
        )
        places: dict[str, set[int]] = {}
        for path, line in re.findall(r"^\w+:([^\0]+)\0(\d+)\0", found.text, re.MULTILINE):
            places.setdefault(path, set()).add(int(line))
        return places

    def _is_inline(self, path: str, lines: set[int]) -> bool:
        language = trees.language_of(path)
        text = self._read(self._commit, path)
        if not (language and text):
            return False
        return lines <= inline_tests.inline_test_lines(language, trees.parse(path, text))
