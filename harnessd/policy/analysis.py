"""Lists every act that an operation holds: each file, program and host that it would touch.

A file tool or a fetch is one act for each of its subjects. A shell command is taken apart in layers:

1. syntax.py splits the text into simple commands, and tracks the folders in which each may run.
2. Globs are expanded against the real worktree, and each redirection becomes a read or an edit.
3. If the program is a wrapper, such as `env` or `sh -c`, what it runs goes through these layers too.
4. programs.py or git.py says what the program does, and its paths are resolved through symlinks.
5. A command that is one of the project's own checks or formatters has its risk lowered to none.

Whatever cannot be followed, such as `$CMD`, becomes an act of `Risk.UNCLEAR`, and is never guessed to be
harmless. The analysis sees commands, and not what programs then do. It decides nothing: decision.py does.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from typing import NamedTuple

from harnessd.config.hosts import address_of
from harnessd.policy import checks, git, programs, syntax, wrappers
from harnessd.policy.acts import MAX_GLOB_MATCHES, Act, AgentFolders, Operation, Risk, unclear
from harnessd.policy.arguments import host_of
from harnessd.policy.programs import ProgramEffects
from harnessd.policy.syntax import Folders, SimpleCommand
from harnessd.policy.words import Word

_MAX_NESTING = 8
_MAX_ACTS = 10_000
_MAX_GLOB_CHARS = 500
# Python and the shells match these globs differently.
_AMBIGUOUS_GLOB = re.compile(r"\[[\^\[]|\*\*.*\.\.|(?:^|/)\.[*?\[]")
# A program from any other folder may be the agent's own, whatever its name.
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin")
_HARMLESS_ASSIGNMENT = re.compile(
    r"(?:LANG|LC_[A-Z]+|TZ|TERM|COLUMNS|CI|NO_COLOR|FORCE_COLOR|RUST_BACKTRACE|PYTHONUNBUFFERED"
    r"|PYTHONDONTWRITEBYTECODE|[a-z]{1,3}|file|name|dir)=[\w.-]*"
)
_SHELL_VARIABLES = ("CDPATH", "HOME", "IFS", "GLOBIGNORE", "BASH_ENV", "ENV", "PS4")
# Programs that are harmless whatever their arguments turn out to be.
_HARMLESS_WITH_ANY_ARGUMENTS = programs.WITHOUT_FILES - {"test", "printf"}
# The script that puts a virtual environment on the PATH.
_ACTIVATION = re.compile(r"(?:.*/)?\.?(?:venv|env)/bin/activate")
_HARMLESS_GIT_OPTION = re.compile(r"-c|(?:user|color|advice)\.\w+=.*")


class _Place(NamedTuple):
    """Where a command stands: in the file system, and among wrappers."""

    # The folder for which it is being judged.
    folder: str
    # All the folders in which it may run. It is judged once for each.
    folders: Folders
    # How many wrappers are around it.
    depth: int


class OperationAnalyzer:
    """Lists the acts of operations in one worktree. Does blocking I/O, to follow symlinks and globs.

    `check_commands` and `formatters` are shell lines, as typed at the root.
    """

    def __init__(
        self, workspace: AgentFolders, check_commands: Sequence[str], formatters: Sequence[str]
    ) -> None:
        self._workspace = workspace
        self._checks = [checks.without_report(command) for command in check_commands]
        self._formatters = [command.strip() for command in formatters]
        self._parsed_lines: dict[str, list[SimpleCommand]] = {}

    def list_acts(self, operation: Operation) -> list[Act]:
        """Return an operation's acts, without repeats. There is always at least one."""
        if not operation.subjects or any("\0" in text for text in (*operation.subjects, operation.folder)):
            return [unclear("it does not say what it acts on")]
        acts = list(islice(self._operation_acts(operation), _MAX_ACTS + 1))
        if len(acts) > _MAX_ACTS:
            acts.append(unclear(f"it does over {_MAX_ACTS:,} things"))
        return list(dict.fromkeys(acts)) or [Act("shell", "", Risk.NONE)]

    def _operation_acts(self, operation: Operation) -> Iterator[Act]:
        for subject in operation.subjects:
            if operation.action == "shell":
                yield from self._shell_call_acts(subject, operation.folder)
            elif operation.action == "network":
                address = address_of(subject)
                yield Act("network", host_of(subject), Risk.ORDINARY, port=address.port if address else None)
            elif operation.action == "tool":
                yield Act("tool", subject, Risk.ORDINARY)
            else:
                path = self._workspace.expand_home(subject)
                yield from self._workspace.acts_on_path(operation.action, operation.folder, path)

    def _shell_call_acts(self, command: str, folder: str) -> Iterator[Act]:
        """The acts of the whole text that an agent gives to its shell tool."""
        acts = self._script_acts(command, folder, depth=0)
        from_root = self._workspace.relative(folder, ".")
        if from_root == "." and command.strip() in (*self._checks, *self._formatters):
            acts = map(_as_part_of_a_check, acts)
        yield from acts
        if from_root is None:
            yield from self._workspace.acts_on_path("read", folder, ".")

    def _script_acts(self, text: str, folder: str, depth: int) -> Iterator[Act]:
        script = syntax.parse(text, frozenset([folder]), self._workspace.home)
        yield from map(unclear, script.doubts)
        for command in script.commands:
            for candidate in sorted(command.folders):
                yield from self._simple_command_acts(command, _Place(candidate, command.folders, depth))

    def _simple_command_acts(self, command: SimpleCommand, place: _Place) -> Iterator[Act]:
        for verb, targets in (("read", command.reads), ("edit", command.writes)):
            for target in self._expand_globs(targets, place.folder):
                if target.is_known:
                    yield from self._workspace.acts_on_path(verb, place.folder, target.text)
                else:
                    yield unclear(f"where {target.text} leads is not known")
        words = self._expand_globs(command.words, place.folder)
        if len(words) > MAX_GLOB_MATCHES:
            yield unclear(f"it has over {MAX_GLOB_MATCHES:,} arguments")
        yield from self._command_acts([*command.assignments, *words], place)

    def _expand_globs(self, words: list[Word], folder: str) -> list[Word]:
        """Replace each glob with its matches. As in a shell, one that matches nothing stays as it is."""
        expanded: list[Word] = []
        for word in words:
            if not word.pattern:
                expanded.append(word)
            # Python recurses for each part of a glob, so a long one is not tried.
            elif len(word.pattern) > _MAX_GLOB_CHARS or _AMBIGUOUS_GLOB.search(word.pattern):
                expanded.append(Word(word.text, is_known=False))
            else:
                matches = self._workspace.expand_glob(folder, word.pattern)
                expanded += [Word(match) for match in matches] or [word]
        return expanded

    def _command_acts(self, words: list[Word], place: _Place) -> Iterator[Act]:
        """The acts of a program with its arguments, and of the assignments before it."""
        assignments = list(takewhile(lambda word: re.match(r"\w+\+?=", word.text), words))
        program_words = words[len(assignments) :]
        acts = [act for assignment in assignments for act in self._assignment_acts(assignment, place.folder)]
        if program_words:
            acts += self._program_acts(program_words, place)
        risks = {act.risk for act in acts} - {Risk.NONE}
        if risks and all(word.is_known for word in words):
            texts = [
                word.text
                for word in words
                if word in program_words or not _HARMLESS_ASSIGNMENT.fullmatch(word.text)
            ]
            if self._is_project_command(texts, place.folders, may_narrow=risks == {Risk.ORDINARY}):
                acts = [_as_part_of_a_check(act) for act in acts]
        yield from acts

    def _assignment_acts(self, assignment: Word, folder: str) -> Iterator[Act]:
        name, _, value = assignment.text.partition("=")
        if name in _SHELL_VARIABLES or value.startswith("("):
            yield unclear(f"{name} changes how the shell reads commands")
        elif not _HARMLESS_ASSIGNMENT.fullmatch(assignment.text):
            yield Act("shell", assignment.text, Risk.ORDINARY, (assignment.text,))
            if assignment.is_known and not name.endswith("PATH"):
                yield from self._mention_acts("edit", folder, value)

    def _program_acts(self, words: list[Word], place: _Place) -> Iterator[Act]:
        texts = tuple(word.text for word in words)
        if place.depth > _MAX_NESTING:
            yield unclear("it is too intricate", texts)
            return
        program_folder, name = os.path.split(texts[0])
        arguments = list(texts[1:])
        if program_folder not in _SYSTEM_FOLDERS:
            yield Act("shell", shlex.join(texts), Risk.ORDINARY, texts)
        unknown = [word.text for word in words if not word.is_known]
        if unknown and (name not in _HARMLESS_WITH_ANY_ARGUMENTS or texts[0] in unknown):
            yield unclear(f"the value of {unknown[0]} is not known", texts)
        elif any(re.search(r"\$[\w{]", text) for text in unknown):
            # A variable may hold a credential, which `echo` would show.
            yield Act("shell", shlex.join(texts), Risk.ORDINARY, texts)

        wrapped = wrappers.unwrap(name, arguments)
        if texts[0] == "cd":
            yield from self._cd_acts(words, place.folder)
        elif name in ("source", ".") and len(arguments) == 1 and _ACTIVATION.fullmatch(arguments[0]):
            yield from self._effect_acts(ProgramEffects(Risk.NONE, reads=arguments), texts, place.folder)
        elif name == "git":
            yield from self._git_acts(arguments, place.folder)
        elif wrapped is not None:
            yield from self._wrapper_acts(wrapped, words, place._replace(depth=place.depth + 1))
        else:
            yield from self._effect_acts(programs.find_effects(name, arguments), texts, place.folder)

    def _cd_acts(self, words: list[Word], folder: str) -> Iterator[Act]:
        """Entering a folder counts as reading it."""
        has_one_path = len(words) == 2 and not words[1].text.startswith("-") and not words[1].pattern
        if has_one_path:
            folder = os.path.join(folder, words[1].text)
        yield from self._workspace.acts_on_path("read", ".", os.path.normpath(folder))
        if not has_one_path or not words[1].is_known:
            yield unclear("where `cd` leads is not known", tuple(word.text for word in words))

    def _wrapper_acts(
        self, wrapped: wrappers.WrappedCommands, words: list[Word], place: _Place
    ) -> Iterator[Act]:
        """The acts of a wrapper itself, and then those of what it runs."""
        texts = tuple(word.text for word in words)
        own_effects = programs.find_effects(os.path.basename(texts[0]), list(texts[1:]))
        if wrapped.is_own_act:
            own_words = _wrappers_own_words(wrapped, texts)
            mentions = [
                path for path in own_effects.mentions if any(word.endswith(path) for word in own_words)
            ]
            yield from self._effect_acts(own_effects._replace(mentions=mentions), texts, place.folder)
        else:
            # It is harmless, but a rule may be about it.
            yield Act("shell", shlex.join(texts), Risk.NONE, texts)
        if wrapped.doubt:
            yield unclear(wrapped.doubt, texts)
        if wrapped.script is not None:
            yield from self._script_acts(wrapped.script, place.folder, place.depth)

        unknown = {word.text for word in words if not word.is_known}
        # Whoever allows `uv run x` or `sudo x` has allowed `x`.
        implies_command = wrapped.is_own_act and not wrapped.adds_arguments
        for command in wrapped.commands:
            inner_words = [Word(text, is_known=text not in unknown) for text in command]
            if wrapped.adds_arguments:
                inner_words.append(Word("its input", is_known=False))
            for act in self._command_acts(inner_words, place):
                if implies_command and act.risk in (Risk.ORDINARY, own_effects.risk):
                    yield replace(act, risk=Risk.NONE)
                else:
                    yield act

    def _git_acts(self, arguments: list[str], folder: str) -> Iterator[Act]:
        command = git.split(arguments)
        folder = os.path.join(folder, *command.folders)
        effects = git.find_effects(command.words)
        branch = git.find_branch_entered(command.words)
        # If a file has that name, the command only restores the file.
        if branch and effects.risk == Risk.ORDINARY and not self._workspace.exists(folder, branch):
            effects = effects._replace(risk=Risk.OUTSIDE)
        if command.folders:
            yield from self._workspace.acts_on_path(_verb_for_paths(effects), folder, ".")
        if not all(map(_HARMLESS_GIT_OPTION.fullmatch, command.options)):
            yield unclear(f"git's {command.options[0]} can change what it does")
        yield from self._effect_acts(effects, ("git", *command.words), folder)

    def _effect_acts(self, effects: ProgramEffects, words: tuple[str, ...], folder: str) -> Iterator[Act]:
        """Turn what a program would do into acts, with its paths resolved."""
        workspace = self._workspace
        if effects.action == "network":
            for host in effects.hosts or [""]:
                yield Act("network", host, effects.risk, words, effects.words_to_name)
        else:
            subject = shlex.join(words)
            yield Act(effects.action, subject, effects.risk, words, effects.words_to_name, effects.remark)
            # That act carries the risk. These are for the rules about hosts.
            for host in effects.hosts:
                yield Act("network", host, Risk.NONE, words, effects.words_to_name)
        for path in effects.reads:
            if self._could_be_a_path(folder, path):
                yield from workspace.acts_on_path("read", folder, path)
        for path in effects.edits:
            yield from workspace.acts_on_path("edit", folder, path)
        for tree in effects.trees:
            for path in workspace.list_tree(folder, tree):
                yield from workspace.acts_on_path("edit", folder, path)
        for word in effects.mentions:
            yield from self._mention_acts(_verb_for_paths(effects), folder, word)

    def _mention_acts(self, verb: str, folder: str, word: str) -> Iterator[Act]:
        """The acts of naming what may be a path. Inside the worktree, that only counts as reading it."""
        workspace = self._workspace
        if not word or not self._could_be_a_path(folder, word):
            return
        if workspace.relative(folder, word) is not None:
            verb = "read"
        if verb == "edit" or workspace.exists(folder, word):
            yield from workspace.acts_on_path(verb, folder, word)

    def _could_be_a_path(self, folder: str, word: str) -> bool:
        """Whether a word is relative, or starts with a folder that exists, unlike the pattern `/api/users`."""
        return not word.startswith("/") or self._workspace.exists(folder, "/".join(word.split("/")[:2]))

    def _is_project_command(self, words: list[str], folders: Folders, *, may_narrow: bool) -> bool:
        """Whether a command is a step of a check or formatter, in that step's folder.

        If it `may_narrow`, it may also be limited to certain tests or files.
        """

        def is_inside(path: str) -> bool:
            return all(self._workspace.relative(folder, path) is not None for folder in folders)

        for lines, narrows in (
            (self._checks, checks.narrows_check),
            (self._formatters, checks.narrows_formatter),
        ):
            for line in lines:
                for step in self._steps_in_folders(line, folders):
                    if words == step or (may_narrow and narrows(words, step, is_inside)):
                        return True
        return False

    def _steps_in_folders(self, line: str, folders: Folders) -> Iterator[list[str]]:
        """Yield the words of each command in a check or formatter that runs in one of `folders`."""
        workspace = self._workspace
        if line not in self._parsed_lines:
            self._parsed_lines[line] = syntax.parse(line, frozenset(["."]), workspace.home).commands
        wanted = {workspace.relative(folder, ".") for folder in folders}
        for step in self._parsed_lines[line]:
            assignments = [word for word in step.assignments if not _HARMLESS_ASSIGNMENT.fullmatch(word.text)]
            for folder in wanted & {workspace.relative(folder, ".") for folder in step.folders}:
                if folder is not None and (assignments or step.words):
                    yield [word.text for word in (*assignments, *self._expand_globs(step.words, folder))]


def _wrappers_own_words(wrapped: wrappers.WrappedCommands, texts: tuple[str, ...]) -> tuple[str, ...]:
    """Return the words of a command that may belong to the wrapper, rather than to what it runs."""
    if wrapped.adds_arguments or not wrapped.commands:
        return texts
    shortest = min(len(command) for command in wrapped.commands)
    return texts[: len(texts) - shortest]


def _verb_for_paths(effects: ProgramEffects) -> str:
    """Return what a program may do to a path that it names. Only a harmless one is sure to just read."""
    if effects.risk == Risk.NONE:
        return "read"
    return "edit"


def _as_part_of_a_check(act: Act) -> Act:
    """Lower an act's risk to none. The daemon runs the checks anyway, so only a rule can stop the agent."""
    return replace(act, risk=Risk.NONE, remark="it is one of the project's checks or formatters")
