"""Works out every act that an operation holds."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice, takewhile

from harnessd.policy import checks, git, programs, syntax, wrappers
from harnessd.policy.acts import MAX_GLOB_MATCHES, Act, AgentFolders, Operation, Risk, unclear
from harnessd.policy.programs import ProgramEffects
from harnessd.policy.syntax import Folders, SimpleCommand, Word

_MAX_NESTING = 8
_MAX_ACTS = 10_000
_MAX_GLOB_CHARS = 500
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin")
_IDLE_VARIABLE = re.compile(
    r"(?:LANG|LC_[A-Z]+|TZ|TERM|COLUMNS|CI|NO_COLOR|FORCE_COLOR|RUST_BACKTRACE|PYTHONUNBUFFERED"
    r"|PYTHONDONTWRITEBYTECODE|[a-z]{1,3}|file|name|dir)=[\w.-]*"
)
_APPROVED = "it is one of the project's checks or formatters"


class OperationAnalyzer:
    """`check_commands` and `formatters` are shell lines, as typed at the root."""

    def __init__(
        self, workspace: AgentFolders, check_commands: Sequence[str], formatters: Sequence[str]
    ) -> None:
        self._workspace = workspace
        self._checks = [checks.without_report(command) for command in check_commands]
        self._formatters = [command.strip() for command in formatters]
        self._parts = cache(lambda line: syntax.parse(line, frozenset("."), workspace.home).commands)

    def list_acts(self, operation: Operation) -> list[Act]:
        if not operation.subjects or any("\0" in text for text in (*operation.subjects, operation.folder)):
            return [unclear("it does not say what it acts on")]
        acts = list(islice(self._operation(operation), _MAX_ACTS + 1))
        if len(acts) > _MAX_ACTS:
            acts.append(unclear(f"it does over {_MAX_ACTS:,} things"))
        return list(dict.fromkeys(acts)) or [Act("shell", "", Risk.NONE)]

    def _operation(self, operation: Operation) -> Iterator[Act]:
        workspace, folder = self._workspace, operation.folder
        for subject in operation.subjects:
            if operation.action == "shell":
                acts = self._script(subject, frozenset([folder]), 0)
                there = workspace.relative(folder, ".")
                is_whole = there == "." and subject.strip() in (*self._checks, *self._formatters)
                yield from map(_vouched_for, acts) if is_whole else acts
                yield from workspace.acts_on_path("read", folder, ".") if there is None else []
            elif operation.action == "network":
                yield Act("network", programs.host_of(subject), Risk.ORDINARY)
            elif operation.action == "tool":
                yield Act("tool", subject, Risk.ORDINARY)
            else:
                path = re.sub(r"^~(?=/|$)", lambda _: workspace.home, subject)
                yield from workspace.acts_on_path(operation.action, folder, path)

    def _script(self, text: str, folders: Folders, depth: int) -> Iterator[Act]:
        script = syntax.parse(text, folders, self._workspace.home)
        yield from map(unclear, script.doubts)
        for simple in script.commands:
            for folder in sorted(simple.folders):
                yield from self._simple(simple, folder, depth)

    def _simple(self, simple: SimpleCommand, folder: str, depth: int) -> Iterator[Act]:
        for verb, targets in (("read", simple.reads), ("edit", simple.writes)):
            for target in self._expanded(targets, folder):
                if target.is_known:
                    yield from self._workspace.acts_on_path(verb, folder, target.text)
                else:
                    yield unclear(f"where {target.text} leads is not known")
        words = self._expanded(simple.words, folder)
        if len(words) > MAX_GLOB_MATCHES:
            yield unclear(f"it has over {MAX_GLOB_MATCHES:,} arguments")
        yield from self._command([*simple.assignments, *words], folder, simple.folders, depth)

    def _expanded(self, words: list[Word], folder: str) -> list[Word]:
        result: list[Word] = []
        for word in words:
            # Python and the shells differ on these, and Python recurses for each part of a long one.
            if word.pattern and (
                len(word.pattern) > _MAX_GLOB_CHARS
                or re.search(r"\[[\^\[]|\*\*.*\.\.|(?:^|/)\.[*?\[]", word.pattern)
            ):
                result.append(Word(word.text, is_known=False))
            else:
                matches = self._workspace.expand(folder, word.pattern) if word.pattern else []
                result += list(map(Word, matches)) or [word]
        return result

    def _command(self, words: list[Word], folder: str, folders: Folders, depth: int) -> Iterator[Act]:
        """It runs in one of `folders`, and is judged for `folder`."""
        settings = list(takewhile(lambda word: re.match(r"\w+\+?=", word.text), words))
        acts = [act for setting in settings for act in self._setting(setting, folder)]
        if rest := words[len(settings) :]:
            acts += self._program(rest, folder, folders, depth)
        texts = [word.text for word in words if not _IDLE_VARIABLE.fullmatch(word.text) or word in rest]
        worst = {act.risk for act in acts} - {Risk.NONE}
        may_narrow = worst <= {Risk.ORDINARY}
        is_approved = (
            worst and all(word.is_known for word in words) and self._is_approved(texts, folders, may_narrow)
        )
        yield from map(_vouched_for, acts) if is_approved else acts

    def _setting(self, setting: Word, folder: str) -> Iterator[Act]:
        name, _, value = setting.text.partition("=")
        if name in ("CDPATH", "HOME", "IFS", "GLOBIGNORE", "BASH_ENV", "ENV", "PS4") or value.startswith("("):
            yield unclear(f"{name} changes how the shell reads commands")
        elif not _IDLE_VARIABLE.fullmatch(setting.text):
            yield Act("shell", setting.text, Risk.ORDINARY, (setting.text,))
            if setting.is_known and not name.endswith("PATH"):
                yield from self._mentioned("edit", folder, value)

    def _program(self, words: list[Word], folder: str, folders: Folders, depth: int) -> Iterator[Act]:
        texts = tuple(word.text for word in words)
        place, name = os.path.split(texts[0])
        arguments, unknown = list(texts[1:]), [word.text for word in words if not word.is_known]
        if depth > _MAX_NESTING:
            yield unclear("it is too intricate", texts)
            return
        if place not in _SYSTEM_FOLDERS:
            yield Act("shell", shlex.join(texts), Risk.ORDINARY, texts)
        if unknown and (name not in programs.WITHOUT_FILES - {"test", "printf"} or texts[0] in unknown):
            yield unclear(f"the value of {unknown[0]} is not known", texts)
        elif any(re.search(r"\$[\w{]", text) for text in unknown):
            # A variable may hold a credential.
            yield Act("shell", shlex.join(texts), Risk.ORDINARY, texts)
        if texts[0] == "cd":
            is_plain = len(arguments) == 1 and not arguments[0].startswith("-") and not words[1].pattern
            target = os.path.normpath(os.path.join(folder, arguments[0] if is_plain else "."))
            yield from self._workspace.acts_on_path("read", ".", target)
            yield from (
                [] if is_plain and words[1].is_known else [unclear("where `cd` leads is not known", texts)]
            )
        elif name == "git":
            yield from self._git(arguments, folder)
        elif inner := wrappers.unwrap(name, arguments):
            yield from self._wrapper(inner, texts, set(unknown), folder, folders, depth + 1)
        else:
            yield from self._conduct(programs.find_effects(name, arguments), texts, folder)

    def _wrapper(
        self,
        inner: wrappers.WrappedCommands,
        texts: tuple[str, ...],
        unknown: set[str],
        folder: str,
        folders: Folders,
        depth: int,
    ) -> Iterator[Act]:
        own = programs.find_effects(os.path.basename(texts[0]), list(texts[1:]))
        if inner.counts:
            shortest = min((len(command) for command in inner.commands), default=0) * (not inner.feeds)
            own_words = set(texts[: len(texts) - shortest])
            mentions = [path for path in own.mentions if any(word.endswith(path) for word in own_words)]
            yield from self._conduct(own._replace(mentions=mentions), texts, folder)
        else:
            yield Act("shell", shlex.join(texts), Risk.NONE, texts)
        if inner.doubt:
            yield unclear(inner.doubt, texts)
        if inner.script is not None:
            yield from self._script(inner.script, frozenset([folder]), depth)
        for command in inner.commands:
            words = [Word(text, text not in unknown) for text in command]
            words += [Word("its input", is_known=False)] * inner.feeds
            for act in self._command(words, folder, folders, depth):
                # Whoever allows `uv run x` or `sudo x` has allowed `x`.
                is_implied = inner.counts and not inner.feeds and act.risk in (Risk.ORDINARY, own.risk)
                yield replace(act, risk=Risk.NONE) if is_implied else act

    def _git(self, arguments: list[str], folder: str) -> Iterator[Act]:
        folders, options, words = git.split(arguments)
        folder = os.path.join(folder, *folders)
        conduct = git.find_effects(words)
        branch = git.branch_entered(words)
        if branch and conduct.risk == Risk.ORDINARY and not self._workspace.exists(folder, branch):
            conduct = conduct._replace(risk=Risk.OUTSIDE)
        if folders:
            yield from self._workspace.acts_on_path(
                "read" if conduct.risk == Risk.NONE else "edit", folder, "."
            )
        if options:
            is_plain = all(re.fullmatch(r"-c|(?:user|color|advice)\.\w+=.*", option) for option in options)
            yield from [] if is_plain else [unclear(f"git's {options[0]} can change what it does")]
        yield from self._conduct(conduct, ("git", *words), folder)

    def _conduct(self, conduct: ProgramEffects, words: tuple[str, ...], folder: str) -> Iterator[Act]:
        if conduct.action != "network":
            yield Act(
                conduct.action, shlex.join(words), conduct.risk, words, conduct.words_to_name, conduct.remark
            )
        for host in conduct.hosts or [""] * (conduct.action == "network"):
            # Where the command is an act of another kind too, that one carries the risk.
            risk = conduct.risk if conduct.action == "network" else Risk.NONE
            yield Act("network", host, risk, words, conduct.words_to_name)
        for path in conduct.reads:
            if self._could_be_a_path(folder, path):
                yield from self._workspace.acts_on_path("read", folder, path)
        for path in conduct.edits:
            yield from self._workspace.acts_on_path("edit", folder, path)
        for path in (path for tree in conduct.trees for path in self._workspace.under(folder, tree)):
            yield from self._workspace.acts_on_path("edit", folder, path)
        for word in conduct.mentions:
            yield from self._mentioned("read" if conduct.risk == Risk.NONE else "edit", folder, word)

    def _mentioned(self, verb: str, folder: str, word: str) -> Iterator[Act]:
        """Inside the worktree, an unknown program is only taken to read the files that it names."""
        workspace = self._workspace
        if not word or not self._could_be_a_path(folder, word):
            return
        is_outside = workspace.relative(folder, word) is None
        if workspace.exists(folder, word) or (is_outside and verb == "edit"):
            yield from workspace.acts_on_path(verb if is_outside else "read", folder, word)

    def _could_be_a_path(self, folder: str, word: str) -> bool:
        """Unlike the pattern `/api/users`."""
        return not word.startswith("/") or self._workspace.exists(folder, "/".join(word.split("/")[:2]))

    def _is_approved(self, words: list[str], folders: Folders, may_narrow: bool) -> bool:
        workspace = self._workspace
        here = {workspace.relative(folder, ".") for folder in folders}

        def inside(path: str) -> bool:
            return all(workspace.relative(folder, path) is not None for folder in folders)

        for lines, narrows in (
            (self._checks, checks.narrows_check),
            (self._formatters, checks.narrows_formatter),
        ):
            for part in (part for line in lines for part in self._parts(line)):
                settings = [word for word in part.assignments if not _IDLE_VARIABLE.fullmatch(word.text)]
                for folder in here & {workspace.relative(folder, ".") for folder in part.folders} - {None}:
                    own = [word.text for word in (*settings, *self._expanded(part.words, folder or "."))]
                    if own and (words == own or (may_narrow and narrows(words, own, inside))):
                        return True
        return False


def _vouched_for(act: Act) -> Act:
    """The daemon runs the checks itself. Only a rule can still stop the agent from running one."""
    return replace(act, risk=Risk.NONE, remark=_APPROVED)
