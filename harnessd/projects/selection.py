"""Finds the project that a person names."""

import os

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.projects import project_records
from harnessd.store.transaction import Reader

_MAX_NAMED = 5


def find(db: Reader, name: str, cwd: str, *, besides: str | None = None) -> str:
    """Return the key of the project with this id or prefix of one, this folder, or a folder of this name.

    The project `besides` is meant only if no other can be. Does blocking I/O.
    """
    name = name.strip()
    folders = project_records.list_folders(db)
    path = os.path.realpath(os.path.join(cwd, name))
    ids = {key: f"{project:x}" for project, key in project_records.keys_by_id(db).items()}
    by_id = [folder.project for folder in folders if ids[folder.project] == name.lower()]
    by_path = [folder.project for folder in folders if folder.last_path == path]
    by_name = [folder.project for folder in folders if os.path.basename(folder.last_path) == name]
    by_prefix = [
        folder.project for folder in folders if name and ids[folder.project].startswith(name.lower())
    ]
    keys = list(dict.fromkeys(by_id or by_path or by_name or by_prefix))
    if len(keys) > 1 and besides in keys:
        keys.remove(besides)
    if not keys:
        raise HarnessError(ErrorCode.NOT_FOUND, f"There is no project {name!r}.", "See `hctl project ls`.")
    if len(keys) > 1:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            f"Several projects could be meant: {', '.join(ids[key] for key in keys[:_MAX_NAMED])}.",
            "Name one by its id, which `hctl project ls` shows.",
        )
    return keys[0]
