"""Keeps projects in step with the disk as their folders are moved, copied, cloned and replaced."""
