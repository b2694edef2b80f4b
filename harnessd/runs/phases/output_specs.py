"""What a phase asks of an agent's answer, and the artifacts that it makes of one. Pure."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from harness_protocol.artifacts import MAX_ARTIFACT_CHARS, Criterion, Question
from harnessd.config.project import Check
from harnessd.execution import outputs
from harnessd.execution.outputs import InvalidOutput, NotJson
from harnessd.workflow import amendments, artifact_schemas, artifact_validation, conclusions
from harnessd.workflow.artifact_kinds import ACCUMULATING, CRITERIA, PROGRESS, QUESTIONS, Unfit
from harnessd.workflow.conclusions import Conclusion
from harnessd.workflow.definition import Phase

_MAX_SUMMARY_CHARS = 4000
_MAX_QUESTION_CHARS = 10_000


@dataclass(frozen=True)
class ParsedAnswer:
    """An answer that fits its phase: its structured output, and the artifacts that it makes."""

    output: Any = None
    artifacts: Mapping[str, Any] = field(default_factory=dict)
    is_asking: bool = False  # the turn goes on once a person has answered


@dataclass(frozen=True)
class OutputSpec:
    """The outputs that a phase expects of its agent. A single document is the answer itself; anything else is JSON."""

    phase: Phase
    kinds: Mapping[str, str]  # the kind of each output, by its name
    earlier: Mapping[str, Sequence[Any]]  # the entries that each output has had so far
    checks: Mapping[str, Check]
    users_criteria: Sequence[Criterion] = ()  # these stay, whatever the answer has
    given_criteria: Sequence[Criterion] = ()  # those that a worker must meet, and may propose to amend
    questions_so_far: int = 0
    # Whether the agent may ask, find nothing to change, or give up. One that judges others' work may not.
    may_decline: bool = False

    @property
    def is_for_a_document(self) -> bool:
        return list(self.kinds.values()) == ["document"]

    @property
    def schema(self) -> dict[str, Any] | None:
        """The JSON Schema that the answer must fit, or None if it is free text."""
        if self.phase.schema or not self.kinds or self.is_for_a_document:
            return self.phase.schema
        parts = {self._key(name): artifact_schemas.schema_of(kind) for name, kind in self.kinds.items()}
        required = list(parts)
        if self.may_decline:
            parts.setdefault(conclusions.ENDING, conclusions.ENDING_SCHEMA)
        if self.given_criteria:
            parts.setdefault(amendments.AMENDMENTS, amendments.schema())
        return {"type": "object", "properties": parts, "required": required, "additionalProperties": False}

    def parse(self, output: Any, answer: str) -> ParsedAnswer:
        """Read an answer. One that asks or declines owes no outputs. Raises InvalidOutput."""
        answer_proper = conclusions.without_outcome(answer)
        if output is None and self.schema:
            with suppress(InvalidOutput):
                output = outputs.validated({"type": "object"}, None, answer_proper)
        if self.may_decline:
            conclusion = conclusions.read(answer, output)
            questions = self._questions_in(conclusion, output)
            if questions:
                return ParsedAnswer(output, {QUESTIONS: questions}, is_asking=True)
            if conclusion.outcome != "done":
                return ParsedAnswer(output)
        return ParsedAnswer(*self._parse_outputs(output, answer_proper))

    def _questions_in(self, conclusion: Conclusion, output: Any) -> list[Question]:
        """What the agent asks: to amend criteria, or else whatever its answer says."""
        questions = []
        proposed = output.get(amendments.AMENDMENTS) if isinstance(output, dict) else None
        if proposed and self.given_criteria and conclusion.outcome != "gave up":
            try:
                questions = amendments.as_questions(
                    proposed, self.given_criteria, self.checks, conclusion.text
                )
            except Unfit as error:
                raise InvalidOutput(f"in `{amendments.AMENDMENTS}`, {error}") from None
        if not questions and conclusion.outcome == "question":
            text = (
                conclusion.text[-_MAX_QUESTION_CHARS:]
                or "The agent has a question, and did not say what it is."
            )
            questions = [Question(question=text)]
        for number, question in enumerate(questions, self.questions_so_far + 1):
            question.id = f"Q{number}"
        return questions

    def _parse_outputs(self, output: Any, answer: str) -> tuple[Any, dict[str, Any]]:
        """Return an answer's structured output, and the value of each artifact in it. Raises InvalidOutput."""
        if self.phase.schema:
            output = outputs.validated(self.phase.schema, output, answer)
            return output, dict.fromkeys(self.kinds, output)
        if not self.kinds:
            return None, {}
        if self.is_for_a_document:
            return None, {name: self._validate(name, answer) for name in self.kinds}
        try:
            output = outputs.validated({"type": "object"}, output, answer)
        except NotJson:
            # Work is judged by the checks, so a further turn is not spent on the form of its report.
            if self.phase.read_only:
                raise
            summary = answer.strip()[-_MAX_SUMMARY_CHARS:]
            if summary and PROGRESS in self.kinds:
                return None, {PROGRESS: self._validate(PROGRESS, summary)}
            return None, {}
        given = {
            name: output[self._key(name)] for name in self.kinds if output.get(self._key(name)) is not None
        }
        required = [name for name in self.kinds if name not in ACCUMULATING] or list(self.kinds)
        absent = [name for name in required if name not in given]
        if self.phase.read_only and absent:
            raise InvalidOutput(f"`{self._key(absent[0])}` is missing")
        return output, {name: self._validate(name, data) for name, data in given.items()}

    def _key(self, name: str) -> str:
        """Return the key that an output has in the answer's JSON."""
        if self.kinds[name] == "findings":
            return "findings"
        return name

    def _validate(self, name: str, data: Any) -> Any:
        """Return an artifact's value as it is to be stored. Raises InvalidOutput."""
        try:
            if self.kinds[name] == "document":
                if not isinstance(data, str) or not 0 < len(data.strip()) <= MAX_ARTIFACT_CHARS:
                    raise Unfit(f"it must be text, of 1 to {MAX_ARTIFACT_CHARS:,} characters")
                return data
            value = artifact_validation.accepted(self.kinds[name], data, self.earlier[name], self.checks)
            if name == CRITERIA:
                return self._with_users_criteria(value)
            return value
        except Unfit as error:
            raise InvalidOutput(f"in `{self._key(name)}`, {error}") from None

    def _with_users_criteria(self, stated: list[Criterion]) -> Any:
        """Put the user's own criteria first, and those that the agent added after them."""
        theirs = {criterion.text.strip() for criterion in self.users_criteria}
        added = [criterion for criterion in stated if criterion.text.strip() not in theirs]
        joined = msgspec.to_builtins([*self.users_criteria, *added])
        return artifact_validation.accepted(CRITERIA, joined, self.earlier[CRITERIA], self.checks)
