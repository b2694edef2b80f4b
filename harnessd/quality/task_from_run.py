"""Turns a finished run into a task of a manifest. It blocks."""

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
from harnessd.runs.state.records import RunSnapshot

_PROVED = (RunState.READY_FOR_QA, RunState.PRODUCTION_VALIDATING, RunState.COMPLETE)


def add(project: Git, snapshot: RunSnapshot, path: Path, name: str | None) -> AddedTask:
    import tomlkit

    run, contract = snapshot.run, snapshot.contract
    if run.state not in (*_PROVED, RunState.FAILED):
        message = f"Run {run.id} is {run.state}, and only one that was proved or has failed makes a task."
        raise HarnessError(ErrorCode.CONFLICT, message, "See `hctl ls`.")
    slug = "-".join(re.findall(r"\w+", contract.task.lower())[:4])[:40]
    if not toml_file.TABLE_NAME.fullmatch(name := name or f"{slug}-{run.id}".lstrip("-")):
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
        is_unpinned = not contract.model and contract.config.agents[contract.config.agent].host != "command"
        warnings += ["The run left the model to its host. Set `model` in the manifest."] * is_unpinned
    task = _task(project, snapshot)
    if not task.get("files") and not any(
        each.status == "failed" for each in base_checks.recorded_evidence(run)
    ):
        warnings.append(
            "Its checks may pass on the untouched base. Add a criterion that only the work can meet."
        )
    added = "\n" * (not text.endswith("\n")) + "\n" + tomlkit.dumps({"tasks": {name: task}})
    text += added.replace("\n", "\r\n") if "\r\n" in text else added
    try:
        tomlkit.parse(user_text.without_bom(text))
    except ValueError:
        raise toml_file.invalid(path, "tasks", "cannot be added to", "Write each as [tasks.NAME].") from None
    files.replace(path, text.encode(), 0o644)
    return AddedTask(manifest=str(path), task=name, warnings=warnings)


def _task(project: Git, snapshot: RunSnapshot) -> dict[str, Any]:
    """The tests that came with a proved run grade the task, and the agent does not see them."""
    run, contract = snapshot.run, snapshot.contract
    changes = project.changes(run.base, run.head) if run.state in _PROVED else []
    tests = [
        printable(each.path)
        for each in ChangedFiles(project, run.base, contract.config, changes).tests
        if each.new
    ]
    issue = [contract.ticket.text] if contract.ticket else []
    task = {
        "prompt": "\n\n".join([contract.task, *issue, *(given.text for given in contract.instructions)]),
        "base": run.base,
        "checks": contract.choices.checks,
        "must_pass": contract.choices.must_pass,
        "files": tests,
        "files_from": run.head if tests else None,
        "criteria": {name: {"check": name} for name in list(contract.config.checks)[:MAX_CRITERIA]},
    }
    return {key: value for key, value in task.items() if value}
