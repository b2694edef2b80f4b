"""An artifact as a file: JSON, or Markdown with its envelope and data in the frontmatter. Pure."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from harness_protocol.artifacts import ENVELOPE_VERSION, Artifact
from harnessd.registry import frontmatter
from harnessd.registry.frontmatter import Malformed
from harnessd.workflow.artifact_kinds import PROGRESS


class Exported(Struct, kw_only=True):
    """What saving needs of either form. `text` and `data` may have been edited."""

    schema_version: int
    run: str
    name: str
    kind: str
    revision: int
    text: str
    data: Any = None


class Submission(NamedTuple):
    text: str
    exported: Exported | None

    def value(self, kind: str) -> Any:
        """Raises Malformed."""
        if self.exported:
            return self.exported.text if kind == "document" else self.exported.data
        if kind == "document":
            return self.text
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(self.text)
        if kind == PROGRESS and not self.text.lstrip("- ").startswith(
            ("summary:", "tasks_done:", "criteria_met:")
        ):
            return self.text
        return frontmatter.parse(self.text, "it is not JSON, and it", with_types=kind == "data")


def markdown(artifact: Artifact) -> str:
    fields = msgspec.to_builtins(artifact)
    if artifact.kind != "data":
        fields["data"] = _without_nulls(fields["data"])
    return frontmatter.write(fields | {"text": None}, artifact.text)


def read(text: str) -> Submission:
    """Raises Malformed."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").strip("\n")
    fields: Any = None
    if (parts := frontmatter.split(text)) and "schema_version:" in parts[0]:
        fields = frontmatter.parse(parts[0], "its frontmatter")
        if isinstance(fields, dict) and fields.get("kind") == "data":
            fields["data"] = frontmatter.parse(parts[0], "its frontmatter", with_types=True).get("data")
        fields = fields | {"text": parts[1]} if isinstance(fields, dict) else None
    else:
        with suppress(msgspec.DecodeError, RecursionError):
            fields = msgspec.json.decode(text)
    if not isinstance(fields, dict) or not {"schema_version", "contract_hash"} <= set(fields):
        return Submission(text, None)
    try:
        exported = msgspec.convert(fields, Exported, strict=False)
    except msgspec.ValidationError as error:
        raise Malformed(f"its envelope is damaged: {error}", "Export it again.") from None
    if exported.schema_version > ENVELOPE_VERSION:
        raise Malformed(f"its envelope has version {exported.schema_version}", "Upgrade harnessd.")
    return Submission(text, exported)


def _without_nulls(value: Any) -> Any:
    """Frontmatter is read as text, in which null would be a word."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
