"""Loads and checks an eval's manifest: the TOML file with its tasks, and the criteria that grade them."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from harness_protocol import user_text
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import MAX_TASK_CHARS
from harnessd.config import toml_file
from harnessd.config.values import Command, Duration, Words

MAX_TRIALS = 500
MAX_CRITERIA = 20
DEFAULT_DIMENSION = "correctness"

Weight = Annotated[float, Meta(gt=0, le=1000, description="a number above 0, up to 1000")]


class EvalCriterion(Struct, kw_only=True):
    """One thing that is graded: by a command to `run`, a `check` of the project's, or a question for the `judge`."""

    run: Command | None = None
    check: str | None = None
    judge: str | None = None
    dimension: str = DEFAULT_DIMENSION
    weight: Weight = 1
    critical: bool = False
    timeout: Duration = "10m"


class EvalTask(Struct, kw_only=True):
    """One task for the agent. For grading, `files` are as in the commit `files_from`, whatever it made of them."""

    prompt: str = ""
    prompt_file: str | None = None
    prompt_sha256: str | None = None
    base: str = "HEAD"
    checks: Words = []
    must_pass: Words = []
    files: Words = []
    files_from: str | None = None
    criteria: dict[str, EvalCriterion] = {}
    not_applicable: dict[str, str] = {}


class Judge(Struct, kw_only=True):
    """The agent and model that answer the criteria with a `judge` question."""

    agent: str | None = None
    model: str | None = None


class Manifest(Struct, kw_only=True):
    """The whole file. `criteria` apply to every task, and `dimensions` gives the weight of each group of them."""

    version: Annotated[int | str, Meta(description="a number or a text, such as 1")]
    agent: str
    model: str | None = None
    workflow: str | None = None
    mode: Literal["safe", "yolo"] = "safe"
    repetitions: Annotated[int, Meta(ge=1, le=20, description="a whole number from 1 to 20")] = 3
    context_tokens: Annotated[int, Meta(ge=0, le=200_000, description="a whole number from 0 to 200000")] = 0
    judge: Judge = field(default_factory=Judge)
    dimensions: dict[str, Weight] = {}
    criteria: dict[str, EvalCriterion] = {}
    tasks: dict[str, EvalTask] = {}


def load(path: Path) -> Manifest:
    """Load a manifest, and fill in each task's prompt and criteria and each dimension's weight. Does blocking I/O."""
    if not path.exists():
        fix = "Write one, or begin with a finished run: hctl eval add RUN"
        raise HarnessError(ErrorCode.NOT_FOUND, f"There is no manifest {path}.", fix)
    manifest = toml_file.load(path, Manifest)
    if not 0 < len(manifest.tasks) * manifest.repetitions <= MAX_TRIALS:
        fix = "Write each as [tasks.NAME]. A long list can be split over several manifests."
        raise toml_file.invalid(
            path, "tasks", f"times `repetitions` must come to between 1 and {MAX_TRIALS}", fix
        )
    manifest.dimensions = {name.lower(): weight for name, weight in manifest.dimensions.items()}
    declared = list(manifest.dimensions)
    for name, task in manifest.tasks.items():
        task.prompt = _prompt(path, f"tasks.{name}", task)
        task.criteria = manifest.criteria | task.criteria
        _validate_task(path, f"tasks.{name}", task)
        for title, criterion in task.criteria.items():
            key = f"criteria.{title}"
            if criterion is not manifest.criteria.get(title):
                key = f"tasks.{name}.{key}"
            criterion.dimension = criterion.dimension.strip().lower()
            _validate_criterion(path, key, criterion, declared, manifest.judge)
            manifest.dimensions.setdefault(criterion.dimension, 1.0)
    return manifest


def _validate_criterion(
    path: Path, key: str, criterion: EvalCriterion, dimensions: list[str], judge: Judge
) -> None:
    graders = [grader for grader in (criterion.run, criterion.check, criterion.judge) if grader]
    if len(graders) != 1:
        raise toml_file.invalid(path, key, "needs one grader", "Give it one of `run`, `check` and `judge`.")
    if dimensions and criterion.dimension not in dimensions:
        fix = toml_file.did_you_mean(criterion.dimension, dimensions)
        raise toml_file.invalid(path, f"{key}.dimension", f"cannot be {criterion.dimension!r}", fix)
    if criterion.judge and not (judge.agent and judge.model):
        fix = "Set `agent` and the exact `model` under [judge]. For a command agent, name what it calls."
        raise toml_file.invalid(path, f"{key}.judge", "needs a pinned judge", fix)


def sha256(prompt: str) -> str:
    return hashlib.sha256(prompt.encode()).hexdigest()


def _prompt(path: Path, key: str, task: EvalTask) -> str:
    """Return a task's prompt, from the manifest or from its file, and check it against its pinned hash."""
    if bool(task.prompt.strip()) == bool(task.prompt_file):
        raise toml_file.invalid(path, key, "needs one prompt", "Give it either `prompt` or `prompt_file`.")
    prompt = task.prompt
    try:
        if task.prompt_file:
            with open(path.parent / task.prompt_file, encoding=user_text.ENCODING) as file:
                prompt = file.read(MAX_TASK_CHARS + 1)
    except (OSError, ValueError) as error:
        fix = "Name a UTF-8 file, from the manifest's folder."
        raise toml_file.invalid(path, f"{key}.prompt_file", f"cannot be read: {error}", fix) from None
    if len(prompt) > MAX_TASK_CHARS or "\0" in prompt or not prompt.strip():
        raise toml_file.invalid(
            path, key, f"needs a prompt of 1 to {MAX_TASK_CHARS:,} characters", "Correct it."
        )
    prompt = prompt.strip()
    if task.prompt_sha256 and task.prompt_sha256.strip().lower() != sha256(prompt):
        fix = f"Restore the prompt, or raise `version` and pin the new one: {sha256(prompt)}"
        raise toml_file.invalid(path, f"{key}.prompt_sha256", "is not that of the prompt", fix)
    return prompt


def _validate_task(path: Path, key: str, task: EvalTask) -> None:
    if not 0 < len(task.criteria) <= MAX_CRITERIA:
        fix = f'Write each as [{key}.criteria.NAME], with run = "COMMAND" for example.'
        raise toml_file.invalid(path, key, f"needs from 1 to {MAX_CRITERIA} criteria", fix)
    if task.files_from and not task.files:
        raise toml_file.invalid(path, f"{key}.files", "is missing", "Name what to take from `files_from`.")
    for name, reason in task.not_applicable.items():
        if name not in task.criteria:
            fix = toml_file.did_you_mean(name, list(task.criteria))
            raise toml_file.invalid(path, f"{key}.not_applicable.{name}", "is not a criterion", fix)
        if not reason.strip():
            raise toml_file.invalid(
                path, f"{key}.not_applicable.{name}", "needs a reason", "Say why, in quotes."
            )
