"""The method that removes one value from everything that the daemon keeps."""

from typing import Annotated

from msgspec import Meta, Struct

from harness_protocol.calls import Call

MAX_VALUE_CHARS = 16_384


class Erased(Struct, kw_only=True):
    """How many records, files and automatic backups held the value.

    `kept` names each place, as `table.column`, where it is part of a path, an id or a key, and so stays.
    """

    records: int
    files: int
    backups: int
    kept: list[str]


# Not a Write: a key is stored with a digest of the params, and repeating this does no harm.
class EraseValue(Call[Erased], kw_only=True):
    """Remove a value of 8 characters or more from every record, log, index and automatic backup."""

    method = "erase"
    human_only = True

    value: Annotated[str, Meta(max_length=MAX_VALUE_CHARS)]
