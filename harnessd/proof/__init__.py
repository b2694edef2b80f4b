"""What a project's checks show about a change. It knows of no run's state."""
