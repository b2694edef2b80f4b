"""Describes projects, with counts of what the features keep for each. Does blocking I/O."""

from harness_protocol.projects import Project, ProjectFolder
from harnessd.projects import project_records
from harnessd.projects.recognition import is_present
from harnessd.runs.state.project_changes import run_ids_of_project
from harnessd.store.transaction import Reader


def describe(db: Reader, key: str, *, is_current: bool = False) -> Project:
    """Describe one project, and look which of its folders are still there."""
    project = project_records.find_id(db, key)
    folders = [
        ProjectFolder(path=folder.last_path, exists=is_present(folder), remote=folder.remote or None)
        for folder in project_records.list_folders(db, key)
    ]
    return Project(
        id=f"{project:x}",
        path=next((folder.path for folder in folders if folder.exists), None),
        folders=folders,
        is_current=is_current,
        memories=db.value("SELECT count(*) FROM memories WHERE project = ?", project),
        threads=db.value("SELECT count(*) FROM threads WHERE project = ?", project),
        sources=db.value("SELECT count(*) FROM sources WHERE project = ?", project),
        runs=len(run_ids_of_project(db, key)),
    )


def list_projects(db: Reader, current_key: str | None) -> list[Project]:
    """Describe all projects, in the order of their paths. A plain folder in which nothing is stored is left out."""
    folders = sorted(project_records.list_folders(db), key=lambda folder: folder.last_path)
    in_git = {folder.project for folder in folders if folder.git_dir}
    found = []
    for key in dict.fromkeys(folder.project for folder in folders):
        project = describe(db, key, is_current=key == current_key)
        if key in in_git or project.memories or project.threads or project.sources:
            found.append(project)
    return found
