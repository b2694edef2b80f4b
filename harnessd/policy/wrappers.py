"""Finds the commands that a wrapper such as `env`, `xargs`, `sudo` or `sh -c` would run.

Otherwise `timeout 5 git push` would pass for a harmless `timeout`. Where the start of the inner command
is uncertain, every candidate is returned, and the strictest verdict on any of them stands.
"""

import re
from itertools import takewhile
from typing import NamedTuple

from harnessd.policy.arguments import Words

SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash", "fish")
# Wrappers that change nothing that matters, each with a pattern for the words that it takes for itself.
_TRANSPARENT = {
    "timeout": r"(?:(?:-[sk] \S+|--(?:signal|kill-after)=\S+|--foreground|--preserve-status) )*[\d.]+[smhd]? ",
    "nice": r"(?:-n -?\d+ |-\d+ )?",
    "time": r"(?:-p )?",
    "stdbuf": r"(?:-[ioe]\w+ )+",
    "env": r"(?:-u \w+ )*",
    **dict.fromkeys(("command", "exec", "nohup", "busybox", "builtin"), ""),
}
# Wrappers that are judged too, besides what they run. Where that starts can only be guessed.
_RUNNERS = (
    *((tool, "run") for tool in ("uv", "poetry", "pdm", "hatch", "pipenv", "pipx", "conda")),
    *((tool, "exec") for tool in ("npm", "pnpm", "yarn", "bundle", "mise", "direnv")),
    *((tool,) for tool in ("npx", "bunx", "uvx", "sudo", "doas", "pkexec", "setsid", "ionice", "taskset")),
    *((tool,) for tool in ("strace", "flock", "chrt", "unshare", "xvfb-run", "caffeinate")),
)
# Programs that build commands from text or from their input, so that those cannot be known.
_OPAQUE = (
    "source",
    ".",
    "trap",
    "alias",
    "pushd",
    "popd",
    "watch",
    "parallel",
    "script",
    "su",
    "coproc",
    "hash",
    # After `time` or `!`, the parser takes these for the names of programs.
    *("!", "{", "if", "while", "until", "for", "case", "select", "function"),
)
# Runners that take an operand of their own before the command.
_WITH_OPERAND = ("flock", "taskset", "chrt", "direnv")
# Runners that take a shell script after `-c`.
_WITH_SCRIPT = ("flock", "npx", "npm", "pnpm", "mise")
_XARGS_OPTIONS = re.compile(r"(?:-[0rt] |-[nPLd] ?\S+ |-I ?\S+ |--null |--no-run-if-empty )*")
_MAX_GUESSES = 6


class WrappedCommands(NamedTuple):
    """What a wrapper would run: `commands` as words, or `script` as text."""

    commands: list[Words] = []
    script: str | None = None
    # Whether the wrapper does something of its own, as `sudo` does, and so is judged too.
    is_own_act: bool = False
    # Whether the commands get further arguments that are not known, as from `xargs`.
    adds_arguments: bool = False
    # What else is not known, if anything.
    doubt: str | None = None


def unwrap(name: str, arguments: Words) -> WrappedCommands | None:
    """Return what the program `name` would run, or None if it is no wrapper."""
    if name == "command" and arguments[:1] in (["-v"], ["-V"]):
        return WrappedCommands()
    if name in _TRANSPARENT and arguments:
        rest = _skip_own_words(re.compile(_TRANSPARENT[name]), arguments)
        if rest and not rest[0].startswith("-") and rest[0] != "cd":
            return WrappedCommands([rest])
        return WrappedCommands(_guess_commands(arguments), doubt=f"what `{name}` runs is not understood")
    if name in SHELLS:
        return _unwrap_shell(name, arguments)
    if name == "eval":
        return _unwrap_eval(arguments)
    if name == "xargs":
        return _unwrap_xargs(arguments)
    if name == "find":
        return _unwrap_find(arguments)
    if name in _OPAQUE:
        doubt = f"what `{name}` runs is not known"
        return WrappedCommands(_guess_commands(arguments), is_own_act=name == "su", doubt=doubt)
    if (name,) in _RUNNERS:
        return _unwrap_runner(name, arguments)
    for subcommand, *rest in _guess_commands(arguments):
        if (name, subcommand) in _RUNNERS:
            return _unwrap_runner(name, rest)
    return None


def _unwrap_eval(arguments: Words) -> WrappedCommands:
    if arguments[:1] == ["--"]:
        arguments = arguments[1:]
    script = " ".join(arguments)
    if re.search(r"\bcd\b", script):
        return WrappedCommands(script=script, doubt="`eval` changes folder")
    return WrappedCommands(script=script)


def _unwrap_xargs(arguments: Words) -> WrappedCommands:
    rest = _skip_own_words(_XARGS_OPTIONS, arguments) or ["echo"]
    if rest[0].startswith("-"):
        return WrappedCommands(_guess_commands(rest), adds_arguments=True)
    return WrappedCommands([rest], adds_arguments=True)


def _unwrap_find(arguments: Words) -> WrappedCommands | None:
    """Return the command of each `-exec` and the like, which ends at `;` or `+`."""
    commands: list[Words] = []
    for index, word in enumerate(arguments):
        if word in ("-exec", "-execdir", "-ok", "-okdir"):
            commands.append(list(takewhile(lambda later: later not in (";", "+"), arguments[index + 1 :])))
    if not commands:
        return None
    return WrappedCommands(commands, is_own_act=True, adds_arguments=True)


def _unwrap_runner(name: str, arguments: Words) -> WrappedCommands:
    """Unwrap one of `_RUNNERS`. `arguments` are those after its subcommand, if it has one."""
    if name == "mise" and "--" in arguments:
        guesses = _guess_commands(arguments[arguments.index("--") :])
    elif name in _WITH_OPERAND:
        guesses = _guess_commands(arguments, own_operands=1)
    else:
        guesses = _guess_commands(arguments)
    if name in _WITH_SCRIPT:
        for guess in guesses:
            before = arguments[: -len(guess)]
            if before and before[-1] in ("-c", "--call", "--command"):
                return WrappedCommands(guesses, script=guess[0], is_own_act=True)
    return WrappedCommands(guesses, is_own_act=True)


def _unwrap_shell(name: str, arguments: Words) -> WrappedCommands | None:
    """Unwrap `sh -c SCRIPT`. A shell that runs a file is no wrapper, but a program like any other."""
    end = 0
    while end < len(arguments) and re.fullmatch(r"-[ceuxlo]+|--norc|--login", arguments[end]):
        option = arguments[end]
        end += 1
        if not option.startswith("--"):
            # Each `o` takes the name of a setting.
            end += option.count("o")
    rest = arguments[end:]
    if not rest or rest[0].startswith(("-", "+", "/dev/", "/proc/")):
        return WrappedCommands(doubt=f"the commands that `{name}` would read are not known")
    if not any(re.fullmatch(r"-\w*c\w*", word) for word in arguments[:end]):
        return None
    if name == "fish":
        return WrappedCommands(script=rest[0], doubt="fish has a syntax of its own")
    return WrappedCommands(script=rest[0])


def _skip_own_words(own: re.Pattern[str], arguments: Words) -> Words:
    """Return the arguments after those that `own` matches, or none if it does not match."""
    # A word with a space in it must not pass for several.
    match = own.match("".join(word.replace(" ", "\0") + " " for word in arguments))
    if not match:
        return []
    return arguments[match[0].count(" ") :]


def _guess_commands(arguments: Words, own_operands: int = 0) -> list[Words]:
    """Return each tail of the arguments that may be the inner command.

    It starts at the first word that is no option, unless that word is an option's value or one of the
    wrapper's `own_operands`.
    """
    guesses: list[Words] = []
    certain_operands = 0
    for index, word in enumerate(arguments):
        if word.startswith("-"):
            continue
        guesses.append(arguments[index:])
        may_be_value = index > 0 and re.fullmatch(r"-[^=]*\w", arguments[index - 1])
        if not may_be_value:
            certain_operands += 1
        if certain_operands > own_operands or len(guesses) == _MAX_GUESSES:
            break
    return guesses
