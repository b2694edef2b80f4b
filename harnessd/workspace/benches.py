"""Builds a bench from what can be written down, so that a later daemon can build the same one."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct, structs

from harnessd.execution.children import describe_exit
from harnessd.execution.runtimes import Runtime
from harnessd.execution.views import Access
from harnessd.runs.services import Services
from harnessd.runs.state import records
from harnessd.store.transaction import Transaction
from harnessd.workspace.checks import Bench
from harnessd.workspace.workspace import Account, Cell


class Place(Struct, kw_only=True):
    """`home` stands in for the user's, under an isolating runtime."""

    checkout: str
    git_dir: str
    home: str
    run: str | None
    logs: str
    pass_env: list[str]


def bench_at(
    services: Services, place: Place, runtime: Runtime, env: Mapping[str, str], log_prefix: str = ""
) -> Bench:
    async def report(account: Account) -> None:
        def record_child(db: Transaction) -> None:
            assert place.run
            name, meter = log_prefix + account.name, account.meter
            ending = "was stopped" if account.status is None else describe_exit(account.status)
            records.record_event(
                db,
                place.run,
                "child.finished",
                f"{name} {ending}",
                name=name,
                phase=env.get("HARNESS_PHASE"),
                exit_status=account.status,
                runtime=structs.asdict(account.runtime),
                duration_s=account.duration_s,
                cpu_s=meter.cpu_s,
                peak_memory_bytes=meter.peak_memory_bytes,
            )

        if place.run:
            await services.store.write(record_child)

    cell = Cell(
        children=services.children,
        runtime=runtime,
        run_id=place.run,
        checkout=Path(place.checkout),
        git_dir=Path(place.git_dir),
        private_home=Path(place.home),
        access=Access(pass_env=place.pass_env),
        report=report,
    )
    return Bench(
        cell, services.clock, env, lambda name: services.open_log(Path(place.logs), log_prefix + name)
    )
