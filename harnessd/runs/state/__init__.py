"""Reads and writes the tables of runs, and holds the one function that changes a run's state.

Other packages change a run only through this one. A few read `runs` or a run's events with a query of their own. In
turn `records.get` joins `pull_requests`, which only `delivery/` writes, so that a run is read with its pull request.
"""
