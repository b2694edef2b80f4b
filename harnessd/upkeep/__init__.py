"""Looks after what the daemon keeps on the disk: daily backups, erasure, and room."""
