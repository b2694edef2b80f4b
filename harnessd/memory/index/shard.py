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
from harnessd.memory.embedders import Embedder, LoadedEmbedder
from harnessd.memory.index import items, layout, lexical
from harnessd.memory.index.catalog import ItemCatalog
from harnessd.memory.index.items import IndexItem
from harnessd.memory.index.layout import EditionMarker, IndexDamaged, ShardId
from harnessd.memory.index.vectors import Mask, Vectors
from harnessd.memory.threads import ThreadSpan
from harnessd.store.transaction import Reader

MAX_OVERLAY_RECORDS = 2000
MAX_OVERLAY_CHARS = 512 * 1024


class Generation:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        lexical.verify(folder)
        self.index = lexical.open_index(folder)
        self.catalog = ItemCatalog(folder)
        self._lock = threading.Lock()
        self._vectors: dict[str, Vectors] = {}

    def vectors(self, embedder: Embedder) -> Vectors:
        with self._lock:
            if embedder.identity not in self._vectors:
                path = self.folder / f"vectors-{embedder.identity}"
                for other in set(self.folder.glob("vectors-*")) - {path}:
                    other.unlink()
                self._vectors = {embedder.identity: Vectors(path, embedder.dimensions)}
            return self._vectors[embedder.identity]


class Edition:
    """It never changes, whatever is published after it."""

    def __init__(self, generation: Generation) -> None:
        self.generation, self.catalog = generation, generation.catalog
        self.lexical_reader = lexical.LexicalReader(generation.index)
        self.marker = self.lexical_reader.marker
        self.catalog.require_edition(self.marker)
        if not self.marker.edition:
            raise IndexDamaged("it has no edition")

    @cached_property
    def live(self) -> Mask:
        live = np.ones(self.marker.count, bool)
        live[self.catalog.dead(self.marker)] = False
        return live

    def within(self, spans: Sequence[ThreadSpan] | None) -> Mask:
        if spans is None:
            return self.live
        mask = np.zeros(self.marker.count, bool)
        for thread, last_seq in spans:
            mask[self.catalog.of_group(thread, last_seq, self.marker)] = True
        return mask

    def unembedded(self, embedder: Embedder | None, spans: Sequence[ThreadSpan] | None = None) -> Mask:
        wanted = self.within(spans)
        return wanted & ~self.generation.vectors(embedder).has(len(wanted)) if embedder else wanted

    def count_unembedded(self, embedder: Embedder) -> int:
        return int(np.count_nonzero(self.unembedded(embedder)))


class OverlayItem(NamedTuple):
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
        return self.edition.marker if self.edition else EditionMarker()

    def version(self, model: LoadedEmbedder | None) -> tuple[object, ...]:
        """Return a value that changes whenever a search of this view could give another result."""
        if self.edition is None:
            return self.shard, self.last_record
        generation = self.edition.generation
        vectors_version = model and generation.vectors(model.embedder).version
        return self.shard, self.last_record, generation.folder.name, self.marker.edition, vectors_version


class Shard:
    """Everything here blocks, and may raise Damaged."""

    def __init__(self, shard_id: ShardId, folder: Path) -> None:
        self.id = shard_id
        self._folder = folder
        self._lock = threading.Lock()
        self._edition: Edition | None = None
        self._analysed: dict[int, list[OverlayItem]] = {}
        self._view: ShardView | None = None

    def edition(self) -> Edition | None:
        edition = self._edition
        return edition if edition and os.path.exists(edition.generation.folder) else self.refresh()

    def refresh(self) -> Edition | None:
        with self._lock, lexical.raising_damage():
            old, self._edition = self._edition and self._edition.generation, None
            while folder := layout.published(self._folder):
                try:
                    self._edition = Edition(old if old and old.folder == folder else Generation(folder))
                    break
                except Exception:
                    # An indexer may have replaced this generation just now.
                    if layout.published(self._folder) == folder:
                        raise
            return self._edition

    def view(self, db: Reader, *, is_damaged: bool) -> ShardView:
        edition = None if is_damaged else self.edition()
        if self.id.kind == "chunk":
            return ShardView(self.id, edition)
        last, floor = items.last_record(db, self.id), edition.marker.floor if edition else 0
        if (earlier := self._view) and (earlier.edition, earlier.last_record) == (edition, last):
            return earlier
        pending = items.records(db, self.id, floor, MAX_OVERLAY_RECORDS, newest_first=True)
        known, analysed, room = self._analysed, {}, MAX_OVERLAY_CHARS
        indexed_seqs = {r.grp: 0 for r in pending}
        if edition:
            indexed_seqs = {group: edition.catalog.last_seq(group, edition.marker) for group in indexed_seqs}
        beyond = pending[-1].number - floor - 1 if len(pending) == MAX_OVERLAY_RECORDS else 0
        for record in (record for record in pending if record.seq > indexed_seqs[record.grp]):
            if record.chars > room:
                beyond += 1
                continue
            room -= record.chars
            analysed[record.number] = known.get(record.number) or list(
                map(self._analyse, items.of_record(db, self.id, record))
            )
        overlay = [recent for parts in reversed(analysed.values()) for recent in parts]
        view = ShardView(self.id, edition, overlay, last, beyond)
        self._analysed, self._view = analysed, view
        return view

    def _analyse(self, item: IndexItem) -> OverlayItem:
        held = terms.of_text(items.searched_text(self.id, item))
        return OverlayItem(item, Counter(held), len(held))
