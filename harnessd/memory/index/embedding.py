"""Gives items their vectors, in short batches that yield to all other bulk work."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import anyio

from harness_protocol.errors import HarnessError
from harnessd.memory import threads
from harnessd.memory.caches import EmbeddingCache, key_of
from harnessd.memory.embedders import Embedder, EmbedderFailed, EmbeddingModel
from harnessd.memory.index import items, jobs, thread_priority
from harnessd.memory.index.layout import ShardId
from harnessd.memory.index.manager import IndexManager, IndexPriority
from harnessd.store.database import Store
from harnessd.work.dispatcher import Completion, Postponed
from harnessd.work.outbox import Lease
from harnessd.work.pools import Pool

if TYPE_CHECKING:
    from harnessd.memory.index.shard import Edition

T = TypeVar("T")

_BATCH_S = 0.5
_LOOKED_UP_AT_ONCE = 128
# So that a steady stream of writes slows embedding, but cannot stop it.
_MAX_YIELD_S = 2.0
# Not lower: on a busy machine, a thread that starves while it holds the GIL stops all the others.
_KINDS_IN_ORDER = ("memory", "message", "chunk")


class EmbeddingWorker:
    """Embeds the items that have no vector yet, one outbox job for each batch."""

    def __init__(
        self, store: Store, indexes: IndexManager, model: EmbeddingModel, bulk: Pool, cache: EmbeddingCache
    ) -> None:
        self.cache = cache
        self._store = store
        self._indexes = indexes
        self._model = model
        self._bulk = bulk
        self._is_requested = False
        # A thread of its own, because a priority that was lowered cannot be raised again.
        self._thread = thread_priority.one_thread("embedding", thread_priority.LOW)

    async def run(self) -> None:
        """Ask for a batch whenever the index advances or the model changes, until cancelled."""

        async def request_after(upcoming: Callable[[], anyio.Event]) -> None:
            while True:
                happened = upcoming()
                await self.request()
                await happened.wait()

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(request_after, self._indexes.advanced.upcoming)
                tasks.start_soon(request_after, self._model.changed.upcoming)
        finally:
            self._thread.shutdown(wait=False, cancel_futures=True)

    async def request(self) -> None:
        """Enqueue a batch, if there may be something to embed and none is enqueued."""
        if self._model.loaded and self._indexes.maybe_unembedded and not self._is_requested:
            self._is_requested = True
            try:
                with anyio.CancelScope(shield=True):
                    await self._store.write(jobs.request_embedding)
            except HarnessError:
                self._is_requested = False

    async def erase(self, shard: ShardId, groups: Sequence[int]) -> None:
        """Delete the cached vectors of these threads or memories, or of a whole source."""
        await self._on_thread(lambda: self.cache.erase([_owner(shard, group) for group in groups or [0]]))

    async def embed(self, job: Lease) -> Completion | None:
        """Do the outbox job that embeds one batch. What someone is waiting for goes first."""
        indexes = self._indexes
        if indexes.disk.is_low:
            raise Postponed(f"{indexes.disk.shortage}.")
        await self._yield_to_other_work()
        awaited = sorted(indexes.priorities, key=lambda priority: not priority.thread)
        others = sorted(indexes.maybe_unembedded.copy(), key=lambda shard: _KINDS_IN_ORDER.index(shard.kind))
        loaded = self._model.loaded
        try:
            if loaded:
                await self._on_thread(
                    lambda: self._work(loaded.embedder, [*awaited, *map(IndexPriority, others)])
                )
        except EmbedderFailed as failure:
            self._model.fail(failure)
        finally:
            self._is_requested = False
        indexes.advanced.fire()
        return None

    async def _yield_to_other_work(self) -> None:
        with anyio.move_on_after(_MAX_YIELD_S):
            while (
                self._bulk.occupancy().busy > 1 or self._store.is_flooded
            ) and not self._indexes.priorities:
                # Nothing announces the end of a flood.
                with anyio.move_on_after(_BATCH_S):
                    await self._indexes.advanced.upcoming().wait()

    async def _on_thread(self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(function))

    def _work(self, embedder: Embedder, priorities: Sequence[IndexPriority]) -> None:
        """Embed shards and threads in this order, until the batch's time is up."""
        deadline = time.monotonic() + _BATCH_S
        for shard, thread in priorities:
            if not thread:
                # Before its edition is taken, so that a later edition adds it again.
                self._indexes.maybe_unembedded.discard(shard)
            is_done = True
            with self._indexes.catching_damage(shard):
                spans = self._store.read_here(partial(threads.lineage, thread=thread)) or None
                edition = self._indexes.shard(shard).edition()
                if edition:
                    is_done = False
                    try:
                        is_done = self._embed_missing(shard, edition, embedder, spans, deadline)
                    finally:
                        if not is_done:
                            self._indexes.maybe_unembedded.add(shard)
            if not is_done or time.monotonic() > deadline:
                return

    def _embed_missing(
        self,
        shard: ShardId,
        edition: "Edition",
        embedder: Embedder,
        spans: list[threads.ThreadSpan] | None,
        deadline: float,
    ) -> bool:
        """Embed an edition's items that have no vector, newest first. Return False if some may be left."""
        missing = edition.unembedded(embedder, spans).nonzero()[0][::-1]
        for start in range(0, len(missing), _LOOKED_UP_AT_ONCE):
            self._embed_items(
                shard, edition, embedder, missing[start : start + _LOOKED_UP_AT_ONCE].tolist(), deadline
            )
            if time.monotonic() > deadline:
                return False
        return True

    def _embed_items(
        self, shard: ShardId, edition: "Edition", embedder: Embedder, numbers: list[int], deadline: float
    ) -> None:
        """Give items their vectors, from the cache or the embedder. One call of that is made even past the deadline."""
        from harnessd.memory.index.vectors import quantized

        texts = {
            number: items.embedded_text(shard, text.lead, text.text)
            for number, text in edition.catalog.texts(numbers).items()
        }
        keys = {number: key_of(embedder.identity, texts[number]) for number in numbers}
        owners = {entry.number: _owner(shard, entry.grp) for entry in edition.catalog.entries(numbers)}
        known = self.cache.get(list(keys.values()))
        # One item for each text that the cache lacks.
        unknown = list({key: number for number, key in keys.items() if key not in known}.values())
        new: dict[bytes, tuple[str, bytes]] = {}
        for start in range(0, len(unknown), embedder.batch_size):
            batch = unknown[start : start + embedder.batch_size]
            try:
                embedded = embedder.embed([texts[number] or "." for number in batch], is_query=False)
            except Exception as error:
                raise EmbedderFailed(error) from error
            for number, vector in zip(batch, embedded, strict=True):
                new[keys[number]] = (owners[number], quantized(vector))
            if time.monotonic() >= deadline:
                break
        self.cache.put(new)
        known |= {key: vector for key, (_, vector) in new.items()}
        done = [number for number in numbers if keys[number] in known]
        edition.generation.vectors(embedder).put(done, [known[keys[number]] for number in done])


def _owner(shard: ShardId, group: int) -> str:
    """Name what a cached vector is erased with: its source, or its thread or memory."""
    if shard.kind == "chunk":
        return shard.name
    return f"{shard.name}/{group}"
