"""Reads what a user decided, and what a subagent reported, from the result of a tool call.

A hook and a transcript show the same results, so both use this, and agree on every word. A hook loads it, so it
imports next to nothing.
"""

from __future__ import annotations

import re

from harness_protocol import quick_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Said = tuple[str, str]  # a `SaidAs` of the protocol, and a text

_QUESTION_TOOLS = ("askuserquestion", "request_user_input", "question")
_SUBAGENT_TOOLS = ("task", "agent")
_REFUSAL_OPENINGS = (
    "The user doesn't want to proceed with this tool use.",
    "The user doesn't want to take this action right now.",
    "Permission for this tool use was denied.",
    "The user rejected permission to use this specific tool call",
)
_BEFORE_A_REASON = r"the user said:|with the following feedback:|following reason for the rejection:"
_CODEX_NOTE = "user_note: "
# A free answer that is no longer than this, such as "9000", means nothing without its question.
_MAX_BARE_WORDS, _MAX_BARE_CHARS = 2, 16


def read_result(tool: str, arguments: Any, details: Any, output: str) -> list[Said]:
    """Read a call that succeeded. `details` is the result as data, if the host gives that, and `output` as text."""
    name = tool.lower()
    if not isinstance(arguments, dict):
        arguments = {}
    if not isinstance(details, dict):
        details = {}
    if name in _QUESTION_TOOLS:
        return _read_answers(arguments, details or parse(output, dict), output)
    if name == "exitplanmode" and not details.get("isAgent") and not details.get("awaitingLeaderApproval"):
        approved = re.split(r"## Approved Plan[^\n]*\n", output, maxsplit=1)[1:]
        return [("plan", str(details.get("plan") or "".join(approved) or arguments.get("plan") or ""))]
    if name in _SUBAGENT_TOOLS:
        return [("report", _read_report(details, output))]
    if name in ("wait", "wait_agent"):
        statuses = parse(output, dict).get("status")
        if isinstance(statuses, dict):
            ended = [status for status in statuses.values() if isinstance(status, dict)]
            return [("report", str(status.get("completed") or "")) for status in ended]
    return []


def is_refusal(error: str) -> bool:
    """Whether a call's error is the host's word that the user refused it."""
    return error.removeprefix("Error: ").startswith(_REFUSAL_OPENINGS)


def read_refusal(error: str) -> list[Said]:
    """Return the reason that the user gave for refusing a call, if they gave one."""
    reason = "".join(re.split(_BEFORE_A_REASON, error, maxsplit=1)[1:]).strip()
    if reason.startswith("The user "):
        # The host wrote this, when the user left its questions in order to talk about them.
        answered = re.findall(r'(?m)^- "(.*)"\n +Answer: (.*)', reason)
        return [choice(question, [answer], {}) for question, answer in answered]
    return [("typed", reason.partition("\n\nNote: The user's next message")[0])]


def choice(question: str, labels: list[str], descriptions: dict[str, str]) -> Said:
    """Word a choice so that its first sentence has both the answer and the question."""
    lines = [f"Chose {', '.join(map(_plain, labels))}, when asked: {question}"]
    lines += [f"{_plain(label)}: {descriptions[label]}" for label in labels if descriptions.get(label)]
    return "choice", "\n".join(lines)


def text_of(content: Any) -> str:
    """Return the text of a message's content, which is a string or a list of blocks."""
    if isinstance(content, str):
        return content
    kinds = ("text", "input_text", "output_text")
    return "\n".join(block["text"] for block in content or [] if block["type"].lower() in kinds)


def parse(text: str, expected: type) -> Any:
    """Parse JSON of the expected type. Anything else gives an empty one of that type."""
    try:
        value = quick_json.loads(text)
    except ValueError:
        return expected()
    return value if isinstance(value, expected) else expected()


def _plain(label: str) -> str:
    return label.removesuffix("(Recommended)").strip()


def _read_report(details: dict[str, Any], output: str) -> str:
    """Return a subagent's last words. One that was only started in the background has none yet."""
    if "content" in details:
        return text_of(details["content"])
    if details.get("isAsync") or output.startswith(("Async agent launched", "Spawned successfully")):
        return ""
    if "<task_result>" in output:
        is_running = 'state="running"' in output.partition("\n")[0]
        return "" if is_running else output.partition("<task_result>")[2].rpartition("</task_result>")[0]
    return re.split(r"\nagentId: \w+ \(|\n<usage>|\n<task_metadata>", output)[0]


def _read_answers(arguments: dict[str, Any], details: dict[str, Any], output: str) -> list[Said]:
    """Read the answers to a tool's questions. An option's words are the agent's, and all others the user's."""
    questions = arguments.get("questions") or details.get("questions") or []
    answers = details.get("answers") or arguments.get("answers") or _answers_in_text(questions, output)
    annotations = details.get("annotations") or arguments.get("annotations") or {}
    said: list[Said] = []
    for number, question in enumerate(questions):
        if question.get("isSecret") or question.get("is_secret"):
            continue
        asked = question["question"]
        options = {option["label"]: option.get("description", "") for option in question.get("options") or []}
        given = _find_answer(answers, question, number, list(options))
        chosen = [answer for answer in given if answer in options]
        free = [answer.removeprefix(_CODEX_NOTE) for answer in given if answer not in options]
        free.append((annotations.get(asked) or {}).get("notes") or "")
        own_words = "\n".join(dict.fromkeys(filter(None, map(str.strip, free))))
        if own_words and len(own_words.split()) <= _MAX_BARE_WORDS and len(own_words) <= _MAX_BARE_CHARS:
            said.append(choice(asked, [*chosen, own_words], options))
        elif chosen:
            said += [choice(asked, chosen, options), ("typed", own_words)]
        elif own_words:
            said += [("answer", asked), ("typed", own_words)]
    return said


def _find_answer(answers: Any, question: dict[str, Any], number: int, labels: list[str]) -> list[str]:
    """Find one question's answers: OpenCode lists them in order, Codex by id, and Claude Code by the question."""
    if isinstance(answers, list):
        given = answers[number] if number < len(answers) else []
    else:
        given = answers.get(question.get("id")) or answers.get(question["question"]) or []
    if isinstance(given, dict):
        given = given["answers"]
    if isinstance(given, str):
        given = _split_labels(given, labels)
    return [answer for answer in given if answer not in ("None of the above", "Unanswered", "(notes only)")]


def _split_labels(answer: str, labels: list[str]) -> list[str]:
    """Split answers that were joined by commas into the options that lead them, and the rest."""
    found = []
    rest = answer + ", "
    for _ in labels:
        leading = [label for label in labels if rest.startswith((f"{label}, ", f'"{label}", '))]
        if not leading:
            break
        label = max(leading, key=len)
        found.append(label)
        rest = rest.removeprefix(f'"{label}", ' if rest.startswith(f'"{label}"') else f"{label}, ")
    return [*found, rest.removesuffix(", ")]


def _answers_in_text(questions: list[Any], output: str) -> dict[str, str]:
    """Read answers from the sentence in which a host tells the model of them: "question"="answer"."""
    answers = {}
    for question in questions:
        after = output.partition(f'"{question["question"]}"="')[2]
        answers[question["question"]] = re.split(r'"(?:, "|\. |\.?$| (?:user )?notes: )', after)[0]
    return answers
