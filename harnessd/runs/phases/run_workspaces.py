"""Joins a run to its workspaces, which know it only as an owner's id: their settings go down, and events come up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec import structs

from harnessd.clock import Stopwatch
from harnessd.execution import logs
from harnessd.execution.children import describe_exit
from harnessd.execution.runtimes import Runtime
from harnessd.git.repository import listed
from harnessd.runs.state import records, rules
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.database import Store
from harnessd.store.event_types import EventType
from harnessd.store.transaction import Transaction
from harnessd.workspace.client_env import ClientEnv
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.workspace import ChildReport
from harnessd.workspace.workspaces import Workspaces


def spec_for_run(
    store: Store,
    workspaces: Workspaces,
    snapshot: RunSnapshot,
    client_env: ClientEnv,
    runtime: Runtime,
    *,
    slot: int,
    purpose: str,
    attempt: int,
) -> WorkspaceSpec:
    """Make the spec for some work on a run, with a new stopwatch. Commands see `purpose` as HARNESS_PHASE."""
    run = snapshot.run
    return WorkspaceSpec(
        checkout=run.checkout,
        base=run.base,
        config=snapshot.contract.config,
        client_env=client_env,
        runtime=runtime,
        slot=slot,
        log_folder=workspaces.folders.logs(run.id),
        stopwatch=Stopwatch(workspaces.clock),
        owner=run.id,
        variables={"HARNESS_RUN": run.id, "HARNESS_PHASE": purpose, "HARNESS_ATTEMPT": str(attempt)},
        say_waiting=partial(tell, store, run.id, "checks.queued"),
    )


async def tell(store: Store, run_id: str, event_type: EventType, summary: str, **facts: object) -> None:
    """Record one event of a run, in a transaction of its own."""

    def record_progress(db: Transaction) -> None:
        records.record_event(db, run_id, event_type, summary, **facts)

    await store.write(record_progress)


@dataclass(frozen=True)
class WorkspaceRecorder:
    """The `WorkspaceListener` that records what happens in a run's workspaces as events of that run."""

    store: Store

    async def child_finished(self, owner: str, report: ChildReport) -> None:
        status = report.status
        ending = "was stopped" if status is None else describe_exit(status)
        # Agents read events, and a runner's status may count the tests that failed.
        if status and report.name.endswith(logs.HIDDEN):
            status, ending = 1, "failed"

        def record_child(db: Transaction) -> None:
            records.record_event(
                db,
                owner,
                "child.finished",
                f"{report.name} {ending}",
                name=report.name,
                phase=report.phase,
                exit_status=status,
                runtime=structs.asdict(report.runtime),
                duration_s=report.duration_s,
                cpu_s=report.meter.cpu_s,
                peak_memory_bytes=report.meter.peak_memory_bytes,
            )

        await self.store.write(record_child)

    async def teardown_failed(self, owner: str, problem: str) -> None:
        def record_teardown_failure(db: Transaction) -> None:
            records.record_event(db, owner, "teardown.failed", problem)

        await self.store.write(record_teardown_failure)

    async def hosts_learned(self, owner: str, hosts: Sequence[str], commit: str) -> None:
        summary = f"The sandbox allows the hosts that installs reach on your commit {commit[:8]}: {listed(hosts, 20)}"
        await tell(self.store, owner, "hosts.learned", summary, hosts=list(hosts), commit=commit)

    async def approved_hosts(self, git_dir: Path) -> list[str]:
        return rules.approved_hosts(await self.store.read(lambda db: rules.list_stored(db, git_dir)))

    async def branches_of_owners(self, git_dir: Path) -> set[str]:
        return await self.store.read(lambda db: records.branches(db, git_dir))
