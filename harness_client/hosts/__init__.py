"""Reads and edits the files of the hosts: the user's own Claude Code, Codex and OpenCode."""
