"""What a command's output gives away that its exit status does not."""

import re

from harnessd.execution.children import SHELL_CANNOT_START

_MAX_SYMPTOM_CHARS = 4000
_ONLY_A_MISSING_PROGRAM = re.compile(
    r"\S*python[\d.]*: (?:No module named \S+|can't open file .*)"
    r"|\S*sh: \d+: (?:cannot|Can't) open .*"
    r"|make: \*\*\* No (?:rule to make target '[^']*'|targets specified.*)\.  Stop\."
    r"|npm (?:error|ERR!) Missing script(?s:.*)"
)
_MAKE_CANNOT_START = re.compile(r"^make: \*\*\* .* Error 12[67]\Z", re.MULTILINE)
_NO_TESTS = re.compile(r"^Ran 0 tests in \S+\s+OK\Z", re.MULTILINE)
STOPPED_EARLY = "it stopped before the last test (drop -x or --maxfail)"
_BESIDES_TESTS = {
    STOPPED_EARLY: re.compile(r"! stopping after \d+ failures !"),
    "its coverage is too low": re.compile(r"^FAIL Required test coverage", re.MULTILINE),
}


def could_not_start(status: int | None, output: str) -> bool:
    end = output.strip()[-_MAX_SYMPTOM_CHARS:]
    return status in SHELL_CANNOT_START or bool(
        status and (_ONLY_A_MISSING_PROGRAM.fullmatch(end) or _MAKE_CANNOT_START.search(end))
    )


def fault_besides_tests(status: int | None, output: str) -> str | None:
    """A reason to fail that neither the exit status nor a list of known failures excuses."""
    if status == 0:
        return "it found no tests" if _NO_TESTS.search(output.strip()[-_MAX_SYMPTOM_CHARS:]) else None
    return next((fault for fault, sign in _BESIDES_TESTS.items() if sign.search(output)), None)
