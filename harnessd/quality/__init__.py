"""Measures runs, evaluates the harness, and proposes what to learn."""
