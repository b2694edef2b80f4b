"""Checks the data that an agent or a person gives for an artifact, and gives its entries their ids. Pure."""

import re
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from msgspec import Struct, structs

from harness_protocol.artifacts import Criterion, Question
from harnessd.config.project import Check
from harnessd.workflow.artifact_kinds import CRITERIA, PROGRESS, QUESTIONS, TASKS, Unfit, typed

MAX_ENTRIES = 200
_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,31}")


def accepted(kind: str, data: Any, earlier: Sequence[Any], checks: Mapping[str, Check]) -> Any:
    """An author's data, made ready to be saved. `earlier` holds the entries of all its revisions. Raises Unfit."""
    if kind == PROGRESS and isinstance(data, str):
        data = {"summary": data}
    if kind in (PROGRESS, QUESTIONS) and not isinstance(data, list):
        data = [data]
    value = typed(kind, data)
    require_known_keys(data, value)
    if isinstance(value, list) and len(value) > MAX_ENTRIES:
        raise Unfit(f"it has over {MAX_ENTRIES} entries")
    if kind == QUESTIONS:
        return [
            _valid_question(question, f"Q{number}") for number, question in enumerate(value, len(earlier) + 1)
        ]
    if kind == CRITERIA:
        if not value:
            raise Unfit("it has no criterion")
        return _with_ids([_valid_criterion(criterion, checks) for criterion in value], earlier, "text", "AC-")
    if kind == TASKS:
        return _with_ids(value, earlier, "title", "T")
    if kind == "findings":
        return [structs.replace(finding, lens="", status="", basis="", exit_status=None) for finding in value]
    return value


def require_known_keys(data: Any, value: Any) -> None:
    """Refuse a misspelt key of `data`, which its typed form `value` has silently dropped."""
    if not isinstance(value, list):
        data, value = [data], [value]
    for given, entry in zip(data, value, strict=True):
        if isinstance(entry, Struct):
            unknown = set(given) - set(entry.__struct_fields__)
            if unknown:
                raise Unfit(f"`{min(map(str, unknown))}` is not one of its keys")


def _valid_question(question: Question, question_id: str) -> Question:
    if len(question.options) < 2:
        raise Unfit(f"{question.question!r} needs at least two `options`")
    labels = {option.label.strip().casefold(): option.label for option in question.options}
    if len(labels) < len(question.options):
        raise Unfit(f"two options of {question.question!r} have the same label")
    recommended = labels.get(question.recommended.strip().casefold())
    if recommended is None:
        raise Unfit(f"{question.recommended!r} is recommended, but is not the label of an option")
    return structs.replace(question, id=question_id, recommended=recommended, amendment=None)


def _valid_criterion(criterion: Criterion, checks: Mapping[str, Check]) -> Criterion:
    """The criterion, with its checks spelled as the contract spells them."""
    spellings = {name.lower(): name for name in checks}
    named_checks = []
    for name in criterion.checks:
        if name not in checks and name.strip().lower() not in spellings:
            raise Unfit(f"{name!r} is not a check; the checks are {', '.join(checks)}")
        named_checks.append(name if name in checks else spellings[name.strip().lower()])
    tests = [test.strip() for test in criterion.tests if test.strip()]
    if tests and not any(check.may_list_tests for check in checks.values()):
        raise Unfit(
            "no check gives a result for each test, so a criterion can name only checks, and no tests"
        )
    return structs.replace(criterion, checks=named_checks, tests=tests)


def _with_ids(entries: list[Any], earlier: Sequence[Any], text_field: str, prefix: str) -> list[Any]:
    """Give each entry its id.

    One that is worded as before keeps its earlier id. One that has none gets an id that was never used.
    """
    ids_by_text = {getattr(entry, text_field).strip(): entry.id for entry in earlier}
    earlier_ids = [ids_by_text.get(getattr(entry, text_field).strip()) for entry in entries]
    used = {entry.id.strip().upper() for entry in (*earlier, *entries)}
    unused = (f"{prefix}{number}" for number in count(1) if f"{prefix}{number}" not in used)
    for entry, earlier_id in zip(entries, earlier_ids, strict=True):
        given = entry.id.strip().upper()
        if earlier_id:
            entry.id = earlier_id
        elif given and given not in earlier_ids:
            entry.id = given
        else:
            entry.id = next(unused)
        if not _ID.fullmatch(entry.id):
            raise Unfit(f"{entry.id!r} is not an id, such as {prefix}1")
    if len({entry.id for entry in entries}) < len(entries):
        raise Unfit("two entries have the same id, or the same wording")
    return entries
