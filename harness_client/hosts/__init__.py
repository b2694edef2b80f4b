"""Reads the files of the user's own agent programs."""
