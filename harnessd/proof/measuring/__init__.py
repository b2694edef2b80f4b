"""Measures a change by behaviour: which of its lines the tests run, and whether they notice when those are wrong.

`experiments` does the measuring, in a `scratch_checkout`, on the statements that `targets` picks. `gaps` says what it
found wanting, and `shown` which tests depend on the change.
"""
