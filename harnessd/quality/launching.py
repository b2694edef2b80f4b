"""Starts an eval. Whatever can be refused is refused here, before an agent is paid."""

import secrets
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.evals import DEFAULT_MANIFEST, Baseline, Eval, StartEval
from harnessd.clock import Clock, rfc3339
from harnessd.execution import environment
from harnessd.git import checkouts
from harnessd.git.repository import listed
from harnessd.git.runner import GitRunner
from harnessd.quality import drafts, evals, manifests, plans, proposals, scoring
from harnessd.quality.evaluator import CLIENT_ENV_FILE, MAX_RUNNING, eval_folder
from harnessd.quality.plans import BASELINE, CANDIDATE, EvalPlan
from harnessd.quality.proposals import ProposalRecord
from harnessd.registry.catalog import Catalog
from harnessd.registry.catalogs import Catalogs
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.workspace.client_env import client_env_for
from harnessd.workspace.folders import Folders

# What --baseline takes, besides an eval's id: the same agent with no harness, or the last comparable eval.
_BARE = "bare"
_LAST = "last"


@dataclass(frozen=True)
class EvalLauncher:
    """Plans an eval and stores it. The `Evaluator` takes it from there."""

    store: Store
    clock: Clock
    folders: Folders
    git_runner: GitRunner
    catalogs: Catalogs

    async def start(self, commit: Commit, call: StartEval) -> Eval:
        """Start an eval or, for a dry run, only say what it would do."""
        baseline_choice = (call.baseline or "").strip().lower()
        baselines = [given for given in (baseline_choice, call.earlier, call.proposal) if given]
        if len(baselines) > 1:
            fix = "Leave one out. A proposal is always set against the active version."
            raise HarnessError(ErrorCode.INVALID_PARAMS, "An eval has one baseline at most.", fix)
        checkout = await self.git_runner.locate(call.cwd, call.env)
        eval_id = secrets.token_hex(4)
        folder = eval_folder(self.folders, eval_id)
        manifest = Path(call.manifest or checkout.root / DEFAULT_MANIFEST)
        proposal = None
        if call.proposal:
            prefix = call.proposal
            proposal = await self.store.read(lambda db: proposals.find(db, checkout.git_dir, prefix))

        def make_plan() -> EvalPlan:
            arms = _choose_arms(self.catalogs.of(checkout.root, call.cwd), proposal, baseline_choice, folder)
            git = self.git_runner.at(checkout.root, call.env)
            return plans.make(manifest, git, arms, environment.for_run(call.env, checkout.root))

        def keep_client_env() -> None:
            client_env = client_env_for(checkout, call.env)
            client_env.prompts = {name: task.prompt for name, task in manifests.load(manifest).tasks.items()}
            self.folders.write(folder / CLIENT_ENV_FILE, client_env)

        def create_eval(db: Transaction) -> Eval:
            if len(evals.running_ids(db)) >= MAX_RUNNING:
                raise HarnessError(
                    ErrorCode.BUSY, f"{MAX_RUNNING} evals are running.", "Wait for one, or cancel it."
                )
            evals.create(db, head, plan)
            return evals.head_of(db, eval_id)

        try:
            plan = await self.git_runner.interactive.run(make_plan)
            head = _describe_plan(eval_id, manifest, plan, proposal, rfc3339(self.clock.wall()))
            earlier = call.earlier or await self.store.read(
                lambda db: _find_earlier(db, plan, baseline_choice)
            )
            if earlier:
                head.baseline = _as_baseline(earlier, head)
                plan.earlier_trials = [trial for trial in earlier.trials if trial.arm == CANDIDATE]
            if call.dry_run:
                return head
            # Shielded, or a deadline could leave credentials on disk.
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(keep_client_env)
                head = await commit(create_eval)
            return head
        finally:
            with anyio.CancelScope(shield=True):
                if not await self.store.read(lambda db: evals.is_running(db, eval_id)):
                    await to_thread.run_sync(checkouts.delete, folder)


def _choose_arms(
    active: Catalog, proposal: ProposalRecord | None, baseline_choice: str, folder: Path
) -> dict[str, Catalog | None]:
    """Choose the catalog that each arm runs with. None stands for no harness. Does blocking I/O."""
    if proposal:
        proposals.require_open(proposal, active)
        proposed = drafts.overlaid(active, proposal.kind, proposal.name, proposal.after, folder / "proposed")
        return {CANDIDATE: proposed, BASELINE: active}
    if baseline_choice == _BARE:
        return {CANDIDATE: active, BASELINE: None}
    return {CANDIDATE: active}


def _describe_plan(
    eval_id: str, manifest: Path, plan: EvalPlan, proposal: ProposalRecord | None, now: str
) -> Eval:
    """Describe a planned eval as clients see it. Raises CONFLICT if a proposal would make no difference to it."""
    candidate = plan.first_contracts[CANDIDATE]
    subject = plans.subject(candidate)
    baseline = None
    if BASELINE in plan.first_contracts:
        baseline = Baseline(
            kind="active" if proposal else _BARE, subject=plans.subject(plan.first_contracts[BASELINE])
        )
    if proposal and baseline and baseline.subject == subject:
        message = f"The change to the {proposal.kind} {proposal.name} would have no part in the trials of {manifest}."
        fix = "In the manifest, name an `agent` that has it among its skills."
        if proposal.kind == "workflow":
            fix = "In the manifest, name it as the `workflow`."
        raise HarnessError(ErrorCode.CONFLICT, message, fix)
    schedule = evals.schedule(plan)
    return Eval(
        id=eval_id,
        manifest=str(manifest),
        version=plan.version,
        state="planned",
        agent=candidate.config.agent,
        model=candidate.model,
        judge=f"{plan.judge.model}, through {plan.judge.resolved.name}" if plan.judge else None,
        repetitions=plan.repetitions,
        inputs=plans.inputs(plan),
        subject=subject,
        proposal=proposal.id if proposal else None,
        baseline=baseline,
        trials=schedule,
        trials_total=len(schedule),
        created_at=now,
    )


def _find_earlier(db: Reader, plan: EvalPlan, baseline_choice: str) -> Eval | None:
    """Load the earlier eval that --baseline names, if it names one."""
    git_dir = Path(plan.git_dir)
    if baseline_choice in ("", _BARE):
        return None
    if baseline_choice != _LAST:
        return evals.show(db, evals.find(db, git_dir, baseline_choice))
    heads = [evals.head_of(db, eval_id) for eval_id in evals.ids(db, git_dir)]
    # A proposal's scores are not the project's own.
    scored = [head for head in heads if head.scores and not head.proposal]
    if not scored:
        raise HarnessError(
            ErrorCode.NOT_FOUND, "This project has no finished eval.", "Run one without --baseline."
        )
    # One that passed is preferred. Against one that failed, the same regression would pass at the second try.
    inputs = plans.inputs(plan)
    best = max(scored, key=lambda head: (head.inputs == inputs, head.state == "passed"))
    return evals.show(db, best.id)


def _as_baseline(earlier: Eval, head: Eval) -> Baseline:
    """Take an earlier eval as the baseline, and raise unless the two can be compared."""
    if not (earlier.scores and earlier.scores.total):
        raise HarnessError(
            ErrorCode.CONFLICT, f"Eval {earlier.id} has no scores.", "Name one that ran to its end."
        )
    differing = scoring.differences(head.inputs, earlier.inputs)
    if differing:
        message = (
            f"Eval {earlier.id} had other inputs, so it is not compared. These differ: {listed(differing)}."
        )
        raise HarnessError(
            ErrorCode.CONFLICT, message, "Restore them, or run without --baseline to make a new one."
        )
    return Baseline(kind="earlier", id=earlier.id, scores=earlier.scores, subject=earlier.subject)
