"""Runs a check, or a project's setup, in a checkout, and judges the result."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Counts, Evidence
from harness_protocol.redaction import redact
from harnessd.clock import Clock
from harnessd.config import values
from harnessd.config.project import JUNIT_MARK, Check
from harnessd.execution import excerpts
from harnessd.execution.children import SHELL_CANNOT_START, Children, Launch, Unstartable, describe_exit
from harnessd.execution.junit import BadReport, TestResult, read_report
from harnessd.execution.logs import Log

_MISSING_RUNNER = re.compile(r"\S*python[\d.]*: No module named \S+")
_MAX_LISTED_TESTS = 200


@dataclass(frozen=True)
class _Finished:
    """`status` is None if the command was stopped at its timeout."""

    status: int | None
    duration_s: float
    log: Path
    output: str

    @property
    def ending(self) -> str:
        return (
            f"timed out after {self.duration_s:.0f} s" if self.status is None else describe_exit(self.status)
        )

    @property
    def last_words(self) -> str:
        return excerpts.from_output(self.output, 1200)


@dataclass(frozen=True)
class Bench:
    """A checkout, and what it takes to run commands in it."""

    children: Children
    clock: Clock
    checkout: Path
    env: Mapping[str, str]
    open_log: Callable[[str], Log]

    async def set_up(self, setup: values.Command, timeout: values.Duration) -> None:
        """Raises BLOCKED on any failure: nothing can be learned about code in a broken environment."""
        finished = await self._run("setup", setup, timeout)
        if finished.status != 0:
            raise HarnessError(
                ErrorCode.BLOCKED,
                f"Setup (`{values.as_text(setup)}`) {finished.ending}.\n{finished.last_words}".strip(),
                "Fix what it needs, or `setup` in harness.toml.",
            )

    async def check(self, name: str, check: Check) -> Evidence:
        """Raises BLOCKED if the check cannot be started. The caller binds the evidence to a tree."""
        command = values.as_text(check.run)
        # /tmp has a short path that needs no quoting, however the command surrounds the mark.
        with tempfile.TemporaryDirectory(prefix="harness-", dir="/tmp", ignore_cleanup_errors=True) as folder:
            report = Path(folder, "junit.xml")
            finished = await self._run(f"check-{name}", _with_report(check.run, report), check.timeout)
            if finished.status in SHELL_CANNOT_START or (
                finished.status and _MISSING_RUNNER.fullmatch(finished.output.strip())
            ):
                raise HarnessError(
                    ErrorCode.BLOCKED,
                    f"The check `{name}` (`{command}`) cannot be started.\n{finished.last_words}".strip(),
                    "Install what it needs, or correct `run` or `setup` in harness.toml.",
                )
            expected = report if JUNIT_MARK in command else None
            return await anyio.to_thread.run_sync(self._judge, name, check, finished, expected)

    async def _run(self, log_name: str, command: values.Command, timeout: values.Duration) -> _Finished:
        status = None
        started_at = self.clock.awake()
        with self.open_log(log_name) as log, self.clock.limit(values.seconds(timeout)):
            try:
                status = await self.children.run(
                    Launch(values.argv(command), self.checkout, self.env), log.write
                )
            except Unstartable as error:
                log.line(str(error))
                status = SHELL_CANNOT_START[-1]
        output = await anyio.Path(log.path).read_bytes()
        duration_s = round(self.clock.awake() - started_at, 3)
        return _Finished(status, duration_s, log.path, self._portable(output.decode(errors="replace")))

    def _portable(self, text: str) -> str:
        """The agent works in another folder, where only relative paths make sense."""
        return text.replace(f"{self.checkout}/", "")

    def _judge(self, name: str, check: Check, finished: _Finished, report: Path | None) -> Evidence:
        tests: list[TestResult] = []
        reason = None if finished.status == 0 else finished.ending
        if report:
            try:
                tests = read_report(report, self.checkout)
            except BadReport as error:
                reason = f"{finished.ending}, and its JUnit report {error}"
        failed = [test for test in tests if test.status == "failed"]
        known = [test.id for test in failed if is_listed(test.id, check.known_failures)]
        new = [test for test in failed if not is_listed(test.id, check.known_failures)]
        excerpt = None
        if new:
            reason = f"{len(new)} of {len(tests)} tests failed"
            excerpt = excerpts.from_tests(
                [test._replace(detail=redact(self._portable(test.detail))) for test in new]
            )
        elif known and finished.status == 1:
            # Any other status means that the runner itself went wrong.
            reason = None
        elif reason:
            excerpt = excerpts.from_output(finished.output)
        counts = Counter(test.status for test in tests)
        return Evidence(
            check=name,
            status="failed" if reason else "passed",
            command=redact(values.as_text(check.run)),
            exit_status=finished.status,
            tests=Counts(passed=counts["passed"], failed=counts["failed"], skipped=counts["skipped"])
            if tests
            else None,
            duration_s=finished.duration_s,
            log=str(finished.log),
            reason=reason,
            excerpt=excerpt,
            known_failures=known[:_MAX_LISTED_TESTS],
        )


def is_listed(test_id: str, listed: Sequence[str]) -> bool:
    """An entry names a test, all its parameters, or a whole class or file."""
    return any(test_id == entry or test_id.startswith((f"{entry}::", f"{entry}[")) for entry in listed)


def _with_report(command: values.Command, report: Path) -> values.Command:
    if isinstance(command, str):
        return command.replace(JUNIT_MARK, str(report))
    return [word.replace(JUNIT_MARK, str(report)) for word in command]
