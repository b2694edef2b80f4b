"""Workflows, contracts and the choice of a run's next step. It is pure, but for the loader."""
