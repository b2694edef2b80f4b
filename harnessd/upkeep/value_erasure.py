"""Masks a leaked value in the database, the backups, the daemon's files and the index, for `hctl erase`.

It is no outbox job, since a job would have to store the text. One that a crash cuts short is not
acknowledged, and doing it again finishes it.
"""

import secrets
from itertools import chain

import anyio
from anyio import to_thread

from harness_protocol import known_secrets
from harness_protocol.erasing import Erased
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import REDACTED
from harnessd.memory.erasure import IndexEraser
from harnessd.memory.index import jobs
from harnessd.memory.index.layout import ShardId
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction
from harnessd.upkeep import file_erasure, record_erasure
from harnessd.upkeep.backup_erasure import BackupEditor
from harnessd.upkeep.record_erasure import Cell, Masking
from harnessd.workspace.client_env import ClientEnvStore
from harnessd.workspace.folders import Folders
from harnessd.workspace.installs import kept as kept_installs
from harnessd.workspace.installs import lane_homes


async def erase(
    store: Store,
    folders: Folders,
    env_store: ClientEnvStore,
    backups: BackupEditor,
    index_eraser: IndexEraser,
    given: str,
) -> Erased:
    """Mask a value wherever it is stored, and say how much was changed and where it had to stay."""
    value = given.strip().replace("\r\n", "\n")
    _require_erasable(value)
    # From now on it is masked on its way in too.
    known_secrets.learn([value])
    masking = Masking(_forms_of(value), secrets.token_hex(3))

    def find(db: Reader) -> list[Cell]:
        return record_erasure.find(db, masking)

    def mask(db: Transaction, cells: list[Cell]) -> int:
        changes = record_erasure.mask(db, masking, cells)
        for project, thread_ids in changes.threads.items():
            jobs.request_erasure(db, ShardId("message", project), sorted(thread_ids))
        for project, numbers in changes.memories.items():
            jobs.request_erasure(db, ShardId("memory", project), sorted(numbers))
        return changes.rows

    def erase_in_files() -> int:
        env_store.erase_value(value)
        # Masking would spoil them.
        kept_installs.discard_all(folders)
        lane_homes.discard_all(folders)
        paths = chain(file_erasure.output_files(folders), file_erasure.copies_of_host_files(folders))
        return len([path for path in paths if file_erasure.mask_file(path, masking.forms)])

    # A client that leaves must not leave it half done.
    with anyio.CancelScope(shield=True):
        # The search takes long, so it holds up no write. It must see those that were on their way.
        await store.write(lambda _: None)
        cells = await store.read(find)

        def erase_value(db: Transaction) -> int:
            return mask(db, cells)

        records = await store.write(erase_value)
        files = await to_thread.run_sync(erase_in_files)
        changed_backups = await backups.edit_all(lambda db: mask(db, find(db)) > 0)
        await index_eraser.rebuild_sources()
        await store.scrub()
    await index_eraser.finish()
    kept = await store.read(lambda db: record_erasure.columns_holding(db, masking.forms))
    return Erased(records=records, files=files, backups=changed_backups, kept=kept)


def _require_erasable(value: str) -> None:
    if len(value) < known_secrets.SHORTEST_CHARS or value in REDACTED:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            f"The value is too short: erasing one of under {known_secrets.SHORTEST_CHARS} characters would spoil "
            "ordinary text. Nothing was erased.",
            "Give it with the text around it, as in PIN=1234, or forget the memory or thread that holds it.",
        )


def _forms_of(value: str) -> list[str]:
    """List the forms in which a value may be stored: as it is, by the line, in a URL, and in nested JSON."""
    forms = known_secrets.forms_to_mask(value)
    return list(dict.fromkeys(nested for form in forms for nested in with_json_forms(form)))


def with_json_forms(text: str) -> list[str]:
    """A text as it is, and as it stands in a JSON string."""
    return list(dict.fromkeys([text, *known_secrets.in_json(text)]))
