"""Reads from a command's output why it failed, where its exit status does not say. Pure."""

import re
import shlex
from pathlib import Path

from harnessd.execution import summaries
from harnessd.execution.children import CANNOT_EXECUTE, COMMAND_NOT_FOUND

_MAX_SYMPTOM_CHARS = 4000
# make 3.81, which macOS ships, opens a quotation with a backquote.
_ONLY_A_MISSING_PROGRAM = re.compile(
    r"\S*python[\d.]*: (?:No module named \S+|can't open file .*)"
    r"|\S*sh: \d+: (?:cannot|Can't) open .*"
    r"|g?make: \*\*\* No (?:rule to make target [`'][^']*'|targets specified.*)\.  Stop\."
    r"|npm (?:error|ERR!) Missing script(?s:.*)"
)
# make 3.81 names the missing program itself, and on macOS then reports status 1.
_MAKE_CANNOT_START = re.compile(
    r"^g?make(?:\[\d+\])?: (?:\*\*\* .* Error 12[67]"
    r"|\S+: (?:Command not found|No such file or directory|Permission denied)\ng?make\S* \*\*\* \[.*\] Error 1)"
    r"(?:\ng?make\S* .*)*\Z",
    re.MULTILINE,
)

RUN_ONCE = "A check must end by itself. Take out its watch option, or put CI=true before it."
_WAITS_FOR_CHANGES = re.compile(
    r"(?:waiting|watching) for (?:file )?changes|Watch Usage|press \S+ to quit|related to files changed since"
    r"|\[nodemon\] .*waiting|\[Finished running",
    re.IGNORECASE,
)
_TRUST_THE_FOLDER = "Tell that tool to trust all of {folder}, where the checkouts of runs lie."
# What a tool says when it will not work in a new folder or with no terminal, and the fix.
_REFUSALS = {
    r"mise .*(?:not trusted|mise trust)": "Let mise trust it: mise settings add trusted_config_paths {folder}",
    r"direnv: error .* is blocked": "Add {folder} to `prefix` under [whitelist] in ~/.config/direnv/direnv.toml.",
    r"detected dubious ownership in": _TRUST_THE_FOLDER,
    r"No version is set for (?:command|shim)": "Commit the file that names the version, or list it under `copy`.",
    r"the input device is not a TTY|/dev/tty: (?:No such device|Device not configured)": (
        "A check has no terminal. Take out the option that asks for one, such as docker's -t."
    ),
}
_DISTRUST = re.compile(r"\buntrusted\b|\bnot (?:\w+ ){0,3}trust(?:ed)?\b", re.IGNORECASE)
_PLACE = re.compile(r"folder|director|workspace|config|project|repositor|/", re.IGNORECASE)
_A_TESTS_OWN_WORDS = re.compile(r"(?i:assert|expected)|Traceback|\bFAIL|\bnot ok\b|panicked|\.\w+:\d+")

NO_TESTS = "it ran no test"
STOPPED_EARLY = "it stopped before the last test (after a crash, or because of an option such as -x)"
LOW_COVERAGE = "its coverage is too low"
_BESIDES_TESTS = {
    STOPPED_EARLY: re.compile(r"! stopping after \d+ failures !"),
    LOW_COVERAGE: re.compile(
        r"^(?:FAIL Required test coverage|ERROR: Coverage (?:for|failure)|Jest: .*(?:coverage threshold|not met))",
        re.MULTILINE,
    ),
    "it had errors outside any test": re.compile(
        r"Vitest caught \d+ unhandled error|errors? occurred outside of"
    ),
}


def could_not_start(status: int | None, output: str) -> bool:
    """Return whether a command failed only because a program, a module or a script is missing."""
    if not status:
        return False
    if status in (CANNOT_EXECUTE, COMMAND_NOT_FOUND):
        return True
    end = output.strip()[-_MAX_SYMPTOM_CHARS:]
    return bool(_ONLY_A_MISSING_PROGRAM.fullmatch(end) or _MAKE_CANNOT_START.search(end))


def fix_for_setting(status: int | None, output: str, checkout: Path) -> str | None:
    """Say what a person must change, if a command failed because of how or where it ran, and not because of the code.

    For example, it waited for changes in watch mode, or a tool did not trust the checkout's folder. Returns None for
    any other outcome. `status` is None if the command was stopped at its timeout.
    """
    end = output.strip()[-_MAX_SYMPTOM_CHARS:]
    if status is None:
        return RUN_ONCE if _WAITS_FOR_CHANGES.search(end) else None
    if status == 0 or _A_TESTS_OWN_WORDS.search(end) or summaries.says_some_ran(end):
        return None
    # Worktrees and clean checkouts lie in two folders side by side.
    folder = shlex.quote(str(checkout.parent.parent))
    for sign, fix in _REFUSALS.items():
        if re.search(sign, end):
            return fix.format(folder=folder)
    if any(_DISTRUST.search(line) and _PLACE.search(line) for line in end.splitlines()):
        return _TRUST_THE_FOLDER.format(folder=folder)
    return None


def fault_besides_tests(status: int | None, output: str) -> str | None:
    """Find a reason to fail that a list of known failures does not excuse, such as low coverage."""
    if status == 0:
        return None
    for fault, sign in _BESIDES_TESTS.items():
        if sign.search(output):
            return fault
    return None
