"""The `checks` phase: commit the work, and run the contract's checks in a clean checkout of that commit."""

from collections.abc import Sequence

from anyio import to_thread
from msgspec import structs

from harness_protocol.projects import Evidence
from harnessd.execution import schedule, verdicts
from harnessd.git.repository import Change, Saved, listed
from harnessd.proof import baseline, criteria, inspection
from harnessd.runs.phases.context import PhaseContext, PhaseKind, PhaseResult
from harnessd.runs.state import approvals, evidence, records
from harnessd.runs.state.evidence import Purpose
from harnessd.runs.worktrees.saving import save_work
from harnessd.store.transaction import Transaction
from harnessd.workflow.states import Trigger
from harnessd.workspace.suite import Results, Suite

_UNCHANGED = "Nothing was changed: the tree is still that of the base."
_REJECTED = "This is the very work that was rejected."


async def verify(context: PhaseContext) -> PhaseResult:
    run = context.snapshot.run
    worktree = context.services.worktree(run, context.client_env.env)
    saving = await save_work(
        context.services,
        run,
        worktree,
        "Edits" if context.step.is_recheck else f"Attempt {context.step.attempt}",
    )
    if saving.unresolved:
        refusal = f"{saving.unresolved.message} {saving.unresolved.hint}"
        await context.tell("work.refused", refusal)
        return PhaseResult(passed=False, tree=saving.tree, problem=refusal)
    saved = saving.branch
    changes = await to_thread.run_sync(worktree.project.changes, run.base, saved.tree)
    results = await run_checks(context, saved, changes, "work")
    failures = [
        evidence.complaint(result) for result in results.evidence.values() if result.status == "failed"
    ]
    # The base of a repair in production is the merged work, and an outage needs no change.
    is_as_merged = not changes and any(record.kind == "production" for record in context.snapshot.history)
    objections = [] if is_as_merged else await _objections(context, saved, changes)
    objections += [] if failures else _unmet(context, results)
    for objection in objections:
        await context.tell("work.unchanged" if objection == _UNCHANGED else "work.refused", objection)
    problem = " ".join(objections + failures)
    result = PhaseResult(passed=not problem, tree=saved.tree, problem=problem or None)
    if not problem and "audit" in context.phase.gates:
        result = await criteria.audit_of(context, saved.tree)
    if result.passed and context.step.phase == context.snapshot.workflow.proof:
        await inspection.inspect(context, saved, changes, results)
    if result.passed and is_as_merged:

        def record_as_merged(db: Transaction) -> None:
            records.update(
                db, run.id, merged_commit=run.base, merged_tree=saved.tree, merged_head=saved.commit
            )

        await context.services.store.write(record_as_merged)
    return result


async def run_checks(
    context: PhaseContext, subject: Saved, changes: Sequence[Change], purpose: Purpose
) -> Results:
    """Record evidence for each check on exactly this commit, which has these changes from the base."""
    run, site, must_pass = context.snapshot.run, context.site, context.snapshot.contract.choices.must_pass
    checks = site.config.checks
    stated = await context.services.store.read(lambda db: criteria.stated(db, context.snapshot))
    tests = list(dict.fromkeys(test for criterion in stated for test in criterion.tests))
    names = schedule.applicable(
        checks, [change.path for change in changes], must_report=bool(must_pass or tests)
    )
    names |= schedule.with_needs(checks, {name for each in stated for name in each.checks if name in checks})
    recorded = set()

    async def record(result: Evidence) -> None:
        def record_evidence(db: Transaction) -> None:
            bound = structs.replace(result, tree=subject.tree, contract_hash=run.contract_hash)
            evidence.record(db, run.id, purpose, bound)

        recorded.add(result.check)
        await context.services.store.write(record_evidence)

    for name in (name for name in checks if name not in names):
        reason = f"the change touches none of its paths: {listed(checks[name].paths)}"
        await record(verdicts.without_running(name, checks[name], "not_applicable", reason))
    if purpose == "work":
        await context.baseline.obtain(site, names)
        await baseline.announce(context.baseline, site, must_pass)
    else:
        await context.baseline.recall(site, names)
    durations_s = {name: outcome.duration_s for name, outcome in context.baseline.known(site).items()}
    async with site.clean_checkout(subject.commit, f"{context.step.phase}-{context.step.attempt}-") as bench:
        results = await Suite(checks, must_pass, durations_s, fail_fast=True, named_tests=tests).run(
            bench, names, record
        )
    if results.unstartable:
        # If the same check starts on the base just now, the change has broken it, and that can be repaired.
        stuck = [name for name, outcome in results.outcomes.items() if not outcome.could_start]
        await context.baseline.obtain(site, stuck, fresh=True)
        on_base = context.baseline.known(site)
        if not all(name in on_base and on_base[name].could_start for name in stuck):
            raise results.unstartable
        for result in [result for name, result in results.evidence.items() if name not in recorded]:
            await record(result)
    return results


async def _objections(context: PhaseContext, work: Saved, changes: Sequence[Change]) -> list[str]:
    """What makes a tree unfit, whatever its checks say."""
    run = context.snapshot.run
    objections = [] if changes else [_UNCHANGED]
    nested = [change.path for change in changes if change.new and change.new.is_gitlink and not change.old]
    if nested and not any(change.path == ".gitmodules" for change in changes):
        objections.append(f"A branch cannot hold the files of a nested git repository: {listed(nested)}.")
    # A person who asks for the same tree to be checked again has changed their mind.
    if context.snapshot.contract.instructions and run.recheck != "then_pause":
        rejected = await context.services.store.read(lambda db: approvals.rejected_trees(db, run.id))
        objections += [_REJECTED] if work.tree in rejected else []
    return objections


def _unmet(context: PhaseContext, results: Results) -> list[str]:
    contract, unmet = context.snapshot.contract, []
    for entry in contract.choices.must_pass:
        statuses = {
            test.status for test in verdicts.named_tests(entry, contract.config.checks, results.outcomes)
        }
        if "passed" not in statuses:
            unmet.append(
                f"The test {entry} must pass, but {'was skipped' if statuses else 'is in no report'}."
            )
    return unmet


CHECKS = PhaseKind(Trigger.VERIFY, verify)
