"""Capsules: the stored record of what a conversation was for, what it settled, and what it left open.

| Module | Does |
|---|---|
| `open_work` | Tells unfinished work from finished, and what finishes what. Pure |
| `extraction` | Quotes a capsule's items from messages, with no model. Pure |
| `records` | Reads and stores versions |

`memory.handoff` chooses among capsules for a new conversation, and `quality.distilling` has an agent improve one.
"""
