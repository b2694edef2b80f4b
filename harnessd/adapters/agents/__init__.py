"""One adapter for each kind of coding agent."""
