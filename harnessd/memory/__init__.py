"""Threads, memories and sources: how they are stored, indexed, searched and packed into a budget."""
