"""Has a daemon prove a change that is already made, for the benchmarks of the proof."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchmarks.daemon import HCTL


@dataclass(frozen=True)
class Verdict:
    """What a run made of a change: the kinds of its findings and concerns, and their words."""

    has_passed: bool
    findings: list[str]
    concerns: list[str]
    shown: bool | None
    details: list[str]


def prove(repository: Path, task: str, patch: bytes, env: dict[str, str], hctl: str = HCTL) -> Verdict:
    """Run a task in a repository whose harness.toml has `agent_settings`. Nothing goes back, and no model reads it."""
    patch_file(repository).write_bytes(patch)
    command = [hctl, "run", "--json", "--", task]
    done = subprocess.run(command, cwd=repository, env=env, capture_output=True, check=False)
    run = json.loads(done.stdout)
    if "error" in run:
        raise SystemExit(f"{repository}: {run['error']['message']}")
    subprocess.run([hctl, "cancel", run["id"]], cwd=repository, env=env, capture_output=True, check=False)
    findings = [finding for approval in run["approvals"] for finding in approval["findings"]]
    concerns = run.get("concerns", [])
    has_passed = run["state"] in ("READY_FOR_QA", "AWAITING_HUMAN_APPROVAL")
    details = [finding["summary"] for finding in findings]
    details += [f"{concern['path']}:{concern['line']}: {concern['text']}" for concern in concerns]
    return Verdict(
        has_passed=has_passed,
        findings=sorted({finding["kind"] for finding in findings}),
        concerns=sorted({concern["kind"] for concern in concerns}),
        shown=run.get("shown"),
        details=details if has_passed else [run["reason"]],
    )


def patch_file(repository: Path) -> Path:
    return repository.with_name(f"{repository.name}.patch")


def agent_settings(repository: Path) -> str:
    """The start of a harness.toml whose agent applies the patch that `prove` is given."""
    command = json.dumps(["git", "apply", str(patch_file(repository))])
    return f'agent = "patch"\nmax_attempts = 1\nagents.patch.command = {command}\n'


def git(repository: Path, env: dict[str, str], *args: str) -> bytes:
    return subprocess.check_output(["git", *args], cwd=repository, env=env)
