"""The kinds of artifact: the shape of each one's data, what makes it valid, and its Markdown. Pure."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from harness_protocol.artifacts import Criterion, Question, ReviewFinding, Trace
from harness_protocol.remotes import Draft
from harnessd.config.project import Check

NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
QUESTIONS, ANSWERS, DECISIONS, CRITERIA, TASKS = "questions", "answers", "decisions", "criteria", "tasks"
PROGRESS, INTENT, REPAIRS, BLOCKERS = "progress", "intent", "repairs", "blockers"
AUDIT, PULL_REQUEST, FEEDBACK = "audit", "pull-request", "feedback"

# Each revision of these adds entries to the earlier ones.
ACCUMULATING = frozenset({QUESTIONS, ANSWERS, PROGRESS, REPAIRS, BLOCKERS})
DAEMONS_OWN = (ANSWERS, REPAIRS, BLOCKERS, AUDIT, PULL_REQUEST, FEEDBACK)
# The names that have a kind of their own.
KINDS = {name: name for name in (QUESTIONS, DECISIONS, CRITERIA, TASKS, PROGRESS, INTENT, *DAEMONS_OWN)} | {
    ANSWERS: DECISIONS,
    FEEDBACK: "findings",
}
MAX_ENTRIES = 200
_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,31}")
_Filled = Annotated[str, Meta(pattern=r"\S")]
_SET_BY_THE_DAEMON = {
    "Question": {"id"},
    "Decision": {"question"},
    "ReviewFinding": {"lens", "status", "basis", "exit_status"},
}


class Unfit(Exception):
    """Why some data is not an artifact of its kind."""


class Decision(Struct, kw_only=True):
    topic: _Filled
    decision: _Filled
    reason: str = ""
    question: str | None = None


class Task(Struct, kw_only=True):
    id: str = ""
    title: _Filled
    files: list[str] = []
    changed_lines: Annotated[int, Meta(ge=0)]


class Progress(Struct, kw_only=True):
    summary: _Filled
    tasks_done: list[str] = []
    criteria_met: list[str] = []


class Intent(Struct, kw_only=True):
    title: _Filled
    adds: list[str] = []
    changes: list[str] = []
    removes: list[str] = []
    tests: list[str] = []
    docs: list[str] = []


class Repair(Struct, kw_only=True):
    phase: str
    attempt: int
    cause: str
    answer: str


class Blocker(Struct, kw_only=True):
    reason: str
    fix: str


_SHAPES: dict[str, Any] = {
    QUESTIONS: list[Question],
    DECISIONS: list[Decision],
    CRITERIA: list[Criterion],
    TASKS: list[Task],
    PROGRESS: list[Progress],
    INTENT: Intent,
    "findings": list[ReviewFinding],
    REPAIRS: list[Repair],
    BLOCKERS: list[Blocker],
    AUDIT: list[Trace],
    PULL_REQUEST: Draft,
}
_ASKED = {
    QUESTIONS: "Only what would change the result, and what neither the code nor the task settles. Usually none. "
    "`recommended` is the label of one option.",
    DECISIONS: "Choices that later work should keep to. `topic` is a few words.",
    CRITERIA: "What must be true at the end. Ids such as AC-1 stay the same in later revisions. Tie each to checks, by "
    "name, or better to tests that exist or are to be written, named as their runner does, such as "
    "tests/test_cart.py::test_total. Only their passing verifies it.",
    TASKS: "Small steps, in order, with ids such as T1 and an estimate of the lines that each changes.",
    PROGRESS: "One entry for what you did in this turn, with the ids of the tasks and criteria that it completes.",
    INTENT: "The whole change so far, for a pull request: a short imperative title, and a line for each point.",
    "findings": "Faults only. `location` is PATH:LINE, or a section. `reproduction` is null, or a shell command for "
    "the project's root that fails while the fault is there and succeeds once it is mended. It will be run.",
}


AUTHORED = frozenset(_ASKED)


def schema_of(kind: str) -> dict[str, Any]:
    """As an agent is asked for it. Every key is required, since some hosts accept no other schema."""
    if kind == "document":
        return {"type": "string", "description": "Markdown"}
    top = msgspec.json.schema(_SHAPES[kind])
    definitions = top.pop("$defs")

    def inlined(node: dict[str, Any]) -> dict[str, Any]:
        if name := node.get("$ref", "").rpartition("/")[2]:
            fields = definitions[name]["properties"]
            asked = {
                key: inlined(fields[key]) for key in fields if key not in _SET_BY_THE_DAEMON.get(name, ())
            }
            return {
                "type": "object",
                "properties": asked,
                "required": list(asked),
                "additionalProperties": False,
            }
        if "anyOf" in node:
            return {"type": [option["type"] for option in node["anyOf"]]}
        if "enum" in node:
            return {"type": "string", "enum": node["enum"]}
        return {"type": node["type"]} | ({"items": inlined(node["items"])} if "items" in node else {})

    return inlined(top) | {"description": _ASKED[kind]}


def outline(kind: str) -> str:
    """Its shape in a line, such as [{id, text, checks: [], tests: []}]."""

    def of(node: dict[str, Any]) -> str:
        if "properties" in node:
            parts = (
                f"{key}: {inner}" if (inner := of(part)) else key for key, part in node["properties"].items()
            )
            return "{" + ", ".join(parts) + "}"
        return f"[{of(node['items'])}]" if "items" in node else ""

    return of(schema_of(kind))


def typed(kind: str, data: Any) -> Any:
    """Raises Unfit."""
    try:
        return msgspec.convert(data, _SHAPES.get(kind, Any), strict=False)
    except msgspec.ValidationError as error:
        raise Unfit(str(error)) from None


def accepted(kind: str, data: Any, earlier: Sequence[Any], checks: Mapping[str, Check]) -> Any:
    """An author's data, made ready to be saved. `earlier` holds the entries of all its revisions. Raises Unfit."""
    if kind == PROGRESS and isinstance(data, str):
        data = {"summary": data}
    data = [data] if kind in (PROGRESS, QUESTIONS) and not isinstance(data, list) else data
    require_known_keys(data, value := typed(kind, data))
    if isinstance(value, list) and len(value) > MAX_ENTRIES:
        raise Unfit(f"it has over {MAX_ENTRIES} entries")
    if kind == QUESTIONS:
        return [_question(each, f"Q{number}") for number, each in enumerate(value, len(earlier) + 1)]
    if kind == CRITERIA:
        if not value:
            raise Unfit("it has no criterion")
        return _with_ids([_tied(each, checks) for each in value], earlier, "text", "AC-")
    if kind == TASKS:
        return _with_ids(value, earlier, "title", "T")
    if kind == "findings":
        return [structs.replace(each, lens="", status="", basis="", exit_status=None) for each in value]
    return value


def require_known_keys(data: Any, value: Any) -> None:
    """`value` is `data` with its types. A misspelt key would otherwise be dropped."""
    for given, entry in zip(data, value, strict=True) if isinstance(value, list) else [(data, value)]:
        if isinstance(entry, Struct) and (unknown := set(given) - set(entry.__struct_fields__)):
            raise Unfit(f"`{min(map(str, unknown))}` is not one of its keys")


def _question(question: Question, question_id: str) -> Question:
    labels = {option.label.strip().casefold(): option.label for option in question.options}
    if len(labels) < len(question.options):
        raise Unfit(f"two options of {question.question!r} have the same label")
    if (recommended := labels.get(question.recommended.strip().casefold())) is None:
        raise Unfit(f"{question.recommended!r} is recommended, but is not the label of an option")
    return structs.replace(question, id=question_id, recommended=recommended)


def _tied(criterion: Criterion, checks: Mapping[str, Check]) -> Criterion:
    names = {name.lower(): name for name in checks}
    tied = [name if name in checks else names.get(name.strip().lower(), name) for name in criterion.checks]
    tests = [test.strip() for test in criterion.tests if test.strip()]
    if unknown := [name for name in tied if name not in checks]:
        raise Unfit(f"{unknown[0]!r} is not a check; the checks are {', '.join(checks)}")
    if tests and not any(check.has_reports for check in checks.values()):
        raise Unfit("no check writes a JUnit report, so a criterion can name only checks, and no tests")
    return structs.replace(criterion, checks=tied, tests=tests)


def _with_ids(entries: list[Any], earlier: Sequence[Any], wording: str, prefix: str) -> list[Any]:
    """An entry that is worded as before keeps its id, and an entry without one gets one that was never used."""
    known = {getattr(old, wording).strip(): old.id for old in earlier}
    kept = {known.get(getattr(entry, wording).strip()) for entry in entries}
    used = {entry.id.strip().upper() for entry in (*earlier, *entries)}
    unused = (name for number in count(1) if (name := f"{prefix}{number}") not in used)
    for entry in entries:
        given = entry.id.strip().upper()
        entry.id = known.get(getattr(entry, wording).strip()) or (given not in kept and given) or next(unused)
        if not _ID.fullmatch(entry.id):
            raise Unfit(f"{entry.id!r} is not an id, such as {prefix}1")
    if len({entry.id for entry in entries}) < len(entries):
        raise Unfit("two entries have the same id, or the same wording")
    return entries


def markdown(kind: str, value: Any) -> str:
    if isinstance(value, Draft):
        where = f"{value.branch} -> {value.base}, in {value.repository} ({value.remote_url})"
        return f"# {value.title}\n\n{where}\n\n{value.body}"
    if isinstance(value, Intent):
        return "\n\n".join([f"# {value.title}", *sections(value)])
    if kind not in _SHAPES:
        return fenced(msgspec.json.format(msgspec.json.encode(value).decode()))
    return "\n".join(map(_entry, value)) or "None."


def sections(intent: Intent) -> list[str]:
    points = {name: lines for name, lines in structs.asdict(intent).items() if name != "title" and lines}
    return [
        f"## {name.capitalize()}\n\n" + "\n".join(f"- {line}" for line in lines)
        for name, lines in points.items()
    ]


def _entry(entry: Struct) -> str:
    match entry:
        case Question():
            options = (
                f"{number}. {option.label}{' (recommended)' * (option.label == entry.recommended)}: "
                + option.consequence
                for number, option in enumerate(entry.options, 1)
            )
            return _item(f"**{entry.id}** {entry.question}", *options, entry.reason)
        case Decision():
            return _item(f"**{entry.topic}** {entry.decision}", entry.reason)
        case Criterion():
            return _item(
                f"**{entry.id}** {entry.text}", _named("Checks", entry.checks), _named("Tests", entry.tests)
            )
        case Task():
            return _item(
                f"**{entry.id}** {entry.title} (about {entry.changed_lines} lines)",
                _named("Files", entry.files),
            )
        case Progress():
            return _item(
                entry.summary, _named("Done", entry.tasks_done), _named("Claimed", entry.criteria_met)
            )
        case ReviewFinding():
            rating = ", ".join(
                filter(None, [entry.status, entry.severity, f"{entry.confidence} confidence", entry.lens])
            )
            reproduction = f"Reproduction:\n{fenced(entry.reproduction)}" if entry.reproduction else ""
            return _item(
                f"**{entry.title}** at {entry.location} ({rating})", entry.evidence, reproduction, entry.basis
            )
        case Repair():
            return _item(f"**Attempt {entry.attempt}, {entry.phase}** {entry.cause}", entry.answer)
        case Blocker():
            return _item(entry.reason, entry.fix)
    assert isinstance(entry, Trace)
    links = (f"{link.test or link.check}: {link.status}" for link in entry.links)
    return _item(f"**{entry.id}** {entry.status.replace('_', ' ')}: {entry.text}", *links)


def _item(*lines: str) -> str:
    return "- " + "\n".join(line.strip() for line in lines if line.strip()).replace("\n", "\n  ")


def _named(title: str, names: Iterable[str]) -> str:
    return f"{title}: {', '.join(names)}" if names else ""


def fenced(text: str) -> str:
    """The fence is longer than any run of backticks, so that the text cannot pose as what surrounds it."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}"
