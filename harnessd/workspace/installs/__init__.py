"""Runs a project's `[install]` once, and gives each checkout a copy of the result.

What is kept is only ever made from a commit of the user's own, in a checkout and a home that no agent has touched. A
tree that it does not fit runs the command itself, and nothing of that is kept.

| Module | Its job |
|---|---|
| `installer` | Decides what a checkout gets, and has spare copies made in the background |
| `making` | Runs the command apart, and keeps what it adds |
| `kept` | The kept installs on disk: their copies, and the limit on their size |
| `keys`, `reads`, `fit` | Whether one may be used: its toolchain, the files that it read, and what a tree changes |
| `trees`, `relocation`, `homes` | Copying files, correcting their absolute paths, and a sandbox's home |
| `lane_homes` | The rest of the checks' home, which is kept only from the user's own commits |
| `worktree_record` | What was last installed in a run's worktree |
"""
