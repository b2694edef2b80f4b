import click

from harness_client.cli.asking import ask_questions
from harness_client.cli.follow import leave
from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.run_text import print_run
from harness_protocol.decisions import AnswerRun


@click.command()
@click.argument("words", metavar="[RUN] [QUESTION=ANSWER]...", nargs=-1)
@click.option(
    "--recommended", is_flag=True, help="Take the recommendation for each question that you leave out."
)
@invoked
def answer(invocation: Invocation, words: tuple[str, ...], recommended: bool) -> int:
    """Decide a run's open questions.

    An answer is an option's number or label, or your own words. With none, it shows the questions and, on a
    terminal, asks them. The run goes on once all are answered; `hctl wait` follows it.

    \b
    Examples:
      hctl answer
      hctl answer Q1=2 Q2="Keep the old name too"
      hctl answer 3f2a --recommended
    """
    run, pairs = (words[0], words[1:]) if words and "=" not in words[0] else (None, words)
    answers = {name: text for name, _, text in (pair.partition("=") for pair in pairs)}
    if len(answers) < len(pairs) or not all("=" in pair and pair[0] != "=" for pair in pairs):
        raise click.UsageError('Give each question once, as in Q1=2 or Q1="your own words".')
    is_given = bool(answers or recommended)
    found = invocation.call(
        AnswerRun(cwd=invocation.cwd, run=run, answers=answers, recommended=recommended, dry_run=not is_given)
    )
    if not is_given and not found.questions:
        raise click.UsageError(f"Run {found.id} has no open question: it is {found.state}.")
    if found.questions and invocation.can_ask:
        found = ask_questions(invocation, found)
    if not found.questions:
        return leave(invocation, found)
    print_run(invocation, found)
    return 3
