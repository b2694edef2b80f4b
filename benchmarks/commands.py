"""Measures how many of real agents' commands the policy allows, in the default sandbox and under `process`.

python -m benchmarks.commands [--seed N] [--show] FOLDER...

A folder holds trajectories of mini-swe-agent (*.traj.json) or transcripts of Claude Code (*.jsonl). No command is run.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.daemon import scratch_daemon
from harness_client import Client
from harness_protocol.policy import CheckOperation

_COMMANDS = 1000
_COMMIT_OR_PUSH = re.compile(r"\bgit\s+(?:commit|push)\b")
# Where these agents had their checkout.
_CHECKOUT = "/testbed"
# `hosts` closes this agent's network, as that of a built-in one is.
_CONFIG = """agent = "mine"
agents.mine = { command = "true", hosts = [] }
checks.tests.run = "python -m pytest"
"""


def commands_in(folder: Path) -> Iterator[str]:
    for path in sorted(folder.rglob("*.traj.json")):
        for message in json.loads(path.read_bytes())["messages"]:
            if message["role"] == "assistant":
                yield from re.findall(r"```bash\s*\n(.*?)\n```", str(message["content"]), re.DOTALL)
    for path in sorted(folder.rglob("*.jsonl")):
        for line in path.read_bytes().splitlines():
            content = json.loads(line).get("message", {}).get("content")
            blocks = content if isinstance(content, list) else []
            for block in blocks:
                if block.get("name") == "Bash":
                    yield str(block["input"].get("command", ""))


def draw(folders: list[Path], seed: int) -> list[str]:
    """Draw equally many commands from each folder, less commits and pushes."""
    drawn = []
    for folder in folders:
        found = [each for each in commands_in(folder) if each.strip() and not _COMMIT_OR_PUSH.search(each)]
        drawn += random.Random(seed).sample(found, _COMMANDS // len(folders))
    return drawn


def measure(commands: list[str], folder: Path, *, show: bool) -> None:
    project = folder / "project"
    project.mkdir()
    (project / "harness.toml").write_text(_CONFIG)
    subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
    with scratch_daemon(folder) as (env, _), Client(home=env["HARNESSD_HOME"]) as client:
        for runtime in ("auto", "process"):
            (folder / "state/config.toml").write_text(f'[runtime]\nagents = "{runtime}"\n')
            allowed = 0
            for command in commands:
                subject = command.replace(_CHECKOUT, str(project))
                ruling = client.call(CheckOperation(cwd=str(project), env=env, subject=subject))
                if ruling.effect == "allow":
                    allowed += 1
                elif show:
                    print(f"  {runtime}, {ruling.rule}: {command[:150]!r}")
            print(f"{runtime}: {allowed:,} of {len(commands):,} allowed ({allowed / len(commands):.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="print what is not allowed")
    arguments = parser.parse_args()
    commands = draw(arguments.folders, arguments.seed)
    with tempfile.TemporaryDirectory() as folder:
        measure(commands, Path(folder).resolve(), show=arguments.show)


if __name__ == "__main__":
    main()
