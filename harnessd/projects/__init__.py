"""Projects: which folders belong to each, and what each may store.

This layer knows nothing of what features keep for a project. When a folder moves, or a project is joined or
forgotten, it publishes an event of `changes`, and each feature updates its own tables.
"""
