"""Connects a run to the world outside this machine: its issue, its pull request, and its export file.

`proposing` drafts a pull request and has a person authorize it. Everything that then touches a remote is done by one
outbox job, `sync_job`, which calls `publishing`, `tracking`, `following` and `reconciling`.
"""
