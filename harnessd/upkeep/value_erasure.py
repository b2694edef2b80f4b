"""`hctl erase`.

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
from harnessd.memory import erasure, sources
from harnessd.memory.index import jobs
from harnessd.memory.index.layout import ShardId
from harnessd.runs.services import Services
from harnessd.store.transaction import Transaction
from harnessd.upkeep import backup_erasure, file_erasure, record_erasure
from harnessd.upkeep.record_erasure import Masking


async def erase(services: Services, given: str) -> Erased:
    value = given.strip().replace("\r\n", "\n")
    _require_erasable(value)
    # From now on it is masked on its way in too.
    known_secrets.learn([value])
    masking = Masking(_forms_of(value), secrets.token_hex(3))
    folders, memory_service = services.folders, services.memory_service

    def erase_value(db: Transaction) -> int:
        changes = record_erasure.mask_rows(db, masking)
        for project, thread_ids in changes.threads.items():
            jobs.request_erasure(db, ShardId("message", project), sorted(thread_ids))
        for project, numbers in changes.memories.items():
            jobs.request_erasure(db, ShardId("memory", project), sorted(numbers))
        return changes.rows

    def erase_in_files() -> int:
        folders.drop_from_callers(value)
        paths = chain(file_erasure.output_files(folders), file_erasure.copies_of_host_files(folders))
        return sum(file_erasure.mask_file(path, masking.forms) for path in paths)

    # A client that leaves must not leave it half done.
    with anyio.CancelScope(shield=True):
        records = await services.store.write(erase_value)
        files = await to_thread.run_sync(erase_in_files)
        backups = await backup_erasure.edit_all(services, lambda db: erase_value(db) > 0)
        # A source's index keeps what its files used to hold.
        shards = await services.store.read(sources.shards)
        for shard in shards:
            await memory_service.indexes.drop(shard)
        await memory_service.indexes.request(shards)
        memory_service.results.clear()
        memory_service.query_vectors.clear()
        await services.store.scrub()
    await erasure.finish(memory_service)
    kept = await services.store.read(lambda db: record_erasure.columns_holding(db, masking.forms))
    return Erased(records=records, files=files, backups=backups, kept=kept)


def _require_erasable(value: str) -> None:
    if len(value) < known_secrets.SHORTEST_CHARS or value in REDACTED:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            f"The value is too short: erasing one of under {known_secrets.SHORTEST_CHARS} characters would spoil "
            "ordinary text. Nothing was erased.",
            "Give it with the text around it, as in PIN=1234, or forget the memory or thread that holds it.",
        )


def _forms_of(value: str) -> list[str]:
    """As it is, by the line, in a URL, and in JSON, which may itself lie in a JSON string."""
    forms = known_secrets.forms_to_mask(value)
    return list(dict.fromkeys(nested for form in forms for nested in with_json_forms(form)))


def with_json_forms(text: str) -> list[str]:
    """A text as it is, and as it stands in a JSON string."""
    return list(dict.fromkeys([text, *known_secrets.in_json(text)]))
