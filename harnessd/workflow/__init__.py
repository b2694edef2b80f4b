"""Workflows, contracts and the choice of a run's next step.

Only `loader` and `freezing` do I/O: they read the user's checkout to make a contract. The rest is pure.
"""
