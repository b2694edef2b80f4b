"""The entries of `hosts`, which name what a sandboxed child may reach over the network. Pure.

An entry is a host, such as `example.org` or `*.example.org`, with or without a port. A server on this machine is
always `localhost:PORT`.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from harnessd.config import toml_file

LOCALHOST = "localhost"
_LOOPBACK_NAMES = (LOCALHOST, "127.0.0.1", "::1", "0.0.0.0")
_ENTRY = re.compile(
    r"(?:(?:\*\.)?[\w-]+(?:\.[\w-]+)*\.?|\[[0-9a-f:.]+\])(?::\d{1,5})?", re.ASCII | re.IGNORECASE
)
DEFAULT_PORTS = {"http": 80, "https": 443}
_MAX_ENTRIES = 1000
_MAX_ENTRY_CHARS = 260


class Address(NamedTuple):
    """A host in lower case, and a port. In an entry, no port stands for any."""

    host: str
    port: int | None = None

    @property
    def is_local(self) -> bool:
        return self.host == LOCALHOST

    @property
    def entry(self) -> str:
        """The entry that allows this address. It has no port if that is the usual one of the web."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        if self.port is None or (self.port in DEFAULT_PORTS.values() and not self.is_local):
            return host
        return f"{host}:{self.port}"


def address_of(text: str) -> Address | None:
    """Read a URL, or a host with or without a port. Returns None if the text is neither."""
    text = text.strip()
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        host = (url.hostname or "").rstrip(".")
        port = url.port
    except ValueError:
        return None
    if not re.fullmatch(r"(?:\*\.)?[\w.:-]+", host, re.ASCII) or port == 0:
        return None
    if host in _LOOPBACK_NAMES:
        host = LOCALHOST
    return Address(host, port or DEFAULT_PORTS.get(url.scheme.rpartition("+")[2]))


def entries_for(urls: Iterable[str]) -> list[str]:
    """Return the entries that allow some URLs. Whatever is no address on a network is left out."""
    addresses = filter(None, map(address_of, urls))
    return list(dict.fromkeys(address.entry for address in addresses if address.port or not address.is_local))


def allows(entries: Iterable[str], address: Address) -> bool:
    """Return whether any entry covers an address. `*.example.org` covers every name below that one."""
    for entry in filter(None, map(address_of, entries)):
        is_below = entry.host.startswith("*.") and address.host.endswith(entry.host[1:])
        if (entry.host == address.host or is_below) and entry.port in (None, address.port):
            return True
    return False


def without_port(entry: str) -> str:
    return re.sub(r":\d+$", "", entry.strip())


def local_ports(entries: Iterable[str]) -> list[int]:
    """List the ports of this machine that the entries name."""
    addresses = filter(None, map(address_of, entries))
    return sorted({address.port for address in addresses if address.is_local and address.port})


def validate(path: Path, key: str, entries: list[str]) -> None:
    """Raise INVALID_CONFIG unless every entry is well formed."""
    if len(entries) > _MAX_ENTRIES:
        raise toml_file.invalid(path, key, f"has more than {_MAX_ENTRIES:,} hosts", "Use `*.` for a domain.")
    for entry in entries:
        problem = f"cannot hold {entry[:80]!r}"
        address = address_of(entry) if len(entry) <= _MAX_ENTRY_CHARS else None
        if address is None:
            fix = 'Write a host, such as "example.org", "*.example.org" or "localhost:5432".'
            raise toml_file.invalid(path, key, problem, fix)
        if address.is_local and not address.port:
            raise toml_file.invalid(path, key, problem, 'Add the port, as in "localhost:5432".')
        if not _ENTRY.fullmatch(entry.strip()):
            raise toml_file.invalid(path, key, problem, f'Write the host alone: "{address.entry}".')
