"""An artifact as a file: JSON, or Markdown with its envelope and data in the frontmatter. Pure."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from harness_protocol import user_text
from harness_protocol.artifacts import ENVELOPE_VERSION, Artifact
from harnessd.registry import frontmatter
from harnessd.registry.frontmatter import MalformedText
from harnessd.workflow.artifact_kinds import PROGRESS


class ExportedArtifact(Struct, kw_only=True):
    """An artifact that was exported, and is now being saved again. `text` and `data` may have been edited."""

    schema_version: int
    run: str
    name: str
    kind: str
    revision: int
    text: str
    data: Any = None


class Submission(NamedTuple):
    """A file that is to be saved as an artifact: plain content, or an export."""

    text: str
    exported: ExportedArtifact | None

    def value(self, kind: str) -> Any:
        """The text of a document, or the data of any other kind. Raises MalformedText."""
        if kind == "document":
            return (self.exported or self).text
        if self.exported:
            return self.exported.data
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(self.text)
        if kind == PROGRESS and not self.text.lstrip("- ").startswith(
            ("summary:", "tasks_done:", "criteria_met:")
        ):
            return self.text
        return frontmatter.parse(self.text, "it is not JSON, and it", with_types=kind == "data")


def markdown(artifact: Artifact) -> str:
    """An artifact as Markdown, with its envelope and its data in the frontmatter."""
    fields = msgspec.to_builtins(artifact)
    if artifact.kind != "data":
        fields["data"] = _without_nulls(fields["data"])
    return frontmatter.write(fields | {"text": None}, artifact.text)


def read(text: str) -> Submission:
    """Read a file that is to be saved as an artifact. Raises MalformedText."""
    text = user_text.without_bom(text).replace("\r\n", "\n").strip("\n")
    fields = _exported_fields(text)
    if not isinstance(fields, dict) or not {"schema_version", "contract_hash"} <= set(fields):
        return Submission(text, None)
    try:
        exported = msgspec.convert(fields, ExportedArtifact, strict=False)
    except msgspec.ValidationError as error:
        raise MalformedText(f"its envelope is damaged: {error}", "Export it again.") from None
    if exported.schema_version > ENVELOPE_VERSION:
        raise MalformedText(f"its envelope has version {exported.schema_version}", "Upgrade harnessd.")
    return Submission(text, exported)


def _exported_fields(text: str) -> Any:
    """What the text holds, if it is JSON or Markdown with an envelope."""
    parts = frontmatter.split(text)
    if not parts or "schema_version:" not in parts[0]:
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text)
        return None
    header, body = parts
    fields = frontmatter.parse(header, "its frontmatter")
    if not isinstance(fields, dict):
        return None
    if fields.get("kind") == "data":
        fields["data"] = frontmatter.parse(header, "its frontmatter", with_types=True).get("data")
    return fields | {"text": body}


def _without_nulls(value: Any) -> Any:
    """Frontmatter is read as text, in which null would be a word."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value
