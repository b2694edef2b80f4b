"""Runs: the state table, the workflow engine, evidence and merging."""
