"""Reads and writes Markdown with YAML frontmatter. yaml is imported late, since most runs use no definition."""

import re
from pathlib import Path
from typing import Any

from harness_protocol import user_text
from harness_protocol.errors import ErrorCode, HarnessError

MAX_FILE_BYTES = 256 * 1024
_MAX_DEPTH = 50
_MAX_ENTRIES = 200
# A key at the start of a line, with all that follows until the next. The labels in a description's examples are none.
_KEY = r"(?!(?:Context|[Uu]ser|[Aa]ssistant|Examples?):)[A-Za-z_][\w-]*"
_ENTRY = re.compile(rf"^({_KEY}):(?=\s)(.*?)(?=^{_KEY}:\s|\Z)", re.DOTALL | re.MULTILINE)
_PROSE_KEYS = ("description", "argument-hint", "when_to_use")
_PARTS = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)


class MalformedText(Exception):
    """A text cannot be parsed. The message says why, and `fix` what to do."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem)
        self.fix = fix


def read(path: Path) -> tuple[dict[str, Any], str]:
    """Read a file's frontmatter, with its keys in lower case, and the text under it. Does blocking I/O."""

    def invalid(problem: object, fix: str) -> HarnessError:
        return HarnessError(ErrorCode.INVALID_CONFIG, f"{path}: {problem}.", fix)

    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise invalid(
                "it is not a file of up to 256 KiB", "Check the path, and move long text to an attachment."
            )
        text = user_text.read(path)
        if "\0" in text:
            raise invalid("it holds a NUL, as UTF-16 does", "Save it with the UTF-8 encoding.")
        parts = split(text)
        if parts is None:
            raise invalid(
                "it has no frontmatter", "Start it with `---`, a `description:` line and another `---`."
            )
        fields = parse_as_hosts_do(parts[0]) or {}
    except UnicodeDecodeError:
        raise invalid("it is not UTF-8", "Save it with that encoding.") from None
    except OSError as error:
        raise invalid(error.strerror, "Check its permissions.") from None
    except MalformedText as error:
        raise invalid(error, error.fix) from None
    if not isinstance(fields, dict):
        raise invalid(
            "its frontmatter has no keys", "Write each as `key: value`, with a plain colon and space."
        )
    return {key.lower(): value for key, value in fields.items() if value != ""}, parts[1]


def split(text: str) -> tuple[str, str] | None:
    """The frontmatter and the text under it, or None if there is no frontmatter."""
    parts = _PARTS.fullmatch(text)
    if parts is None:
        return None
    return parts[1], parts[2].strip()


def parse(text: str, what: str, *, with_types: bool = False) -> Any:
    """Parse YAML, or raise MalformedText, in whose message the text is called `what`.

    Without `with_types` every value is text, so that the version 1.10 is not 1.1, nor the trigger `no` false.
    """
    import yaml

    try:
        # A few aliases can stand for gigabytes, and deep nesting takes quadratic time.
        depth = 0
        for event in yaml.parse(text):
            if isinstance(event, yaml.AliasEvent):
                raise MalformedText(
                    f"{what} has an alias", "Write the value out, or put a leading `*` in quotes."
                )
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > _MAX_DEPTH:
                raise MalformedText(f"{what} is nested over {_MAX_DEPTH} deep", "Check its brackets.")
        return yaml.load(text, yaml.SafeLoader if with_types else yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        problem = " ".join(str(error).split())[:200]
        raise MalformedText(
            f"{what} is not YAML: {problem}", "Put a value that has `: ` in quotes."
        ) from None


def parse_as_hosts_do(head: str, *, with_types: bool = False) -> Any:
    """Parse frontmatter that may not quite be YAML. A value that cannot be parsed is text, as `a: b: c` is."""
    try:
        return parse(head, "its frontmatter", with_types=with_types)
    except MalformedText:
        entries = list(_ENTRY.finditer(head))
        if not entries or len(entries) > _MAX_ENTRIES:
            raise
    fields: dict[str, Any] = {}
    for entry in entries:
        key, value = entry[1], entry[2].strip()
        try:
            parsed = parse(entry[0], "its frontmatter", with_types=with_types)
        except MalformedText:
            # A list or a table that is broken may have been meant to forbid something.
            is_structured = value.startswith(("[", "{", "*", "&")) or entry[2].lstrip(" ").startswith("\n")
            if is_structured and key.lower() not in _PROSE_KEYS:
                raise
            parsed = None
        fields |= parsed if isinstance(parsed, dict) else {key: value}
    return fields


def write(fields: dict[str, Any], body: str) -> str:
    """A text with frontmatter. Keys whose value is None are left out."""
    import yaml

    present = {key: value for key, value in fields.items() if value is not None}
    return f"---\n{yaml.safe_dump(present, sort_keys=False, allow_unicode=True, width=10_000)}---\n\n{body}\n"


def typed(value: Any) -> Any:
    """What YAML makes of a value that was read as text, for a host's own keys."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(typed, value))
    if re.fullmatch(r"-?\d{1,15}(\.\d+)?", value):
        return float(value) if "." in value else int(value)
    return {"true": True, "false": False}.get(value.lower(), value)
