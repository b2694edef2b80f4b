"""Writes the next edition of a shard, one bounded batch at a time. Only an indexer runs this."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from harnessd.crash_points import crash_point
from harnessd.memory import symbol_terms, terms
from harnessd.memory.index import files, items, layout, lexical
from harnessd.memory.index.catalog import FileRecord, ItemCatalogWriter
from harnessd.memory.index.items import IndexItem, IndexRecord
from harnessd.memory.index.layout import EditionMarker, IndexingReport, IndexingRequest, ShardId
from harnessd.store import schema
from harnessd.store.transaction import Reader

# How long one batch of records, or of files, may take.
_RECORDS_S = 0.5
_FILES_S = 3.0
_MAX_RECORDS = 20_000
# A change of more files than this goes into a new generation, which can be built in several batches.
_MAX_FILES_IN_PLACE = 1000
_MIN_DEAD_TO_COMPACT = 5000
_PROGRESS_S = 0.1


class _EditionDraft:
    """An edition that nobody sees before `commit`."""

    def __init__(self, shard: ShardId, generation: Path) -> None:
        self.shard = shard
        self.generation = generation
        self._index = lexical.open_index(generation, create=not generation.exists())
        self.marker = lexical.LexicalReader(self._index).marker
        self.catalog = ItemCatalogWriter(generation, self.marker)
        self._lexical: lexical.LexicalWriter | None = None

    @property
    def is_changed(self) -> bool:
        return self._lexical is not None

    def writer(self) -> lexical.LexicalWriter:
        self._lexical = self._lexical or lexical.LexicalWriter(self._index)
        return self._lexical

    def add(self, new: Iterable[IndexItem]) -> None:
        writer = self.writer()
        for item in new:
            names = [definition.name for definition in item.defines]
            title = terms.of_text(" ".join([item.title, *names]))
            writer.add(
                self.catalog.add(item),
                item,
                terms.of_item(items.searched_text(self.shard, item), items.language_of(item)),
                title,
                symbol_terms.of_definitions(item.defines),
            )

    def retire(self, group: int) -> None:
        self.catalog.retire(group)
        self.writer().retire(group)

    def commit(self, floor: int = 0) -> None:
        """Commit the catalog and then the lexical index, whose commit is what makes the edition count."""
        self.catalog.commit()
        crash_point("index.commit.before")
        if self.is_changed or floor != self.marker.floor or not self.marker.edition:
            self.writer().commit(EditionMarker(self.catalog.edition, self.catalog.count, floor))
        crash_point("index.commit.after")

    def close(self) -> None:
        self.catalog.close()
        if self._lexical:
            self._lexical.close()


@contextmanager
def _drafting(shard: ShardId, generation: Path) -> Iterator[_EditionDraft]:
    with lexical.raising_damage(), closing(_EditionDraft(shard, generation)) as draft:
        yield draft


def _new_generation(folder: Path) -> Path:
    """Name a new generation. No name is used twice, so that the daemon can tell it from one that was lost."""
    return folder / str(max([time.time_ns(), *(int(path.name) + 1 for path in layout.generations(folder))]))


def _publish(draft: _EditionDraft) -> None:
    """Make the draft's generation the one in use, and delete the others."""
    layout.publish(draft.generation)
    for other in layout.generations(draft.generation.parent):
        if other != draft.generation:
            layout.delete(other)


def update_records(request: IndexingRequest, folder: Path) -> IndexingReport:
    """Index the next batch of a shard's messages or memories."""
    shard = request.shard
    deadline = time.monotonic() + _RECORDS_S
    with (
        closing(schema.open_for_reading(Path(request.database))) as connection,
        _drafting(shard, layout.published(folder) or _new_generation(folder)) as draft,
    ):
        connection.execute("BEGIN")
        db = Reader(connection, time.time())
        floor = draft.marker.floor
        last = items.last_record(db, shard)
        if floor > last:
            raise layout.IndexDamaged("it is ahead of the database")
        for thread in request.urgent:
            for record in items.records_of_thread(db, thread, draft.catalog.end_of(thread)[1], _MAX_RECORDS):
                _index_record(db, draft, record)
                if time.monotonic() > deadline:
                    break
        # Whoever waits for those threads should not wait for the rest too.
        if not draft.is_changed:
            for record in items.records(db, shard, floor, _MAX_RECORDS):
                _index_record(db, draft, record)
                floor = record.number
                if time.monotonic() > deadline:
                    break
        connection.rollback()
        draft.commit(floor)
        _publish(draft)
        return IndexingReport(is_changed=draft.is_changed, has_more=floor < last)


def _index_record(db: Reader, draft: _EditionDraft, record: IndexRecord) -> None:
    """Add a record, unless it went ahead as an urgent one. A memory's revision replaces the one before."""
    _, indexed_seq = draft.catalog.end_of(record.grp)
    if record.seq > indexed_seq:
        if draft.shard.kind == "memory" and indexed_seq:
            draft.retire(record.grp)
        draft.add(items.of_record(db, draft.shard, record))


def update_source(
    request: IndexingRequest, folder: Path, tell: Callable[[IndexingReport], None]
) -> IndexingReport:
    """Bring a source's shard up to date with its files, and `tell` the progress.

    A small change is one commit to the generation in use. Anything else builds a new one, in several batches.
    """
    try:
        listing = files.listing(
            request.path, request.name, request.state_folder, max_files=request.max_files or files.MAX_FILES
        )
    except files.SourceUnreadable as error:
        return IndexingReport(problem=str(error), is_too_large=isinstance(error, files.SourceTooLarge))
    current = layout.published(folder)
    newest = next(reversed(layout.generations(folder)), None)
    if current and current == newest and not request.afresh:
        with _drafting(request.shard, current) as draft:
            is_small = len(_changed_paths(listing, draft.catalog.files())) <= _MAX_FILES_IN_PLACE
            if is_small and draft.catalog.count_dead() < max(_MIN_DEAD_TO_COMPACT, draft.marker.count / 2):
                return _synchronize(draft, request, listing, tell, float("inf"))
    unfinished = newest if newest != current and not request.afresh else None
    with _drafting(request.shard, unfinished or _new_generation(folder)) as draft:
        return _synchronize(draft, request, listing, tell, time.monotonic() + _FILES_S)


def _changed_paths(listing: files.SourceListing, known: Mapping[str, FileRecord]) -> list[str]:
    return [path for path, stamp in listing.stamps.items() if path not in known or known[path].stamp != stamp]


def _synchronize(
    draft: _EditionDraft,
    request: IndexingRequest,
    listing: files.SourceListing,
    tell: Callable[[IndexingReport], None],
    deadline: float,
) -> IndexingReport:
    """Index the files that have changed, until the deadline. The generation is published only once it has all."""
    known = draft.catalog.files()
    total = len(listing.stamps)
    for path in known.keys() - listing.stamps.keys():
        draft.retire(known[path].grp)
    changed = sorted(_changed_paths(listing, known))
    told_at = 0.0
    for done, path in enumerate(changed, total - len(changed)):
        now = time.monotonic()
        if now > deadline:
            draft.commit()
            return IndexingReport(has_more=True, files_done=done, files_total=total)
        if now > told_at + _PROGRESS_S:
            tell(IndexingReport(files_done=done, files_total=total))
            told_at = now
        if _index_file(draft, listing, path, known.get(path)) and _is_over_quota(draft, request.max_chunks):
            return IndexingReport(
                problem="It has more chunks than the project may keep. Leave files out in .gitignore, "
                "or raise `quotas.chunks` in config.toml.",
                is_too_large=True,
            )
    skipped = draft.catalog.count_files()
    indexed_files = skipped.pop("", 0)
    chunks = draft.catalog.count - draft.catalog.count_dead()
    is_new = layout.published(draft.generation.parent) != draft.generation
    draft.commit()
    _publish(draft)
    return IndexingReport(
        is_changed=draft.is_changed or is_new,
        files=indexed_files,
        chunks=chunks,
        skipped=skipped,
        folders=listing.folders,
        ignored=listing.ignored,
    )


def _index_file(
    draft: _EditionDraft, listing: files.SourceListing, path: str, earlier: FileRecord | None
) -> bool:
    """Read a file, and index it unless its text is as it was. Return whether it was indexed."""
    text, skipped = files.read(listing.file_at(path))
    digest = items.unit_of(f"{skipped}|{len(text)}|{text}")
    if earlier and earlier.digest == digest:
        draft.catalog.restamp(earlier.grp, listing.stamps[path])
        return False
    if earlier:
        draft.retire(earlier.grp)
    group = draft.catalog.add_file(path, listing.stamps[path], digest, skipped)
    draft.add(items.of_file(group, path, text))
    return True


def _is_over_quota(draft: _EditionDraft, quota: int | None) -> bool:
    # The count that includes dead chunks costs nothing, so it is tried first.
    count = draft.catalog.count
    return quota is not None and count > quota and count - draft.catalog.count_dead() > quota
