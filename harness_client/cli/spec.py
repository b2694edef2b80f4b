import json
from typing import TextIO

import click

from harness_client.cli import files
from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import first_line, safe, styled, table, visible
from harness_client.cli.run_text import complete_run, next_step, run_argument
from harness_client.cli.workflow_text import describe_question, status_word
from harness_protocol.artifacts import MAX_ARTIFACT_CHARS, Envelope, PhaseStatus
from harness_protocol.specs import NextPhase, SaveArtifact, ShowArtifact, Shown, ShowSpecStatus, SpecStatus

MAX_FILE_CHARS = 4 * MAX_ARTIFACT_CHARS
_run_option = click.option("--run", metavar="RUN", help="An id or a prefix.", shell_complete=complete_run)


@click.group()
def spec() -> None:
    """See a run's phases, and read or change its artifacts.

    \b
    Examples:
      hctl spec status
      hctl spec show plan
      hctl spec save criteria criteria.yaml
    """


@spec.command()
@run_argument
@invoked
def status(invocation: Invocation, run: str | None) -> None:
    """Show each phase, what it lacks, and each artifact."""
    found = invocation.call(ShowSpecStatus(cwd=invocation.cwd, run=run))
    invocation.print(found, lambda: describe_spec(found))


@spec.command("next")
@run_argument
@invoked
def next_(invocation: Invocation, run: str | None) -> None:
    """Show the phases that are ready, with what each reads and must save."""
    found = invocation.call(ShowSpecStatus(cwd=invocation.cwd, run=run))
    ready = list(map(_describe_next, found.next)) or [
        f"No phase of run {found.run} is ready: it is {found.state}."
    ]
    invocation.print(found, lambda: "\n\n".join([*ready, *_remarks(found)]))


@spec.command()
@click.argument("name")
@_run_option
@click.option("--revision", type=click.IntRange(1, 10**9), metavar="N", help="That revision, not the latest.")
@invoked
def show(invocation: Invocation, name: str, run: str | None, revision: int | None) -> None:
    """Print an artifact. To edit one, start from `hctl export --artifact NAME`."""
    shown = invocation.call(ShowArtifact(cwd=invocation.cwd, run=run, name=name, revision=revision))
    if not invocation.as_json:
        click.echo(styled(f"{_heading(shown.artifact)}\n", dim=True), err=True)
    invocation.print(shown.artifact, lambda: visible(shown.artifact.text))


@spec.command()
@click.argument("name")
@click.argument("file", type=files.TEXT_FILE)
@_run_option
@invoked
def save(invocation: Invocation, name: str, file: TextIO, run: str | None) -> None:
    """Save a revision of an artifact, from FILE; - is stdin.

    A document is Markdown, and any other kind is JSON or YAML. What depends on the artifact goes stale, and is
    done again. Any run can have `criteria`, and an `intent` for its pull request.

    \b
    Examples:
      hctl spec save plan plan.md
      echo '{title: Fix pagination, changes: [The last page is whole]}' | hctl spec save intent -
    """
    save_and_report(invocation, run, name, files.read(file, MAX_FILE_CHARS))


def save_and_report(invocation: Invocation, run: str | None, name: str | None, text: str) -> None:
    saved = invocation.call(
        SaveArtifact(cwd=invocation.cwd, env=invocation.env, run=run, name=name, text=text)
    )
    invocation.print(saved.artifact, lambda: _describe_saved(invocation, saved))


def _describe_saved(invocation: Invocation, saved: Shown) -> str:
    now = invocation.call(ShowSpecStatus(run=saved.artifact.run))
    stale = [each.name for each in now.artifacts if each.stale] + [
        p.phase for p in now.phases if p.status == "stale"
    ]
    lines = [f"{_heading(saved.artifact)}. The run is {now.state}."]
    lines += [safe(f"Stale now: {', '.join(dict.fromkeys(stale))}")] if stale else []
    return "\n".join(lines + _remarks(now))


def _heading(head: Envelope) -> str:
    stale = f"; stale, since {head.stale}" if head.stale else ""
    return safe(f"{head.name} of run {head.run} is at revision {head.revision}, by {head.by}{stale}")


def describe_spec(found: SpecStatus) -> str:
    phases = [(safe(each.phase), status_word(each.status), _lack(each)) for each in found.phases]
    saved = [
        (
            safe(each.name),
            str(each.revision),
            safe(each.by),
            status_word("stale") + safe(f": {each.stale}") if each.stale else "current",
        )
        for each in found.artifacts
    ]
    sections = [
        safe(f"Run {found.run} ({found.workflow}) is {found.state}"),
        table(("PHASE", "STATUS", "WHY"), phases),
    ]
    sections += [table(("ARTIFACT", "REVISION", "BY", "STANDING"), saved)] if saved else []
    return "\n\n".join(sections + _remarks(found))


def _lack(phase: PhaseStatus) -> str:
    return first_line(phase.reason or (f"needs {', '.join(phase.missing)}" if phase.missing else ""), 100)


def _describe_next(phase: NextPhase) -> str:
    lines = [styled(safe(f"The phase {phase.phase} is ready."), bold=True), safe(phase.instructions)]
    lines += [safe(f"It reads: {', '.join(phase.inputs)}")] if phase.inputs else []
    for name in phase.outputs:
        form = (
            f"JSON or YAML that fits {json.dumps(phase.formats[name])}"
            if name in phase.formats
            else "Markdown"
        )
        lines.append(safe(f"It saves `{name}`, as {form}"))
    return "\n".join(filter(None, lines))


def _remarks(found: SpecStatus) -> list[str]:
    warnings = [f"{styled('Warning:', 'yellow')} {safe(warning)}" for warning in found.warnings]
    return [
        *map(describe_question, found.questions),
        *warnings,
        *([next_step(found.hint)] if found.hint else []),
    ]
