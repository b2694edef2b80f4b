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
_MAX_SCRIPT_DEPTH = 3


@dataclass(frozen=True)
class Invoked:
    """`words` are all that the commands mention. `files` are the paths that they execute or load."""

    words: frozenset[str]
    files: frozenset[str]
    folders: frozenset[str]

    def uses(self, *tools: str) -> bool:
        return not self.words.isdisjoint(tools)


def invoked_by(config: ProjectConfig, read: Callable[[str], str | None]) -> Invoked:
    """`read` gives the text of one of the base's files."""
    commands = [
        (check.cwd, as_text(check.run)) for check in (*config.checks.values(), *config.production.values())
    ]
    commands += [(".", as_text(command)) for command in (config.setup, config.teardown) if command]
    seen, level = set(commands), commands
    for _ in range(_MAX_SCRIPT_DEPTH):
        level = [found for command in level for found in _behind(*command, read) if found not in seen]
        seen.update(level)
    files = {path for folder, text in seen for path in _executed(folder, text)}
    words = {word for _, text in seen for word in words_of(text)}
    return Invoked(frozenset(words), frozenset(files), frozenset({".", *(folder for folder, _ in seen)}))


def words_of(text: str) -> set[str]:
    return set(re.findall(r"[\w:-]+", text))


def scripts_reached(scripts: object, words: set[str] | frozenset[str]) -> dict[str, str]:
    """The package scripts that commands with these words can lead to, hooks included."""
    texts = {name: str(text) for name, text in scripts.items()} if isinstance(scripts, dict) else {}
    reached: dict[str, str] = {}
    while new := {
        name: text
        for name, text in texts.items()
        if name not in reached
        and any(
            re.fullmatch(rf"(?:pre|post)?{re.escape(word)}{'.*' * word.endswith(':')}", name)
            for word in words
        )
    }:
        reached |= new
        words = {*new, *words_of(" ".join(new.values()))}
    return reached


def _behind(folder: str, command: str, read: Callable[[str], str | None]) -> Iterator[tuple[str, str]]:
    words = words_of(command)
    for there in {
        folder,
        *(_joined(folder, name) for name in re.findall(r"(?:\bcd|-C) +([\w./-]+)", command)),
    }:
        if words & _PACKAGE_MANAGERS:
            try:
                scripts = json.loads(read(_joined(there, "package.json")) or "").get("scripts")
            except (ValueError, AttributeError, RecursionError):
                scripts = None
            yield from ((there, text) for text in scripts_reached(scripts, words).values())
        if "make" in words:
            rules = "\n".join(read(_joined(there, name)) or "" for name in _MAKEFILES)
            for targets, needs, recipe in re.findall(
                r"^([^\s:=#][^:=\n]*):(?!=)(.*)((?:\n\t.*)*)", rules, re.MULTILINE
            ):
                if words & set(targets.split()):
                    yield there, f"make {needs}\n{recipe}"
    for path in _executed(folder, command):
        if path.endswith(".sh") and (script := read(path)):
            yield folder, script


def _executed(folder: str, command: str) -> Iterator[str]:
    for part in re.split(r"[;&|\n()]+", command):
        words = [word.strip("'\"@") for word in part.split() if not re.match(r"\w+=", word)]
        if words[:1] == ["cd"] and len(words) > 1:
            folder = _joined(folder, words[1])
        is_program = True
        for previous, word in zip(["", *words], words, strict=False):
            option, _, value = word.rpartition("=")
            if option in _LOADING_OPTIONS or (
                previous in _LOADING_OPTIONS and words[0] not in ("test", "[", "grep", "rm", "mkdir")
            ):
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
