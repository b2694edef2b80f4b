"""Finds the paths that some work is about, which decide what applies to it. Does blocking I/O.

Paths are from the project's root, and a folder's ends with a slash, as `path_globs.applies` takes them.
"""

import json
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from harnessd.memory import memories, path_globs, threads
from harnessd.memory.host_loading import LoadedFiles
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.store.transaction import Reader

EDITED = "Edited "
_MAX_TEXT_CHARS = 20_000
_MAX_NAMED = 200
_MAX_READ_MESSAGES = 500
_MAX_ENTRIES = 20_000
_MAX_PACKAGE_DEPTH = 3
_MAX_MANIFEST_BYTES = 256 * 1024
_MANIFESTS = frozenset(
    """package.json deno.json project.json pyproject.toml setup.py Cargo.toml go.mod pom.xml build.gradle
    build.gradle.kts Gemfile composer.json mix.exs Package.swift pubspec.yaml""".split()
)
# Each folder in one of these is a package, with or without a manifest.
_PACKAGE_HOLDERS = frozenset(
    ["packages", "apps", "services", "libs", "crates", "modules", "projects", "plugins"]
)
_SKIPPED = frozenset(["node_modules", "__pycache__", "venv", "vendor", "target", "dist", "build"])
_URL = re.compile(r"\b\w{2,10}://\S+")
_WORD = re.compile(r"[\w@.+~/\\\[\]-]+")
_FILE_NAME = re.compile(r"[\w.+-]*\.[A-Za-z]\w{0,9}|[A-Z]\w+file")
# Where ASCII meets a script that is written without spaces.
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_NOUNS = "package|app|service|crate|module|folder|directory|dir|workspace|project|library|lib"


@dataclass(frozen=True)
class Work:
    """What an agent is doing, as far as is known. It finds its paths once, so make one for each request."""

    place: Place
    text: str = ""  # the prompt or the task
    thread: str | None = None  # the conversation, whose edits count
    changed: Sequence[str] = ()  # the files that a run has changed
    loaded: LoadedFiles | None = None  # what the agent has from its own files
    _found: list[frozenset[str]] = field(default_factory=list, init=False, compare=False, repr=False)

    def paths(self, db: Reader) -> frozenset[str]:
        """Return the paths in play: the caller's folder, what the text names, and what was edited or changed."""
        if not self._found:
            self._found.append(find(self.place, self.text, _edited(db, self), self.changed))
        return self._found[0]


def memories_elsewhere(db: Reader, owners: memories.Owners, work: Work) -> set[int]:
    """Return the numbers of the memories whose paths are not in play."""
    return {
        number
        for number, globs in memories.with_paths(db, owners).items()
        if not path_globs.applies(globs, work.paths(db))
    }


def memories_not_to_send(db: Reader, owners: memories.Owners, work: Work) -> set[int]:
    """Return the numbers of the memories that are for other paths, or that the agent has from its own files."""
    loaded = work.loaded.memories_in_them(db, owners) if work.loaded else set()
    return memories_elsewhere(db, owners, work) | loaded


def files_of_edit(line: str) -> list[str]:
    """Return the files that a captured tool line says were edited, as its agent named them."""
    if not line.startswith(EDITED):
        return []
    return line.partition("\n")[0].removeprefix(EDITED).split(", ")


def words_like_paths(text: str) -> list[str]:
    """Return the words of a text that have the shape of a path or of a file's name. Pure."""
    text = _URL.sub(" ", text[:_MAX_TEXT_CHARS])
    found = []
    for raw in _WORD.findall(text) + _WORD.findall(_UNSPACED.sub(" ", text)):
        word = raw.replace("\\", "/").lstrip("@[").rstrip(".-]")
        if word.strip("./") and ("/" in word or _FILE_NAME.fullmatch(word)):
            found.append(word)
    return list(dict.fromkeys(found))[:_MAX_NAMED]


def find(place: Place, text: str, edited: Iterable[str] = (), changed: Iterable[str] = ()) -> frozenset[str]:
    """Return the paths in play. `edited` are from the caller's folder or absolute, and `changed` from the root."""
    layout = RepositoryLayout(place)
    paths = set(changed)
    for path in [place.cwd, *edited]:
        paths.update(layout.resolve(path))
    guessed = set()
    for word in words_like_paths(text):
        matching = layout.matching(word)
        paths.update(matching)
        if not matching:
            guessed.update(layout.resolve(word))
    # A file that is yet to be made says as much about where the work is.
    paths.update(path for path in guessed if "/" in path and layout.has(path.partition("/")[0]))
    paths.update(_named_packages(layout, text[:_MAX_TEXT_CHARS], is_located=layout.is_in_a_package(paths)))
    for package in paths & layout.packages.keys():
        paths.update(layout.parts_of(package))
    return frozenset(paths | guessed)


def _edited(db: Reader, work: Work) -> list[str]:
    thread = threads.find(db, project_records.find_id(db, work.place.project), work.thread or "")
    sql = f"""SELECT substr(text, 1, 4000) FROM (
            SELECT role, text FROM messages WHERE thread = ? AND seq <= ? ORDER BY seq DESC LIMIT {_MAX_READ_MESSAGES}
        ) WHERE role = 'tool' AND text GLOB '{EDITED}*'"""
    lines = [line for span in threads.lineage(db, thread) for (line,) in db.rows(sql, *span)]
    return list(dict.fromkeys(path for line in lines for path in files_of_edit(line)))


def _named_packages(layout: "RepositoryLayout", text: str, *, is_located: bool) -> set[str]:
    """Return the packages that a text calls by name.

    A name such as `web` or `core` is an everyday word too. So it counts alone only while nothing else says in
    which package the work is.
    """
    text = _UNSPACED.sub(" ", _URL.sub(" ", text)).lower()
    sure = set()
    possible = set()
    for package, names in layout.packages.items():
        for name in filter(text.__contains__, names):
            word = rf"(?<![\w/@.-]){re.escape(name)}(?![\w/-]|\.\w)"
            if not re.search(word, text):
                continue
            as_a_package = (
                rf"{word}`? (?:{_NOUNS})s?\b|\b(?:{_NOUNS}) `?{word}|`{word}`|\b(?:in|under|inside|cd) {word}"
            )
            if not name.isalpha() or re.search(as_a_package, text):
                sure.add(package)
            else:
                possible.add(package)
    if sure or is_located:
        return sure
    return possible


class RepositoryLayout:
    """The packages and files of a work tree, from walks of bounded size. Make one for each request."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._listings: dict[str, list[str]] = {}

    def has(self, path: str) -> bool:
        return os.path.lexists(os.path.join(self._place.root, path))

    def resolve(self, written: str) -> list[str]:
        """Return the path that is meant, or nothing if it is the root or outside. It need not exist.

        It is from the caller's folder, unless only the root has its first part.
        """
        root, start = self._place.root, self._place.cwd
        if "\0" in written:
            return []
        first = written.partition("/")[0]
        if self.has(first) and not os.path.lexists(os.path.join(start, first)):
            start = root
        absolute = os.path.normpath(os.path.join(start, written))
        if not absolute.startswith(f"{root}/"):
            absolute = os.path.realpath(absolute)
        if not absolute.startswith(f"{root}/"):
            return []
        path = absolute.removeprefix(f"{root}/")
        if os.path.isdir(absolute) or (written.endswith("/") and not self.has(path)):
            path += "/"
        return [path]

    def matching(self, written: str) -> list[str]:
        """Return the existing path that is meant, or else the only one that ends so. Otherwise return nothing."""
        exact = [path for path in self.resolve(written) if self.has(path)]
        if exact:
            return exact
        ending = "/" + written.rstrip("/")
        name = ending.rpartition("/")[2]
        found = [path for path in self._by_name.get(name, []) if path.rstrip("/").endswith(ending)]
        if len(found) > 1:
            here = os.path.relpath(self._place.cwd, self._place.root)
            found = [path for path in found if path.startswith(f"{here}/")]
        if len(found) == 1:
            return found
        return []

    @cached_property
    def packages(self) -> dict[str, set[str]]:
        """The names by which each package goes, by its folder. A folder at the top counts as a package."""
        packages = {}
        for path in self._walk(_MAX_PACKAGE_DEPTH):
            *parents, name = path.rstrip("/").split("/")
            if not path.endswith("/") or name in _PACKAGE_HOLDERS:
                continue
            has_manifest = not _MANIFESTS.isdisjoint(self._list(path))
            if has_manifest or not parents or parents[-1] in _PACKAGE_HOLDERS:
                packages[path] = {name.lower(), *self._published_name(path)}
        return packages

    def all_files(self) -> list[str] | None:
        """List the files. None if there are too many."""
        paths = list(self._walk(None))
        if len(paths) >= _MAX_ENTRIES:
            return None
        return [path for path in paths if not path.endswith("/")]

    def is_in_a_package(self, paths: Iterable[str]) -> bool:
        packages = tuple(self.packages)
        return any(path.startswith(packages) for path in paths)

    def parts_of(self, package: str) -> list[str]:
        """Return the folders directly in a package that has a manifest or a `src`, less other packages.

        A folder at the top may as well hold unrelated parts, as `src/billing` and `src/shipping` are.
        """
        names = self._list(package)
        if "src/" not in names and _MANIFESTS.isdisjoint(names):
            return []
        return [
            package + name for name in names if name.endswith("/") and package + name not in self.packages
        ]

    def _published_name(self, package: str) -> list[str]:
        if "package.json" not in self._list(package):
            return []
        manifest = os.path.join(self._place.root, package, "package.json")
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            if os.path.isfile(manifest):
                with open(manifest, "rb") as file:
                    name = json.loads(file.read(_MAX_MANIFEST_BYTES))["name"]
                if isinstance(name, str) and name:
                    return [name.lower()]
        return []

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name: dict[str, list[str]] = {}
        for path in self._walk(None):
            by_name.setdefault(path.rstrip("/").rpartition("/")[2], []).append(path)
        return by_name

    def _walk(self, max_depth: int | None) -> Iterator[str]:
        """Yield files and folders, the shallowest first."""
        waiting = deque([""])
        seen = 0
        while waiting and seen < _MAX_ENTRIES:
            folder = waiting.popleft()
            for name in self._list(folder):
                seen += 1
                path = folder + name
                yield path
                if name.endswith("/") and (max_depth is None or path.count("/") < max_depth):
                    waiting.append(path)

    def _list(self, folder: str) -> list[str]:
        """List a folder, less hidden folders and what is installed or built. Links are not followed."""
        if folder not in self._listings:
            names = self._listings[folder] = []
            with suppress(OSError), os.scandir(os.path.join(self._place.root, folder)) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        names.append(entry.name)
                    elif not entry.name.startswith(".") and entry.name not in _SKIPPED:
                        names.append(f"{entry.name}/")
                    if len(names) == _MAX_ENTRIES:
                        break
        return self._listings[folder]
