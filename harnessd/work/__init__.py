"""Deferred and bounded work: the outbox and its dispatcher, the fixed pools, and ways to wait."""
