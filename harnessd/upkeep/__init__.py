"""Looks after what the daemon keeps on the disk, across features: daily backups, erasure, and free space."""
