"""The part of forgetting that removes quotations from runs' logs and records, and from the copies of documents.

It is no outbox job, since a job would have to store the text. It comes before the forgetting itself, which
rewrites the database and so removes the old rows. If a crash cuts it short, forgetting again finishes it.
"""

import secrets
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import HarnessError
from harness_protocol.repositories import locate
from harness_protocol.threads import ForgetThread
from harnessd.documents import cycles
from harnessd.memory import packing, threads
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.runs.services import Services
from harnessd.store.transaction import Reader, Transaction
from harnessd.upkeep import backup_erasure, file_erasure, record_erasure
from harnessd.upkeep.record_erasure import Masking
from harnessd.upkeep.value_erasure import with_json_forms

# A shorter text, such as "Use pnpm", is as likely said again as quoted.
_SHORTEST_QUOTATION_CHARS = 20
# Each text costs a pass over every log and table.
_MAX_QUOTATIONS = 50
# What people wrote themselves, what they may go on with, and what is forgotten by a command of its own.
_NO_QUOTATIONS = frozenset(
    """consumers contracts cycle_texts documents evals memories messages outbox proposals responses revisions rules
    threads""".split()
)


async def erase_of_thread(services: Services, place: Place, call: ForgetThread) -> None:
    """Remove what prompts recalled of a thread, whole quotations of its latest messages, and its document's copies."""

    def read(db: Reader) -> tuple[list[str], list[str], list[str]]:
        names: list[str] = []
        texts: list[str] = []
        # Forgetting reports a thread that is unknown or has forks, and then nothing may be masked.
        with suppress(HarnessError):
            project = project_records.find_id(db, place.project)
            sql = """SELECT text FROM messages WHERE thread = ? AND role IN ('user', 'assistant')
                AND chars >= ? ORDER BY seq DESC LIMIT ?"""
            for thread, name in threads.family_to_forget(
                db, project, call.thread, with_forks=call.with_forks
            ):
                names.append(name)
                room = _MAX_QUOTATIONS - len(texts)
                texts += [text for (text,) in db.rows(sql, thread, _SHORTEST_QUOTATION_CHARS, room)]
        return names, texts, [path for (path,) in db.rows("SELECT path FROM documents")]

    names, texts, documents = await services.store.read(read)
    if not names:
        return

    def is_its_document(path: Path) -> bool:
        """In any worktree of the project."""
        its_place = services.memory_service.folders.place(locate(str(path.parent)))
        return its_place.project == place.project and cycles.thread_name(path, its_place.root) in names

    pattern = packing.recalled_messages(names)

    def find_recalled() -> set[str]:
        return {
            text.decode(errors="replace")
            for path in file_erasure.output_files(services.folders)
            for text in file_erasure.matches_in(path, pattern).values()
        }

    def mask_recalled() -> None:
        for path in file_erasure.output_files(services.folders):
            file_erasure.mask_matches(path, pattern)

    own_documents = await to_thread.run_sync(lambda: list(filter(is_its_document, map(Path, documents))))
    await erase(services, texts, own_documents, await to_thread.run_sync(find_recalled))
    # Last, since only these files tell which excerpts were recalled.
    await to_thread.run_sync(mask_recalled)


async def erase(
    services: Services, texts: Iterable[str], documents: Collection[Path] = (), excerpts: Iterable[str] = ()
) -> None:
    """Mask each whole quotation of `texts`, and in the records each of `excerpts` too.

    Drop the copies of `documents`, and of any document that quotes one of `texts`.
    """
    quotations = _longest_first(texts)[:_MAX_QUOTATIONS]
    in_records = _longest_first([*quotations, *excerpts])
    if not in_records and not documents:
        return

    def erase_quotations(db: Transaction) -> bool:
        rows = 0
        # In batches, since SQLite limits the terms of a condition.
        for start in range(0, len(in_records), _MAX_QUOTATIONS):
            masking = _masking_of(in_records[start : start + _MAX_QUOTATIONS])
            rows += record_erasure.mask_rows(db, masking, _NO_QUOTATIONS).rows
        return cycles.drop_copies(db, documents, quotations) or rows > 0

    def erase_in_files() -> None:
        forms = _masking_of(quotations).forms
        for path in file_erasure.output_files(services.folders):
            file_erasure.mask_file(path, forms)

    await services.store.write(erase_quotations)
    if quotations:
        await to_thread.run_sync(erase_in_files)
    await backup_erasure.edit_all(services, erase_quotations)


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted({text for text in texts if len(text) >= _SHORTEST_QUOTATION_CHARS}, key=len, reverse=True)


def _masking_of(texts: Iterable[str]) -> Masking:
    return Masking([form for text in texts for form in with_json_forms(text)], secrets.token_hex(3))
