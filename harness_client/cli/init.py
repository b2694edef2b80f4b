"""The `hctl init` command, which detects a project's checks, tries them, and writes harness.toml."""

import shutil

import click
from msgspec import structs

from harness_client.cli import sandbox_text
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import first_few, safe
from harness_client.cli.run_text import describe_evidence, next_step, quote_excerpts
from harness_protocol.projects import Initialized, InitProject, Refusal

_QUESTION = "Tolerate these as known failures? If not, every run has to fix them"
# One refusal can hide the next, so the trial is repeated once it is allowed.
_MAX_TRIALS = 4


@click.command()
@click.option("--agent-command", metavar="CMD", help="Use this shell command as the agent, not Claude Code.")
@click.option(
    "--check",
    "checks",
    metavar="CMD",
    multiple=True,
    help="Use this check, not what is detected. Repeatable.",
)
@click.option(
    "--replace",
    "--force",
    "force",
    is_flag=True,
    help="Replace an existing harness.toml, and keep it as a backup.",
)
@click.option("--no-trial", is_flag=True, help="Do not try the checks.")
@click.option(
    "--yes",
    "-y",
    is_flag=True,
    help="Tolerate the tests that fail in the trial, and allow the hosts that it needs.",
)
@pass_invocation
def init(
    invocation: Invocation,
    agent_command: str | None,
    checks: tuple[str, ...],
    force: bool,
    no_trial: bool,
    yes: bool,
) -> None:
    """Detect this project's checks, and write harness.toml.

    It knows Python, Node, Go, Rust, Maven, Gradle, Bundler and .NET projects, Makefiles and justfiles, and the
    linters that a project configures. It tries the checks in a clean checkout, and
    offers the tests that fail there as `known_failures`, and the lines that allow what the sandbox refused: by
    asking or, without a terminal, in a comment.

    \b
    Examples:
      hctl init
      hctl init --check "./run-tests.sh"
    """
    request = InitProject(
        cwd=invocation.cwd,
        env=invocation.env,
        agent_command=agent_command,
        checks=list(checks),
        force=force,
        trial=not no_trial,
        # If failures may be accepted, the file is written by a second request, once that is decided.
        dry_run=not no_trial and (yes or invocation.can_ask),
    )
    request, tried = _try_until_allowed(invocation, request, yes=yes)
    result = tried
    offered = {
        found.check: found.failures for found in tried.evidence if found.failures and not found.refusals
    }
    if request.dry_run:
        known = {}
        if offered and (yes or click.confirm(_QUESTION)):
            known = offered
            offered = {}
        result = invocation.call(structs.replace(request, trial=False, dry_run=False, known_failures=known))
        result.evidence = tried.evidence
        result.trial_problem = tried.trial_problem
        result.refusals = tried.refusals

    def as_text() -> str:
        settings = [line for line in safe(result.text).splitlines() if line and not line.startswith("#")]
        lines = [f"Wrote {safe(result.path)}:", *(f"  {line}" for line in settings), ""]
        if result.backup:
            lines.append(f"The old file is now {safe(result.backup)}.")
        if not agent_command and not shutil.which("claude", path=invocation.env.get("PATH")):
            lines.append("`claude` is not on your PATH. Install Claude Code, or name another `agent` there.")
        lines += map(sandbox_text.describe_refusal, result.refusals)
        if offered:
            how = "list them as" if request.dry_run else "uncomment"
            lines.append(
                f"Every run will have to fix the failing tests. To tolerate them, {how} `known_failures` there."
            )
        return "\n".join([*lines, next_step('hctl run "TASK"')])

    invocation.print(result, as_text)


def _try_until_allowed(
    invocation: Invocation, request: InitProject, *, yes: bool
) -> tuple[InitProject, Initialized]:
    """Send the request, and again each time that the user allows more. Return the last request, and its result."""
    for trials_left in reversed(range(_MAX_TRIALS)):
        tried = invocation.call(request)
        if not invocation.as_json:
            click.echo(_describe_trial(tried), nl=False)
        if not request.dry_run or not trials_left:
            break
        widened = request
        for refusal in tried.refusals:
            if _is_accepted(refusal, yes=yes):
                widened = _allowing(widened, refusal, tried)
        if widened == request:
            break
        request = widened
    return request, tried


def _is_accepted(refusal: Refusal, *, yes: bool) -> bool:
    """Decide on a line for harness.toml. A credential, or the whole network, is never given without asking."""
    if refusal.key not in ("hosts", "pass_env", "network"):
        return False
    if yes:
        return refusal.key == "hosts"
    return click.confirm(safe(f"The sandbox refused {refusal.what}. Allow it, with `{refusal.line}`?"))


def _allowing(request: InitProject, refusal: Refusal, tried: Initialized) -> InitProject:
    if refusal.key == "hosts":
        return structs.replace(request, hosts=sorted({*request.hosts, str(refusal.value)}))
    if refusal.key == "pass_env":
        return structs.replace(request, pass_env=sorted({*request.pass_env, str(refusal.value)}))
    checks = [result.check for result in tried.evidence if refusal in result.refusals]
    return structs.replace(request, network=sorted({*request.network, *checks}))


def _describe_trial(tried: Initialized) -> str:
    """Describe how the checks fared in their trial, with advice on what a run would meet."""
    lines = []
    if tried.trial_problem:
        lines.append(f"The checks could not be tried. {safe(tried.trial_problem)}")
    broken = [result for result in tried.evidence if result.status == "failed" and not result.failures]
    for result in tried.evidence:
        lines += [f"  {describe_evidence(result)}", *(f"    {test}" for test in first_few(result.failures))]
    lines += quote_excerpts(broken)
    if tried.learned_hosts:
        hosts = safe(sandbox_text.list_hosts(tried.learned_hosts))
        lines.append(f"The sandbox allows the hosts that installs reach on your commit: {hosts}")
    if (broken or tried.trial_problem) and not tried.refusals:
        lines.append(
            "A run would meet the same. If it passes for you, a clean checkout lacks something: see `setup` and "
            "`copy` in harness.toml."
        )
    if tried.evidence and not any(result.tests or "{junit}" in result.command for result in tried.evidence):
        lines.append(
            "No check gave a result for each test, so skipped or deleted tests would go unseen. Have the runner "
            "write a JUnit report to {junit}."
        )
    if not lines:
        return ""
    return "\n".join(lines) + "\n\n"
