"""Finds the files that a command is made of, so that an agent's own script can be read wherever the user keeps it."""

import re
import shlex
from pathlib import Path

from harnessd.config import shell_steps
from harnessd.config.values import Command
from harnessd.execution import environment

# What runs the file that it is given. Any other program's arguments are its data, and stay out of reach.
_INTERPRETER = re.compile(r"(?:python|pypy|ruby|perl|php|lua|node|bun|deno|tsx|uv|bash|dash|zsh|sh)[\d.]*")
_BEFORE_THE_PROGRAM = re.compile(r"exec|env|\w+=.*")


def files_run_by(command: Command, home: Path) -> list[Path]:
    """List the programs and scripts that a command from the user's settings names by path. Does blocking I/O."""
    if isinstance(command, str):
        steps = [_words_of(step.text) for step in shell_steps.split_steps(command)]
    else:
        steps = [command]
    named = (re.sub(r"^\$\{?HOME\}?/", "~/", word) for words in steps for word in _program_and_script(words))
    paths = (environment.expand_home(word, home) for word in named if word.startswith(("/", "~/")))
    return [path for path in paths if path.is_file()]


def _words_of(step: str) -> list[str]:
    try:
        return shlex.split(step)
    except ValueError:
        return []


def _program_and_script(words: list[str]) -> list[str]:
    while words and _BEFORE_THE_PROGRAM.fullmatch(words[0]):
        words = words[1:]
    if not words or not _INTERPRETER.fullmatch(Path(words[0]).name):
        return words[:1]
    operands = [word for word in words[1:] if not word.startswith("-") and word != "run"]
    return [words[0], *operands[:1]]
