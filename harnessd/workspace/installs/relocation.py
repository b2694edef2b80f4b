"""Corrects the absolute paths in an install: shebangs, .pth files, editable finders, bin shims and links.

Everything here does blocking I/O.
"""

import mmap
import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

# In these a path may be replaced by one of the same length. Others, such as Mach-O's, have signatures or checksums.
_PATCHABLE_BINARIES = (b"\x7fELF", b"!<arch>\n")


class CannotBeKept(Exception):
    """An install's result would not be right, or not be safe, in another checkout. The message says why."""


class HoldsSecret(CannotBeKept):
    """An install has written a secret into a file."""


def names_a_place(entry: os.DirEntry[str], places: Sequence[str], secrets: Sequence[bytes]) -> bool:
    """Return whether a file or a link holds one of these paths. Raises CannotBeKept, also if it holds a secret."""
    if entry.is_symlink():
        return any(place in os.readlink(entry.path) for place in places)
    if not entry.is_file():
        raise CannotBeKept(f"{entry.name} is no ordinary file")
    if not entry.stat().st_size:
        return False
    with open(entry.path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if any(content.find(secret) >= 0 for secret in secrets):
            raise HoldsSecret(f"{entry.name} holds a secret")
        # Python corrects the path in bytecode as it loads it.
        if entry.name.endswith(".pyc"):
            return False
        if not any(content.find(form) >= 0 for place in places for form in set(_forms(place))):
            return False
        if content.find(b"\0") >= 0 and not content[:8].startswith(_PATCHABLE_BINARIES):
            raise CannotBeKept(f"{entry.name} is a binary file that holds the checkout's path")
    return True


def relocate(path: Path, moves: Mapping[str, str]) -> None:
    """Replace each old path with its new one, in a file or a link. Raises CannotBeKept if there is no room."""
    if path.is_symlink():
        target = os.readlink(path)
        for old, new in moves.items():
            target = target.replace(old, new)
        path.unlink()
        path.symlink_to(target)
        return
    facts = path.stat()
    content = path.read_bytes()
    is_binary = b"\0" in content
    for old, new in moves.items():
        for old_form, new_form in zip(_forms(old), _forms(new), strict=True):
            replacement = new_form
            if is_binary and old_form in content:
                if len(new_form) > len(old_form):
                    raise CannotBeKept(f"{path.name} has no room for the path {new}")
                # Further slashes do not change what a path means.
                replacement = new_form.ljust(len(old_form), b"/")
            content = content.replace(old_form, replacement)
    path.unlink()
    path.write_bytes(content)
    path.chmod(stat.S_IMODE(facts.st_mode))
    # Bytecode that was compiled from the old text must not pass for fresh.
    if path.suffix == ".py":
        for bytecode in path.parent.glob("__pycache__/*.pyc"):
            if bytecode.name.startswith(f"{path.stem}."):
                bytecode.unlink()
    os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))


def _forms(path: str) -> tuple[bytes, bytes]:
    """Spell a path as it is, and as in a URL."""
    return os.fsencode(path), quote(os.fsencode(path)).encode()
