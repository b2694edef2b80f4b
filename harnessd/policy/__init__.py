"""Decides whether an agent's tool call is allowed, denied or put to the user.

A call arrives as an `Operation` (acts.py). analysis.py lists the acts that it holds, with the help of
syntax.py for shell commands and of programs.py, git.py, wrappers.py and checks.py for what the commands
do. decision.py then judges those acts by the rules (rules.py), and by the sandbox (wall.py) or else the mode.
"""
