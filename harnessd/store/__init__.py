"""The one authority: a SQLite database with a single writer, and its event log."""
