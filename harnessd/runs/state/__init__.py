"""All SQL on runs, and the one function that changes a run's state."""
