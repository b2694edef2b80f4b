"""The search index. All of it is derived from the database and from users' files, and can be rebuilt.

It is split into shards: one for each project's messages, one for its memories, one for the personal memories and
one for each source. A search opens only the shards in its scope, so no text or statistic crosses projects, and
erasing something rebuilds only one shard.

| Term | Means |
|---|---|
| item | A message, a memory or a chunk of a file, or one part of a long one. Items are numbered within their shard |
| group | The thread, memory or file that an item belongs to (`grp`) |
| record | A message or a memory as the database has it |
| generation | A folder with a shard's lexical index (tantivy), its catalog of items (SQLite) and its vectors |
| edition | One commit of a generation. It never changes, so a search is not disturbed by the next |
| overlay | The records that are newer than the edition. A search reads them from the database |

A write enqueues its shard's job (`jobs`). The job (`manager`) hands a short batch to an indexer process
(`indexers`, `indexer`), since in the daemon that work would hold the GIL. The indexer writes the next edition
(`editions`), and the commit of the lexical index publishes it, so a crash leaves the previous one whole. Vectors
are added afterwards, on a thread of low priority (`embedding`).

Thanks to the overlay (`shard`), what is recorded can be found at once, and indexing may gather writes at leisure. A
shard that is found damaged is deleted and built again.
"""
