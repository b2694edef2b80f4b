"""The `production` phase, and how a run goes on from work that is already merged."""

from dataclasses import replace

from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Evidence
from harnessd.git.repository import Saved, listed
from harnessd.git.trees import commit_as_daemon
from harnessd.runs.merge import landing
from harnessd.runs.phases.context import PhaseContext, PhaseKind, PhaseResult
from harnessd.runs.services import Services
from harnessd.runs.state import evidence, records
from harnessd.runs.state.records import RunSnapshot
from harnessd.runs.worktrees.saving import save_resolved_work
from harnessd.store.transaction import Transaction
from harnessd.workspace.suite import Suite


async def validate(context: PhaseContext) -> PhaseResult:
    """The checks are those of the frozen contract, in a clean checkout of what was merged."""
    run, site = context.snapshot.run, context.site
    # They are about another machine, so they have the network in any runtime.
    checks = {name: structs.replace(check, network=True) for name, check in site.config.production.items()}
    assert run.merged_commit, "only merged work is accepted"
    if not checks:
        return PhaseResult()
    tree = await to_thread.run_sync(site.project.tree_of, run.merged_commit)

    async def record(result: Evidence) -> None:
        def record_evidence(db: Transaction) -> None:
            evidence.record(
                db, run.id, "production", structs.replace(result, tree=tree, contract_hash=run.contract_hash)
            )

        await context.services.store.write(record_evidence)

    site = replace(site, variables={**site.variables, "HARNESS_COMMIT": run.merged_commit})
    async with site.clean_checkout(
        run.merged_commit, f"{context.step.phase}-{context.step.attempt}-"
    ) as bench:
        results = await Suite(checks).run(bench, list(checks), record)
    if results.unstartable:
        raise results.unstartable
    failures = [evidence.complaint(each) for each in results.evidence.values() if each.status == "failed"]
    return PhaseResult(
        passed=not failures, problem=f"In production: {' '.join(failures)}" if failures else None
    )


async def build_on_merge(services: Services, snapshot: RunSnapshot) -> None:
    """Make the merged commit the run's base, so that what follows is a change of its own. The caller holds the lock."""
    worktree = services.worktree(snapshot.run)
    await to_thread.run_sync(worktree.ensure, snapshot.contract.config)
    work = await save_resolved_work(services, snapshot.run, worktree, "Edits")
    run, project = snapshot.run, worktree.project
    merged, merged_head = str(run.merged_commit), str(run.merged_head)

    def take_in() -> tuple[str, Saved]:
        base_tree = project.tree_of(merged)
        if project.is_ancestor(merged, work.commit):
            return base_tree, work
        theirs = commit_as_daemon(project, base_tree, [merged_head], "As merged")
        tree, *conflicts = landing.merge_tree(project, theirs, work.commit).text.split("\0")[:-1]
        if conflicts:
            raise HarnessError(
                ErrorCode.BLOCKED,
                f"Edits to the worktree conflict with the merged commit {merged[:8]}, in: {listed(conflicts)}.",
                f"Run `git merge {merged}` in {worktree.path}, and resolve them.",
            )
        commit = commit_as_daemon(project, tree, [work.commit, merged], f"Take in {merged[:8]}")
        worktree.git("reset", "--quiet", "--hard", commit)
        return base_tree, Saved(commit, tree)

    base_tree, head = await to_thread.run_sync(take_in)

    def move_base(db: Transaction) -> None:
        base = {"base": merged, "base_tree": base_tree, "base_parent": None, "base_evidence": "[]"}
        unmerged = dict.fromkeys(("merged_commit", "merged_tree", "merged_head"))
        records.update(db, run.id, head=head.commit, tree=head.tree, **base, **unmerged)
        records.record_event(
            db, run.id, "base.moved", f"Going on from the merged commit {merged[:8]}", base=merged
        )

    await services.store.write(move_base)


PRODUCTION = PhaseKind(None, validate)
