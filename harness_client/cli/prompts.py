"""Puts a run's questions to the person at the terminal."""

import sys
import termios
from typing import Literal

import click

from harness_client.cli.invocation import Invocation
from harness_client.cli.run_text import describe_pending
from harness_client.cli.workflow_text import describe_question
from harness_protocol.decisions import AnswerRun, ApproveRun, RejectRun
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Run, ShowRun

_SCOPES: dict[str, Literal["once", "run", "always"]] = {"r": "run", "a": "always"}


def ask_to_authorize(invocation: Invocation, run: Run) -> Run:
    """Ask whether the agent may do the operation that it waits on. Return the run after the answer."""
    approval = next(approval for approval in run.approvals if approval.status == "pending")
    choices = {"y": "once", "r": "for this run", "a": "always in this project", "n": "no"}
    if not approval.request or not approval.request.allowed_by:
        del choices["a"]
    # Whatever was typed while the run worked is no answer to this.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    click.echo(f"{describe_pending(approval)}\n")
    question = "Allow it? " + ", ".join(f"[{key}] {meaning}" for key, meaning in choices.items())
    while (answer := click.prompt(question).strip().lower()) not in (*choices, "yes", "no"):
        click.echo(f"Type one of: {', '.join(choices)}")
    try:
        if answer[0] == "n":
            reason = click.prompt("Anything to tell the agent", default="", show_default=False)
            return invocation.call(RejectRun(run=run.id, id=approval.id, env=invocation.env, reason=reason))
        return invocation.call(ApproveRun(run=run.id, id=approval.id, scope=_SCOPES.get(answer, "once")))
    except HarnessError as error:
        # Someone has answered from elsewhere.
        if error.code not in (ErrorCode.STALE, ErrorCode.CONFLICT):
            raise
        invocation.say(error.message)
        return invocation.call(ShowRun(run=run.id))


def ask_questions(invocation: Invocation, run: Run) -> Run:
    """Ask each of a run's open questions, and return the run after the answers.

    An empty line is no answer, so that a stray Enter decides nothing.
    """
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    for question in run.questions:
        click.echo(f"{describe_question(question)}\n")
        while question in run.questions:
            answer = click.prompt(
                "Your answer (a number, or your own words)" if question.options else "Your answer"
            )
            try:
                run = invocation.call(AnswerRun(run=run.id, answers={question.id: answer}))
            except HarnessError as error:
                if error.code not in (ErrorCode.INVALID_PARAMS, ErrorCode.CONFLICT):
                    raise
                invocation.say(error.message)
                run = invocation.call(ShowRun(run=run.id))
        click.echo()
    return run
