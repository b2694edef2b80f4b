"""The files of a source, and their text. Does blocking I/O."""

import os
import re
import stat
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness_protocol import repositories
from harness_protocol.errors import HarnessError
from harness_protocol.redaction import redact
from harnessd.config.detection.findings import text_of
from harnessd.config.patterns import matcher
from harnessd.config.project import FILE_NAME, load_config
from harnessd.git.ignored import ignored_paths
from harnessd.memory.index import decoding

MAX_FILE_BYTES = 2 * 1024 * 1024
MAX_FILES = 500_000
# A change to an ignored file past these costs a needless scan, and nothing else.
_MAX_LISTED_IGNORED = 10_000
# A file can change again within one tick of its timestamps, so a newer one's are not trusted.
_SETTLED_NS = 100_000_000
_MINIFIED_LINE_CHARS = 1000

_NEVER_ENTERED = {
    ".git",
    ".hg",
    ".svn",
    "node_modules",
    "__pycache__",
    ".ssh",
    ".gnupg",
    ".aws",
    ".kube",
    ".docker",
}
_is_secret_name = matcher(
    [
        *(".env", ".env[._-]*", "*.env", ".envrc", ".dev.vars", ".secret", ".secrets"),
        *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.kdbx", "*.gpg", "*.ppk", "*.ovpn"),
        *(
            "id_rsa*",
            "id_dsa*",
            "id_ecdsa*",
            "id_ed25519*",
            ".netrc",
            ".npmrc",
            ".pypirc",
            ".pgpass",
            ".htpasswd",
        ),
        *(".git-credentials", "*.tfvars", "*.tfstate*", "kubeconfig", "auth.json"),
        *("service[-_]account*.json", "client_secret*.json", "!*.example", "!*.sample", "!*.template"),
    ]
)
# Code may well be about secrets. Data under such a name, or in such a folder, holds them.
_SECRET_NAME = re.compile(r"(?:.*[._-])?(?:secrets?|credentials)(?:\..*)?", re.IGNORECASE)
_DATA_ENDINGS = {
    "",
    ".json",
    ".yaml",
    ".yml",
    ".toml",
    ".ini",
    ".txt",
    ".properties",
    ".cfg",
    ".conf",
    ".xml",
    ".csv",
}
_is_generated = matcher(["*.lock", "*-lock.json", "*-lock.yaml", "go.sum", "*.min.*", "*.map", "*.svg"])


class SourceUnreadable(Exception):
    """A source as a whole cannot be read. Its last edition stays."""


class SourceTooLarge(SourceUnreadable):
    """A source has more files than it may."""


@dataclass
class SourceListing:
    """The files of a source, and the folders to watch for it."""

    path: str
    name: str  # what the names of its files begin with
    # For each file's name, a value that changes when the file may have.
    stamps: dict[str, str] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)  # as in `IndexingReport`

    def name_of(self, file: str) -> str:
        return (self.name + file[len(self.path) :]).removeprefix("./")

    def file_at(self, name: str) -> str:
        if self.name == ".":
            return f"{self.path}/{name}"
        return self.path + name[len(self.name) :]


class FileContent(NamedTuple):
    """A file's redacted text, or the reason why it is skipped."""

    text: str = ""
    skipped: str | None = None


def listing(
    path: str,
    source_name: str,
    state_folder: str,
    *,
    only: str = "",
    trusts_git: bool = True,
    max_files: int = MAX_FILES,
) -> SourceListing:
    """List a source's files, less those that git ignores and those in folders of tools and caches.

    `only` is a file or a folder in it, to which the listing is limited. `trusts_git` is as for `ignored_paths`.
    """
    if os.path.isfile(path):
        return SourceListing(path, source_name, {source_name: _stamp(os.stat(path))}, [os.path.dirname(path)])
    if not os.path.isdir(path):
        raise SourceUnreadable(f"{path} is gone")
    found = SourceListing(path, source_name)
    ignored = _ignored(path, trusts_git)
    withheld = {state_folder}
    for outer in Path(path).parents:
        withheld |= _withheld(outer)
    unread = [path]
    while unread:
        folder = unread.pop()
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
        except OSError:
            continue
        if folder != path and ("pyvenv.cfg" in entries or "CACHEDIR.TAG" in entries):
            continue
        if folder != path and ".git" in entries:
            if _is_worktree_of_an_outer_repository(folder):
                continue
            ignored |= _ignored(folder, trusts_git)
        if FILE_NAME in entries:
            withheld |= _withheld(Path(folder))
        if _is_utf8(folder):
            found.folders.append(folder)
        for name, entry in entries.items():
            if only and not (f"{only}/".startswith(f"{entry.path}/") or entry.path.startswith(f"{only}/")):
                continue
            if entry.path in ignored and _is_utf8(entry.path) and len(found.ignored) < _MAX_LISTED_IGNORED:
                found.ignored.append(entry.path + "/" * os.path.isdir(entry.path))
            if (
                name in _NEVER_ENTERED
                or entry.path in ignored
                or entry.path in withheld
                or not _is_utf8(name)
            ):
                continue
            try:
                facts = entry.stat(follow_symlinks=False)
            except OSError:
                continue
            # Links are not followed: they can lead out of the source, to anything.
            if stat.S_ISDIR(facts.st_mode):
                unread.append(entry.path)
            elif stat.S_ISREG(facts.st_mode):
                found.stamps[found.name_of(entry.path)] = _stamp(facts)
        if len(found.stamps) > max_files:
            raise SourceTooLarge(f"{path} has more than {max_files:,} files; add smaller folders")
    return found


def read(path: str, *, beneath: str = "", containing: str = "") -> FileContent:
    """Read a file for indexing, unless it is secret, binary, generated or too large.

    No link is followed below the folder `beneath`. A file that lacks the text `containing` is taken as empty.
    """
    name = os.path.basename(path)
    if is_secret(Path(path)):
        return FileContent(skipped="secret")
    try:
        with open(_open_beneath(beneath or os.path.dirname(path), path), "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError:
        return FileContent(skipped="unreadable")
    if len(data) > MAX_FILE_BYTES:
        return FileContent(skipped="over 2 MiB")
    text = decoding.text_of(data)
    if text is None:
        return FileContent(skipped="binary")
    if containing not in text:
        return FileContent()
    lines = text.count("\n")
    is_minified = name.endswith((".js", ".css", ".json")) and len(text) > (lines + 1) * _MINIFIED_LINE_CHARS
    if _is_generated(name) or is_minified:
        return FileContent(skipped="generated")
    redacted = redact(text)
    # Only a private key spans lines, and taking it out would shift the rest.
    if redacted.count("\n") != lines:
        return FileContent(skipped="secret")
    return FileContent(redacted)


def _open_beneath(folder: str, path: str) -> int:
    """Open a file one name at a time, since a folder may have been swapped for a link since it was listed."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    for name in Path(path).relative_to(folder).parts:
        outer = descriptor
        try:
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=outer)
        finally:
            os.close(outer)
    return descriptor


def _is_worktree_of_an_outer_repository(folder: str) -> bool:
    """Whether a folder only repeats the files around it, as they are on another branch."""
    git_dir = repositories.locate(folder).git_dir
    outer = repositories.locate(os.path.dirname(folder))
    return outer.git_dir == git_dir and git_dir != "" and os.path.exists(f"{outer.root}/.git")


def is_secret(path: Path) -> bool:
    is_named_so = any(map(_SECRET_NAME.fullmatch, (path.name, path.parent.name)))
    return _is_secret_name(path.name) or (is_named_so and path.suffix.lower() in _DATA_ENDINGS)


def _stamp(facts: os.stat_result) -> str:
    """Sum up a file's size and times. One that has only just changed gets a stamp that will never match again."""
    now_ns = time.time_ns()
    is_settled = abs(now_ns - facts.st_ctime_ns) > _SETTLED_NS
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns if is_settled else -now_ns}"


def _is_utf8(name: str) -> bool:
    return name.isascii() or name.encode(errors="ignore").decode() == name


def _withheld(folder: Path) -> set[str]:
    """List the paths that a folder's harness.toml keeps from agents. With a hidden check, it is one itself."""
    settings = folder / FILE_NAME
    try:
        if not os.path.isfile(settings) or not re.search("hidden|withheld", text_of(settings), re.IGNORECASE):
            return set()
        config = load_config(settings)
    except (HarnessError, OSError) as error:
        raise SourceUnreadable(f"{settings} cannot be read, and may name files that are hidden") from error
    paths = config.withheld_paths(folder)
    if any(check.hidden for check in (*config.checks.values(), *config.production.values())):
        paths.append(settings)
    return set(map(str, paths))


def _ignored(folder: str, trusts_git: bool) -> set[str]:
    paths = ignored_paths(folder, trusts_git=trusts_git)
    if paths is None:
        raise SourceUnreadable(f"git cannot tell which files of {folder} are ignored")
    return paths
