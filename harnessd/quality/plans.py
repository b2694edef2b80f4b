"""Freezes a manifest into a plan, with all that it takes from the project, so that later edits change no trial.

Making a plan does blocking I/O.
"""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import UNSET, Struct, structs

from harness_protocol.evals import Trial
from harness_protocol.events import digest
from harness_protocol.version import VERSION
from harnessd.config import toml_file
from harnessd.config.project import Check
from harnessd.git.repository import Git
from harnessd.quality import manifests
from harnessd.quality.manifests import EvalCriterion, EvalTask, Manifest
from harnessd.registry import personas
from harnessd.registry.catalog import Catalog
from harnessd.runs.phases.one_shot_turn import OneShotAgent
from harnessd.workflow import loader
from harnessd.workflow.contract import AgentChoice, Choices, Contract
from harnessd.workflow.definition import Workflow
from harnessd.workflow.freezing import freeze

# The arms of an eval.
CANDIDATE = "candidate"
BASELINE = "baseline"


class FrozenTask(Struct, kw_only=True):
    """A manifest's task, with its revisions resolved to commits."""

    base: str
    base_tree: str
    files: list[str]
    files_from: str
    criteria: dict[str, EvalCriterion]
    commands: dict[str, Check]  # what grades each criterion but the judge's
    not_applicable: dict[str, str]
    contracts: dict[str, Contract]  # by arm


class EvalPlan(Struct, kw_only=True):
    """All that an eval's trials need. It is stored as JSON."""

    root: str
    git_dir: str = msgspec.field(name="project")
    version: str
    repetitions: int
    weights: dict[str, float]
    judge: OneShotAgent | None
    tasks: dict[str, FrozenTask]
    # The trials of an earlier eval, if that is the baseline.
    earlier_trials: list[Trial] = []

    @property
    def first_contracts(self) -> dict[str, Contract]:
        """The first task's contract for each arm, from which to read what is the same for every task."""
        return next(iter(self.tasks.values())).contracts


def make(path: Path, git: Git, arms: Mapping[str, Catalog | None], env: Mapping[str, str]) -> EvalPlan:
    """Plan the manifest at `path`. An arm with no catalog is the candidate's agent with no harness."""
    manifest = manifests.load(path)
    catalog = arms[CANDIDATE]
    assert catalog
    tasks = {}
    for name, task in manifest.tasks.items():
        key = f"tasks.{name}"
        contracts = {
            arm: _contract(path, manifest, task, arm_catalog, env)
            for arm, arm_catalog in arms.items()
            if arm_catalog
        }
        contracts |= {
            arm: _bare(contracts[CANDIDATE]) for arm, arm_catalog in arms.items() if arm_catalog is None
        }
        base = _commit(git, path, f"{key}.base", task.base)
        files_from = _commit(git, path, f"{key}.files_from", task.files_from or base)
        for file in task.files:
            if file and not listing(git, files_from, [file]):
                fix = "Name a file or a folder of `files_from`, from the repository's root."
                raise toml_file.invalid(path, f"{key}.files", f"cannot hold {file!r}", fix)
        tasks[name] = FrozenTask(
            base=base,
            base_tree=git.tree_of(base),
            files=task.files,
            files_from=files_from,
            criteria=task.criteria,
            commands=_commands(path, key, task, contracts[CANDIDATE].config.checks),
            not_applicable=task.not_applicable,
            contracts=contracts,
        )
    judge = None
    if any(criterion.judge for task in tasks.values() for criterion in task.criteria.values()):
        # From what is active, so that a proposal cannot change its own judge.
        active = arms.get(BASELINE) or catalog
        judge = OneShotAgent.find(active, manifest.judge.agent, manifest.judge.model, str(path))
    return EvalPlan(
        root=str(catalog.root),
        git_dir=str(git.locate().git_dir),
        version=str(manifest.version),
        repetitions=manifest.repetitions,
        weights=manifest.dimensions,
        judge=judge,
        tasks=tasks,
    )


def listing(git: Git, commit: str, paths: list[str]) -> list[str]:
    """List the files at or under these paths in a commit, as the rows of `git ls-tree`."""
    literal = git.with_env(GIT_LITERAL_PATHSPECS="1")
    return literal.attempt("ls-tree", "-r", "-z", "--full-tree", commit, "--", *paths).text.split("\0")[:-1]


def inputs(plan: EvalPlan) -> dict[str, str]:
    """What must be the same, for two results to say anything about each other."""
    contract = plan.first_contracts[CANDIDATE]
    config = contract.config
    found = {
        "version": plan.version,
        "agent": f"{config.agent} ({config.agents[config.agent].host})",
        "model": contract.model or "",
        "repetitions": str(plan.repetitions),
        "dimensions": digest({name: float(weight) for name, weight in plan.weights.items()}),
        "judge": _digest_of_judge(plan.judge),
    }
    for name, task in plan.tasks.items():
        task_contract = task.contracts[CANDIDATE]
        graders = [
            task.criteria,
            task.commands,
            task.not_applicable,
            task.files,
            task.files_from if task.files else None,
            task_contract.config.setup,
        ]
        if task_contract.config.install:
            graders.append(task_contract.config.install.run)
        found[f"the prompt of {name}"] = manifests.sha256(task_contract.task)
        found[f"the base of {name}"] = task.base
        found[f"the graders of {name}"] = digest(graders)
    return found


def _digest_of_judge(judge: OneShotAgent | None) -> str:
    if judge is None:
        return ""
    return digest(
        [judge.resolved.name, judge.model, judge.resolved.persona and judge.resolved.persona.digest]
    )


def subject(contract: Contract) -> dict[str, str]:
    """What an eval measures: all that the harness adds to a prompt, and does about it."""
    if contract.is_bare:
        return {}
    config = contract.config
    return {
        "harnessd": VERSION,
        f"workflow {config.workflow}": digest(contract.workflow),
        "settings": digest(structs.replace(config, checks={}, install=UNSET, setup=None, caches=[])),
        **{f"{part.kind} {part.name}": part.digest for part in personas.used(contract.personas.values())},
    }


def _contract(
    path: Path, manifest: Manifest, task: EvalTask, catalog: Catalog, env: Mapping[str, str]
) -> Contract:
    """Freeze the contract of a task's runs in one arm. The first two look-ups only make errors name the manifest."""
    OneShotAgent.find(catalog, manifest.agent, None, str(path))
    if manifest.workflow:
        loader.find(manifest.workflow, catalog, str(path))
    choices = Choices(
        agent=manifest.agent,
        workflow=manifest.workflow,
        mode=manifest.mode,
        checks=task.checks,
        must_pass=task.must_pass,
    )
    contract = freeze(task.prompt, catalog, choices, env)
    config = contract.config
    config.fallback = []
    config.context_tokens = manifest.context_tokens
    for phase, choice in contract.agent_by_phase.items():
        # A phase that names an agent of its own keeps that agent's model.
        if not contract.workflow.phase(phase).agent:
            choice.model = manifest.model
    if not contract.model and config.agents[config.agent].host != "command":
        fix = "Name the exact model. A host's default changes, and results would then not compare."
        raise toml_file.invalid(path, "model", "is missing", fix)
    contract.workflow = _unattended(contract.workflow)
    return contract


def _unattended(workflow: Workflow) -> Workflow:
    """Drop a workflow's gates for a person, and the phases that would publish. Nothing of a trial's lands."""
    phases = {
        name: structs.replace(phase, gates=[gate for gate in phase.gates if gate != "approval"])
        for name, phase in workflow.phases.items()
        if not phase.traits.is_closing
    }
    return structs.replace(workflow, phases=phases)


def _bare(contract: Contract) -> Contract:
    """Turn a contract into one turn with no harness. What its checks say reaches nobody.

    It is a run all the same, for the sake of the policy and the sandbox.
    """
    workflow = loader.load(loader.shipped("quick")).without_second_reader()
    return structs.replace(
        contract,
        is_bare=True,
        workflow=workflow,
        config=structs.replace(contract.config, workflow="quick", max_attempts=1, context_tokens=0),
        agent_by_phase=dict.fromkeys(
            workflow.agent_phases(), AgentChoice(contract.config.agent, contract.model)
        ),
    )


def _commit(git: Git, path: Path, key: str, revision: str) -> str:
    commit = None
    if "\0" not in revision:
        commit = git.commit_of(revision.strip())
    if commit is None:
        raise toml_file.invalid(
            path, key, f"is {revision!r}, which is not a commit here", "Name one, or fetch it."
        )
    return commit


def _commands(path: Path, key: str, task: EvalTask, checks: Mapping[str, Check]) -> dict[str, Check]:
    """Find the command for each criterion that has a `run` or a `check`."""
    known = {name.lower(): check for name, check in checks.items()}
    commands = {}
    for name, criterion in task.criteria.items():
        if criterion.run:
            commands[name] = Check(run=criterion.run, timeout=criterion.timeout)
        elif criterion.check:
            check = known.get(criterion.check.strip().lower())
            if check is None:
                fix = toml_file.did_you_mean(criterion.check, list(checks))
                raise toml_file.invalid(
                    path, f"{key}.criteria.{name}.check", f"cannot be {criterion.check!r}", fix
                )
            commands[name] = check
    return commands
