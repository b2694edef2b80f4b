"""An agent's definition and a skill, as they are written."""

import hashlib
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from harness_protocol.conversations import HOSTS
from harness_protocol.events import digest
from harnessd.config import rules, toml_file
from harnessd.config.rules import PolicyConfig, Rules
from harnessd.config.values import Words
from harnessd.registry import frontmatter

Tool = Literal["read", "edit", "shell", "network"]

TOOLS: tuple[Tool, ...] = ("read", "edit", "shell", "network")
SKILL_FILE = "SKILL.md"
SOURCE_FILE = ".source"
_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*")
_HOSTS_TOOLS = {
    **dict.fromkeys(("grep", "glob", "ls"), "read"),
    **dict.fromkeys(("write", "multiedit", "notebookedit"), "edit"),
    **dict.fromkeys(("webfetch", "websearch"), "network"),
    "bash": "shell",
}
_LISTS = ("triggers", "tools", "memory", "phases", "skills")
_MAX_ATTACHMENTS, _MAX_SKILL_BYTES = 200, 8 * 1024 * 1024

Description = Annotated[
    str, Meta(min_length=1, max_length=1024, description="up to 1,024 characters on when to use it")
]


class Override(Struct, kw_only=True):
    """`instructions` are added to the agent's own, and `native` keys go into the host's file as they are."""

    model: str | None = None
    instructions: str = ""
    native: Any = None


class AgentFields(Struct, kw_only=True):
    description: Description
    name: str = ""
    triggers: Words = []
    mode: Literal["primary", "subagent", "all"] = "all"
    host: str | None = None
    model: str | None = None
    tools: Annotated[list[Tool], Meta(description="some of read, edit, shell and network")] = field(
        default_factory=lambda: list(TOOLS)
    )
    permissions: Rules = field(default_factory=Rules)
    memory: Annotated[
        list[Literal["project", "personal"]], Meta(description="some of project and personal")
    ] = field(default_factory=lambda: ["project", "personal"])
    phases: Words = []
    max_steps: (
        Annotated[int, Meta(ge=1, le=100_000, description="a whole number from 1 to 100000")] | None
    ) = None
    skills: Words = []
    hosts: dict[str, Override] = {}


@dataclass(frozen=True)
class AgentFile:
    name: str
    fields: AgentFields
    instructions: str
    digest: str

    def model_for(self, host: str) -> str | None:
        """A model's name means something only to one host, so `model` is for the agent's own."""
        own = self.fields.model if self.fields.host == host else None
        return self.fields.hosts.get(host, Override()).model or own

    def instructions_for(self, host: str) -> str:
        return f"{self.instructions}\n\n{self.fields.hosts.get(host, Override()).instructions}".strip()


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    version: str | None
    source: str | None
    instructions: str
    file: Path
    attachments: list[str]
    digest: str


def read_agent(path: Path) -> AgentFile:
    table, body = frontmatter.read(path)
    for key in set(_LISTS) & set(table):
        listed = re.split("[,\uff0c\u3001]", table[key]) if isinstance(table[key], str) else table[key]
        table[key] = [each.strip().lower() if isinstance(each, str) else each for each in listed]
    if "tools" in table:
        names = (_HOSTS_TOOLS.get(name, name) for name in map(str, table["tools"]))
        table["tools"] = list(dict.fromkeys(names))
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
    name = fields.name = checked_name(path, fields.name or path.stem)
    return AgentFile(name, fields, body, digest([fields, body]))


def read_skill(folder: Path) -> Skill:
    """Keys of the format that mean nothing here are left for the hosts."""
    file = next(
        (path for path in folder.glob("*") if path.name.upper() == SKILL_FILE.upper()), folder / SKILL_FILE
    )
    table, body = frontmatter.read(file)
    description = toml_file.convert(
        file, {key: table[key] for key in ("description",) if key in table}, AgentFields
    )
    metadata = table["metadata"] if isinstance(table.get("metadata"), dict) else {}
    version = {key.lower(): value for key, value in metadata.items()}.get("version") or table.get("version")
    files = (path for path in folder.rglob("*") if path != file and not _is_litter(path.relative_to(folder)))
    attachments = sorted(
        islice((path for path in files if not path.is_dir() or path.is_symlink()), _MAX_ATTACHMENTS + 1)
    )
    # A link in a stranger's skill could lead to any file of the user's.
    if odd := next(
        (p for p in attachments if not p.is_file() or not p.resolve().is_relative_to(folder.resolve())), None
    ):
        raise toml_file.invalid(
            file, str(odd.relative_to(folder)), "is not a file of the skill's", "Copy it in."
        )
    if (
        len(attachments) > _MAX_ATTACHMENTS
        or sum(path.stat().st_size for path in attachments) > _MAX_SKILL_BYTES
    ):
        raise toml_file.invalid(file, "attachments", "are over 200 files or 8 MiB", "Leave some out.")
    contents = {
        ascii(str(p.relative_to(folder))): hashlib.sha256(p.read_bytes()).hexdigest() for p in attachments
    }
    return Skill(
        name=checked_name(file, str(table.get("name") or folder.name)),
        description=description.description,
        version=str(version) if version else None,
        source=_source(folder / SOURCE_FILE),
        instructions=body,
        file=file,
        attachments=[str(path.relative_to(folder)) for path in attachments],
        digest=digest([table, body, contents]),
    )


def _source(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(4096).strip()


def checked_name(path: Path | str, written: str) -> str:
    if not _NAME.fullmatch(name := written.strip().lower()):
        raise toml_file.invalid(
            path,
            "name",
            f"cannot be {written!r}",
            "Use up to 64 of the letters a to z and digits, joined by `-`.",
        )
    return name


def _is_litter(path: Path) -> bool:
    return any(part.startswith(".") or part == "__pycache__" for part in path.parts)
