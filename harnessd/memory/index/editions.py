"""Writes the next edition of a shard, one bounded batch at a time. Only an indexer runs this."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from harnessd.crash_points import crash_point
from harnessd.memory import chunking, terms
from harnessd.memory.index import files, items, layout, lexical
from harnessd.memory.index.catalog import ItemCatalogWriter
from harnessd.memory.index.items import IndexItem, IndexRecord
from harnessd.memory.index.layout import BatchReport, BatchRequest, EditionMarker, ShardId
from harnessd.store import schema
from harnessd.store.transaction import Reader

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
        self.shard, self.generation = shard, generation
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
            names = chunking.defined_in(item.text) if self.shard.kind == "chunk" else []
            title = terms.of_text(" ".join([item.title, *names]))
            writer.add(
                self.catalog.add(item),
                item,
                terms.of_text(items.searched_text(self.shard, item)),
                title,
                names,
            )

    def retire(self, group: int) -> None:
        self.catalog.retire(group)
        self.writer().retire(group)

    def commit(self, floor: int = 0) -> None:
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
    """Its name is never used twice, so that the daemon can tell it from one that was lost."""
    return folder / str(max([time.time_ns(), *(int(path.name) + 1 for path in layout.generations(folder))]))


def _publish(draft: _EditionDraft) -> None:
    layout.publish(draft.generation)
    for other in layout.generations(draft.generation.parent):
        if other != draft.generation:
            layout.delete(other)


def update_records(order: BatchRequest, folder: Path) -> BatchReport:
    shard, deadline = order.shard, time.monotonic() + _RECORDS_S
    with (
        closing(schema.open_for_reading(Path(order.database))) as connection,
        _drafting(shard, layout.published(folder) or _new_generation(folder)) as draft,
    ):
        connection.execute("BEGIN")
        db, floor = Reader(connection), draft.marker.floor
        if floor > (last := items.last_record(db, shard)):
            raise layout.IndexDamaged("it is ahead of the database")

        def take(record: IndexRecord) -> None:
            if record.seq > (indexed_seq := draft.catalog.end_of(record.grp)[1]):
                if shard.kind == "memory" and indexed_seq:
                    draft.retire(record.grp)
                draft.add(items.of_record(db, shard, record))

        for thread in order.urgent:
            for record in items.records_of_thread(db, thread, draft.catalog.end_of(thread)[1], _MAX_RECORDS):
                take(record)
                if time.monotonic() > deadline:
                    break
        # Whoever waits for those threads should not wait for the rest too.
        for record in [] if draft.is_changed else items.records(db, shard, floor, _MAX_RECORDS):
            take(record)
            floor = record.number
            if time.monotonic() > deadline:
                break
        connection.rollback()
        draft.commit(floor)
        _publish(draft)
        return BatchReport(is_changed=draft.is_changed, has_more=floor < last)


def update_source(order: BatchRequest, folder: Path, tell: Callable[[BatchReport], None]) -> BatchReport:
    try:
        listing = files.listing(order.path, order.name, order.state_folder)
    except files.SourceUnreadable as error:
        return BatchReport(problem=str(error))
    current, newest = layout.published(folder), next(reversed(layout.generations(folder)), None)
    if current and current == newest and not order.afresh:
        with _drafting(order.shard, current) as draft:
            known = draft.catalog.files()
            is_small = (
                sum(path not in known or known[path].stamp != stamp for path, stamp in listing.stamps.items())
                <= _MAX_FILES_IN_PLACE
            )
            if is_small and draft.catalog.dead() < max(_MIN_DEAD_TO_COMPACT, draft.marker.count / 2):
                return _synchronize(draft, order, listing, tell, float("inf"))
    unfinished = newest if newest != current and not order.afresh else None
    with _drafting(order.shard, unfinished or _new_generation(folder)) as draft:
        return _synchronize(draft, order, listing, tell, time.monotonic() + _FILES_S)


def _synchronize(
    draft: _EditionDraft,
    order: BatchRequest,
    listing: files.SourceListing,
    tell: Callable[[BatchReport], None],
    deadline: float,
) -> BatchReport:
    known, total = draft.catalog.files(), len(listing.stamps)
    for path in known.keys() - listing.stamps.keys():
        draft.retire(known[path].grp)
    changed = sorted(
        path for path, stamp in listing.stamps.items() if path not in known or known[path].stamp != stamp
    )
    told_at = 0.0
    for done, path in enumerate(changed, total - len(changed)):
        if (now := time.monotonic()) > deadline:
            draft.commit()
            return BatchReport(has_more=True, files_done=done, files_total=total)
        if now > told_at + _PROGRESS_S:
            tell(BatchReport(files_done=done, files_total=total))
            told_at = now
        text, skipped = files.read(listing.file_at(path))
        digest = items.unit_of(f"{skipped}|{len(text)}|{text}")
        if path in known and known[path].digest == digest:
            draft.catalog.restamp(known[path].grp, listing.stamps[path])
            continue
        if path in known:
            draft.retire(known[path].grp)
        group = draft.catalog.add_file(path, listing.stamps[path], digest, skipped)
        draft.add(items.of_file(group, path, text))
        if _is_over(draft, order.max_chunks):
            return BatchReport(
                problem="It has more chunks than the project may keep. Leave files out in .gitignore, "
                "or raise `quotas.chunks` in config.toml."
            )
    fates, chunks = draft.catalog.files_by_fate(), draft.catalog.count - draft.catalog.dead()
    is_new = layout.published(draft.generation.parent) != draft.generation
    draft.commit()
    _publish(draft)
    return BatchReport(
        is_changed=draft.is_changed or is_new,
        files=fates.pop("", 0),
        chunks=chunks,
        skipped=fates,
        folders=listing.folders,
    )


def _is_over(draft: _EditionDraft, quota: int | None) -> bool:
    """The count that includes dead chunks costs nothing, so it is tried first."""
    count = draft.catalog.count
    return quota is not None and count > quota and count - draft.catalog.dead() > quota
