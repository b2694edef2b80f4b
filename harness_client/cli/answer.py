"""The `hctl answer` command, which answers the questions that a run's agent has asked."""

from itertools import takewhile

import click

from harness_client.cli.follow import follow_from_here, print_without_following
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.options import follow_option
from harness_client.cli.prompts import ask_questions
from harness_client.cli.run_text import EXIT_STATUSES, print_run
from harness_client.cli.several_runs import change_each, only
from harness_protocol.decisions import AnswerRun


@click.command()
@click.argument("words", metavar="[RUN]... [QUESTION=ANSWER]...", nargs=-1)
@click.option(
    "--recommended", is_flag=True, help="Take the recommendation for each question that you leave out."
)
@follow_option
@pass_invocation
def answer(invocation: Invocation, words: tuple[str, ...], recommended: bool, follow: bool) -> int:
    """Decide a run's open questions.

    An answer is an option's number or label, or your own words. With none, it shows the questions and, on a
    terminal, asks them. The run goes on once all are answered. Several runs take only --recommended.

    \b
    Examples:
      hctl answer
      hctl answer Q1=2 Q2="Keep the old name too"
      hctl answer 3f2a --recommended
    """
    runs, answers = _parse_words(words)
    if len(runs) > 1:
        if answers or not recommended:
            raise click.UsageError(
                'An answer is for one run, and is given as Q1="TEXT". Several runs take only --recommended.'
            )
        return change_each(
            invocation,
            runs,
            lambda run: invocation.call(AnswerRun(run=run.id, recommended=True)),
            follows=follow,
        )
    has_answers = bool(answers or recommended)
    found = invocation.call(
        AnswerRun(
            cwd=invocation.cwd,
            run=only(runs),
            answers=answers,
            recommended=recommended,
            dry_run=not has_answers,
        )
    )
    if not has_answers and not found.questions:
        raise click.UsageError(f"Run {found.id} has no open question: it is {found.state}.")
    if found.questions and invocation.can_ask:
        found = ask_questions(invocation, found)
    if not found.questions and follow:
        return follow_from_here(invocation, found)
    if not found.questions:
        return print_without_following(invocation, found)
    print_run(invocation, found)
    return EXIT_STATUSES["waiting"]


def _parse_words(words: tuple[str, ...]) -> tuple[list[str], dict[str, str]]:
    """Split the arguments into the runs that are named, and the answers by question."""
    runs = list(takewhile(lambda word: word and "=" not in word, words))
    answers = {}
    for word in words[len(runs) :]:
        question, equals, text = word.partition("=")
        if not question or not equals or question in answers:
            raise click.UsageError('Give each question once, as in Q1=2 or Q1="your own words".')
        answers[question] = text
    return runs, answers
