"""A run's worktree and branch, and the guard that all its work passes."""
