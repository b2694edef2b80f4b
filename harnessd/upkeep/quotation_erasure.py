"""The part of forgetting that removes quotations from runs' logs and records, and from the copies of documents.

It is no outbox job, since a job would have to store the text. It comes before the forgetting itself, which
rewrites the database and so removes the old rows. If a crash cuts it short, forgetting again finishes it.
"""

import secrets
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import HarnessError
from harness_protocol.repositories import locate
from harness_protocol.threads import ForgetThread
from harnessd.documents import cycles
from harnessd.memory import markup, threads
from harnessd.projects import project_records
from harnessd.projects.project_records import KnownFolders, Place
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction
from harnessd.upkeep import file_erasure, record_erasure
from harnessd.upkeep.backup_erasure import BackupEditor
from harnessd.upkeep.record_erasure import Cell, Masking
from harnessd.upkeep.value_erasure import with_json_forms
from harnessd.workspace.folders import Folders

# Shorter texts are not masked: where "Use pnpm" occurs in a log, it may well be no quotation.
_SHORTEST_QUOTATION_CHARS = 20
# Each text costs a pass over every log and table.
_MAX_QUOTATIONS = 50
# Tables in which nothing is masked. They hold people's own words, work that may still be continued, or data that
# another command forgets.
_SPARED_TABLES = frozenset(
    """consumers contracts cycle_texts documents evals memories messages outbox proposals responses revisions rules
    threads""".split()
)


class QuotationEraser:
    """Masks quotations of a memory or a thread that is about to be forgotten."""

    def __init__(
        self, store: Store, folders: Folders, known_folders: KnownFolders, backups: BackupEditor
    ) -> None:
        self._store = store
        self._folders = folders
        self._known_folders = known_folders
        self._backups = backups

    async def erase_thread(self, place: Place, call: ForgetThread) -> None:
        """Remove what prompts recalled of a thread, whole quotations of its latest messages, and document copies."""
        names, texts = await self._store.read(partial(_read_threads, project_key=place.project, call=call))
        if not names:
            return
        documents = await self._store.read(
            lambda db: [Path(path) for (path,) in db.rows("SELECT path FROM documents")]
        )
        pattern = markup.recalled_messages(names)

        def is_its_document(path: Path) -> bool:
            """Whether a document, in any worktree of the project, is recorded in one of these threads."""
            its_place = self._known_folders.place(locate(str(path.parent)))
            return its_place.project == place.project and cycles.thread_name(path, its_place.root) in names

        def find_recalled() -> set[str]:
            return {
                text.decode(errors="replace")
                for path in file_erasure.output_files(self._folders)
                for text in file_erasure.matches_in(path, pattern).values()
            }

        def mask_recalled() -> None:
            for path in file_erasure.output_files(self._folders):
                file_erasure.mask_matches(path, pattern)

        own_documents = await to_thread.run_sync(lambda: list(filter(is_its_document, documents)))
        await self.erase(texts, own_documents, await to_thread.run_sync(find_recalled))
        # Last, since only these files tell which excerpts were recalled.
        await to_thread.run_sync(mask_recalled)

    async def erase(
        self, texts: Iterable[str], documents: Collection[Path] = (), excerpts: Iterable[str] = ()
    ) -> None:
        """Mask each whole quotation of `texts`, and in the records each of `excerpts` too.

        Drop the copies of `documents`, and of any document that quotes one of `texts`.
        """
        quotations = _longest_first(texts)[:_MAX_QUOTATIONS]
        in_records = _longest_first([*quotations, *excerpts])
        if not in_records and not documents:
            return

        # In batches, since SQLite limits the terms of a condition.
        maskings = [
            _masking_of(in_records[start : start + _MAX_QUOTATIONS])
            for start in range(0, len(in_records), _MAX_QUOTATIONS)
        ]

        def find(db: Reader) -> list[list[Cell]]:
            return [record_erasure.find(db, masking, _SPARED_TABLES) for masking in maskings]

        def mask(db: Transaction, found: list[list[Cell]]) -> bool:
            rows = sum(record_erasure.mask(db, *batch).rows for batch in zip(maskings, found, strict=True))
            has_dropped_copies = cycles.drop_copies(db, documents, quotations)
            return has_dropped_copies or rows > 0

        def erase_in_files() -> None:
            forms = _masking_of(quotations).forms
            for path in file_erasure.output_files(self._folders):
                file_erasure.mask_file(path, forms)

        # The search takes long, so it holds up no write.
        found = await self._store.read(find)

        def erase_quotations(db: Transaction) -> bool:
            return mask(db, found)

        await self._store.write(erase_quotations)
        if quotations:
            await to_thread.run_sync(erase_in_files)
        await self._backups.edit_all(lambda db: mask(db, find(db)))


def _read_threads(db: Reader, project_key: str, call: ForgetThread) -> tuple[list[str], list[str]]:
    """Return the names of the threads that would be forgotten, and the texts of their latest messages."""
    names: list[str] = []
    texts: list[str] = []
    sql = """SELECT text FROM messages WHERE thread = ? AND role IN ('user', 'assistant')
        AND chars >= ? ORDER BY seq DESC LIMIT ?"""
    # Forgetting reports a thread that is unknown or has forks, and then nothing may be masked.
    with suppress(HarnessError):
        project = project_records.find_id(db, project_key)
        for thread, name in threads.family_to_forget(db, project, call.thread, with_forks=call.with_forks):
            names.append(name)
            room = _MAX_QUOTATIONS - len(texts)
            texts += [text for (text,) in db.rows(sql, thread, _SHORTEST_QUOTATION_CHARS, room)]
    return names, texts


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted({text for text in texts if len(text) >= _SHORTEST_QUOTATION_CHARS}, key=len, reverse=True)


def _masking_of(texts: Iterable[str]) -> Masking:
    return Masking([form for text in texts for form in with_json_forms(text)], secrets.token_hex(3))
