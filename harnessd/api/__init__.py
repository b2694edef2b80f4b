"""Thin handlers for the wire methods."""
