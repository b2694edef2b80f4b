"""Restores a backup, and finds what would keep the daemon from starting. Does blocking I/O.

A backup is first staged beside the database, and whoever next owns the state folder swaps it in. So a restore that
is cut short loses nothing, and the database that it replaces is kept.
"""

import logging
import os
import re
import shlex
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from harness_protocol import files
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import Places, make_private_folder
from harness_protocol.repositories import locate
from harness_protocol.upkeep import Backup
from harnessd.config import subfolders
from harnessd.config.project import ProjectConfig, find_config, load_config
from harnessd.config.settings import SettingsFile
from harnessd.delivery import pull_requests, sync_step
from harnessd.memory.index import layout
from harnessd.runs.engine import notifications
from harnessd.runs.state import records, transitions
from harnessd.store import backups, damage, schema
from harnessd.store.database import Store
from harnessd.store.transaction import Origin, Reader, Transaction
from harnessd.workflow import states
from harnessd.workflow.states import Trigger
from harnessd.workspace import copied_secrets
from harnessd.workspace.client_env import ClientEnvStore
from harnessd.workspace.folders import Folders

_STAGED = "restored.db"
# Beside a staged database that a daemon rescued, and that nobody asked to restore.
_RESCUED = "restored.rescued"
_REASON = "It was restored from a backup, and its worktree and remotes may have gone on since."
_log = logging.getLogger(__name__)


def examine(places: Places, cwd: Path, *, is_running: bool) -> Iterator[HarnessError]:
    """Yield what would keep the daemon from starting, or a run in this project. It changes nothing."""
    database = Path(places.database)
    root = Path(locate(str(cwd)).root)
    config = find_config(root / subfolders.project_folder(root, cwd))
    checks: list[Callable[[], object]] = [lambda: SettingsFile(Path(places.config_file))]
    if config:
        checks.append(lambda: _require_agent(config, load_config(config), places))
    if not is_running and not (database.parent / _STAGED).exists():
        checks.append(lambda: damage.require_not_emptied(database))
        if database.exists():
            checks.append(lambda: schema.require_sound(database))
    for check in checks:
        try:
            check()
        except HarnessError as error:
            yield error


def recall_secrets(store: Store, folders: Folders, env_store: ClientEnvStore) -> None:
    """Learn again the secrets that open runs could print, before any of them goes on. Does blocking I/O."""

    def copied_files(db: Reader) -> set[tuple[Path, tuple[str, ...]]]:
        return {
            (folder, tuple(run.copied))
            for run in records.with_copied_files(db)
            for folder in (Path(run.root), folders.worktree(run.id))
        }

    env_store.recall_secrets()
    for folder, patterns in store.read_here(copied_files):
        copied_secrets.learn_matching(folder, patterns)


def _require_agent(path: Path, config: ProjectConfig, places: Places) -> None:
    """Raise if the agent's program is surely missing.

    That is not sure if an install, `setup` or an image may bring it, or if a shell may find it in a way of its own.
    """
    agent = config.agents.get(config.agent)
    if agent is None or not agent.command or config.setup or config.install:
        return
    if isinstance(agent.command, str):
        program = agent.command.split()[0]
        if not re.fullmatch(r"\.?/[\w./-]+", program):
            return
    else:
        program = agent.command[0]
    if shutil.which(path.parent / program if "/" in program else program):
        return
    with suppress(HarnessError):
        if SettingsFile(Path(places.config_file)).at_start.runtime.agents == "container":
            return
    message = f"{program}, the program of the agent {config.agent}, is missing or cannot be run."
    raise HarnessError(ErrorCode.NOT_FOUND, message, f"Install it, or fix `command` in {path}.")


def inspect(path: Path) -> Backup:
    """Verify a backup and describe it. Raise if this harnessd could not restore it."""
    if not path.is_file():
        raise HarnessError(
            ErrorCode.NOT_FOUND, f"There is no file {path}.", "Name one that `hctl backup` wrote."
        )
    found = backups.verify(path)
    if found.schema > len(schema.shipped_migrations()):
        raise HarnessError(ErrorCode.UNUSABLE_STATE, f"{path} is from a newer harnessd.", "Upgrade harnessd.")
    return found


def stage(path: Path, state: Path) -> Path:
    """Prepare a backup for swapping in, and return the folder in which the present database will be kept."""
    make_private_folder(state)
    draft = state / f"{_STAGED}.new"
    for suffix in ("-wal", "-shm"):
        Path(f"{draft}{suffix}").unlink(missing_ok=True)
    with closing(backups.open_copy(path)) as source:
        backups.write(source, draft)
    with closing(schema.open_for_writing(draft, schema.shipped_migrations(), back_up=False)) as connection:
        connection.execute("BEGIN")
        _pause_everything(Transaction(connection, Origin(provenance="restore"), time.time()))
        connection.execute("PRAGMA application_id = 0")
        connection.execute("COMMIT")
    (state / _RESCUED).unlink(missing_ok=True)
    files.put_in_place(draft, state / _STAGED)
    return _folder_for_replaced(state)


def place_for_rescue(state: Path, is_still_owned: Callable[[], bool]) -> Path | None:
    """Where a daemon whose database was replaced or removed stages its own, for the next to swap back in."""
    if not is_still_owned() or (state / _STAGED).exists():
        return None
    (state / _RESCUED).touch(0o600)
    return state / _STAGED


def swap_in(state: Path, database: Path) -> list[str]:
    """Put a staged database in place, and return what the status should say of it.

    The caller owns the state folder. If this is cut short, doing it again finishes it.
    """
    staged = state / _STAGED
    if not staged.exists():
        return []
    make_private_folder(state / "backups")
    kept = _folder_for_replaced(state)
    make_private_folder(kept)
    for path in (Path(f"{database}{suffix}") for suffix in ("-wal", "-shm", "")):
        if path.exists():
            path.replace(kept / path.name)
    files.sync(kept)
    # The index refers to the replaced database's rows by their numbers.
    layout.delete(state / "index")
    files.put_in_place(staged, database)
    _log.warning("backup_restored", extra={"replaced": str(kept)})
    if not (state / _RESCUED).exists():
        return []
    (state / _RESCUED).unlink()
    warning = (
        f"{database} was replaced or removed while the last daemon ran, which saved all that it had written."
    )
    if (kept / database.name).exists():
        warning += f" To use the file that took its place: hctl restore {shlex.quote(str(kept))}"
    return [warning]


def _folder_for_replaced(state: Path) -> Path:
    """Name the folder for the replaced database, after the time of staging, so that every try agrees."""
    staged_at = os.stat(state / _STAGED).st_mtime_ns
    moment = time.strftime("%Y%m%d-%H%M%S", time.gmtime(staged_at // 10**9))
    return state / "backups" / f"{moment}-{staged_at % 10**9 // 10**6:03}-replaced"


def _pause_everything(db: Transaction) -> None:
    """Pause the runs and consumers of a restored database, since the world has gone on without it."""
    db.execute("UPDATE consumers SET is_paused = 1")
    for run_id in records.ids(db, states.LIVE):
        sync_step.mark_as_restored(db, run_id)
        run = records.get(db, run_id)
        exits = states.TABLE[run.state]
        trigger = next((trigger for trigger in (Trigger.PAUSE, Trigger.TAKE_OVER) if trigger in exits), None)
        if trigger and not run.landing:
            transitions.move(db, run_id, trigger, _REASON)
        elif run.resumes_at:
            records.update(
                db, run_id, resumes_at=None, reason=_REASON, hint=f"Continue with `hctl resume {run_id}`."
            )
    # What these were to do has been done, or is out of date. Resuming a run works out what it still owes.
    db.execute(
        "DELETE FROM outbox WHERE kind IN (?, ?, ?) OR partition GLOB 'run:*'",
        pull_requests.SYNC_JOB,
        notifications.NOTIFY_JOB,
        notifications.NOTIFY_BATCH_JOB,
    )
