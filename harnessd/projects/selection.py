"""Lists projects, and finds the one that a person names."""

import os

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Project, ProjectFolder
from harnessd.projects import project_records
from harnessd.projects.moving import last_path
from harnessd.projects.project_records import storable
from harnessd.projects.recognition import is_present
from harnessd.store.transaction import Reader

_MAX_NAMED = 5


def describe(db: Reader, key: str, *, is_current: bool = False) -> Project:
    """It does blocking I/O, to see which folders are still there."""
    project = project_records.find_id(db, key)
    folders = [
        ProjectFolder(path=last_path(folder), exists=is_present(folder), remote=folder.remote or None)
        for folder in project_records.list_folders(db, key)
    ]
    sql = "SELECT count(*) FROM runs WHERE project IN (SELECT git_dir FROM project_folders WHERE project = ?)"
    return Project(
        id=f"{project:x}",
        path=next((folder.path for folder in folders if folder.exists), None),
        folders=folders,
        is_current=is_current,
        memories=db.value("SELECT count(*) FROM memories WHERE project = ?", project),
        threads=db.value("SELECT count(*) FROM threads WHERE project = ?", project),
        sources=db.value("SELECT count(*) FROM sources WHERE project = ?", project),
        runs=db.value(sql, storable(key)),
    )


def listing(db: Reader, current: str | None) -> list[Project]:
    """A folder outside git in which nothing is stored is no project to speak of."""
    folders = project_records.list_folders(db)
    in_git = {folder.project for folder in folders if folder.git_dir}
    found = []
    for key in dict.fromkeys(folder.project for folder in sorted(folders, key=last_path)):
        project = describe(db, key, is_current=key == current)
        if key in in_git or project.memories or project.threads or project.sources:
            found.append(project)
    return found


def find(db: Reader, name: str, cwd: str, *, besides: str | None = None) -> str:
    """The key of the project with this id or prefix of one, this folder, or a folder of this name.

    The project `besides` is meant only if no other can be.
    """
    name, folders = name.strip(), project_records.list_folders(db)
    path = os.path.realpath(os.path.join(cwd, name))
    ids = {key: f"{project:x}" for project, key in project_records.keys_by_id(db).items()}
    readings = (
        [folder.project for folder in folders if ids[folder.project] == name.lower()],
        [folder.project for folder in folders if last_path(folder) == path],
        [folder.project for folder in folders if os.path.basename(last_path(folder)) == name],
        [folder.project for folder in folders if name and ids[folder.project].startswith(name.lower())],
    )
    keys = list(dict.fromkeys(next((reading for reading in readings if reading), [])))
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
