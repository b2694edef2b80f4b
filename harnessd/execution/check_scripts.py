"""Follows a check's command into the package scripts, make rules, just recipes and shell scripts that it calls.

The result is one list of steps, in the order in which they run. It is a reading, not an execution: variables are
not expanded, and a program in any other language stays one step. All of this does blocking I/O.
"""

import json
import re
import shlex
from itertools import dropwhile
from pathlib import Path

from harnessd.config import watch_modes
from harnessd.config.detection.findings import JUST_RECIPE, JUSTFILES, manifest, table, text_of
from harnessd.config.project import Check
from harnessd.config.shell_steps import JUNIT_MARK, Step, split_steps
from harnessd.config.values import as_text

_MAX_DEPTH = 4
_MAX_SCRIPTS = 100
_MAX_SCRIPT_CHARS = 100_000
_SHELLS = ("sh", "bash", "dash", "zsh")
_LAUNCHER = re.compile(r"\w+=.*|env|exec|time|command", re.DOTALL)
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_MAKE_RULE = re.compile(r"^([^\s:=#][^:=\n]*+)::?(?!=)(.*)((?:\n\t.*)*)", re.MULTILINE)


def steps_behind(check: Check, checkout: Path) -> list[Step]:
    """List the steps that a check's command comes to."""
    return _ScriptReader(checkout).steps(as_text(check.run), checkout / check.cwd, _MAX_DEPTH)


def endless_step(steps: list[Step]) -> str | None:
    """Find a step that is certain to run, and that waits for files to change."""
    if any(re.match(r"(?:if|case|while|until|test|\[\[?) ", step.text) for step in steps):
        return None
    for step, following in zip(steps, [*steps[1:], Step(";", "")], strict=False):
        is_bounded = (
            following.after == "&" or step.after == "||" or re.search(r"\btimeout |^echo ", step.text)
        )
        if not is_bounded and watch_modes.without_watching(step.text) != step.text:
            return step.text
    return None


class _ScriptReader:
    """Expands commands into steps, reading a bounded number of scripts, all within one checkout."""

    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout.resolve()
        self._scripts_left = _MAX_SCRIPTS

    def steps(self, command: str, folder: Path, depth: int) -> list[Step]:
        found = []
        for step in split_steps(command[:_MAX_SCRIPT_CHARS]):
            words = _words(step.text)
            if words[:1] == ["cd"] and words[1:]:
                folder /= words[1]
            found += self._expand(step, words, folder, depth)
        return found

    def _expand(self, step: Step, words: list[str], folder: Path, depth: int) -> list[Step]:
        """Return the steps of the script that a step calls, or else the step itself."""
        if not words or not depth or not self._scripts_left:
            return [step]
        script = self._script(words, step.text, folder)
        if not script:
            return [step]
        self._scripts_left -= 1
        inner = self.steps(script, folder, depth - 1)
        if not inner:
            return [step]
        if words[0] == "make":
            # Its own exit status differs from the recipe's.
            inner.insert(0, Step(";", ": make"))
        return [Step(step.after, inner[0].text), *inner[1:]]

    def _script(self, words: list[str], text: str, folder: Path) -> str | None:
        """Return the text of the script that a step's words call, if they call one."""
        program, *arguments = words
        try:
            if not folder.resolve().is_relative_to(self._checkout):
                return None
            if program in _PACKAGE_MANAGERS:
                return _package_script(arguments, folder)
            if program == "just":
                return _just_recipes(arguments, folder)
            if program == "make":
                return _recipes(arguments, folder)
            return _shell_script(program, arguments, folder, has_report=JUNIT_MARK in text)
        except (OSError, RuntimeError, ValueError):
            # A word that is no usable path names no script.
            return None


def _words(text: str) -> list[str]:
    """Split a step into words, less any leading assignments and launchers such as `env`."""
    try:
        return list(dropwhile(_LAUNCHER.fullmatch, shlex.split(text)))
    except ValueError:
        return []


def _package_script(arguments: list[str], folder: Path) -> str | None:
    """Return what a package manager runs for these arguments, with the script's `pre` and `post` hooks."""
    if "--" in arguments and arguments[0] == "exec":
        return shlex.join(arguments[arguments.index("--") + 1 :])
    operands = list(dropwhile(lambda word: word in ("run", "run-script", "-s", "--silent"), arguments))
    name, *rest = operands or [""]
    scripts = table(manifest(folder / "package.json", json.loads), "scripts")
    if name not in scripts:
        return None
    main = f"{scripts[name]} {shlex.join(word for word in rest if word != '--')}"
    parts = [scripts.get(f"pre{name}"), main, scripts.get(f"post{name}")]
    return " && ".join(str(part) for part in parts if part)


def _recipes(arguments: list[str], folder: Path) -> str | None:
    """Return what make runs for these arguments. It stops at the first line that fails, so they are joined by `&&`."""
    if any(argument.startswith(("-C", "-f")) for argument in arguments):
        return None
    text = "\n".join(text_of(folder / name) for name in ("GNUmakefile", "makefile", "Makefile"))
    rules = _MAKE_RULE.findall(text[:_MAX_SCRIPT_CHARS].replace("\\\n", " "))
    lines = []
    goals = [argument for argument in arguments if argument[:1] != "-" and "=" not in argument]
    for goal in goals:
        for targets, needs, recipe in rules:
            if goal not in targets.split():
                continue
            lines += [f"make {shlex.quote(need)}" for need in needs.partition("#")[0].split()]
            # make goes on after a line that starts with `-`.
            own = (line.strip().lstrip("@+").replace("$$", "$") for line in recipe.split("\n"))
            lines += [line for line in own if line and line[0] not in "-#"]
    return " && ".join(lines)


def _just_recipes(arguments: list[str], folder: Path) -> str | None:
    """Return what just runs for these arguments. Like make, it stops at the first line that fails."""
    if len(arguments) != 1:
        return None
    text = "\n".join(text_of(folder / name) for name in JUSTFILES)
    for name, needs, recipe in JUST_RECIPE.findall(text[:_MAX_SCRIPT_CHARS].replace("\\\n", " ")):
        # What a variable stands for is unknown, and a recipe with a shebang is in any language.
        if name == arguments[0] and not re.search(r"^\s*(?:@?\{\{|#!)", recipe, re.MULTILINE):
            lines = [
                f"just {need}" for need in re.findall(r"(?<![\w\"'])[A-Za-z_][\w-]*", needs.partition("#")[0])
            ]
            own = (line.strip().lstrip("@") for line in recipe.split("\n"))
            return " && ".join([*lines, *(line for line in own if line and line[0] not in "-#")])
    return None


def _shell_script(program: str, arguments: list[str], folder: Path, *, has_report: bool) -> str | None:
    """Return the script that `sh -c`, `sh FILE` or `./FILE` runs."""
    is_shell = program.rpartition("/")[2] in _SHELLS
    operands = [argument for argument in arguments if not argument.startswith("-")]
    if is_shell and operands and re.fullmatch(r"-\w*c", arguments[arguments.index(operands[0]) - 1]):
        script = operands[0]
    elif is_shell and operands:
        script = text_of(folder / operands[0])
    elif "/" in program and _is_shell_script(folder / program):
        script = text_of(folder / program)
    else:
        return None
    if has_report:
        # The report's path is among the script's arguments.
        return re.sub(r"\$\{?[1-9@*]\}?", JUNIT_MARK, script)
    return script


def _is_shell_script(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".sh" or bool(re.match(rb"#!.*\b(?:ba|da|z)?sh\b", file.readline(200)))
