"""Measures runs, evaluates the harness, and proposes what to learn from them.

An eval runs each task of a manifest several times in each arm: the candidate, and perhaps a baseline to compare it
with. One such run, with its grades, is a trial.
"""
