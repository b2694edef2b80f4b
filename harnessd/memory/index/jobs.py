"""The index's outbox jobs. One that has not started covers all that is recorded before it does."""

from collections.abc import Sequence

from harnessd.memory.index.layout import ShardId
from harnessd.store.transaction import Transaction
from harnessd.work import outbox

INDEX = "index.update"
EMBED = "index.embed"
ERASE = "index.erase"
REMOVE = "index.remove"


def partition(shard: ShardId) -> str:
    return f"index:{shard.name}"


def erasure_partition(shard: ShardId) -> str:
    return f"erase:{shard.name}"


def request_indexing(db: Transaction, shard: ShardId) -> None:
    outbox.enqueue_unless_waiting(db, partition(shard), INDEX, shard)


def request_embedding(db: Transaction) -> None:
    outbox.enqueue_unless_waiting(db, "embed", EMBED)


def request_removal(db: Transaction, shard: ShardId, groups: Sequence[int]) -> None:
    """Have a shard deleted whose records have gone to another. Unlike an erasure, it scrubs nothing."""
    outbox.enqueue(db, erasure_partition(shard), REMOVE, (shard, groups))


def request_erasure(db: Transaction, shard: ShardId, groups: Sequence[int]) -> None:
    """Have forgotten threads or memories, `groups`, erased. No groups stands for the whole shard."""
    # In a partition of its own, so that an index job that keeps failing cannot hold it up.
    outbox.enqueue(db, erasure_partition(shard), ERASE, (shard, groups))
