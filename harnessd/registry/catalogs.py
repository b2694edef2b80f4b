"""Opens the catalog of a project: its settings, and the agents and skills that it can use."""

from dataclasses import dataclass
from pathlib import Path

from harnessd.config import subfolders
from harnessd.config.settings import SettingsFile
from harnessd.git.runner import GitRunner
from harnessd.registry.catalog import Catalog


@dataclass(frozen=True)
class Catalogs:
    """Makes a `Catalog` for any project, with the user's settings as they are at that moment."""

    settings_file: SettingsFile
    git_runner: GitRunner

    def of(self, root: Path, cwd: Path | str | None = None) -> Catalog:
        """The catalog of the project that a command typed in `cwd` is about. Does blocking I/O.

        Without `cwd`, it is that of the project at the repository's `root`.
        """
        subfolder = subfolders.project_folder(root, cwd or root)
        settings = self.settings_file.current()
        return Catalog(self.settings_file.path.parent, root, settings, None, subfolder, self._committed_files)

    def _committed_files(self, folder: Path) -> list[str]:
        listing = self.git_runner.at(folder).maybe("ls-tree", "-r", "-z", "--name-only", "HEAD") or ""
        return listing.split("\0")[:-1]
