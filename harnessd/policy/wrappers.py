"""Programs that run other commands, and which commands those are."""

import re
from typing import NamedTuple

from harnessd.policy.programs import Words

SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash", "fish")
# They change nothing that matters. Each with the pattern of the words that it takes for itself.
_TRANSPARENT = {
    "timeout": r"(?:(?:-[sk] \S+|--(?:signal|kill-after)=\S+|--foreground|--preserve-status) )*[\d.]+[smhd]? ",
    "nice": r"(?:-n -?\d+ |-\d+ )?",
    "time": r"(?:-p )?",
    "stdbuf": r"(?:-[ioe]\w+ )+",
    "env": r"(?:-u \w+ )*",
    **dict.fromkeys(("command", "exec", "nohup", "busybox", "builtin"), ""),
}
# They count themselves, and so does what they run. Its place among their words can only be guessed.
_RUNNERS = (
    *((tool, "run") for tool in ("uv", "poetry", "pdm", "hatch", "pipenv", "pipx", "conda")),
    *((tool, "exec") for tool in ("npm", "pnpm", "yarn", "bundle", "mise", "direnv")),
    *((tool,) for tool in ("npx", "bunx", "uvx", "sudo", "doas", "pkexec", "setsid", "ionice", "taskset")),
    *((tool,) for tool in ("strace", "flock", "chrt", "unshare", "xvfb-run", "caffeinate")),
)
# These build commands from text or from their input.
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
# These take an operand of their own before the command.
_WITH_OPERAND = ("flock", "taskset", "chrt", "direnv")
_WITH_SCRIPT = ("flock", "npx", "npm", "pnpm", "mise")
_XARGS_OPTIONS = re.compile(r"(?:-[0rt] |-[nPLd] ?\S+ |-I ?\S+ |--null |--no-run-if-empty )*")
_MAX_GUESSES = 6


class WrappedCommands(NamedTuple):
    """What a wrapper runs: `commands` as words, or `script` as text.

    If it `counts`, the wrapper is an act of its own. If it `feeds`, the commands get arguments that are not
    known. `doubt` is set if anything else is not known.
    """

    commands: list[Words] = []
    script: str | None = None
    counts: bool = False
    feeds: bool = False
    doubt: str | None = None


def unwrap(name: str, arguments: Words) -> WrappedCommands | None:
    """None if the program is no wrapper."""
    if name == "command" and arguments[:1] in (["-v"], ["-V"]):
        return WrappedCommands()
    if name in _TRANSPARENT and arguments:
        rest = _after(re.compile(_TRANSPARENT[name]), arguments)
        if rest and not rest[0].startswith("-") and rest[0] != "cd":
            return WrappedCommands([rest])
        return WrappedCommands(_guesses(arguments), doubt=f"what `{name}` runs is not understood")
    if name in SHELLS:
        return _of_shell(name, arguments)
    if name == "eval":
        script = " ".join(arguments[arguments[:1] == ["--"] :])
        return WrappedCommands(
            script=script, doubt="`eval` changes folder" if re.search(r"\bcd\b", script) else None
        )
    if name == "xargs":
        rest = _after(_XARGS_OPTIONS, arguments) or ["echo"]
        return WrappedCommands(_guesses(rest) if rest[0].startswith("-") else [rest], feeds=True)
    if name == "find":
        starts = [i + 1 for i, word in enumerate(arguments) if word in ("-exec", "-execdir", "-ok", "-okdir")]
        ends = [i for i, word in enumerate(arguments) if word in (";", "+")] + [len(arguments)]
        commands = [arguments[start : min(end for end in ends if end >= start)] for start in starts]
        return WrappedCommands(commands, counts=True, feeds=True) if commands else None
    if name in _OPAQUE:
        return WrappedCommands(
            _guesses(arguments), counts=name == "su", doubt=f"what `{name}` runs is not known"
        )
    if (name,) in _RUNNERS:
        return _of_runner(name, arguments)
    subcommand = next((guess for guess in _guesses(arguments) if (name, guess[0]) in _RUNNERS), None)
    return _of_runner(name, subcommand[1:]) if subcommand else None


def _of_runner(name: str, arguments: Words) -> WrappedCommands:
    guesses = _guesses(arguments, skips=name in _WITH_OPERAND)
    if name == "mise" and "--" in arguments:
        guesses = _guesses(arguments[arguments.index("--") :])
    for guess in guesses if name in _WITH_SCRIPT else ():
        if arguments[: -len(guess)][-1:] in (["-c"], ["--call"], ["--command"]):
            return WrappedCommands(guesses, script=guess[0], counts=True)
    return WrappedCommands(guesses, counts=True)


def _of_shell(name: str, arguments: Words) -> WrappedCommands | None:
    options = 0
    while options < len(arguments) and re.fullmatch(r"-[ceuxlo]+|--norc|--login", arguments[options]):
        # Each `o` takes the name of a setting.
        options += 1 + (0 if arguments[options].startswith("--") else arguments[options].count("o"))
    rest = arguments[options:]
    if not rest or rest[0].startswith(("-", "+", "/dev/", "/proc/")):
        return WrappedCommands(doubt=f"the commands that `{name}` would read are not known")
    if not any(re.fullmatch(r"-\w*c\w*", word) for word in arguments[:options]):
        return None
    return WrappedCommands(script=rest[0], doubt="fish has a syntax of its own" if name == "fish" else None)


def _after(own: re.Pattern[str], arguments: Words) -> Words:
    # A word with a space in it must not pass for several.
    found = own.match("".join(word.replace(" ", "\0") + " " for word in arguments))
    return arguments[found[0].count(" ") :] if found else []


def _guesses(arguments: Words, *, skips: bool = False) -> list[Words]:
    """The command starts at the first word that is no option, unless that is an option's value."""
    guesses: list[Words] = []
    operands = 0
    for index, word in enumerate(arguments):
        if not word.startswith("-") and len(guesses) < _MAX_GUESSES:
            guesses.append(arguments[index:])
            may_be_value = index and re.fullmatch(r"-[^=]*\w", arguments[index - 1])
            operands += not may_be_value
            if operands > skips:
                break
    return guesses
