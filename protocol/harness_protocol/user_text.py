"""Reads text as people's editors save it: UTF-8, perhaps after a byte order mark (BOM).

This is the only module that knows what a BOM is. It imports nothing heavy, since the hook loads it.
"""

import os

# For `open` and the like. It reads UTF-8, and drops a leading BOM.
ENCODING = "utf-8-sig"
_BOM = "\ufeff"


def decode(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, and drop a leading BOM."""
    # ENCODING would load a codec's module.
    return without_bom(data.decode("utf-8", errors))


def read(path: str | os.PathLike[str], errors: str = "strict") -> str:
    """Read a UTF-8 file without its BOM, and with every line end as a newline."""
    with open(path, encoding=ENCODING, errors=errors) as file:
        return file.read()


def without_bom(text: str) -> str:
    return text.removeprefix(_BOM)


def bom_of(text: str) -> str:
    """Return the BOM that a text starts with, or "", so that an edited copy can be given the same."""
    return _BOM if text.startswith(_BOM) else ""
