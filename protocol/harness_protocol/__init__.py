"""The harnessd wire protocol: every request and result, and the helpers that the daemon and its clients share.

A method is one msgspec Struct (see `calls.py`), in the module of its topic. `methods.py` collects them all, and
`make docs` turns their docstrings into protocol/methods.md and the JSON Schema.

Import from the modules: this file stays empty so that `paths` and `redaction` load without msgspec. docs/python.md
lists the public names.
"""
