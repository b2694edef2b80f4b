"""Picks the names that the user docs show. Only those are released, and so must keep working."""

import re
from functools import cache

_NOT_FOR_USERS = ("architecture.md", "benchmarks.md", "contributing.md", "promises.md")


class UserDocs:
    """The user docs of the source tree at `root`."""

    def __init__(self, root):
        pages = [root / "README.md", *root.glob("docs/*.md"), *root.glob("protocol/*.md")]
        self._pages = {str(page.relative_to(root)): page.read_text() for page in pages}
        self._everything = "\n".join(
            text for path, text in self._pages.items() if not path.endswith(_NOT_FOR_USERS)
        )
        self._code = _code_in(self._everything)
        self._commands = _index_commands(self._pages["docs/commands.md"])
        self._classes = _index_classes(self._pages["protocol/methods.md"])

    def shows(self, name):
        """Return whether the docs show a name, written as `names.list_names` writes it."""
        kind, _, rest = name.partition(" ")
        if kind == "hctl":
            return self._shows_command(name)
        if kind == "method":
            return f"## `{rest.split()[0]}`" in self._pages["protocol/methods.md"]
        if kind in ("error", "event"):
            return _has_word(self._everything, rest)
        if kind == "mcp":
            return _has_words(_code_in(self._pages["docs/setup.md"]), rest)
        if name.startswith("harness_client."):
            return _has_words(_code_in(self._pages["docs/python.md"]), name.replace("__init__", ""))
        if name.startswith("harness_protocol."):
            return self._shows_protocol_name(name)
        # What is left is a key of a settings file, or one of its choices.
        return _has_words(self._code, rest.partition("=")[0]) and _has_words(self._everything, rest)

    def _shows_command(self, name):
        command, dash, flag = name.partition(" -")
        if command == "hctl":
            return not dash or _has_word(self._everything, f"-{flag}")
        if command not in self._commands:
            return False
        return not dash or _has_word(self._commands[command], f"-{flag}")

    def _shows_protocol_name(self, name):
        _, module, class_name, *field = name.split(".", 3)
        if not field:
            return _has_word(self._pages["docs/python.md"], class_name)
        section = self._classes.get(f"{module}.{class_name}") or self._classes.get(class_name, "")
        field_name, _, choice = field[0].partition("=")
        if f"| `{field_name}` |" not in section:
            return False
        return not choice or f"`{choice}`" in self._pages["protocol/methods.md"]


def _index_commands(page):
    """Map each command, such as `hctl memory add`, to its section of the command reference."""
    sections = {}
    for section in page.split("\n### `")[1:]:
        command = re.match(r"hctl(?: [a-z-]+)*", section)[0]
        sections[command] = section
    return sections


def _index_classes(page):
    """Map each class, by the name that the method reference gives it, to its section."""
    sections = {}
    for section in page.split("\n## ")[1:]:
        heading = section.partition("\n")[0]
        request = re.search(r"\(`(\w+\.\w+)`\)\. (?:Result|Items):", section)
        if request:
            sections[request[1]] = section
        else:
            sections[heading.removeprefix("harness_protocol.")] = section
    return sections


def _code_in(text):
    return "\n".join(re.findall(r"```.*?```|`[^`\n]+`", text, re.DOTALL))


@cache
def _has_word(text, word):
    return bool(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text))


def _has_words(text, name):
    return all(_has_word(text, word) for word in re.findall(r"[\w-]+", name))
