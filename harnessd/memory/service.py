"""What every flow of memory works with. `app.py` builds it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import anyio

from harnessd.clock import Clock
from harnessd.memory.caches import MemoryCache
from harnessd.memory.embedders import EmbeddingModel
from harnessd.memory.index.embedding import EmbeddingWorker
from harnessd.memory.index.layout import ShardId
from harnessd.memory.index.manager import IndexManager
from harnessd.memory.tokens import Counter
from harnessd.projects.project_records import KnownFolders
from harnessd.projects.quotas import ProjectQuotas
from harnessd.store.database import Store
from harnessd.store.transaction import Reader
from harnessd.work.disk import Disk
from harnessd.work.dispatcher import Dispatcher
from harnessd.work.pools import Pool

T = TypeVar("T")


@dataclass(frozen=True)
class MemoryService:
    """`tokenizer` is the default's name, and `counter` loads one by name, which blocks."""

    store: Store
    clock: Clock
    interactive: Pool
    dispatcher: Dispatcher
    folders: KnownFolders
    indexes: IndexManager
    model: EmbeddingModel
    embedding: EmbeddingWorker
    results: MemoryCache
    query_vectors: MemoryCache
    disk: Disk
    quotas: ProjectQuotas
    tokenizer: str | None
    counter: Callable[[str], Counter]
    # Shards that a search has waited for in vain. Others do not, until these have caught up.
    lagging: set[ShardId] = field(default_factory=set)
    builds: dict[tuple[str, str], anyio.CancelScope] = field(default_factory=dict)

    async def look(self, read: Callable[[Reader], T]) -> T:
        """A read that also touches the index or the user's files, and so takes an interactive worker."""
        return await self.interactive.run(lambda: self.store.read_here(read))
