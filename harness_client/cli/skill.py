"""The `hctl skill` group of commands. Those on proposed changes are in `skill_proposals.py`."""

import os
import re
import subprocess
import tempfile

import click

from harness_client.cli import definitions, skill_proposals
from harness_client.cli.agent import sync
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import first_line
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.registry import Resolve

_CLONE_TIMEOUT_S = 300


@click.group(commands=[*skill_proposals.COMMANDS, sync])
def skill() -> None:
    """Keep skills, in the SKILL.md format, for every host.

    \b
    Examples:
      hctl skill add ./release-notes
      hctl skill add https://example.com/skills.git#pdf
      hctl skill show release-notes
    """


@skill.command()
@pass_invocation
def ls(invocation: Invocation) -> None:
    """List the skills that apply here."""
    definitions.ls(invocation, "skill")


@skill.command()
@click.argument("what", metavar="NAME|FOLDER|URL")
@definitions.add_options
@pass_invocation
def add(invocation: Invocation, what: str, project: bool, description: str | None, replace: bool) -> None:
    """Create a skill, or copy one in from a folder or from GIT-URL#FOLDER. Read a stranger's before you use it."""
    with tempfile.TemporaryDirectory() as scratch:
        source = None
        if re.match(r"\w+://|[\w.-]+@[\w.-]+:", what):
            what, source = _clone_skill(what, scratch)
        definitions.add(
            invocation,
            "skill",
            what,
            project=project,
            description=description,
            replace=replace,
            source=source,
        )


def _clone_skill(address: str, scratch: str) -> tuple[str, str]:
    """Clone GIT-URL#FOLDER into `scratch`. Return the skill's folder, and its source with the commit."""
    url, _, inside = address.partition("#")
    name = os.path.basename(url.rstrip("/")).removesuffix(".git") or "skill"
    clone = os.path.realpath(os.path.join(scratch, name))
    _git("clone", "--quiet", "--depth=1", "--", url, clone)
    commit = _git("-C", clone, "rev-parse", "HEAD")
    folder = os.path.realpath(f"{clone}/{inside}")
    if os.path.commonpath([clone, folder]) != clone:
        raise click.UsageError(f"{inside} is not a folder of that repository.")
    return folder, f"{address} at {commit[:12]}"


def _git(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], capture_output=True, text=True, errors="replace", timeout=_CLONE_TIMEOUT_S
        )
        if not done.returncode:
            return done.stdout.strip()
        problem = first_line(done.stderr, 300)
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    raise HarnessError(ErrorCode.GIT_FAILED, f"The skill cannot be fetched: {problem}", "Check the URL.")


@skill.command()
@click.argument("name", required=False)
@click.option("--task", metavar="TEXT", help="Show the one that fits this best.")
@pass_invocation
def show(invocation: Invocation, name: str | None, task: str | None) -> None:
    """Show a skill's version, source, files and use."""
    found = invocation.call(Resolve(cwd=invocation.cwd, kind="skill", name=name, task=task))
    invocation.print(found, lambda: definitions.describe(found))


@skill.command()
@pass_invocation
def validate(invocation: Invocation) -> int:
    """Check every skill. The exit status is 2 if one is invalid."""
    return definitions.validate(invocation, "skill")
