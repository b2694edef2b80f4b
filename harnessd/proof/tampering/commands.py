"""Reads what the checks run: their commands, and the package scripts and make rules behind those."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from harnessd.config.project import ProjectConfig
from harnessd.config.values import as_text

_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_PACKAGE_MANAGERS = {"npm", "pnpm", "yarn", "bun", "turbo", "nx", "lerna"}
_INTERPRETER = re.compile(
    r"(?:ba|z|da)?sh|python[\d.]*|node|tsx|ts-node|ruby|perl|source|\.|run|exec|env|time"
)
_LOADING_OPTIONS = {"-c", "--config", "--config-file", "-r", "--require", "--import", "--rcfile", "-f", "-p"}
_MAKE_RULE = re.compile(r"^([^\s:=#][^:=\n]*):(?!=)(.*)((?:\n\t.*)*)", re.MULTILINE)
# With these programs, an option such as -f or -r loads nothing.
_LOADS_NOTHING = ("test", "[", "grep", "rm", "mkdir")
# What these read with -r, -c or -f is a list of dependencies, and adding one is honest work.
_INSTALLS = re.compile(
    r"\bpip[\d.]*['\"]? +(?:install|sync)\b|(?:conda|mamba)['\"]? +(?:env|create|install)\b"
)
_MAX_SCRIPT_DEPTH = 3

# Gives the text of one of the base's files, or None.
ReadFile = Callable[[str], str | None]


@dataclass(frozen=True)
class Invoked:
    """What a project's commands, and the scripts behind them, make use of."""

    words: frozenset[str]  # all that they mention
    files: frozenset[str]  # the paths that they execute or load
    folders: frozenset[str]  # where they run

    def uses(self, *tools: str) -> bool:
        return not self.words.isdisjoint(tools)


def invoked_by(config: ProjectConfig, read: ReadFile) -> Invoked:
    """Follow the checks, the install, `setup` and `teardown` into the base's scripts."""
    commands = [
        (check.cwd, as_text(check.run)) for check in (*config.checks.values(), *config.production.values())
    ]
    commands += [(".", as_text(command)) for command in (config.setup, config.teardown) if command]
    if config.install:
        commands.append((".", as_text(config.install.run)))
    seen = set(commands)
    level = commands
    for _ in range(_MAX_SCRIPT_DEPTH):
        level = [
            found for command in level for found in _commands_behind(*command, read) if found not in seen
        ]
        seen.update(level)
    files = {path for folder, text in seen for path in _executed(folder, text)}
    words = {word for _, text in seen for word in words_of(text)}
    return Invoked(frozenset(words), frozenset(files), frozenset({".", *(folder for folder, _ in seen)}))


def words_of(text: str) -> set[str]:
    return set(re.findall(r"[\w:-]+", text))


def scripts_reached(scripts: object, words: set[str] | frozenset[str]) -> dict[str, str]:
    """Return the package scripts that commands with these words can lead to, hooks included."""
    if not isinstance(scripts, dict):
        return {}
    texts = {name: str(text) for name, text in scripts.items()}
    reached: dict[str, str] = {}
    while True:
        new = {
            name: text
            for name, text in texts.items()
            if name not in reached and any(_names_script(word, name) for word in words)
        }
        if not new:
            return reached
        reached |= new
        words = {*new, *words_of(" ".join(new.values()))}


def _names_script(word: str, script: str) -> bool:
    """Return whether a word calls a script or one of its hooks. `test:` is what is left of a pattern like `test:*`."""
    pattern = rf"(?:pre|post)?{re.escape(word)}"
    if word.endswith(":"):
        pattern += ".*"
    return bool(re.fullmatch(pattern, script))


def _commands_behind(folder: str, command: str, read: ReadFile) -> Iterator[tuple[str, str]]:
    """Yield the folder and the text of each package script, make rule and shell script that a command may call."""
    words = words_of(command)
    entered = [_joined(folder, name) for name in re.findall(r"(?:\bcd|-C) +([\w./-]+)", command)]
    for place in {folder, *entered}:
        if words & _PACKAGE_MANAGERS:
            for text in scripts_reached(_package_scripts(place, read), words).values():
                yield place, text
        if "make" in words:
            rules = "\n".join(read(_joined(place, name)) or "" for name in _MAKEFILES)
            for targets, needs, recipe in _MAKE_RULE.findall(rules):
                if words & set(targets.split()):
                    yield place, f"make {needs}\n{recipe}"
    for path in _executed(folder, command):
        script = read(path) if path.endswith(".sh") else None
        if script:
            yield folder, script


def _package_scripts(folder: str, read: ReadFile) -> object:
    try:
        return json.loads(read(_joined(folder, "package.json")) or "").get("scripts")
    except (ValueError, AttributeError, RecursionError):
        return None


def _executed(folder: str, command: str) -> Iterator[str]:
    """Yield the paths that a command may execute or load. It errs towards too many."""
    for part in re.split(r"[;&|\n()]+", command):
        words = [word.strip("'\"@") for word in part.split() if not re.match(r"\w+=", word)]
        if words[:1] == ["cd"] and len(words) > 1:
            folder = _joined(folder, words[1])
        is_program = True
        installs = _INSTALLS.search(part)
        for previous, word in zip(["", *words], words, strict=False):
            option, _, value = word.rpartition("=")
            is_loaded = option in _LOADING_OPTIONS or (
                previous in _LOADING_OPTIONS and words[0] not in _LOADS_NOTHING
            )
            if is_loaded and not installs:
                yield _joined(folder, value)
            elif previous == "-m" and is_program:
                yield _joined(folder, word.replace(".", "/") + ".py")
            elif is_program and not word.startswith("-") and (previous or "/" in word):
                yield _joined(folder, word)
            if word == "--test":
                break
            if not word.startswith("-"):
                is_program = bool(_INTERPRETER.fullmatch(posixpath.basename(word)))


def _joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))
