"""Reads an agent's definition and a skill from their files. It does blocking I/O."""

import hashlib
import json
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from harness_protocol.conversations import HOSTS
from harness_protocol.events import digest
from harnessd.config import rules, toml_file
from harnessd.config.rules import PolicyConfig, RuleLists
from harnessd.config.values import Words
from harnessd.registry import frontmatter, host_formats
from harnessd.registry.host_formats import TOOLS, Tool

SKILL_FILE = "SKILL.md"
SOURCE_FILE = ".source"
_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*")
_LIST_KEYS = ("triggers", "memory", "phases", "skills")
_MAX_ATTACHMENTS = 200
_MAX_SKILL_BYTES = 8 * 1024 * 1024

Description = Annotated[str, Meta(min_length=1, description="a few words on when to use it")]


class HostOverride(Struct, kw_only=True):
    """What an agent has for one host alone.

    `instructions` are added to the agent's own, and `native` keys go into the host's file as they are.
    """

    model: str | None = None
    instructions: str = ""
    native: Any = None


class AgentFields(Struct, kw_only=True):
    """The keys of an agent's frontmatter."""

    description: Description
    name: str = ""
    triggers: Words = []
    mode: Literal["primary", "subagent", "all"] = "all"
    host: str | None = None
    model: str | None = None
    tools: Annotated[list[Tool], Meta(description="some of read, edit, shell and network")] = field(
        default_factory=lambda: list(TOOLS)
    )
    permissions: RuleLists = field(default_factory=RuleLists)
    memory: Annotated[
        list[Literal["project", "personal"]], Meta(description="some of project and personal")
    ] = field(default_factory=lambda: ["project", "personal"])
    phases: Words = []
    max_steps: (
        Annotated[int, Meta(ge=1, le=100_000, description="a whole number from 1 to 100000")] | None
    ) = None
    skills: Words = []
    hosts: dict[str, HostOverride] = {}


@dataclass(frozen=True)
class AgentFile:
    """An agent's definition, as it was read from its file. `ignored` names what in that means nothing here."""

    name: str
    fields: AgentFields
    instructions: str
    digest: str
    ignored: list[str]

    def model_for(self, host: str) -> str | None:
        """The model to use on a host. A model's name means something to one host only, the agent's own."""
        own = self.fields.model if self.fields.host == host else None
        return self.fields.hosts.get(host, HostOverride()).model or own

    def instructions_for(self, host: str) -> str:
        return f"{self.instructions}\n\n{self.fields.hosts.get(host, HostOverride()).instructions}".strip()


@dataclass(frozen=True)
class Skill:
    """A skill, as it was read from its folder. `source` says where it was copied from."""

    name: str
    description: str
    version: str | None
    source: str | None
    instructions: str
    file: Path
    attachments: list[str]
    digest: str


def read_agent(path: Path) -> AgentFile:
    """Read an agent's file. Raises INVALID_CONFIG."""
    written, body = read_codex_agent(path) if path.suffix.lower() == ".toml" else frontmatter.read(path)
    table, ignored = host_formats.translate(written, AgentFields.__struct_fields__)
    for key in set(_LIST_KEYS) & set(table):
        if isinstance(table[key], str):
            # At commas, the Chinese and Japanese ones too.
            table[key] = re.split("[,\uff0c\u3001]", table[key])
        table[key] = [item.strip().lower() if isinstance(item, str) else item for item in table[key]]
    table |= {key: frontmatter.typed(table[key]) for key in ("max_steps", "max-steps") if key in table}
    fields = toml_file.convert(path, table, AgentFields)
    fields.host = fields.host and fields.host.strip().lower()
    fields.hosts = {host.lower(): override for host, override in fields.hosts.items()}
    for host, override in fields.hosts.items():
        if host not in HOSTS:
            raise toml_file.invalid(
                path, f"hosts.{host}", "is not a host", toml_file.did_you_mean(host, list(HOSTS))
            )
        if not isinstance(override.native, dict | None):
            raise toml_file.invalid(
                path, f"hosts.{host}.native", "must hold keys", "Write each as `key: value`."
            )
    permissions = fields.permissions
    rules.validate(
        path, PolicyConfig(allow=permissions.allow, ask=permissions.ask, deny=permissions.deny), "permissions"
    )
    if not body:
        raise toml_file.invalid(path, "instructions", "are missing", "Write them under the frontmatter.")
    name = fields.name = checked_name(path, name_from(fields.name or path.stem))
    return AgentFile(name, fields, body, digest([fields, body]), ignored)


def read_codex_agent(path: Path) -> tuple[dict[str, Any], str]:
    """Read the TOML file of one of Codex's agents, as frontmatter and the text under it."""
    table = toml_file.parse(path)
    body = str(table.pop("developer_instructions", "")).strip()
    return json.loads(json.dumps(table | {"host": "codex"}, default=str), parse_int=str), body


def read_skill(folder: Path) -> Skill:
    """Read a skill's folder. Keys of the format that mean nothing here are left for the hosts."""
    file = next(
        (path for path in folder.glob("*") if path.name.upper() == SKILL_FILE.upper()), folder / SKILL_FILE
    )
    table, body = frontmatter.read(file)
    # A skill's description has the same limits as an agent's.
    # Without one, Claude Code takes the first paragraph.
    only_description = {"description": table.get("description") or body.partition("\n\n")[0].lstrip("# ")}
    description = toml_file.convert(file, only_description, AgentFields).description
    metadata = table["metadata"] if isinstance(table.get("metadata"), dict) else {}
    version = {key.lower(): value for key, value in metadata.items()}.get("version") or table.get("version")
    attachments = _attachments(folder, file)
    contents = {
        ascii(str(path.relative_to(folder))): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in attachments
    }
    return Skill(
        name=checked_name(file, name_from(str(table.get("name") or folder.name))),
        description=description,
        version=str(version) if version else None,
        source=_source(folder / SOURCE_FILE),
        instructions=body,
        file=file,
        attachments=[str(path.relative_to(folder)) for path in attachments],
        digest=digest([table, body, contents]),
    )


def _attachments(folder: Path, skill_file: Path) -> list[Path]:
    """The other files of a skill."""
    paths = (
        path
        for path in folder.rglob("*")
        if path != skill_file and not _is_hidden_or_cached(path.relative_to(folder))
    )
    files = (path for path in paths if not path.is_dir() or path.is_symlink())
    attachments = sorted(islice(files, _MAX_ATTACHMENTS + 1))
    for path in attachments:
        # A link in a stranger's skill could lead to any file of the user's.
        if not path.is_file() or not path.resolve().is_relative_to(folder.resolve()):
            name = str(path.relative_to(folder))
            raise toml_file.invalid(skill_file, name, "is not a file of the skill's", "Copy it in.")
    total_bytes = sum(path.stat().st_size for path in attachments)
    if len(attachments) > _MAX_ATTACHMENTS or total_bytes > _MAX_SKILL_BYTES:
        raise toml_file.invalid(skill_file, "attachments", "are over 200 files or 8 MiB", "Leave some out.")
    return attachments


def _source(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(4096).strip()


def name_from(written: str) -> str:
    """Turn a name that a host accepts, such as `Code Reviewer` or `code_reviewer`, into `code-reviewer`."""
    return re.sub(r"[\s_:-]+", "-", written.strip().lower())


def checked_name(path: Path | str, written: str) -> str:
    """The name in lower case. Raises INVALID_CONFIG unless every host would accept it."""
    name = written.strip().lower()
    if not _NAME.fullmatch(name):
        raise toml_file.invalid(
            path,
            "name",
            f"cannot be {written!r}",
            "Use up to 64 of the letters a to z and digits, joined by `-`.",
        )
    return name


def _is_hidden_or_cached(path: Path) -> bool:
    return any(part.startswith(".") or part == "__pycache__" for part in path.parts)
