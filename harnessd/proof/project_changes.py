"""Drops the cached results of checks on base commits when a project is forgotten."""

from harnessd.projects.changes import ProjectForgotten
from harnessd.store.transaction import Transaction


def on_forgotten(db: Transaction, _forgotten: ProjectForgotten) -> None:
    """Empty the whole cache: its rows quote the output of checks, and do not say whose they are."""
    db.execute("DELETE FROM baselines")
