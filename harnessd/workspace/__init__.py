"""Prepared checkouts, and the commands that run in them. It knows of no run."""
