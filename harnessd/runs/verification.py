"""The `checks` phase: commit the work, and run the contract's checks in a clean checkout of that commit."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
from msgspec import structs

from harness_protocol.projects import Evidence
from harnessd.execution.checks import Bench
from harnessd.runs import checkouts, evidence, records
from harnessd.runs.evidence import Purpose
from harnessd.runs.git import Git
from harnessd.runs.phases import Assignment, PhaseKind, PhaseResult
from harnessd.runs.saving import save_work
from harnessd.runs.states import Trigger
from harnessd.runs.worktree import Saved
from harnessd.store.transaction import Transaction

_UNCHANGED = "Nothing was changed: the tree is still that of the base."


async def verify(job: Assignment) -> PhaseResult:
    run = job.dossier.run
    worktree = job.services.worktree(run, job.caller.env)
    saved = await save_work(
        job.services, run, worktree, "Edits" if job.step.is_recheck else f"Attempt {job.step.attempt}"
    )
    results = await run_checks(job, saved, "work")
    problems = []
    if saved.tree == run.base_tree:
        problems.append(_UNCHANGED)
        await job.services.store.write(
            lambda db: records.record_event(db, run.id, "work.unchanged", _UNCHANGED)
        )
    problems += [
        f"The check `{result.check}` failed: {result.reason}."
        for result in results
        if result.status == "failed"
    ]
    return PhaseResult(passed=not problems, tree=saved.tree, problem=" ".join(problems) or None)


async def run_checks(job: Assignment, subject: Saved, purpose: Purpose) -> list[Evidence]:
    """Record evidence for each check on exactly this commit. The caller holds the run's lock and a slot."""
    run, config = job.dossier.run, job.dossier.contract.config
    results: list[Evidence] = []

    def record_evidence(db: Transaction) -> None:
        evidence.record(db, run.id, purpose, results[-1])

    async with _clean_checkout(job, subject.commit, purpose) as (bench, git):
        if config.setup:
            await bench.set_up(config.setup, config.setup_timeout)
        for name, check in config.checks.items():
            if config.setup or results:
                # Setup or a formatter may have changed tracked files, and then another tree would be tested.
                await anyio.to_thread.run_sync(
                    partial(git, "checkout", "--quiet", "--force", "--detach", subject.commit)
                )
            result = await bench.check(name, check)
            results.append(structs.replace(result, tree=subject.tree, contract_hash=run.contract_hash))
            await job.services.store.write(record_evidence)
    return results


@asynccontextmanager
async def _clean_checkout(job: Assignment, commit: str, purpose: Purpose) -> AsyncIterator[tuple[Bench, Git]]:
    """It is new each time, so that nothing from an earlier attempt can sway this one."""
    services, run = job.services, job.dossier.run
    project, root = services.git(run.project, job.caller.env), Path(run.root)
    folder = services.folders.checkout(run.id, purpose)

    def create() -> None:
        checkouts.add(project, folder, root, "--detach", commit)
        checkouts.copy_in(
            root, folder, checkouts.to_copy(project, root, run.base, job.dossier.contract.config.copy)
        )

    log_prefix = f"{job.step.phase}-{job.step.attempt}-"
    try:
        await anyio.to_thread.run_sync(create)
        yield services.bench(run.id, job.caller, folder, log_prefix, **job.variables), project.at(folder)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(checkouts.remove, project, folder)


CHECKS = PhaseKind(Trigger.VERIFY, verify)
