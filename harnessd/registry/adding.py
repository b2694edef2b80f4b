"""Adds an agent or a skill to the user's or the project's definitions. Everything here does blocking I/O."""

import shutil
from pathlib import Path

from harness_protocol import files
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harness_protocol.registry import AddDefinition, Definition
from harnessd.config.project import BUILT_IN_AGENTS
from harnessd.registry import definitions, frontmatter
from harnessd.registry.catalog import Catalog, Entry
from harnessd.registry.definitions import SKILL_FILE, SOURCE_FILE
from harnessd.registry.host_formats import TOOLS

# The content and mode of each file of a definition, by its path inside that. An agent is one file, named "".
_Files = dict[str, tuple[bytes, int]]


def add(catalog: Catalog, call: AddDefinition, state: Path) -> Definition:
    """Write a definition: a copy of the one at `call.path`, or else a template to fill in."""
    if call.path:
        name, contents = _copy_of(call, Path(call.path))
    else:
        name, contents = _template(call)
    if call.kind == "agent" and name in BUILT_IN_AGENTS:
        raise HarnessError(ErrorCode.CONFLICT, f"{name} is the name of a host.", "Choose another.")
    present = catalog.entries(call.kind, (call.scope,)).get(name)
    if present:
        if not call.replace:
            hint = "Edit it there, or pass --replace, which keeps a backup."
            raise HarnessError(ErrorCode.CONFLICT, f"There is already {present.path}.", hint)
        files.back_up(present.path, state)
        if present.path.is_dir() and not present.path.is_symlink():
            shutil.rmtree(present.path)
        else:
            present.path.unlink()
    file_name = name if call.kind == "skill" else f"{name}.md"
    path = catalog.folder(call.kind, call.scope) / file_name
    for relative, (content, mode) in contents.items():
        files.replace(path / relative, content, mode)
    return catalog.describe(Entry(call.kind, name, call.scope, path))


def _copy_of(call: AddDefinition, path: Path) -> tuple[str, _Files]:
    """The name and the files of an existing definition."""
    if call.kind == "agent":
        name = definitions.read_agent(path).name
        content = path.read_bytes()
        if path.suffix.lower() == ".toml":
            content = frontmatter.write(*definitions.read_codex_agent(path)).encode()
        return name, {"": (content, 0o644)}
    folder = path.parent if path.is_file() else path
    skill = definitions.read_skill(folder)
    contents = {
        name: ((folder / name).read_bytes(), (folder / name).stat().st_mode & 0o755)
        for name in skill.attachments
    }
    source = f"{redact(call.source or str(folder))}\n".encode(errors="replace")
    return skill.name, contents | {SKILL_FILE: (skill.file.read_bytes(), 0o644), SOURCE_FILE: (source, 0o644)}


def _template(call: AddDefinition) -> tuple[str, _Files]:
    """The name and the files of a new definition."""
    name = definitions.checked_name("The request", call.name or "")
    fields: dict[str, object] = {"name": name, "description": call.description or f"Say when to use {name}."}
    if call.kind == "skill":
        file_name = SKILL_FILE
        fields["metadata"] = {"version": "1"}
    else:
        file_name = ""
        fields["tools"] = list(TOOLS)
    text = frontmatter.write(fields, "Write its instructions here.")
    return name, {file_name: (text.encode(), 0o644)}
