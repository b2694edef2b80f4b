"""Outlines and references, read from the caller's work tree as it is now, so that they are never stale.

`lookup` checks a request and starts `reader` for it. That is a process of its own, so the daemon loads no grammar, and
a file that is slow to parse holds up nothing else.
"""
