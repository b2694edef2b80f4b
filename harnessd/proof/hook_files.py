"""Works out which files make up a git hook, so that it can be run as the base has it. It does blocking I/O.

They are its own folder, the settings of hook managers, and the scripts that any of those call. The files that a hook
only reads, such as a linter's settings, are not among them.
"""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cache

from harnessd.config.patterns import matcher
from harnessd.config.project import Check, ProjectConfig
from harnessd.config.shell_steps import split_steps
from harnessd.git import hooks
from harnessd.git.copies import is_within
from harnessd.git.hooks import Hook
from harnessd.git.repository import Change, Git
from harnessd.proof.tampering import commands
from harnessd.proof.tampering.commands import Invoked, ReadFile
from harnessd.workspace.git_hooks import MANAGER_FILES

_is_managers = matcher(MANAGER_FILES)
_TASK_FILES = {"make": ("Makefile", "GNUmakefile", "*.mk"), "just": ("justfile", "Justfile", ".justfile")}
_PACKAGE_KEYS = ("lint-staged", "nano-staged", "husky", "simple-git-hooks", "pre-commit", "commitlint")
_MAX_SCRIPT_DEPTH = 4
_MAX_SCRIPTS = 200
# As in `"$(git rev-parse --show-toplevel)"/`, `$(dirname "$0")/../` or `$ROOT/`.
_COMPUTED_FOLDER = re.compile(r"""(?:\$\([^()\n]*\)|`[^`\n]*`|\$\{[^{}\n]*\}|\$\w+)"?/(?:\.\./)*""")
# A command in YAML or TOML, or any text in quotes.
_SETTING = re.compile(r"""\b(?:run|entry)\s*[:=]\s*(.+)|"([^"\n]+)"|'([^'\n]+)'""")
_BEFORE_COMMAND = re.compile(r"(?:(?:if|elif|while|until|!|xargs(?: +-\S+)*|npx(?: +-\S+)*) +)*")


def changes_to_hook(project_git: Git, hook: Hook, base: str, commit: str) -> list[Change]:
    """List the changes from `base` to `commit` that would alter what a hook does."""

    def read_at(revision: str, path: str) -> str | None:
        return project_git.maybe("cat-file", "blob", f"{revision}:{path}")

    tracked = set(project_git.entries("ls-tree", "-r", "-z", "--name-only", "--full-tree", base))

    @cache
    def read(path: str) -> str | None:
        return read_at(base, path) if path in tracked else None

    folder = hook.in_work_tree(hook.path.parent)
    own = {path for path in (folder, hook.in_work_tree(hook.path)) if path and path != "."}
    if folder and hook.is_huskys:
        own.add(posixpath.dirname(folder))

    def is_own(path: str) -> bool:
        return is_within(path, own) or _is_managers(path)

    texts = [read(path) or "" for path in sorted(filter(is_own, tracked))[:_MAX_SCRIPTS]]
    texts += map(hooks.script_in, sorted(hook.path.parent.glob(f"{hook.name}*/*"))[:_MAX_SCRIPTS])
    texts += [hooks.script_in(hook.path), hooks.script_in(hook.path.with_suffix(".legacy"))]
    texts.append(json.dumps(_package_part(read("package.json"), frozenset()), indent=0))
    invoked = _invoked_by(texts, read)
    is_task_file = matcher(
        [name for tool, names in _TASK_FILES.items() if invoked.uses(tool) for name in names]
    )

    def alters_hook(path: str) -> bool:
        if posixpath.basename(path) == "package.json":
            old = _package_part(read(path), invoked.words)
            return read(path) is not None and old != _package_part(read_at(commit, path), invoked.words)
        return is_own(path) or is_task_file(path) or path in invoked.files

    return [change for change in project_git.changes(base, commit) if alters_hook(change.path)]


def _invoked_by(texts: Sequence[str], read: ReadFile) -> Invoked:
    """Follow scripts and settings into the scripts that they call, in any language."""
    lines = {command for text in texts for command in _commands_in(text)}
    followed: set[str] = set()
    for _ in range(_MAX_SCRIPT_DEPTH):
        as_checks = ProjectConfig(checks={line: Check(run=line) for line in lines})
        invoked = commands.invoked_by(as_checks, read)
        paths = sorted(filter(read, invoked.files - followed))
        if not paths:
            break
        followed.update(paths)
        for path in paths[:_MAX_SCRIPTS]:
            script = read(path) or ""
            if script.startswith("#!") or path.endswith(".sh"):
                # A script may name its neighbours from its own folder.
                for folder in {".", posixpath.dirname(path) or "."}:
                    lines.update(_commands_in(script, folder))
    return invoked


def _commands_in(text: str, folder: str = ".") -> Iterator[str]:
    """Yield whatever in a script or a file of settings may be a command. A computed folder is taken for `folder`."""
    text = _COMPUTED_FOLDER.sub(lambda _: f"{folder}/", text)
    for line in text.splitlines():
        steps = split_steps(line)
        for setting in _SETTING.finditer(line):
            value = setting[1] or setting[2] or setting[3]
            # A path that stands alone in quotes is more often a file to check than a program.
            if setting[1] or " " in value or value.startswith("./"):
                steps += split_steps(value.strip("\"'"))
        for step in steps:
            yield _BEFORE_COMMAND.sub("", step.text, count=1)


def _package_part(text: str | None, words: frozenset[str]) -> object:
    """Return what a package.json says about hooks, with the scripts that commands with these words can lead to."""
    try:
        package = json.loads(text or "")
        settings = [package.get(key) for key in _PACKAGE_KEYS]
        return [settings, commands.scripts_reached(package.get("scripts"), words)]
    except (ValueError, AttributeError, RecursionError):
        return None
