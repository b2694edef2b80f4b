"""Threads, memories and sources: how they are stored, indexed, searched and packed into a budget.

| Step | Modules |
|---|---|
| Store | `threads`, `memories`, `sources`, `turns`; from hooks, `recording` and `spool` |
| Index | the package `index`, with `chunking` and `terms` |
| Search | `search`, which calls `retrieval`, which calls `ranking` |
| Choose | `recalling`, with `knowledge` for rules and replacements, and the pure package `statements` |
| Pack | `building` for a request, `injecting` for a hook; both call `packing`, with `markup` |
| Forget | `erasure` |
"""
