"""What a run asks a person before it goes on, and their decisions. No mode answers for them."""

from collections.abc import Mapping

from harness_protocol.artifacts import Question
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.runs.state import artifacts, records, transitions
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Reader, Transaction
from harnessd.workflow.artifact_kinds import ANSWERS, QUESTIONS, DesignDecision
from harnessd.workflow.states import Trigger


def unanswered(db: Reader, snapshot: RunSnapshot) -> list[Question]:
    """The questions that the run waits on."""
    if not snapshot.has_questions:
        return []
    answered = {decision.question for decision in artifacts.load_value(db, snapshot, ANSWERS) or []}
    return [
        question for question in artifacts.load_value(db, snapshot, QUESTIONS) if question.id not in answered
    ]


def ask(db: Transaction, snapshot: RunSnapshot) -> None:
    transitions.move(
        db, snapshot.run.id, Trigger.ASK_QUESTIONS, describe_waiting(len(unanswered(db, snapshot)))
    )


def answer(db: Transaction, run_id: str, answers: Mapping[str, str], *, recommended: bool) -> str:
    """Record answers by question id, and the `recommended` option for the rest. With none left, the run goes on."""
    snapshot = records.load(db, run_id)
    transitions.require(snapshot.run, Trigger.ANSWER)
    waiting = {question.id: question for question in unanswered(db, snapshot)}
    given = {f"Q{name.strip().upper().removeprefix('Q')}": text.strip() for name, text in answers.items()}
    usage = f"Answer {', '.join(waiting)}, as in `hctl answer {run_id} {next(iter(waiting))}=1`, or add --recommended."
    unknown = [name for name in given if name not in waiting]
    if unknown:
        raise HarnessError(ErrorCode.INVALID_PARAMS, f"No question {unknown[0]} awaits an answer.", usage)
    if not all(given.values()) or len(given) < len(answers) or not (given or recommended):
        raise HarnessError(ErrorCode.INVALID_PARAMS, "An answer is missing, or is given twice.", usage)
    decisions = [
        _decision(question, given.get(name))
        for name, question in waiting.items()
        if recommended or name in given
    ]
    artifacts.save(db, snapshot, ANSWERS, decisions)
    left = len(waiting) - len(decisions)
    if left:
        records.update(db, run_id, reason=describe_waiting(left))
    else:
        transitions.move(db, run_id, Trigger.ANSWER)
    return run_id


def _decision(question: Question, said: str | None) -> DesignDecision:
    """What an answer decides. It is an option's number or label, free text, or None for the recommended one."""
    options = question.options
    said = said or question.recommended
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    labelled = {option.label.strip().casefold(): option for option in options}
    by_label = labelled.get(said.strip().casefold())
    by_number = numbered.get(said)
    if said is not question.recommended and by_label and by_number and by_label is not by_number:
        message = f"{said!r} is the label of one option of {question.id}, and the number of another."
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, message, f'Say it in words, as in {question.id}="use {said}".'
        )
    option = by_label or by_number
    if option is None and said.isdecimal() and len(said) == 1:
        message = f"{question.id} has {len(options)} options, so {said} is none of them."
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, message, f'Choose one, or say it in words: {question.id}="use {said}".'
        )
    if option is None:
        return DesignDecision(topic=question.question, decision=said, question=question.id)
    return DesignDecision(
        topic=question.question, decision=option.label, reason=option.consequence, question=question.id
    )


def describe_waiting(count: int) -> str:
    if count > 1:
        return f"{count} questions await your answer."
    return f"{count} question awaits your answer."
