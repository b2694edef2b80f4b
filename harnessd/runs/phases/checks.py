"""The `checks` phase: commit the work, and run the contract's checks in a clean checkout of that commit.

Passing checks are not enough. The work must also differ from the base, and pass every test that the contract names.
The phase that is the workflow's proof then has the work inspected for signs that the pass was faked.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.execution import verdicts
from harnessd.git.repository import Change, Saved, listed
from harnessd.runs.phases import audit, base_checks, failed_first, inspecting
from harnessd.runs.phases.commit_checks import EvidenceRecorder, Rewritten, check_commit, select_checks
from harnessd.runs.phases.context import PhaseContext, PhaseResult
from harnessd.runs.phases.git_hooks import PreCommit, leave_out
from harnessd.runs.state import approvals, evidence, records
from harnessd.runs.worktrees.saving import save_resolved_work, save_work
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.store.transaction import Transaction
from harnessd.workflow.contract import Contract
from harnessd.workspace.suite import SuiteResults

_MAX_REWRITES = 3
_UNCHANGED = "Nothing was changed: the tree is still that of the base."
_REJECTED = "This is the very work that was rejected."


class _Verdict(NamedTuple):
    """What the checks made of some work."""

    work: Saved
    changes: Sequence[Change]
    results: SuiteResults
    problem: str  # empty if it has passed


async def perform(context: PhaseContext) -> PhaseResult:
    """Save the work, check it, and record the evidence. Raises BLOCKED if the checks say nothing about the code."""
    snapshot = context.snapshot
    worktree = await context.open_worktree()
    occasion = "Edits" if context.step.is_recheck else f"Attempt {context.step.attempt}"
    saving = await save_work(context.store, snapshot.run, worktree, occasion)
    if saving.unresolved:
        refusal = f"{saving.unresolved.message} {saving.unresolved.hint}"
        await context.tell("work.refused", refusal)
        return PhaseResult(passed=False, tree=saving.tree, problem=refusal)

    work = saving.branch
    if _is_as_sent_back(context, work.tree):
        return PhaseResult(tree=work.tree)
    work, changes, results, problem = await _check_until_settled(context, worktree, work)
    if problem:
        return PhaseResult(passed=False, tree=work.tree, problem=problem)

    request = None
    if context.step.phase == snapshot.workflow.proof:
        request = await inspecting.inspect_work(context, worktree, work, changes, results)
    result = PhaseResult(tree=work.tree)
    if "audit" in context.phase.gates:
        result = await audit.audit_tree(context, work.tree)
    if result.passed:
        result = replace(result, problem=request)
    if result.passed and _is_as_merged(context, changes):
        await _record_as_merged(context, work)
    return result


def _is_as_merged(context: PhaseContext, changes: Sequence[Change]) -> bool:
    """The base of a repair in production is the merged work, and an outage needs no change."""
    return not changes and any(record.traits.needs_acceptance for record in context.snapshot.history)


def _is_as_sent_back(context: PhaseContext, tree: str) -> bool:
    """Whether this very work has just passed, and the agent that got it back has left it as it was."""
    snapshot = context.snapshot
    last = snapshot.last_verdict
    if context.step.is_recheck or not last or not last.sends_back:
        return False
    present = (context.step.phase, tree, snapshot.run.contract_hash, snapshot.progress.basis(last.name))
    return (last.name, last.tree, last.contract_hash, last.basis) == present


async def _check_until_settled(context: PhaseContext, worktree: Worktree, work: Saved) -> _Verdict:
    """Check the work. What the pre-commit hook rewrites becomes part of it, and then it is checked again."""
    run = context.snapshot.run
    rewrites = 0
    while True:
        changes = await to_thread.run_sync(worktree.project_git.changes, run.base, work.tree)
        try:
            return await _check_work(context, worktree, work, changes)
        except Rewritten as rewritten:
            paths = listed([change.path for change in rewritten.changes])
            if rewrites == _MAX_REWRITES:
                raise HarnessError(
                    ErrorCode.BLOCKED,
                    f"The pre-commit hook rewrites {paths} each time that it runs, so no tree can pass it.",
                    f"Fix that, or {leave_out(context.spec.config, 'pre-commit')}.",
                ) from None
            await to_thread.run_sync(worktree.apply, work, rewritten.changes)
        rewrites += 1
        await context.tell("work.rewritten", f"The pre-commit hook rewrote {paths}")
        work = await save_resolved_work(context.store, run, worktree, "Rewrites by the pre-commit hook")


async def _check_work(
    context: PhaseContext, worktree: Worktree, work: Saved, changes: Sequence[Change]
) -> _Verdict:
    """Run the checks that apply on the base, unless that is known already, and then on the work."""
    recorder = EvidenceRecorder(context.store, context.snapshot.run, "work", work.tree)
    selection = await select_checks(context.store, [context.snapshot], changes, recorder)
    await context.baseline.obtain(context.spec, selection.checks)
    await base_checks.record_base(context)
    problem = ""

    async def decide(results: SuiteResults) -> None:
        nonlocal problem
        problem = await _decide(context, work, changes, results)

    failed_before = await failed_first.last_failures(context, selection.checks)
    results = await failed_first.fails_again(
        context, work, changes, failed_before, selection.checks, recorder
    )
    if results:
        await decide(results)
        return _Verdict(work, changes, results, problem)
    pre_commit = None
    if context.snapshot.contract.has_pre_commit:
        pre_commit = PreCommit(context.snapshot, await to_thread.run_sync(worktree.fork_point, work))
    results = await check_commit(
        context.workspaces,
        context.spec,
        context.baseline,
        work,
        selection,
        recorder,
        must_pass=context.snapshot.contract.choices.must_pass,
        log_prefix=f"{context.label}-",
        pre_commit=pre_commit,
        may_rewrite=pre_commit is not None and await to_thread.run_sync(worktree.can_be_written),
        first=[failure.check for failure in failed_before],
        watches=await inspecting.watches_for(context, work, changes),
        on_verdict=decide,
    )
    return _Verdict(work, changes, results, problem)


async def _decide(
    context: PhaseContext, work: Saved, changes: Sequence[Change], results: SuiteResults
) -> str:
    """Tell the verdict at once, since the rest of the receipt takes a while. Return all that is wrong, if anything."""
    failures = [
        evidence.describe_failure(result) for result in results.evidence.values() if result.status == "failed"
    ]
    objections = []
    if not _is_as_merged(context, changes):
        objections += await _find_objections(context, work, changes)
    if not failures:
        objections += await to_thread.run_sync(_unmet_tests, context.snapshot.contract, results)
    for objection in objections:
        await context.tell("work.unchanged" if objection == _UNCHANGED else "work.refused", objection)
    problem = " ".join(objections + failures)
    summary = "The work does not pass" if problem else "The work passes the checks"
    await context.tell(
        "checks.decided", summary, passed=not problem, tree=work.tree, attempt=context.step.attempt
    )
    return problem


async def _find_objections(context: PhaseContext, work: Saved, changes: Sequence[Change]) -> list[str]:
    """List what makes a tree unfit, whatever its checks say."""
    run = context.snapshot.run
    objections = []
    if not changes:
        objections.append(_UNCHANGED)
    nested = [change.path for change in changes if change.new and change.new.is_gitlink and not change.old]
    if nested and not any(change.path == ".gitmodules" for change in changes):
        objections.append(f"A branch cannot hold the files of a nested git repository: {listed(nested)}.")
    # A person who asks for the same tree to be checked again has changed their mind.
    if context.snapshot.contract.instructions and run.recheck != "then_pause":
        rejected = await context.store.read(lambda db: approvals.rejected_trees(db, run.id))
        if work.tree in rejected:
            objections.append(_REJECTED)
    return objections


def _unmet_tests(contract: Contract, results: SuiteResults) -> list[str]:
    """Complain of each test that must pass, and that no check ran."""
    unmet = []
    for entry in contract.choices.must_pass:
        tests = verdicts.named_tests(entry, contract.config.checks, results.whole_outcomes)
        if not tests:
            unmet.append(f"The test {entry} must pass, but is in no report.")
        elif not any(test.status == "passed" for test in tests):
            unmet.append(f"The test {entry} must pass, but was skipped.")
    return unmet


async def _record_as_merged(context: PhaseContext, work: Saved) -> None:
    run = context.snapshot.run

    def record_as_merged(db: Transaction) -> None:
        records.update(db, run.id, merged_commit=run.base, merged_tree=work.tree, merged_head=work.commit)

    await context.store.write(record_as_merged)
