"""Carries the event log to consumers outside the daemon."""
