"""Splits a check's shell command into its steps, to see whose exit status the check ends with. Pure.

`known_failures` excuses a test runner's failing status. That is sound only if no later step could have failed in
the runner's place, or was skipped because the runner failed.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from harnessd.config import runner_names

JUNIT_MARK = "{junit}"
SPLIT_THE_CHECK = (
    "Move that step to a check of its own, under [checks.NAME]. Cleaning up belongs in `teardown`."
)

_HERE_DOCUMENT = re.compile(r"""<<-? *["']?(\w+)["']?(.*)\n(?:.*\n){0,500}?[ \t]*\1(?!.)""")
_TOKEN = re.compile(
    r"""(?P<comment>(?<!\S)\#.*)|'[^']*+'?|"(?:[^"\\]++|\\(?s:.))*+"?|\\(?s:.)|[<>]&|&>|\$\(\(?[^()]*+\)\)?"""
    r"|(?P<operator>&&|\|\||[;&|\n()])|[^\s\\'\"<>&|;()$]++|(?s:.)"
)
_KEYWORDS = re.compile(r"(?:(?:then|else|do|\{|\}|fi|done|esac)(?: +|\Z))*")
_RUNNER = re.compile(
    rf"junit|xunit|\b(?:gotestsum|nextest|rspec|phpunit|ctest|mvnw?|gradlew?)\b|{runner_names.RUNNER.pattern}",
    re.IGNORECASE,
)
_INSTALLS = re.compile(r"\b(?:install|add|sync)\b")
# These show or tidy the results, and are no verdict on the code.
_HARMLESS = re.compile(
    r"(?:exit|echo|printf|cat|tee|tail|head|sed|cp|mv|rm|mkdir|cd|kill|popd|true|:|set|export|trap)(?: |\Z)"
    r"|\w+=\S*\Z"
)
_MAY_SKIP_STEPS = re.compile(r"(?:exit|exec|return|set|trap|if|case|for|while|until)(?: |\Z)")
_SAVES_STATUS = re.compile(r"""(\w+)="?\$\?"?""")


class Step(NamedTuple):
    """One simple command, and the operator before it: `&&`, `||`, `|`, `&`, or `;` for any other."""

    after: str
    text: str


def split_steps(command: str) -> list[Step]:
    """Split a command at its operators, dropping comments, here-documents and the shell's keywords."""
    command = _HERE_DOCUMENT.sub(r"\2", command.replace("\r\n", "\n").replace("\\\n", " "))
    steps: list[Step] = []
    operator = ";"
    pieces: list[str] = []
    for token in _TOKEN.finditer(f"{command}\n"):
        if not token["operator"]:
            if not token["comment"]:
                pieces.append(token[0])
            continue
        text = _KEYWORDS.sub("", "".join(pieces).strip(), count=1)
        pieces = []
        if text:
            steps.append(Step(operator, text))
            operator = ";"
        if token[0] in ("&&", "||", "|", "&"):
            operator = token[0]
    return steps


def step_hidden_by_tests(steps: Sequence[Step]) -> str | None:
    """The first step whose failure could pass for that of the tests, or that failing tests would skip."""
    runner = _runner_index(steps)
    if runner is None:
        return None
    later = steps[runner + 1 :]
    if not later:
        return None
    if later[0].after == "&&" and not later[0].text.startswith("exit"):
        return later[0].text
    stops_at_errors = any(re.match(r"set (?:-\w*e|.*errexit)", step.text) for step in steps)
    if _ends_with_saved_status(later) and not stops_at_errors:
        return None
    shared_exit = _exit_shared_with_earlier_step(steps[:runner], later)
    if shared_exit:
        return shared_exit
    for step in later:
        if re.match(r"exit .*\$\(", step.text):
            return step.text
    return next((step.text for step in later if not _HARMLESS.match(step.text)), None)


def step_that_sets_status(steps: Sequence[Step]) -> str | None:
    """The last step, if the command is certain to end with its exit status and not with that of the tests."""
    runner = _runner_index(steps)
    if runner is None:
        return None
    later = steps[runner + 1 :]
    if not any(step.after == ";" for step in later):
        return None
    if any(_MAY_SKIP_STEPS.match(step.text) for step in steps):
        return None
    return later[-1].text


def _exit_shared_with_earlier_step(earlier: Sequence[Step], later: Sequence[Step]) -> str | None:
    """Find an `exit` whose status an earlier step may have set.

    An example is `lint || failed=1; pytest || failed=1; exit $failed`.
    """
    for step in later:
        if exited := re.match(r"""exit "?\$\{?(\w+)""", step.text):
            notes_failure = rf"""{exited[1]}\+?=(?!["']?0?["']?\Z)"""
            if any(re.match(notes_failure, each.text) for each in earlier):
                return step.text
    return None


def _runner_index(steps: Sequence[Step]) -> int | None:
    """Return the index of the step that writes the report, or None if that cannot be told."""
    working = [number for number, step in enumerate(steps) if not _HARMLESS.match(step.text)]
    marked = [number for number, step in enumerate(steps) if JUNIT_MARK in step.text]
    # Each of these promises a report, so an earlier one cannot be skipped or fail unseen.
    promises = {_report_of(steps[number].text): number for number in reversed(marked) if number in working}
    if promises:
        return max(promises.values())
    named = [n for n in working if _RUNNER.search(steps[n].text) and not _INSTALLS.search(steps[n].text)]
    return next(iter(named + marked), None)


def _report_of(text: str) -> str:
    """Return a key for the report that a step names.

    A report given as an option gets a new file each time, so its key is the whole step.
    """
    before, _, after = text.partition(JUNIT_MARK)
    if re.search(r"""(?<!\S)-[\w.-]+=["']?\Z""", before):
        return text
    return re.split(r"[^\w./-]", after, maxsplit=1)[0]


def _ends_with_saved_status(later: Sequence[Step]) -> bool:
    """Whether the command exits with the runner's status, as in `pytest; status=$?; make down; exit $status`."""
    saved = _SAVES_STATUS.fullmatch(later[0].text)
    if not saved or later[-1].after != ";":
        return False
    if not re.fullmatch(rf'exit "?\$\{{?{saved[1]}\}}?"?', later[-1].text):
        return False
    return not any(re.search(rf"\b{saved[1]}\+?=|^exit\b", step.text) for step in later[1:-1])
