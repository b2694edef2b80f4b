"""Takes a run off this machine: its issue, its pull request, and its snapshot."""
