"""The JUnit reports that a check promises: through `{junit}` in its command, or through `reports`."""

import re
from collections import Counter
from pathlib import Path

from harnessd.config.project import JUNIT_MARK, Check
from harnessd.config.values import Command
from harnessd.execution.junit import BadReport, TestResult, read_report

_MAX_REPORTS = 10_000
_HEAD_BYTES = 500
_MENTION = re.compile(rf"""(?P<option>-[\w.-]+=["']?)?{re.escape(JUNIT_MARK)}(?P<suffix>[\w./-]*)""")


class Reports:
    """`folder` is an empty one outside the checkout, and `command` the check's with paths in it filled in."""

    def __init__(self, check: Check, checkout: Path, folder: Path) -> None:
        self._checkout = checkout
        self._cwd = checkout / check.cwd
        self._folder = folder
        self._in_tree = check.reports
        self._may_be_empty = bool(check.allow_no_tests)
        self._prefixes: list[str] = []
        self._paths: list[Path] = []
        self._mentions: Counter[str] = Counter()
        self.command: Command = (
            self._filled(check.run) if isinstance(check.run, str) else list(map(self._filled, check.run))
        )

    def discard_old(self) -> None:
        """A report that was committed, or that an earlier try left, says nothing about this try."""
        for pattern in self._in_tree:
            for path in self._matching(pattern):
                path.unlink()

    def read(self) -> list[TestResult]:
        written = sorted(path for path in self._folder.rglob("*") if path.is_file())
        promised = {
            prefix: [path for path in written if str(path).startswith(prefix)] for prefix in self._prefixes
        } | {pattern: self._matching(pattern) for pattern in self._in_tree}
        paths: dict[Path, None] = {}
        for promise, matches in promised.items():
            reports = [path for path in matches if path.suffix.lower() == ".xml"] or matches
            if not reports:
                name = promise.removeprefix(f"{self._folder}/")
                raise BadReport("was not written" if len(promised) == 1 else f"{name} was not written")
            paths.update(dict.fromkeys(reports))
        if len(paths) > _MAX_REPORTS:
            raise BadReport(f"has more than {_MAX_REPORTS:,} files")
        self._paths = list(paths)
        tests = [test for path in paths for test in read_report(path, self._checkout, self._cwd)]
        if not tests and not self._may_be_empty:
            raise BadReport("holds no tests")
        return tests

    def is_mochas(self) -> bool:
        """Whether mocha wrote the reports that were read, however it was started."""
        if not self._paths:
            return False
        with self._paths[0].open("rb") as report:
            return b'name="Mocha Tests"' in report.read(_HEAD_BYTES)

    def _matching(self, pattern: str) -> list[Path]:
        files = (path for path in self._cwd.glob(pattern) if path.is_file())
        # The tree under test may hold a link that leads out of the checkout.
        return sorted(
            path for path in files if path.parent.resolve().is_relative_to(self._checkout.resolve())
        )

    def _filled(self, text: str) -> str:
        def fill(mention: re.Match[str]) -> str:
            option = mention["option"] or ""
            self._mentions[mention[0]] += 1
            # A runner that is called twice with the same option would overwrite its first report.
            repeat = self._mentions[mention[0]] if option else 1
            path = f"{self._folder}/junit{repeat if repeat > 1 else ''}.xml{mention['suffix']}"
            self._prefixes.append(path)
            return option + path

        return _MENTION.sub(fill, text)
