"""The `hctl spec` group of commands, which shows a run's phases, and reads or saves its artifacts."""

import json
from typing import TextIO

import click

from harness_client.cli import files
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import first_line, format_table, safe, styled, visible
from harness_client.cli.run_argument import complete_run, run_argument
from harness_client.cli.run_text import next_step
from harness_client.cli.workflow_text import describe_question, format_status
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
@pass_invocation
def status(invocation: Invocation, run: str | None) -> None:
    """Show each phase, what it lacks, and each artifact."""
    found = invocation.call(ShowSpecStatus(cwd=invocation.cwd, run=run))
    invocation.print(found, lambda: describe_spec(found))


@spec.command("next")
@run_argument
@pass_invocation
def next_(invocation: Invocation, run: str | None) -> None:
    """Show the phases that are ready, with what each reads and must save."""
    found = invocation.call(ShowSpecStatus(cwd=invocation.cwd, run=run))
    ready = list(map(_describe_next, found.next)) or [
        f"No phase of run {found.run} is ready: it is {found.state}."
    ]
    invocation.print(found, lambda: "\n\n".join([*ready, *_list_remarks(found)]))


@spec.command()
@click.argument("name")
@_run_option
@click.option("--revision", type=click.IntRange(1, 10**9), metavar="N", help="That revision, not the latest.")
@pass_invocation
def show(invocation: Invocation, name: str, run: str | None, revision: int | None) -> None:
    """Print an artifact. To edit one, start from `hctl export --artifact NAME`."""
    shown = invocation.call(ShowArtifact(cwd=invocation.cwd, run=run, name=name, revision=revision))
    if not invocation.as_json:
        click.echo(styled(f"{_describe_envelope(shown.artifact)}\n", dim=True), err=True)
    invocation.print(shown.artifact, lambda: visible(shown.artifact.text))


@spec.command()
@click.argument("name")
@click.argument("file", type=files.TEXT_FILE)
@_run_option
@pass_invocation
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
    """Save a revision of an artifact, and say what went stale because of it."""
    saved = invocation.call(
        SaveArtifact(cwd=invocation.cwd, env=invocation.env, run=run, name=name, text=text)
    )
    invocation.print(saved.artifact, lambda: _describe_saved(invocation, saved))


def _describe_saved(invocation: Invocation, saved: Shown) -> str:
    status = invocation.call(ShowSpecStatus(run=saved.artifact.run))
    stale = [artifact.name for artifact in status.artifacts if artifact.stale]
    stale += [phase.phase for phase in status.phases if phase.status == "stale"]
    lines = [f"{_describe_envelope(saved.artifact)}. The run is {status.state}."]
    if stale:
        lines.append(safe(f"Stale now: {', '.join(dict.fromkeys(stale))}"))
    return "\n".join(lines + _list_remarks(status))


def _describe_envelope(envelope: Envelope) -> str:
    text = f"{envelope.name} of run {envelope.run} is at revision {envelope.revision}, by {envelope.by}"
    if envelope.stale:
        text += f"; stale, since {envelope.stale}"
    return safe(text)


def describe_spec(found: SpecStatus) -> str:
    """Format a run's phases and artifacts as two tables, followed by its questions and next step."""
    phases = [
        (safe(phase.phase), format_status(phase.status), _explain_phase(phase)) for phase in found.phases
    ]
    sections = [
        safe(f"Run {found.run} ({found.workflow}) is {found.state}"),
        format_table(("PHASE", "STATUS", "WHY"), phases),
    ]
    artifacts = []
    for artifact in found.artifacts:
        freshness = "current"
        if artifact.stale:
            freshness = format_status("stale") + safe(f": {artifact.stale}")
        artifacts.append((safe(artifact.name), str(artifact.revision), safe(artifact.by), freshness))
    if artifacts:
        sections.append(format_table(("ARTIFACT", "REVISION", "BY", "STANDING"), artifacts))
    return "\n\n".join(sections + _list_remarks(found))


def _explain_phase(phase: PhaseStatus) -> str:
    if phase.missing and not phase.reason:
        return first_line(f"needs {', '.join(phase.missing)}", 100)
    return first_line(phase.reason or "", 100)


def _describe_next(phase: NextPhase) -> str:
    lines = [styled(safe(f"The phase {phase.phase} is ready."), bold=True), safe(phase.instructions)]
    if phase.inputs:
        lines.append(safe(f"It reads: {', '.join(phase.inputs)}"))
    for name in phase.outputs:
        form = "Markdown"
        if name in phase.formats:
            form = f"JSON or YAML that fits {json.dumps(phase.formats[name])}"
        lines.append(safe(f"It saves `{name}`, as {form}"))
    return "\n".join(filter(None, lines))


def _list_remarks(found: SpecStatus) -> list[str]:
    remarks = [describe_question(question) for question in found.questions]
    remarks += [f"{styled('Warning:', 'yellow')} {safe(warning)}" for warning in found.warnings]
    if found.hint:
        remarks.append(next_step(found.hint))
    return remarks
