"""Finds the definitions that hold in one work tree. The project's hide the user's, which hide the built-in ones.

A file is read only when it is wanted, so a broken one affects only the commands that use it.
Everything here does blocking I/O.
"""

import difflib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.registry import Definition, Kind
from harnessd.config import subfolders, toml_file
from harnessd.config.project import BUILT_IN_AGENTS, ProjectConfig
from harnessd.config.settings import Settings
from harnessd.registry import definitions
from harnessd.registry.definitions import AgentFile, Skill

PROJECT_FOLDER = ".harness"
_BUILT_IN = Path(__file__).with_name("defaults")


@dataclass(frozen=True)
class Entry:
    """Where a definition lies. `shadows` are the scopes of those with the same name that it hides."""

    kind: Kind
    name: str
    scope: str
    path: Path
    shadows: tuple[str, ...] = ()


@dataclass(frozen=True)
class Catalog:
    """The definitions and settings of the project that lies in `subfolder` of the work tree `root`.

    While a proposal is tried, the folder `proposed` hides all the others.
    `committed_files` lists git's files in a folder, for detection.
    """

    users_folder: Path
    root: Path
    settings: Settings
    proposed: Path | None = None
    subfolder: str = subfolders.ROOT
    committed_files: Callable[[Path], list[str]] = lambda folder: []

    @property
    def scopes(self) -> dict[str, Path]:
        """The folder of each scope, from the weakest to the strongest."""
        folders = {"built-in": _BUILT_IN, "user": self.users_folder, "project": self.root / PROJECT_FOLDER}
        in_subfolder = self.root / self.subfolder / PROJECT_FOLDER
        if in_subfolder.is_dir():
            folders["project"] = in_subfolder
        if self.proposed:
            folders["proposed"] = self.proposed
        return folders

    def folder(self, kind: str, scope: str) -> Path:
        return self.scopes[scope] / f"{kind}s"

    def entries(self, kind: Kind, scopes: tuple[str, ...] = ()) -> dict[str, Entry]:
        """The definitions of one kind by name, from some scopes or from all."""
        found: dict[str, Entry] = {}
        for scope in scopes or self.scopes:
            for path in sorted(self.folder(kind, scope).glob("[!.]*")):
                name = _name_of(kind, path)
                if name:
                    hidden: tuple[str, ...] = ()
                    if name in found:
                        hidden = (found[name].scope, *found[name].shadows)
                    found[name] = Entry(kind, name, scope, path, hidden)
        return dict(sorted(found.items()))

    def require(self, kind: Kind, name: str) -> Entry:
        """The definition of that name. Raises NOT_FOUND."""
        entries = self.entries(kind)
        entry = entries.get(definitions.name_from(name))
        if entry:
            return entry
        fix = f"{toml_file.did_you_mean(name, list(entries))} See `hctl {kind} ls`."
        raise HarnessError(ErrorCode.NOT_FOUND, f"There is no {kind} {name!r}.", fix)

    def config(self) -> ProjectConfig:
        """The project's harness.toml."""
        return subfolders.load_project(self.root, self.subfolder)

    def agent(self, entry: Entry) -> AgentFile:
        """Read an agent, and check that its host and its skills exist."""
        agent = definitions.read_agent(entry.path)
        if agent.name != entry.name:
            agent.ignored.append(f"the name `{agent.name}`, since its file names it")
            agent.fields.name = definitions.checked_name(entry.path, entry.name)
            agent = replace(agent, name=entry.name)
        programs = [name.lower() for name in (*BUILT_IN_AGENTS, *self.config().agents)]
        if agent.name in programs:
            raise toml_file.invalid(
                entry.path, "name", "is that of a host or a command agent", "Choose another."
            )
        host = agent.fields.host
        if host and host not in programs:
            raise toml_file.invalid(
                entry.path, "host", f"cannot be {host!r}", toml_file.did_you_mean(host, programs)
            )
        skills = list(self.entries("skill"))
        for name in [name for name in agent.fields.skills if name not in skills]:
            if difflib.get_close_matches(name, skills):
                fix = toml_file.did_you_mean(name, skills)
                raise toml_file.invalid(entry.path, "skills", f"holds {name!r}, which is not a skill", fix)
            # It may be one of the host's own.
            agent.fields.skills.remove(name)
            agent.ignored.append(f"the skill `{name}`, until `hctl skill add` has added it")
        return agent

    def skill(self, entry: Entry) -> Skill:
        skill = definitions.read_skill(entry.path)
        return replace(skill, name=definitions.checked_name(entry.path, entry.name))

    def describe(self, entry: Entry) -> Definition:
        """A definition as clients see it. One that does not load has its problem."""
        described = Definition(
            kind=entry.kind,
            name=entry.name,
            scope=entry.scope,
            path=str(entry.path),
            shadows=list(entry.shadows),
        )
        try:
            if entry.kind == "agent":
                agent = self.agent(entry)
                described.description = agent.fields.description
                described.digest = agent.digest
                described.ignored = agent.ignored
            else:
                skill = self.skill(entry)
                described.description = skill.description
                described.digest = skill.digest
                described.version = skill.version
                described.source = skill.source
                described.attachments = skill.attachments
        except HarnessError as error:
            described.problem = f"{error.message} {error.hint}"
        return described


def _name_of(kind: Kind, path: Path) -> str | None:
    """The name of the definition at a path, or None if it is none. A skill is a folder, and an agent a file."""
    if kind == "skill" and path.is_dir():
        return definitions.name_from(path.name)
    if kind == "agent" and path.suffix.lower() == ".md":
        return definitions.name_from(path.stem)
    return None
