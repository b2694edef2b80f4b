"""Plans and makes the changes of `hctl setup`.

A host's files are changed all or not at all: the whole plan is made before any is written. What was created is
recorded in setup.json in the state folder, so that `--remove` takes out exactly that.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from harness_client.hosts import installation
from harness_client.hosts.editing import CreatedPaths, HostFile, UneditableFile
from harness_client.hosts.installation import Options
from harness_protocol import files
from harness_protocol.paths import Places, make_private_folder

_MAX_FILE_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class FileEdit:
    """A file's text before and after. None stands for a file that does not exist."""

    path: Path
    before: str | None
    after: str | None


@dataclass
class SetupRecord:
    """What is remembered of one host's setup.

    `made` says, for each file, what we created in it. `folders` are those that did not exist before.
    """

    runs: bool = False
    stop_hook: bool = False
    made: dict[str, CreatedPaths] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)

    @property
    def options(self) -> Options:
        return Options(self.runs, self.stop_hook)


@dataclass
class SetupPlan:
    """The changes that setup would make to one host."""

    host: str
    record: SetupRecord | None  # what to remember afterwards; None for a removal
    folders: list[str]  # the folders that setup has created
    changes: list[FileEdit] = field(default_factory=list)
    refusal: str | None = None  # why nothing can be changed


def records(env: Mapping[str, str]) -> dict[str, SetupRecord]:
    """Read the record of each host that has been set up."""
    with suppress(FileNotFoundError):
        return {
            host: SetupRecord(**record)
            for host, record in json.loads(_records_path(env).read_bytes()).items()
        }
    return {}


def plan(host: str, env: Mapping[str, str], options: Options | None) -> SetupPlan:
    """Plan a host's setup or, without `options`, its removal. Nothing is written."""
    record = records(env).get(host, SetupRecord())
    result = SetupPlan(host, None, record.folders)
    if options:
        record.runs = options.runs
        record.stop_hook = options.stop_hook
        result.record = record
    for document in installation.documents(host, env, record.options):
        made = record.made.setdefault(str(document.path), [])
        try:
            before = _read(document)
            after = before
            if options:
                after = document.install(before, made)
            elif before:
                after = document.remove(before, made)
            if before != after:
                _require_writable(document.path)
                result.changes.append(FileEdit(document.path, before, after))
        except UneditableFile as error:
            return SetupPlan(
                host, None, [], refusal=f"{document.path} was left alone, since {error}, and run this again."
            )
    return result


def apply_plan(plan: SetupPlan, env: Mapping[str, str]) -> list[Path]:
    """Make a plan's changes, and return the backups of the files that it changed.

    The record is written first, so that a setup which is cut short can still be removed.
    """
    state = Path(Places(env).state)
    make_private_folder(state)
    if plan.record:
        for change in plan.changes:
            plan.folders += [str(folder) for folder in change.path.parents if not folder.exists()]
        _save_records(env, records(env) | {plan.host: plan.record})
    backups = [files.back_up(change.path, state) for change in plan.changes if change.before is not None]
    for change in plan.changes:
        if change.after is None:
            change.path.resolve().unlink()
        else:
            files.replace(change.path, change.after.encode())
    if not plan.record:
        for folder in sorted(plan.folders, reverse=True):
            with suppress(OSError):
                os.rmdir(folder)
        _save_records(env, {host: record for host, record in records(env).items() if host != plan.host})
    return backups


def _read(document: HostFile) -> str | None:
    try:
        if document.path.stat().st_size > _MAX_FILE_BYTES:
            raise UneditableFile(f"it is over {_MAX_FILE_BYTES >> 20} MiB. Shorten it")
        return document.path.read_bytes().decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        raise UneditableFile("it is not UTF-8. Save it with that encoding") from None
    except OSError as error:
        raise UneditableFile(f"it cannot be read ({error.strerror}). Fix that") from None


def _require_writable(path: Path) -> None:
    real = Path(os.path.realpath(path))
    nearest = next(folder for folder in real.parents if folder.exists())
    if not os.access(nearest, os.W_OK) or (real.exists() and not os.access(real, os.W_OK)):
        raise UneditableFile("it is read-only. Make it writable")


def _save_records(env: Mapping[str, str], kept: dict[str, SetupRecord]) -> None:
    files.replace(
        _records_path(env), json.dumps({host: asdict(record) for host, record in kept.items()}).encode()
    )


def _records_path(env: Mapping[str, str]) -> Path:
    return Path(Places(env).state, "setup.json")
