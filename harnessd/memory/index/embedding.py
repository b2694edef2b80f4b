"""Gives items their vectors, in short batches that yield to all other bulk work."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import anyio

from harness_protocol.errors import HarnessError
from harnessd.memory import threads
from harnessd.memory.caches import EmbeddingCache, key_of
from harnessd.memory.embedders import Embedder, EmbedderFailed, EmbeddingModel
from harnessd.memory.index import jobs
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
_NICENESS = 10
_KINDS_IN_ORDER = ("memory", "message", "chunk")


class EmbeddingWorker:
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
        self._thread = ThreadPoolExecutor(1, "embedding", _lower_priority)

    async def run(self) -> None:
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
        if self._model.loaded and self._indexes.maybe_unembedded and not self._is_requested:
            self._is_requested = True
            try:
                with anyio.CancelScope(shield=True):
                    await self._store.write(jobs.request_embedding)
            except HarnessError:
                self._is_requested = False

    async def erase(self, shard: ShardId, groups: Sequence[int]) -> None:
        await self._on_thread(lambda: self.cache.erase([_owner(shard, group) for group in groups or [0]]))

    async def embed(self, job: Lease) -> Completion | None:
        indexes = self._indexes
        if indexes.disk.is_low:
            raise Postponed(f"{indexes.disk.shortage}.")
        with anyio.move_on_after(_MAX_YIELD_S):
            while (self._bulk.occupancy().busy > 1 or self._store.is_flooded) and not indexes.priorities:
                # Nothing announces the end of a flood.
                with anyio.move_on_after(_BATCH_S):
                    await indexes.advanced.upcoming().wait()
        maybe_unembedded = sorted(
            indexes.maybe_unembedded.copy(), key=lambda shard: _KINDS_IN_ORDER.index(shard.kind)
        )
        priorities = [
            *sorted(indexes.priorities, key=lambda priority: not priority.thread),
            *map(IndexPriority, maybe_unembedded),
        ]
        try:
            if loaded := self._model.loaded:
                await self._on_thread(lambda: self._work(loaded.embedder, priorities))
        except EmbedderFailed as failure:
            self._model.fail(failure)
        finally:
            self._is_requested = False
        indexes.advanced.fire()
        return None

    async def _on_thread(self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(function))

    def _work(self, embedder: Embedder, priorities: Sequence[IndexPriority]) -> None:
        deadline = time.monotonic() + _BATCH_S
        for shard, thread in priorities:
            if not thread:
                # Before its edition is taken, so that a later one stirs it again.
                self._indexes.maybe_unembedded.discard(shard)
            is_whole = True
            with self._indexes.catching_damage(shard):
                spans = self._store.read_here(partial(threads.lineage, thread=thread)) or None
                if edition := self._indexes.shard(shard).edition():
                    is_whole = False
                    try:
                        is_whole = self._fill(shard, edition, embedder, spans, deadline)
                    finally:
                        self._indexes.maybe_unembedded.update([] if is_whole else [shard])
            if not is_whole or time.monotonic() > deadline:
                return

    def _fill(
        self,
        shard: ShardId,
        edition: "Edition",
        embedder: Embedder,
        spans: list[threads.ThreadSpan] | None,
        deadline: float,
    ) -> bool:
        """The newest go first. False if some are left."""
        from harnessd.memory.index.vectors import quantized

        vectors, missing = (
            edition.generation.vectors(embedder),
            edition.unembedded(embedder, spans).nonzero()[0][::-1],
        )
        for start in range(0, len(missing), _LOOKED_UP_AT_ONCE):
            numbers = missing[start : start + _LOOKED_UP_AT_ONCE].tolist()
            texts = {
                n: " ".join(f"{t.lead} {t.text}".split()) for n, t in edition.catalog.texts(numbers).items()
            }
            keys = {number: key_of(embedder.identity, texts[number]) for number in numbers}
            known = self.cache.get(list(keys.values()))
            new: dict[bytes, tuple[str, bytes]] = {}
            owners = {entry.number: _owner(shard, entry.grp) for entry in edition.catalog.entries(numbers)}
            unknown = list({key: number for number, key in keys.items() if key not in known}.values())
            while unknown and (time.monotonic() < deadline or not new):
                batch, unknown = unknown[: embedder.batch_size], unknown[embedder.batch_size :]
                try:
                    embedded = embedder.embed([texts[number] or "." for number in batch], is_query=False)
                except Exception as error:
                    raise EmbedderFailed(error) from error
                new |= {
                    keys[n]: (owners[n], quantized(vector)) for n, vector in zip(batch, embedded, strict=True)
                }
            self.cache.put(new)
            known |= {key: vector for key, (_, vector) in new.items()}
            done = [number for number in numbers if keys[number] in known]
            vectors.put(done, [known[keys[number]] for number in done])
            if time.monotonic() > deadline:
                return False
        return True


def _owner(shard: ShardId, group: int) -> str:
    return shard.name if shard.kind == "chunk" else f"{shard.name}/{group}"


def _lower_priority() -> None:
    # Elsewhere, a priority is the whole process's.
    if sys.platform == "linux":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _NICENESS)
