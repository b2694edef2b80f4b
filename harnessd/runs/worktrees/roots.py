"""Gives a run another checkout of the user's when the one in which it began has been removed."""

from contextlib import suppress
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import HarnessError
from harnessd.runs.services import Services
from harnessd.runs.state import records
from harnessd.runs.state.records import RunRecord
from harnessd.runs.worktrees import run_branch
from harnessd.store.transaction import Transaction


def living_root(services: Services, run: RunRecord) -> Path:
    """The run's own if it exists, or if there is no other; else the first that the user has. Does blocking I/O."""
    if (Path(run.root) / ".git").exists():
        return Path(run.root)
    project = services.git(run.project, services.env_store.git_env(run.id))
    with suppress(HarnessError):
        for checkout in run_branch.checkouts_of(project):
            if not services.folders.holds(checkout.path) and (checkout.path / ".git").exists():
                return checkout.path
    return Path(run.root)


async def replace_if_removed(services: Services, run_id: str) -> None:
    """An attached run keeps its root, since another checkout's files are not its work."""
    run = await services.store.read(lambda db: records.get(db, run_id))
    root = await to_thread.run_sync(living_root, services, run)

    def replace_root(db: Transaction) -> None:
        db.execute("UPDATE runs SET root = ? WHERE id = ? AND root = ?", root, run_id, Path(run.root))

    if root != Path(run.root) and not run.is_attached:
        await services.store.write(replace_root)
