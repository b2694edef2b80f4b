"""Has work that passed its checks inspected, in the light of what its run asks for, and records what was found."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from anyio import to_thread

from harness_protocol.artifacts import Criterion
from harness_protocol.runs import Concern
from harnessd.execution.runners.watching import Watch
from harnessd.git.repository import Change, Saved, listed
from harnessd.proof import sign_kinds
from harnessd.proof.changed_files import ChangedFiles
from harnessd.proof.criteria import is_shown, put_to_a_person
from harnessd.proof.inspection import inspect
from harnessd.proof.measuring.shown import plan_watches
from harnessd.proof.passed_work import PassedWork
from harnessd.runs.phases import carried_findings, resolving
from harnessd.runs.phases.context import PhaseContext
from harnessd.runs.phases.git_hooks import changed_hook_paths
from harnessd.runs.state import approvals, artifacts, criteria, evidence
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.store.transaction import Reader, Transaction
from harnessd.workflow.artifact_kinds import ANSWERS
from harnessd.workspace.suite import SuiteResults


async def watches_for(context: PhaseContext, saved: Saved, changes: Sequence[Change]) -> dict[str, Watch]:
    """Say what each check should watch for the sake of the inspection, if one will follow."""
    spec = context.spec
    if context.step.phase != context.snapshot.workflow.proof or spec.config.measure is False:
        return {}

    def plan() -> dict[str, Watch]:
        project_git = context.workspaces.project_git(spec)
        files = ChangedFiles(
            project_git, context.baseline.base.commit, saved.commit, spec.config, changes, ""
        )
        return plan_watches(spec.config.checks, files, context.baseline.known(spec))

    return await to_thread.run_sync(plan)


async def inspect_work(
    context: PhaseContext,
    worktree: Worktree,
    saved: Saved,
    changes: Sequence[Change],
    results: SuiteResults,
) -> str | None:
    """Inspect the work, and return what to ask of its agent, if anything may go back to it."""
    snapshot = context.snapshot
    contract = snapshot.contract
    stated = await context.store.read(lambda db: criteria.load_criteria(db, snapshot))
    task = await context.store.read(lambda db: _all_that_is_asked(db, snapshot, stated))
    losses = await to_thread.run_sync(_hidden_losses, context, results)
    recorded = await context.store.read(lambda db: evidence.list_recorded(db, snapshot.run.id))
    earlier = [result for purpose, result in recorded if purpose == "work" and result.status == "failed"]
    work = PassedWork(saved, changes, results.outcomes, contract.choices.must_pass, task, losses, earlier)
    hook_paths = await to_thread.run_sync(changed_hook_paths, worktree.project_git, snapshot, saved.commit)
    work = replace(work, hook_paths=hook_paths)
    inspection = await inspect(context.workspaces, context.spec, context.baseline, work, context.tell)
    inspection.findings = await carried_findings.with_earlier_digests(
        context, inspection.findings, saved.tree
    )
    inspection.concerns += await resolving.record_resolution(context, saved.tree)
    inspection.caveats += await to_thread.run_sync(_caveats_of_run, snapshot, worktree, changes)
    unshown = [each for each in stated if not is_shown(each, contract.config.checks, inspection.bears_on)]
    # The base of a repair in production is the merged work, for which the criteria have been settled already.
    if any(record.traits.needs_acceptance for record in snapshot.history):
        unshown = []
    inspection.unshown_criteria = [criterion.id for criterion in unshown]
    inspection.findings += [put_to_a_person(criterion, saved.tree) for criterion in unshown]

    def record_inspection(db: Transaction) -> None:
        approvals.record_inspection(db, snapshot.run, saved.tree, inspection)

    await context.store.write(record_inspection)
    if context.step.is_recheck or snapshot.run.is_attached or contract.is_bare:
        return None
    about_criteria = [
        Concern(kind="unshown_criterion", text=f"{criterion.id}: {criterion.text}")
        for criterion in unshown
        if criterion.checks or criterion.tests
    ]
    return sign_kinds.request_to_agent([*inspection.concerns, *about_criteria])


def _all_that_is_asked(db: Reader, snapshot: RunSnapshot, stated: Sequence[Criterion]) -> str:
    """Join the task, its issue, the person's instructions and answers, and the criteria."""
    contract = snapshot.contract
    texts = [contract.task, *(given.text for given in contract.instructions)]
    if contract.ticket:
        texts.append(contract.ticket.text)
    answers = artifacts.load_current(db, snapshot.run.id, ANSWERS)
    if answers:
        texts.append(answers.text)
    return "\n\n".join([*texts, *(criterion.text for criterion in stated)])


def _hidden_losses(context: PhaseContext, results: SuiteResults) -> list[str]:
    """Name the hidden checks in which a test that ran on the base no longer does."""
    return [
        name
        for name, outcome in results.whole_outcomes.items()
        if context.spec.config.checks[name].hidden
        and context.baseline.lost_tests(context.spec, name, outcome)
    ]


def _caveats_of_run(snapshot: RunSnapshot, worktree: Worktree, changes: Sequence[Change]) -> list[str]:
    """Say where what was checked, what is in the worktree and what will be merged differ. Does blocking I/O."""
    run = snapshot.run
    caveats = []
    if run.base_parent:
        included = listed(worktree.project_git.changed_paths(run.base_parent, run.base), 30)
        caveats.append(f"The merge also commits these uncommitted files of yours: {included}.")
    if worktree.made_by_setup:
        caveats.append(f"Made by setup, and so not part of the work: {listed(worktree.made_by_setup)}.")
    if (worktree.path / ".gitmodules").exists():
        nested = worktree.nested_work()
        if nested:
            caveats.append(f"Edits inside a submodule are neither checked nor merged: {listed(nested)}.")
    subfolder = snapshot.contract.choices.subfolder
    outside = [change.path for change in changes if not PurePosixPath(change.path).is_relative_to(subfolder)]
    if outside:
        caveats.append(f"The checks are those of {subfolder}, and these lie outside it: {listed(outside)}.")
    return caveats
