"""Reads where HEAD points in a repository that keeps its refs in git's reftable format.

Such a repository's `HEAD` file is a placeholder. `tables.list` names a stack of tables, oldest first, each with
refs sorted by name. HEAD sorts before `refs/`, so it is in a table's first block, and nothing more is read.
"""

import io
import os

_HEADER_BYTES = {1: 24, 2: 28}  # by the format's version
_DELETED, _SYMBOLIC = 0, 3  # types of value; 1 and 2 hold that many object ids


def head_target(folder: str) -> str:
    """Return the ref that HEAD names, or "" if it is detached. Raises ValueError for a damaged table."""
    with open(f"{folder}/tables.list", "rb") as stack:
        names = os.fsdecode(stack.read()).split()
    for name in reversed(names):
        target = _read_head(f"{folder}/{name}")
        if target is not None:
            return target
    return ""


def _read_head(path: str) -> str | None:
    """Return HEAD's target in one table, or None if this table says nothing of HEAD."""
    with open(path, "rb") as table:
        start = table.read(32)
        if len(start) < 32 or start[:4] != b"REFT" or start[4] not in _HEADER_BYTES:
            raise ValueError(f"{path} is not a reftable")
        header_bytes = _HEADER_BYTES[start[4]]
        if start[header_bytes : header_bytes + 1] != b"r":
            return None
        table.seek(0)
        block = table.read(int.from_bytes(start[header_bytes + 1 : header_bytes + 4]))
    id_bytes = 32 if start[24:header_bytes] == b"s256" else 20
    # A block ends with three bytes for each restart point, and their count.
    records = block[header_bytes + 4 : -2 - 3 * int.from_bytes(block[-2:])]
    reader = io.BytesIO(records)
    name = b""
    while reader.tell() < len(records):
        shared_bytes = _read_varint(reader)
        own_bytes, value_type = divmod(_read_varint(reader), 8)
        name = name[:shared_bytes] + reader.read(own_bytes)
        _read_varint(reader)  # the number of the update
        target = b""
        if value_type == _SYMBOLIC:
            target = reader.read(_read_varint(reader))
        elif value_type != _DELETED:
            reader.read(value_type * id_bytes)
        if name >= b"HEAD":
            return os.fsdecode(target) if name == b"HEAD" else None
    return None


def _read_varint(reader: io.BytesIO) -> int:
    """Read a variable-length integer: seven bits a byte, the highest first, with one added at each continuation."""
    value = -1
    while byte := reader.read(1):
        value = (value + 1) << 7 | byte[0] & 0x7F
        if byte[0] < 0x80:
            return value
    raise ValueError("a reftable's record is cut short")
