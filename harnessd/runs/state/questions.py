"""What a run asks a person before it goes on, and their decisions. No mode answers for them."""

from collections.abc import Mapping, Sequence

from harness_protocol.artifacts import Question
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.runs.state import artifacts, records, transitions
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Reader, Transaction
from harnessd.workflow.amendments import AMEND
from harnessd.workflow.artifact_kinds import ANSWERS, CRITERIA, QUESTIONS, DesignDecision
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
    waiting = unanswered(db, snapshot)
    transitions.move(db, snapshot.run.id, Trigger.ASK_QUESTIONS, describe_waiting(len(waiting)))
    if not waiting[0].options:
        records.update(db, snapshot.run.id, hint=_usage(snapshot.run.id, waiting))


def answer(db: Transaction, run_id: str, answers: Mapping[str, str], *, recommended: bool) -> str:
    """Record answers by question id, and the `recommended` option for the rest. With none left, the run goes on."""
    snapshot = records.load(db, run_id)
    transitions.require(snapshot.run, Trigger.ANSWER)
    waiting = {question.id: question for question in unanswered(db, snapshot)}
    given = {f"Q{name.strip().upper().removeprefix('Q')}": text.strip() for name, text in answers.items()}
    usage = _usage(run_id, list(waiting.values()))
    unknown = [name for name in given if name not in waiting]
    if unknown:
        raise HarnessError(ErrorCode.INVALID_PARAMS, f"No question {unknown[0]} awaits an answer.", usage)
    if not all(given.values()) or len(given) < len(answers) or not (given or recommended):
        raise HarnessError(ErrorCode.INVALID_PARAMS, "An answer is missing, or is given twice.", usage)
    decisions = [
        _decision(question, given.get(name))
        for name, question in waiting.items()
        if name in given or (recommended and question.recommended)
    ]
    if not decisions:
        raise HarnessError(ErrorCode.INVALID_PARAMS, "The agent recommends no answer.", usage)
    artifacts.save(db, snapshot, ANSWERS, decisions)
    _amend_criteria(
        db, snapshot, [waiting[str(made.question)] for made in decisions if made.decision == AMEND]
    )
    left = len(waiting) - len(decisions)
    if left:
        records.update(db, run_id, reason=describe_waiting(left))
    else:
        transitions.move(db, run_id, Trigger.ANSWER)
    return run_id


def _usage(run_id: str, waiting: Sequence[Question]) -> str:
    first = waiting[0]
    if not first.options:
        return f'Answer in your own words: `hctl answer {run_id} {first.id}="TEXT"`.'
    names = ", ".join(question.id for question in waiting)
    return f"Answer {names}, as in `hctl answer {run_id} {first.id}=1`, or add --recommended."


def _amend_criteria(db: Transaction, snapshot: RunSnapshot, accepted: Sequence[Question]) -> None:
    """Save the criteria as the person's own, with the amendments that they have accepted."""
    amended = {question.amendment.id: question.amendment for question in accepted if question.amendment}
    if amended:
        present = artifacts.load_value(db, snapshot, CRITERIA)
        artifacts.save(
            db, snapshot, CRITERIA, [amended.get(criterion.id, criterion) for criterion in present]
        )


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
    if options and option is None and said.isdecimal() and len(said) == 1:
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
