"""Lands runs on their target branch."""
