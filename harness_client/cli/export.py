"""The `hctl export` command, which writes out a run's snapshot, or one of its artifacts."""

from typing import Literal

import click
import msgspec

from harness_client.cli import files
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import safe
from harness_client.cli.run_argument import run_argument
from harness_protocol.delivery import ExportRun
from harness_protocol.specs import ShowArtifact


@click.command()
@run_argument
@click.option("--artifact", metavar="NAME", help="Only this artifact, with its envelope.")
@click.option("--revision", type=click.IntRange(1, 10**9), metavar="N", help="That revision of the artifact.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "json"], case_sensitive=False),
    help="Of an artifact. By default Markdown, unless FILE ends in .json.",
)
@files.output_option
@pass_invocation
def export(
    invocation: Invocation,
    run: str | None,
    artifact: str | None,
    revision: int | None,
    form: Literal["markdown", "json"] | None,
    path: str | None,
) -> None:
    """Write out a run's snapshot, or one of its artifacts.

    A snapshot is JSON, with secrets redacted: the run, every revision of its artifacts, and its chain of events.

    \b
    Examples:
      hctl export -o run.json
      hctl export 3f2a --artifact plan -o plan.md
    """
    if run and ("." in run or "/" in run):
        raise click.UsageError(f"{run!r} is not a run's id. To write to a file: hctl export [RUN] -o FILE")
    if artifact is None and (revision or form == "markdown"):
        raise click.UsageError(
            "A snapshot is JSON, and has every revision. Name an artifact with --artifact."
        )
    if artifact is None:
        content = _as_json(invocation.call(ExportRun(cwd=invocation.cwd, run=run)))
        opening = files.SNAPSHOT
    else:
        shown = invocation.call(ShowArtifact(cwd=invocation.cwd, run=run, name=artifact, revision=revision))
        content = shown.markdown
        if _wants_json(invocation, form, path):
            content = _as_json(shown.artifact)
        opening = files.ARTIFACT
    if path is not None and path != "-":
        files.write_export(path, content.encode(), opening)
        invocation.print({"path": path}, lambda: safe(f"Exported to {path}."))
    elif invocation.can_ask:
        click.echo(safe(content), nl=False)
    else:
        click.echo(content.encode(), nl=False)


def _wants_json(invocation: Invocation, form: str | None, path: str | None) -> bool:
    """Choose an artifact's format: by --format, else by the file's name, else by --json."""
    if form:
        return form == "json"
    if path:
        return path.lower().endswith(".json")
    return invocation.as_json


def _as_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode() + "\n"
