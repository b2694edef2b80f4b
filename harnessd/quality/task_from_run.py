"""Turns a finished run into a task of an eval's manifest. It all does blocking I/O."""

import re
from pathlib import Path
from typing import Any

from harness_protocol import files, user_text
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.evals import AddedTask
from harness_protocol.runs import RunState
from harnessd.config import toml_file
from harnessd.git.repository import Git, printable
from harnessd.proof.changed_files import ChangedFiles
from harnessd.quality.manifests import MAX_CRITERIA, Manifest
from harnessd.runs.phases import base_checks
from harnessd.runs.state.snapshot import RunSnapshot

_PROVED = (RunState.READY_FOR_QA, RunState.PRODUCTION_VALIDATING, RunState.COMPLETE)


def add(project_git: Git, snapshot: RunSnapshot, path: Path, name: str | None) -> AddedTask:
    """Append a run's task to the manifest at `path`, which is made if there is none."""
    import tomlkit

    run = snapshot.run
    contract = snapshot.contract
    if run.state not in (*_PROVED, RunState.FAILED):
        message = f"Run {run.id} is {run.state}, and only one that was proved or has failed makes a task."
        raise HarnessError(ErrorCode.CONFLICT, message, "See `hctl ls`.")
    name = name or _default_name(snapshot)
    if not toml_file.TABLE_NAME.fullmatch(name):
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, f"{name!r} cannot name a task.", "Use letters, digits and `-`."
        )
    warnings = []
    if path.exists():
        if name in toml_file.load(path, Manifest).tasks:
            raise HarnessError(
                ErrorCode.CONFLICT, f"{path} has a task {name} already.", "Give another --name."
            )
        text = path.read_bytes().decode()
    else:
        opening = {"version": 1, "agent": contract.config.agent, "model": contract.model, "repetitions": 3}
        text = tomlkit.dumps({key: value for key, value in opening.items() if value})
        if not contract.model and contract.config.agents[contract.config.agent].host != "command":
            warnings.append("The run left the model to its host. Set `model` in the manifest.")
    task = _task_table(project_git, snapshot)
    base_failed = any(result.status == "failed" for result in base_checks.recorded_evidence(run))
    if not task.get("files") and not base_failed:
        warnings.append(
            "Its checks may pass on the untouched base. Add a criterion that only the work can meet."
        )
    text = _append(text, tomlkit.dumps({"tasks": {name: task}}))
    try:
        tomlkit.parse(user_text.without_bom(text))
    except ValueError:
        raise toml_file.invalid(path, "tasks", "cannot be added to", "Write each as [tasks.NAME].") from None
    files.replace(path, text.encode(), 0o644)
    return AddedTask(manifest=str(path), task=name, warnings=warnings)


def _default_name(snapshot: RunSnapshot) -> str:
    words = re.findall(r"\w+", snapshot.contract.task.lower())
    slug = "-".join(words[:4])[:40]
    return f"{slug}-{snapshot.run.id}".lstrip("-")


def _append(text: str, table: str) -> str:
    """Add a table after an empty line, with the file's own line ends."""
    added = "\n" + table
    if not text.endswith("\n"):
        added = "\n" + added
    if "\r\n" in text:
        added = added.replace("\n", "\r\n")
    return text + added


def _task_table(project_git: Git, snapshot: RunSnapshot) -> dict[str, Any]:
    """Build the task's TOML table. The tests that came with a proved run grade it, and the agent does not see them."""
    run = snapshot.run
    contract = snapshot.contract
    changes = project_git.changes(run.base, run.head) if run.state in _PROVED else []
    changed_tests = ChangedFiles(
        project_git, run.base, run.head, contract.config, changes, contract.task
    ).tests
    tests = [printable(change.path) for change in changed_tests if change.new]
    prompt = [contract.task]
    if contract.ticket:
        prompt.append(contract.ticket.text)
    prompt += [instruction.text for instruction in contract.instructions]
    task = {
        "prompt": "\n\n".join(prompt),
        "base": run.base,
        "checks": contract.choices.checks,
        "must_pass": contract.choices.must_pass,
        "files": tests,
        "files_from": run.head if tests else None,
        "criteria": {name: {"check": name} for name in list(contract.config.checks)[:MAX_CRITERIA]},
    }
    return {key: value for key, value in task.items() if value}
