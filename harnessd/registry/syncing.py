"""Puts definitions where the hosts load them. Everything here does blocking I/O.

The digest of each file that we write is recorded. So a file that the user has made or edited is never overwritten.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness_protocol import files, user_text
from harness_protocol.errors import HarnessError
from harness_protocol.registry import Synced, SyncedFile
from harnessd.registry import rendering
from harnessd.registry.catalog import Catalog, Entry
from harnessd.registry.definitions import SKILL_FILE

_NOT_OURS = "it is your own"
_EDITED = "you have edited it"


class _WantedFile(NamedTuple):
    """A file that a host should have. If the file `owner`, a skill's SKILL.md, is the user's, so is this one."""

    path: Path
    content: bytes
    mode: int
    owner: Path


def sync(
    catalog: Catalog, hosts: Sequence[str], env: Mapping[str, str], digests_file: Path, *, dry_run: bool
) -> Synced:
    """Write every definition for these hosts, and remove our files of those that are gone."""
    digests: dict[str, str] = {}
    if digests_file.exists():
        digests = json.loads(digests_file.read_bytes())
    result = Synced(files=[], warnings=[])
    wanted, spared = _wanted_files(catalog, hosts, env, result.warnings)
    owner_reasons = {file.owner: _reason_to_keep(wanted[file.owner], digests) for file in wanted.values()}
    try:
        for file in wanted.values():
            reason_to_keep = owner_reasons[file.owner] or _reason_to_keep(file, digests)
            result.files.append(_write_wanted(file, reason_to_keep, digests, dry_run))
        host_folders = [
            folder.resolve()
            for host in hosts
            for root in (None, catalog.root)
            for folder in _host_folders(host, env, root)
        ]
        for path in [path for path in map(Path, digests) if path not in wanted]:
            if any(map(path.is_relative_to, host_folders)) and not any(map(path.is_relative_to, spared)):
                result.files += _remove_obsolete(path, host_folders, digests, dry_run)
    finally:
        if not dry_run:
            files.replace(digests_file, json.dumps(digests).encode())
    result.warnings = list(dict.fromkeys(result.warnings))
    return result


def _wanted_files(
    catalog: Catalog, hosts: Sequence[str], env: Mapping[str, str], warnings: list[str]
) -> tuple[dict[Path, _WantedFile], list[Path]]:
    """The files that the hosts should have, and the places to leave alone since their definition does not load."""
    wanted: dict[Path, _WantedFile] = {}
    spared = []
    for entry in _entries(catalog):
        root = catalog.root if entry.scope == "project" else None
        place_for = rendering.agent_path if entry.kind == "agent" else rendering.skill_folder
        for host in hosts:
            place = place_for(host, entry.name, env, root)
            # One host's folder may be a link to another's.
            place = place.parent.resolve() / place.name
            try:
                wanted |= {file.path: file for file in _files_of(catalog, entry, host, place, warnings)}
            except HarnessError as error:
                warnings.append(f"Skipped {entry.name}: {error.message} {error.hint}")
                spared.append(place)
    return wanted, spared


def _entries(catalog: Catalog) -> Iterator[Entry]:
    """Every definition. The user's are wanted in every project, even if this one hides them."""
    for scopes in (("built-in", "user"), ("project",)):
        yield from catalog.entries("agent", scopes).values()
        yield from catalog.entries("skill", scopes).values()


def _host_folders(host: str, env: Mapping[str, str], root: Path | None) -> list[Path]:
    """The folders in which a host keeps agents and skills."""
    return [
        rendering.agent_path(host, "x", env, root).parent,
        rendering.skill_folder(host, "x", env, root).parent,
    ]


def _files_of(
    catalog: Catalog, entry: Entry, host: str, place: Path, warnings: list[str]
) -> list[_WantedFile]:
    if entry.kind == "agent":
        text, lost = rendering.render(catalog.agent(entry), host)
        warnings += lost
        return [_WantedFile(place, text.encode(), 0o644, place)]
    skill = catalog.skill(entry)
    owner = place / SKILL_FILE
    attachments = [(place / name, entry.path / name) for name in skill.attachments]
    # A host does not find frontmatter behind a BOM or a blank line.
    main = _WantedFile(owner, user_text.read(skill.file).lstrip().encode(), 0o644, owner)
    return [
        main,
        *(
            _WantedFile(copy, source.read_bytes(), source.stat().st_mode & 0o755, owner)
            for copy, source in attachments
        ),
    ]


def _reason_to_keep(wanted: _WantedFile, digests: Mapping[str, str]) -> str | None:
    """Why a file must not be written, if it is the user's."""
    if wanted.path.is_symlink() or wanted.path.is_dir():
        return _NOT_OURS
    if not wanted.path.exists():
        return None
    present = wanted.path.read_bytes()
    known = digests.get(str(wanted.path))
    if present == wanted.content or known == _digest(present):
        return None
    return _EDITED if known else _NOT_OURS


def _write_wanted(
    wanted: _WantedFile, reason_to_keep: str | None, digests: dict[str, str], dry_run: bool
) -> SyncedFile:
    path = str(wanted.path)
    if reason_to_keep:
        return SyncedFile(path=path, outcome="kept", reason=reason_to_keep)
    if wanted.path.exists() and wanted.path.read_bytes() == wanted.content:
        return SyncedFile(path=path, outcome="unchanged")
    if not dry_run:
        files.replace(wanted.path, wanted.content, wanted.mode)
        digests[path] = _digest(wanted.content)
    return SyncedFile(path=path, outcome="written")


def _remove_obsolete(
    path: Path, host_folders: Sequence[Path], digests: dict[str, str], dry_run: bool
) -> list[SyncedFile]:
    """Remove a file whose definition is gone, unless the user has edited it."""
    known = digests.pop(str(path))
    if not path.is_file():
        return []
    if path.is_symlink() or known != _digest(path.read_bytes()):
        return [SyncedFile(path=str(path), outcome="kept", reason=_EDITED)]
    if not dry_run:
        path.unlink()
        with suppress(OSError):
            for folder in path.parents:
                if folder in host_folders:
                    break
                folder.rmdir()
    return [SyncedFile(path=str(path), outcome="removed")]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
