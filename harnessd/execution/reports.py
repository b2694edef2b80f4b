"""The JUnit reports that a check promises: through `{junit}` in its command, or through `reports`."""

import re
from collections import Counter
from pathlib import Path

from harnessd.config.project import JUNIT_MARK, Check
from harnessd.config.values import Command
from harnessd.execution.junit import BadReport, TestResult
from harnessd.execution.other_reports import read_report

_MAX_REPORTS = 10_000
_HEAD_BYTES = 500
_MENTION = re.compile(rf"""(?P<option>-[\w.-]+=["']?)?{re.escape(JUNIT_MARK)}(?P<suffix>[\w./-]*)""")


class Reports:
    """The reports of one try of a check. Its methods do blocking I/O.

    `folder` is an empty one outside the checkout. `command` is the check's, with each `{junit}` replaced by a path
    there.
    """

    def __init__(self, check: Check, checkout: Path, folder: Path) -> None:
        self._checkout = checkout
        self._cwd = checkout / check.cwd
        self._folder = folder
        self._patterns = check.reports
        self._may_be_empty = bool(check.allow_no_tests)
        self._prefixes: list[str] = []  # the path that each `{junit}` became
        self._paths: list[Path] = []  # the reports that were read
        self._mentions: Counter[str] = Counter()
        self.command: Command
        if isinstance(check.run, str):
            self.command = self._fill_in(check.run)
        else:
            self.command = [self._fill_in(word) for word in check.run]

    def discard_old(self) -> None:
        """Delete the reports that were committed, or that an earlier try left. They say nothing about this try."""
        for pattern in self._patterns:
            for path in self._matching(pattern):
                path.unlink()

    def read(self) -> list[TestResult]:
        """Read the tests of all the reports. Raises BadReport if one is missing or cannot be used."""
        written = sorted(path for path in self._folder.rglob("*") if path.is_file())
        promised = {
            prefix: [path for path in written if str(path).startswith(prefix)] for prefix in self._prefixes
        }
        promised |= {pattern: self._matching(pattern) for pattern in self._patterns}
        paths: dict[Path, None] = {}
        for promise, matches in promised.items():
            # Beside its report, .NET leaves attachments such as coverage.
            reports = [path for path in matches if path.suffix == ".trx"]
            reports = reports or [path for path in matches if path.suffix.lower() == ".xml"] or matches
            if not reports and len(promised) == 1:
                raise BadReport("was not written")
            if not reports:
                name = promise.removeprefix(f"{self._folder}/")
                raise BadReport(f"{name} was not written")
            paths.update(dict.fromkeys(reports))
        if len(paths) > _MAX_REPORTS:
            raise BadReport(f"has more than {_MAX_REPORTS:,} files")
        self._paths = list(paths)
        tests = [test for path in paths for test in read_report(path, self._checkout, self._cwd)]
        if not tests and not self._may_be_empty:
            raise BadReport("holds no tests")
        return tests

    def is_mochas(self) -> bool:
        """Return whether mocha wrote the reports that were read, however it was started."""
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

    def _fill_in(self, text: str) -> str:
        """Replace each `{junit}` in a command with a path, and note that a report is expected there."""

        def fill(mention: re.Match[str]) -> str:
            option = mention["option"] or ""
            self._mentions[mention[0]] += 1
            name = "junit.xml"
            # A runner that is called twice with the same option would overwrite its first report.
            if option and self._mentions[mention[0]] > 1:
                name = f"junit{self._mentions[mention[0]]}.xml"
            path = f"{self._folder}/{name}{mention['suffix']}"
            self._prefixes.append(path)
            return option + path

        return _MENTION.sub(fill, text)
