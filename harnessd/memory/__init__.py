"""Threads, memories and sources: how they are stored, indexed, searched and packed into a budget.

| Step | Modules |
|---|---|
| Store | `threads`, `memories`, `sources`, `turns`; from hooks, `recording` and `spool`; for agents, `first_search` |
| Index | the package `index`, with `chunking`, `terms`, `symbol_terms` and `gist` |
| Search | `search`, which calls `retrieval`, which calls `ranking` |
| Navigate | the package `symbols`, for outlines and references |
| Choose | `recalling`, with `knowledge` for rules and replacements, and the pure package `statements` |
| Pack | `building` for a request, `injecting` for a hook; both call `packing`, with `markup` |
| Forget | `erasure` |
"""
