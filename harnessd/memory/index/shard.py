"""A shard as the daemon reads it: its published edition, and an overlay of what is recorded but not yet in it."""

import os
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harnessd.memory import terms
from harnessd.memory.cues import Trait
from harnessd.memory.embedders import Embedder, LoadedEmbedder
from harnessd.memory.index import items, layout, lexical
from harnessd.memory.index.catalog import ItemCatalog
from harnessd.memory.index.items import IndexItem
from harnessd.memory.index.layout import EditionMarker, IndexDamaged, ShardId
from harnessd.memory.index.selection import EVERYTHING, Selection
from harnessd.memory.index.vectors import Mask, Vectors
from harnessd.memory.threads import ThreadSpan
from harnessd.store.transaction import Reader

MAX_OVERLAY_RECORDS = 2000
MAX_OVERLAY_CHARS = 512 * 1024


class Generation:
    """The open files of one generation of a shard."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        lexical.verify(folder)
        self.index = lexical.open_index(folder)
        self.catalog = ItemCatalog(folder)
        self._lock = threading.Lock()
        self._vectors: dict[str, Vectors] = {}
        self._tool_lines: Mask = np.zeros(0, bool)

    def tool_lines(self, count: int) -> Mask:
        """For each of the first `count` items, whether it is a tool's line. Only new items are looked up."""
        with self._lock:
            known = len(self._tool_lines)
            if count > known:
                mask = np.pad(self._tool_lines, (0, count - known))
                mask[self.catalog.with_trait(Trait.IS_A_TOOL_LINE.value, known, count)] = True
                self._tool_lines = mask
            return self._tool_lines[:count]

    def vectors(self, embedder: Embedder) -> Vectors:
        """Open the vectors of this embedder. Those of any other are deleted."""
        with self._lock:
            if embedder.identity not in self._vectors:
                path = self.folder / f"vectors-{embedder.identity}"
                for other in set(self.folder.glob("vectors-*")) - {path}:
                    other.unlink()
                self._vectors = {embedder.identity: Vectors(path, embedder.dimensions)}
            return self._vectors[embedder.identity]


class Edition:
    """One published commit of a generation. It never changes, whatever is published after it."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self.catalog = generation.catalog
        self.lexical_reader = lexical.LexicalReader(generation.index)
        self.marker = self.lexical_reader.marker
        self.catalog.require_edition(self.marker)
        if not self.marker.edition:
            raise IndexDamaged("it has no edition")

    @cached_property
    def live(self) -> Mask:
        """For each item number, whether this edition has the item."""
        live = np.ones(self.marker.count, bool)
        live[self.catalog.dead(self.marker)] = False
        return live

    def within(self, spans: Sequence[ThreadSpan] | None) -> Mask:
        """Return a mask of the items in these spans or, without spans, of all live items."""
        if spans is None:
            return self.live
        mask = np.zeros(self.marker.count, bool)
        for thread, last_seq in spans:
            mask[self.catalog.of_group(thread, last_seq, self.marker)] = True
        return mask

    def selected(self, selection: Selection) -> Mask | None:
        """Return a mask of the items that a selection allows. None if it allows all."""
        if selection == EVERYTHING:
            return None
        mask = np.full(self.marker.count, selection.only is None)
        groups = selection.without if selection.only is None else selection.only
        for number, group, seq in self.catalog.of_groups(groups, self.marker):
            mask[number] = selection.allows(group, seq)
        if selection.without_tool_lines:
            mask &= ~self.generation.tool_lines(self.marker.count)
        return mask

    def unembedded(self, embedder: Embedder, spans: Sequence[ThreadSpan] | None = None) -> Mask:
        wanted = self.within(spans)
        return wanted & ~self.generation.vectors(embedder).has(len(wanted))

    def count_unembedded(self, embedder: Embedder) -> int:
        return int(np.count_nonzero(self.unembedded(embedder)))


class OverlayItem(NamedTuple):
    """An item that is not indexed yet, with how often it has each term, and how many terms in all."""

    item: IndexItem
    terms: Counter[str]
    length: int


@dataclass(frozen=True)
class ShardView:
    """All that one search sees of a shard."""

    shard: ShardId
    edition: Edition | None
    overlay: Sequence[OverlayItem] = ()
    last_record: int = 0
    unseen_records: int = 0  # how many are neither in the edition nor in the overlay

    @property
    def marker(self) -> EditionMarker:
        if self.edition:
            return self.edition.marker
        return EditionMarker()

    def version(self, model: LoadedEmbedder | None) -> tuple[object, ...]:
        """Return a value that changes whenever a search of this view could give another result."""
        if self.edition is None:
            return self.shard, self.last_record
        generation = self.edition.generation
        vectors_version = model and generation.vectors(model.embedder).version
        return self.shard, self.last_record, generation.folder.name, self.marker.edition, vectors_version


class Shard:
    """An open shard. Every method does blocking I/O, and may raise IndexDamaged."""

    def __init__(self, shard_id: ShardId, folder: Path) -> None:
        self.id = shard_id
        self._folder = folder
        self._lock = threading.Lock()
        self._edition: Edition | None = None
        self._analysed: dict[int, list[OverlayItem]] = {}
        self._view: ShardView | None = None

    def edition(self) -> Edition | None:
        """Return the open edition, or else open the published one."""
        edition = self._edition
        if edition and os.path.exists(edition.generation.folder):
            return edition
        return self.refresh()

    def refresh(self) -> Edition | None:
        """Open the edition that is published now. None if there is none."""
        with self._lock, lexical.raising_damage():
            generation = self._edition.generation if self._edition else None
            self._edition = None
            while folder := layout.published(self._folder):
                try:
                    if generation is None or generation.folder != folder:
                        generation = Generation(folder)
                    self._edition = Edition(generation)
                    break
                except Exception:
                    # An indexer may have replaced this generation just now.
                    if layout.published(self._folder) == folder:
                        raise
            return self._edition

    def view(self, db: Reader, *, is_damaged: bool) -> ShardView:
        """Return the edition, with an overlay of the records that `db` has beyond it."""
        edition = None if is_damaged else self.edition()
        if self.id.kind == "chunk":
            return ShardView(self.id, edition)
        last_record = items.last_record(db, self.id)
        view = self._view
        if view is None or view.edition != edition or view.last_record != last_record:
            overlay, unseen_records = self._read_overlay(db, edition)
            view = self._view = ShardView(self.id, edition, overlay, last_record, unseen_records)
        return view

    def _read_overlay(self, db: Reader, edition: Edition | None) -> tuple[list[OverlayItem], int]:
        """Analyse the newest records that the edition lacks. Return them, and how many did not fit the overlay."""
        floor = edition.marker.floor if edition else 0
        pending = items.records(db, self.id, floor, MAX_OVERLAY_RECORDS, newest_first=True)
        unseen_records = 0
        if len(pending) == MAX_OVERLAY_RECORDS:
            unseen_records = pending[-1].number - floor - 1
        if edition:
            # Urgent threads are indexed ahead of the floor.
            groups = {record.grp for record in pending}
            indexed_seqs = {group: edition.catalog.last_seq(group, edition.marker) for group in groups}
            pending = [record for record in pending if record.seq > indexed_seqs[record.grp]]
        earlier = self._analysed
        analysed = {}
        room_chars = MAX_OVERLAY_CHARS
        for record in pending:
            if record.chars > room_chars:
                unseen_records += 1
                continue
            room_chars -= record.chars
            analysed[record.number] = earlier.get(record.number) or self._analyse(db, record)
        self._analysed = analysed
        return [item for parts in reversed(analysed.values()) for item in parts], unseen_records

    def _analyse(self, db: Reader, record: items.IndexRecord) -> list[OverlayItem]:
        analysed = []
        for item in items.of_record(db, self.id, record):
            item_terms = terms.of_item(items.searched_text(self.id, item), items.language_of(item))
            analysed.append(OverlayItem(item, Counter(item_terms), len(item_terms)))
        return analysed
