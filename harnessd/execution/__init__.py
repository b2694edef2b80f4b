"""Agent turns and checks, as supervised child processes."""
