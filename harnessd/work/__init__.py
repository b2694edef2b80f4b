"""Deferred work: the two fixed pools and the outbox."""
