"""The daemon's one authority: a SQLite database with a single writer, and its event log.

Start with `database` (how to read and write), `transaction` (what a read or write is given) and `writer` (how
writes are committed).
"""
