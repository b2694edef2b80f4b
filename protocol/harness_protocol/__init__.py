"""The harnessd wire protocol.

Import from the modules: this file stays empty so that `paths` and `redaction` load without msgspec.
docs/python.md lists the public names.
"""
