"""Prepared checkouts, and the commands that run in them. It knows of no run.

Start with `workspace.py`, for what a `Workspace` is, and `workspaces.py`, for how one is obtained.
"""
