"""How an agent says that its turn has ended: done, with a question, with nothing to do, or by giving up. Pure.

The agent's word is read generously, in any letter case and with Markdown around it, since all that it can do is to hold
work back. It is read from the stored answer each time, and has no record of its own.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal

Outcome = Literal["done", "question", "no change", "gave up"]

# The key under which an answer in JSON has its outcome.
ENDING = "ending"
ENDING_SCHEMA = {
    "type": "object",
    "properties": {
        "outcome": {"type": "string", "enum": ["done", "question", "no change", "gave up"]},
        "message": {"type": "string", "description": "Your question or your reason. Empty if you are done."},
    },
    "required": ["outcome", "message"],
    "additionalProperties": False,
}

_MAX_TITLE_CHARS = 200
_MARKUP = r"[\s*_`]{0,9}"
_LINE_START = r"[\s*_`#>-]{0,9}"
_OUTCOME_LINE = re.compile(
    rf"{_LINE_START}outcome{_MARKUP}:{_MARKUP}(done|question|no[ _-]changes?|g[ai]ve[ _-]up)(?![a-z])(.*)",
    re.IGNORECASE,
)
_TITLE_LINE = re.compile(rf"{_LINE_START}title[*_]{{0,2}}:[*_]{{0,2}}(.*)", re.IGNORECASE)
# By the first letter of the word as it was typed.
_OUTCOMES: dict[str, Outcome] = {"d": "done", "q": "question", "n": "no change", "g": "gave up"}


@dataclass(frozen=True)
class Conclusion:
    """What an agent said at the end of a turn. `text` is its summary, its question or its reason."""

    outcome: Outcome = "done"
    title: str | None = None
    text: str = ""


def read(answer: str, output: Any = None) -> Conclusion:
    """Read an answer, and its structured `output` if it has one."""
    said = _read_text(answer)
    if not isinstance(output, dict):
        return said
    ending = _read_ending(output.get(ENDING))
    outcome = said.outcome
    if outcome == "done":
        outcome = ending.outcome
    text = _summary_in(output.get("progress")) or ending.text
    if outcome != "done" and ending.text:
        text = ending.text
    return Conclusion(outcome, said.title or _title_in(output.get("intent")), text or said.text)


def without_outcome(answer: str) -> str:
    """The answer less its closing lines, if it states an outcome. A document may have a title line of its own."""
    outcome, _ = _take_outcome(answer)
    if outcome is None:
        return answer
    return _read_text(answer).text


def _read_text(answer: str) -> Conclusion:
    outcome, lines = _take_outcome(answer)
    title, text = _take_title(lines)
    return Conclusion(outcome or "done", title, text)


def _take_outcome(answer: str) -> tuple[Outcome | None, list[str]]:
    """Return the outcome that an answer states, and the rest of its lines."""
    lines = answer.strip().splitlines()
    # Some agents put the closing lines in a code block, and some put the title last.
    closing = [index for index, line in enumerate(lines) if line.strip("` \t")][-2:]
    if closing and not _TITLE_LINE.fullmatch(lines[closing[-1]]):
        closing = closing[-1:]
    for index in reversed(closing):
        found = _OUTCOME_LINE.fullmatch(lines[index])
        if found:
            lines[index] = found[2].lstrip(" \t*_`.,:;-\N{EM DASH}")
            return _OUTCOMES[found[1][0].lower()], lines
    return None, lines


def _take_title(lines: list[str]) -> tuple[str | None, str]:
    """Return the last title among the lines, and the rest of them as text."""
    title = None
    for index in reversed(range(len(lines))):
        found = _TITLE_LINE.fullmatch(lines[index])
        # An indented line, or a key in lower case, is more likely a quoted file than the agent's own words.
        is_quoted = lines[index].startswith(("  ", "\t")) or (
            lines[index].startswith("title") and index < len(lines) - 3
        )
        if found and not is_quoted:
            title = _as_title(found[1])
            lines = lines[:index] + lines[index + 1 :]
            break
    text = "\n".join(lines).strip()
    return title, re.sub(r"```\w*\s*```$", "", text).strip()


def _as_title(text: str) -> str | None:
    return " ".join(text.split()).strip("*")[:_MAX_TITLE_CHARS].strip() or None


def _read_ending(ending: Any) -> Conclusion:
    match ending:
        case {"outcome": str(outcome)}:
            message = str(ending.get("message") or "").strip()
            return Conclusion(_read_text(f"Outcome: {outcome}").outcome, None, message)
    return Conclusion()


def _summary_in(progress: Any) -> str:
    match progress:
        case str(summary) | {"summary": str(summary)} | [*_, {"summary": str(summary)}]:
            return summary.strip()
    return ""


def _title_in(intent: Any) -> str | None:
    match intent:
        case {"title": str(title)}:
            return _as_title(title)
    return None
