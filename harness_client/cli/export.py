from typing import Literal

import click
import msgspec

from harness_client.cli import files
from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import safe
from harness_client.cli.run_text import run_argument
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
@invoked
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
        content, opening = _as_json(invocation.call(ExportRun(cwd=invocation.cwd, run=run))), files.SNAPSHOT
    else:
        shown = invocation.call(ShowArtifact(cwd=invocation.cwd, run=run, name=artifact, revision=revision))
        is_json = form == "json" if form else path.lower().endswith(".json") if path else invocation.as_json
        content, opening = _as_json(shown.artifact) if is_json else shown.markdown, files.ARTIFACT
    if path is None or path == "-":
        return click.echo(safe(content) if invocation.can_ask else content.encode(), nl=False)
    files.write_export(path, content.encode(), opening)
    return invocation.print({"path": path}, lambda: safe(f"Exported to {path}."))


def _as_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode() + "\n"
