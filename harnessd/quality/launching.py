"""Starts an eval. Whatever can be refused is refused here, before an agent is paid."""

import secrets
from pathlib import Path

import anyio
from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.evals import DEFAULT_MANIFEST, Baseline, Eval, StartEval
from harnessd.clock import rfc3339
from harnessd.execution import environment
from harnessd.git import checkouts
from harnessd.git.repository import listed
from harnessd.quality import drafts, evals, manifests, plans, proposals, scoring
from harnessd.quality.evaluator import CLIENT_ENV_FILE, MAX_RUNNING, Evaluator, running
from harnessd.quality.plans import BASELINE, CANDIDATE, Plan
from harnessd.quality.proposals import ProposalRecord
from harnessd.registry.catalog import Catalog
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.workspace.client_env import client_env_for

_BARE, _LAST = "bare", "last"


async def start(evaluator: Evaluator, commit: Commit, call: StartEval) -> Eval:
    services, against = evaluator.services, (call.baseline or "").strip().lower()
    if sum(map(bool, (against, call.earlier, call.proposal))) > 1:
        fix = "Leave one out. A proposal is always set against the active version."
        raise HarnessError(ErrorCode.INVALID_PARAMS, "An eval has one baseline at most.", fix)
    checkout, eval_id = await services.locate(call.cwd, call.env), secrets.token_hex(4)
    folder, path = evaluator.folder(eval_id), Path(call.manifest or checkout.root / DEFAULT_MANIFEST)
    proposal = await services.store.read(
        lambda db: proposals.find(db, checkout.project, call.proposal) if call.proposal else None
    )

    def prepare() -> Plan:
        active = services.catalog(checkout.root, call.cwd)
        arms: dict[str, Catalog | None] = {CANDIDATE: active} | ({BASELINE: None} if against == _BARE else {})
        if proposal:
            proposals.require_open(proposal, active)
            trying = drafts.overlaid(
                active, proposal.kind, proposal.name, proposal.after, folder / "proposed"
            )
            arms = {CANDIDATE: trying, BASELINE: active}
        git = services.git(checkout.root, call.env)
        return plans.make(path, git, arms, environment.for_run(call.env, checkout.root))

    def create_eval(db: Transaction) -> Eval:
        if len(running(db)) >= MAX_RUNNING:
            raise HarnessError(
                ErrorCode.BUSY, f"{MAX_RUNNING} evals are running.", "Wait for one, or cancel it."
            )
        evals.create(db, head, plan)
        return evals.head_of(db, eval_id)

    try:
        plan = await services.interactive.run(prepare)
        head = _head(eval_id, path, plan, proposal, rfc3339(services.clock.wall()))
        if earlier := call.earlier or await services.store.read(lambda db: _earlier(db, plan, against)):
            head.baseline = _baseline(earlier, head)
            plan.earlier_trials = [trial for trial in earlier.trials if trial.arm == CANDIDATE]
        if call.dry_run:
            return head

        def keep_client_env() -> None:
            client_env = client_env_for(checkout, call.env)
            client_env.prompts = {name: task.prompt for name, task in manifests.load(path).tasks.items()}
            services.folders.write(folder / CLIENT_ENV_FILE, client_env)

        # Shielded, or a deadline could leave credentials on disk.
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(keep_client_env)
            head = await commit(create_eval)
        return head
    finally:
        with anyio.CancelScope(shield=True):
            if not await services.store.read(lambda db: evals.is_running(db, eval_id)):
                await to_thread.run_sync(checkouts.delete, folder)


def _head(eval_id: str, path: Path, plan: Plan, proposal: ProposalRecord | None, now: str) -> Eval:
    ours, theirs, schedule = plan.sample[CANDIDATE], plan.sample.get(BASELINE), evals.schedule(plan)
    subject = plans.subject(ours)
    if proposal and theirs and subject == plans.subject(theirs):
        what = (
            "it as the `workflow`"
            if proposal.kind == "workflow"
            else "an `agent` that has it among its skills"
        )
        message = (
            f"The change to the {proposal.kind} {proposal.name} would have no part in the trials of {path}."
        )
        raise HarnessError(ErrorCode.CONFLICT, message, f"In the manifest, name {what}.")
    return Eval(
        id=eval_id,
        manifest=str(path),
        version=plan.version,
        state="planned",
        agent=ours.config.agent,
        model=ours.model,
        judge=f"{plan.judge.model}, through {plan.judge.player.name}" if plan.judge else None,
        repetitions=plan.repetitions,
        inputs=plans.inputs(plan),
        subject=subject,
        proposal=proposal.id if proposal else None,
        baseline=Baseline(kind="active" if proposal else _BARE, subject=plans.subject(theirs))
        if theirs
        else None,
        trials=schedule,
        trials_total=len(schedule),
        created_at=now,
    )


def _earlier(db: Reader, plan: Plan, against: str) -> Eval | None:
    project = Path(plan.project)
    if against != _LAST:
        return evals.show(db, evals.find(db, project, against)) if against not in ("", _BARE) else None
    # A proposal's scores are not the project's own.
    heads = (evals.head_of(db, each) for each in evals.ids(db, project))
    if not (scored := [head for head in heads if head.scores and not head.proposal]):
        raise HarnessError(
            ErrorCode.NOT_FOUND, "This project has no finished eval.", "Run one without --baseline."
        )
    # Set against one that failed, the same fall would pass at the second try.
    inputs = plans.inputs(plan)
    return evals.show(db, max(scored, key=lambda head: (head.inputs == inputs, head.state == "passed")).id)


def _baseline(earlier: Eval, head: Eval) -> Baseline:
    if not (earlier.scores and earlier.scores.total):
        raise HarnessError(
            ErrorCode.CONFLICT, f"Eval {earlier.id} has no scores.", "Name one that ran to its end."
        )
    if differing := scoring.differences(head.inputs, earlier.inputs):
        message = (
            f"Eval {earlier.id} had other inputs, so it is not compared. These differ: {listed(differing)}."
        )
        raise HarnessError(
            ErrorCode.CONFLICT, message, "Restore them, or run without --baseline to make a new one."
        )
    return Baseline(kind="earlier", id=earlier.id, scores=earlier.scores, subject=earlier.subject)
