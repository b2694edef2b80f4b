"""One adapter for each kind of agent program.

An adapter implements `Agent` (workspace/agents.py): it starts its program in the turn's workspace, and turns that
program's protocol into calls on the turn's monitor. `AGENTS` in app/features.py lists them.
"""
