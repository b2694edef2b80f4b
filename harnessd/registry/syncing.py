"""Puts definitions where the hosts load them. A ledger of digests tells our files from the user's. It all blocks."""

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

_NOT_OURS, _EDITED = "it is your own", "you have edited it"


class _Wanted(NamedTuple):
    """`owner` is the file that decides whose a skill's folder is."""

    path: Path
    content: bytes
    mode: int
    owner: Path


def sync(
    catalog: Catalog, hosts: Sequence[str], env: Mapping[str, str], ledger_file: Path, *, dry_run: bool
) -> Synced:
    ledger: dict[str, str] = json.loads(ledger_file.read_bytes()) if ledger_file.exists() else {}
    result, wanted, spared = Synced(files=[], warnings=[]), dict[Path, _Wanted](), list[Path]()
    for entry in _entries(catalog):
        root = catalog.root if entry.scope == "project" else None
        for host in hosts:
            place = (rendering.agent_path if entry.kind == "agent" else rendering.skill_folder)(
                host, entry.name, env, root
            )
            # One host's folder may be a link to another's.
            place = place.parent.resolve() / place.name
            try:
                wanted |= {
                    each.path: each for each in _files_of(catalog, entry, host, place, result.warnings)
                }
            except HarnessError as error:
                result.warnings.append(f"Skipped {entry.name}: {error.message} {error.hint}")
                spared.append(place)
    objections = {each.owner: _objection(wanted[each.owner], ledger) for each in wanted.values()}
    try:
        for each in wanted.values():
            result.files.append(
                _place(each, objections[each.owner] or _objection(each, ledger), ledger, dry_run)
            )
        areas = [
            area.resolve()
            for host in hosts
            for root in (None, catalog.root)
            for area in _areas(host, env, root)
        ]
        for path in [path for path in map(Path, ledger) if path not in wanted]:
            if any(map(path.is_relative_to, areas)) and not any(map(path.is_relative_to, spared)):
                result.files += _withdraw(path, areas, ledger, dry_run)
    finally:
        if not dry_run:
            files.replace(ledger_file, json.dumps(ledger).encode())
    result.warnings = list(dict.fromkeys(result.warnings))
    return result


def _entries(catalog: Catalog) -> Iterator[Entry]:
    """The user's are wanted in every project, even if this one hides them."""
    for scopes in (("built-in", "user"), ("project",)):
        yield from catalog.entries("agent", scopes).values()
        yield from catalog.entries("skill", scopes).values()


def _areas(host: str, env: Mapping[str, str], root: Path | None) -> list[Path]:
    return [
        rendering.agent_path(host, "x", env, root).parent,
        rendering.skill_folder(host, "x", env, root).parent,
    ]


def _files_of(catalog: Catalog, entry: Entry, host: str, place: Path, warnings: list[str]) -> list[_Wanted]:
    if entry.kind == "agent":
        text, lost = rendering.render(catalog.agent(entry), host)
        warnings += lost
        return [_Wanted(place, text.encode(), 0o644, place)]
    skill, owner = catalog.skill(entry), place / SKILL_FILE
    attachments = [(place / name, entry.path / name) for name in skill.attachments]
    # A host does not find frontmatter behind a BOM or a blank line.
    main = _Wanted(owner, user_text.read(skill.file).lstrip().encode(), 0o644, owner)
    return [main, *(_Wanted(to, it.read_bytes(), it.stat().st_mode & 0o755, owner) for to, it in attachments)]


def _objection(wanted: _Wanted, ledger: Mapping[str, str]) -> str | None:
    if wanted.path.is_symlink() or wanted.path.is_dir():
        return _NOT_OURS
    if not wanted.path.exists() or (present := wanted.path.read_bytes()) == wanted.content:
        return None
    known = ledger.get(str(wanted.path))
    return None if known == _digest(present) else _EDITED if known else _NOT_OURS


def _place(wanted: _Wanted, objection: str | None, ledger: dict[str, str], dry_run: bool) -> SyncedFile:
    path = str(wanted.path)
    if objection:
        return SyncedFile(path=path, outcome="kept", reason=objection)
    if wanted.path.exists() and wanted.path.read_bytes() == wanted.content:
        return SyncedFile(path=path, outcome="unchanged")
    if not dry_run:
        files.replace(wanted.path, wanted.content, wanted.mode)
        ledger[path] = _digest(wanted.content)
    return SyncedFile(path=path, outcome="written")


def _withdraw(path: Path, areas: Sequence[Path], ledger: dict[str, str], dry_run: bool) -> list[SyncedFile]:
    """Its definition is gone."""
    known = ledger.pop(str(path))
    if not path.is_file():
        return []
    if path.is_symlink() or known != _digest(path.read_bytes()):
        return [SyncedFile(path=str(path), outcome="kept", reason=_EDITED)]
    if not dry_run:
        path.unlink()
        with suppress(OSError):
            for folder in path.parents:
                if folder in areas:
                    break
                folder.rmdir()
    return [SyncedFile(path=str(path), outcome="removed")]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
