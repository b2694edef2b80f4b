"""Plans and makes the changes of `hctl setup`. A host's files are changed all or not at all."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from harness_client.hosts import installation
from harness_client.hosts.editing import Document, Made, Unfit
from harness_client.hosts.installation import Options
from harness_protocol import files
from harness_protocol.paths import Places, make_private_folder

_MAX_FILE_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class Change:
    """None stands for no file."""

    path: Path
    before: str | None
    after: str | None


@dataclass
class Record:
    """What is remembered of a host's setup. `folders` did not exist before."""

    runs: bool = False
    stop_hook: bool = False
    made: dict[str, Made] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)

    @property
    def options(self) -> Options:
        return Options(self.runs, self.stop_hook)


@dataclass
class Plan:
    host: str
    record: Record | None
    folders: list[str]
    changes: list[Change] = field(default_factory=list)
    refusal: str | None = None


def records(env: Mapping[str, str]) -> dict[str, Record]:
    with suppress(FileNotFoundError):
        return {host: Record(**record) for host, record in json.loads(_ledger(env).read_bytes()).items()}
    return {}


def plan(host: str, env: Mapping[str, str], options: Options | None) -> Plan:
    """Without `options`, to remove it."""
    record = records(env).get(host, Record())
    result = Plan(host, record if options else None, record.folders)
    if options:
        record.runs, record.stop_hook = options.runs, options.stop_hook
    for document in installation.documents(host, env, record.options):
        made = record.made.setdefault(str(document.path), [])
        try:
            before = _read(document)
            after = document.installed(before, made) if options else before and document.removed(before, made)
            if before != after:
                _require_writable(document.path)
                result.changes.append(Change(document.path, before, after))
        except Unfit as error:
            return Plan(
                host, None, [], refusal=f"{document.path} was left alone, since {error}, and run this again."
            )
    return result


def carry_out(plan: Plan, env: Mapping[str, str]) -> list[Path]:
    """The result is the backups. The record comes first, so that a setup which is cut short can still be removed."""
    state = Path(Places(env).state)
    make_private_folder(state)
    for change in plan.changes if plan.record else ():
        plan.folders += [str(folder) for folder in change.path.parents if not folder.exists()]
    if plan.record:
        _keep(env, records(env) | {plan.host: plan.record})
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
        _keep(env, {host: record for host, record in records(env).items() if host != plan.host})
    return backups


def _read(document: Document) -> str | None:
    try:
        if document.path.stat().st_size > _MAX_FILE_BYTES:
            raise Unfit(f"it is over {_MAX_FILE_BYTES >> 20} MiB. Shorten it")
        return document.path.read_bytes().decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        raise Unfit("it is not UTF-8. Save it with that encoding") from None
    except OSError as error:
        raise Unfit(f"it cannot be read ({error.strerror}). Mend that") from None


def _require_writable(path: Path) -> None:
    real = Path(os.path.realpath(path))
    nearest = next(folder for folder in real.parents if folder.exists())
    if not os.access(nearest, os.W_OK) or (real.exists() and not os.access(real, os.W_OK)):
        raise Unfit("it is read-only. Make it writable")


def _keep(env: Mapping[str, str], kept: dict[str, Record]) -> None:
    files.replace(_ledger(env), json.dumps({host: asdict(record) for host, record in kept.items()}).encode())


def _ledger(env: Mapping[str, str]) -> Path:
    return Path(Places(env).state, "setup.json")
