"""The kinds of phase, and the prompts.

A kind of phase is a function from a `PhaseContext` to a `PhaseResult`, in a module named after it: `agent`, `checks`,
`review`, `audit` and `production`. (`pull-request` is in delivery/.) harnessd/app/features.py lists them. The other
modules here serve those.
"""
