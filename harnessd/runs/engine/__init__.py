"""Drives runs from one phase to the next."""
