"""Recognises commands that wait for files to change and so never end, and rewrites them to run once. Pure."""

import re

_WATCHING_TOOLS = (
    r"jest|vitest|mocha|ava|tap|tsc|vue-tsc|node|tsx|bun|deno|react-scripts|craco|react-app-rewired|ng"
    r"|vue-cli-service|web-test-runner|wtr|karma"
)
# `-w` means something else to jest, and to package managers.
_TOOL = re.compile(rf"(?<![\w.-])(?P<name>{_WATCHING_TOOLS})(?:\.js)?(?= )(?P<arguments>[^;&|\n]*+)")
_WATCH_FLAG = r"--watch(?:All|-all)?(?:=true| true)?(?![^\s'\"])(?! false)|--auto-watch\b|--no-single-run\b"
_SHORT_FLAG_TOOLS = ("vitest", "mocha", "ava", "tsc", "vue-tsc")
_OVERRIDE = re.compile(r" (?:--no-watch|--run|--watch(?:All)?[= ]false)(?!\S)")
_WRAPPERS = {
    r"\bnodemon\b[^;&|\n]*? (?:--exec|-x)[ =](?:'([^']*)'|\"([^\"]*)\"|([^;&|\n]*))": r"\1\2\3",
    r"\bcargo[ -]watch\b[^;&|\n]*? -x (?:'([^']*)'|\"([^\"]*)\"|(\S+))": r"cargo \1\2\3",
    r"(?<![\w-])(?:ptw|pytest-watch(?:er)?)(?![\w-])": "pytest",
}
# These watch unless they are told not to.
_WATCH_BY_DEFAULT = {
    r"\bng test\b(?![^;&|\n]*--(?:no-)?watch)": "ng test --watch=false",
    r"\bkarma start\b(?![^;&|\n]*--single-run)": "karma start --single-run",
}
_NEEDS_CI = re.compile(r"\b(?:react-scripts|craco|react-app-rewired|rescripts|tsdx) test\b")
_MAX_COMMAND_CHARS = 4000


def without_watching(command: str) -> str:
    """Remove whatever asks for a watch mode from a command."""
    if len(command) > _MAX_COMMAND_CHARS:
        return command
    for wrapper, inner in _WRAPPERS.items():
        command = re.sub(wrapper, inner, command)
    return _TOOL.sub(_without_flags, command)


def once(command: str) -> str:
    """As `without_watching`, and also for the tools that watch without being asked."""
    command = without_watching(command)
    for pattern, replacement in _WATCH_BY_DEFAULT.items():
        command = re.sub(pattern, replacement, command)
    return command


def needs_ci(command: str) -> bool:
    """Whether the command watches unless the variable CI is set."""
    return bool(_NEEDS_CI.search(command))


def _without_flags(call: re.Match[str]) -> str:
    name, arguments = call["name"], call["arguments"]
    if _OVERRIDE.search(arguments) or (name == "vitest" and arguments.startswith(" run")):
        return call[0]
    if name in ("node", "tsx", "bun", "deno") and not re.search(r"\btest\b", arguments):
        return call[0]
    flags = _WATCH_FLAG
    if name in _SHORT_FLAG_TOOLS:
        flags += r"|-w(?!\S)"
    kept = re.sub(rf" (?:{flags})", "", arguments)
    if name == "vitest":
        kept = re.sub(r"^ (?:watch|dev)(?!\S)", " run", kept)
    return call[0].removesuffix(arguments) + kept
