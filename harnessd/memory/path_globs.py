"""The globs that say where a memory applies. They are written as in .gitignore, and may have `{a,b}`.

Paths are from the project's root, and a folder's ends with a slash.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.config import patterns
from harnessd.projects.project_records import Place

_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_WILDCARD = re.compile(r"[*?]")
_MAX_ALTERNATIVES = 64
_MAX_WILDCARDS = 8
# Stands for any file in a folder.
_ANY_FILE = "\x01"


def applies(globs: Sequence[str], paths: Iterable[str]) -> bool:
    """Whether something with these globs applies to work on these paths. With no globs it always does. Pure.

    `web/**/*.ts` applies to the folder `web/`, since work there may touch such a file. `*.ts` needs the file.
    """
    if not globs:
        return True
    try:
        matches_file, matches_folder = _matchers(tuple(globs))
    except ValueError:
        # Only an imported or masked glob can be malformed.
        return False
    for path in paths:
        if path.endswith("/"):
            if matches_folder(path + _ANY_FILE):
                return True
        elif matches_file(path):
            return True
    return False


def overlap(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether either list of globs applies to a path that the other spells out. Both must have some. Pure."""
    if not one or not other:
        return False
    return applies(one, _examples(other)) or applies(other, _examples(one))


def _examples(globs: Sequence[str]) -> list[str]:
    """Return, for each glob, itself as a path and the folder with which it begins."""
    paths = []
    for glob in globs:
        path = glob.strip("/")
        if glob.startswith("!"):
            continue
        paths.append(path)
        if _WILDCARD.search(path):
            folder = _WILDCARD.split(path)[0].rpartition("/")[0]
        else:
            folder = "" if "." in path.rpartition("/")[2] else path
        if folder:
            paths.append(f"{folder}/")
    return paths


@lru_cache(maxsize=1024)
def _matchers(globs: tuple[str, ...]) -> tuple[Callable[[str], bool], Callable[[str], bool]]:
    """Make the matchers for files and for folders. Raises ValueError for a malformed glob."""
    for_files = [alternative for glob in globs for alternative in _alternatives(glob)]
    if all(glob.startswith("!") for glob in for_files):
        for_files.insert(0, "*")
    for_folders = []
    for glob in for_files:
        for_folders += [glob, *_folder_of(glob)]
    return patterns.matcher(for_files), patterns.matcher(for_folders)


def _alternatives(glob: str) -> list[str]:
    """Expand a glob's braces. Brackets may also be meant as they are, as in `app/[id]/`."""
    # Each wildcard multiplies the time that a path which does not match can take.
    if len(re.findall(r"\*+", glob)) > _MAX_WILDCARDS:
        raise ValueError(glob)
    waiting = [glob]
    expanded: list[str] = []
    while waiting:
        if len(waiting) + len(expanded) > _MAX_ALTERNATIVES:
            raise ValueError(glob)
        current = waiting.pop()
        braces = _BRACES.search(current)
        if braces:
            before, after = current[: braces.start()], current[braces.end() :]
            waiting += [before + choice.strip() + after for choice in braces[1].split(",")]
        else:
            expanded.append(current)
    return expanded + [re.sub(r"(?<!\\)([\[\]])", r"\\\1", each) for each in expanded if "[" in each]


def _folder_of(glob: str) -> list[str]:
    """Return a glob for the folder whose files this one picks from, if it names such a folder."""
    *folders, name = glob.split("/")
    if glob.startswith("!") or not _WILDCARD.search(name):
        return []
    while folders and not folders[-1].strip("*."):
        folders.pop()
    if not folders:
        return []
    return ["/".join(folders) + "/**"]


def from_root(written: Sequence[str], place: Place | None) -> list[str]:
    """Check globs as a caller wrote them, and return them as they are from the root. Does blocking I/O.

    They are from the caller's folder, unless they begin with what only the root has. Without a place, as for a
    personal memory, they stay as they are.
    """
    globs = []
    for each in filter(None, map(str.strip, written)):
        glob = each.removeprefix("!")
        if place:
            glob = _resolve(glob, place)
        if each.startswith("!"):
            glob = f"!{glob}"
        try:
            if glob.startswith("#") or each == "!":
                raise ValueError(glob)
            _matchers((glob,))
        except ValueError:
            raise _refusal(f"{each!r} is malformed or too complex as a glob.") from None
        globs.append(glob)
    return list(dict.fromkeys(globs))


def _resolve(glob: str, place: Place) -> str:
    first = glob.lstrip("/").partition("/")[0]
    is_at_root = os.path.lexists(os.path.join(place.root, first))
    is_here = os.path.lexists(os.path.join(place.cwd, first))
    has_folder = "/" in glob.rstrip("/")
    if glob.startswith("/"):
        absolute = os.path.realpath(glob)
        if is_at_root and not f"{absolute}/".startswith(f"{place.root}/"):
            return glob
    elif is_at_root and not is_here:
        absolute = os.path.join(place.root, glob)
    elif has_folder or os.path.isdir(os.path.join(place.cwd, glob)):
        absolute = os.path.join(place.cwd, glob)
    elif place.cwd == place.root:
        return glob
    else:
        absolute = os.path.join(place.cwd, "**", glob)
    relative = os.path.relpath(absolute, place.root)
    if relative.partition("/")[0] == "..":
        raise _refusal(f"{glob!r} is outside the project at {place.root}.")
    if relative == ".":
        return "**"
    if "/" not in relative:
        # Without a slash it would match that name in every package.
        relative = f"/{relative}"
    if glob.endswith("/"):
        relative += "/"
    return relative


def _refusal(message: str) -> HarnessError:
    hint = "Write it as in .gitignore, such as 'packages/web/**' or '*.sql'."
    return HarnessError(ErrorCode.INVALID_PARAMS, message, hint)
