"""Runs as clients see them."""
