"""The derived index. It has a shard for each project's messages, for its memories, and for each source."""
