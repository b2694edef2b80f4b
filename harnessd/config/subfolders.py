"""Projects that lie in a subfolder of their repository, such as services/api.

A harness.toml there names paths from its own folder. Everything else in the daemon names them from the
repository's root, so the settings are translated once, when they are loaded.
"""

import posixpath
import re
import shlex
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from harnessd.config import rules
from harnessd.config.detection import nearest_project
from harnessd.config.project import AgentDefinition, Check, Install, ProjectConfig, find_config, load_config
from harnessd.config.rules import PolicyConfig, RuleLists
from harnessd.config.values import Command, in_folder

ROOT = "."


def project_folder(root: Path, cwd: Path | str) -> str:
    """The folder of the project that a command typed in `cwd` is about, from `root`. Does blocking I/O.

    It is the nearest one with a harness.toml, or else the nearest project that has tests, or else the root.
    """
    folders = _up_to_root(root, cwd)
    configured = next((folder for folder in folders if find_config(folder)), None)
    found = configured or nearest_project(folders) or folders[-1]
    return found.relative_to(folders[-1]).as_posix()


def folder_for_init(root: Path, cwd: Path | str) -> str:
    """As `project_folder`, but a project wins over a harness.toml further up. Does blocking I/O."""
    folders = _up_to_root(root, cwd)
    project = nearest_project(folders)
    found = next((folder for folder in folders if folder == project or find_config(folder)), folders[-1])
    return found.relative_to(folders[-1]).as_posix()


def _up_to_root(root: Path, cwd: Path | str) -> list[Path]:
    """The folders from `cwd` up to `root`. They are compared by identity, as macOS ignores letter case."""
    start = Path(cwd).resolve()
    folders = [start, *start.parents]
    for depth, folder in enumerate(folders):
        with suppress(OSError):
            if folder.samefile(root):
                return folders[: depth + 1]
    return [root]


def load_project(root: Path, folder: str) -> ProjectConfig:
    """The settings of the project in `folder`, with their paths from `root`. Does blocking I/O."""
    path = find_config(root / folder)
    if path is None:
        return ProjectConfig()
    config = load_config(path)
    if (path.parent / config.workflow).is_file():
        config.workflow = _path_from_root(folder, config.workflow)
    return from_root(config, folder)


def from_root(config: ProjectConfig, folder: str) -> ProjectConfig:
    """The same settings, with paths and commands as they would be written at the repository's root."""
    if folder == ROOT:
        return config
    policy = _rules_from_root(folder, config.policy)
    return structs.replace(
        config,
        install=config.install and _install_from_root(folder, config.install),
        setup=config.setup and in_folder(folder, config.setup),
        teardown=config.teardown and in_folder(folder, config.teardown),
        copy=[f"{_escape_glob(folder)}/{path}" for path in config.copy],
        withheld=[f"{_escape_glob(folder)}/{path}" for path in config.withheld],
        caches=[f"{_escape_glob(folder)}/{path}" for path in config.caches],
        protect=[_pattern_from_root(folder, pattern) for pattern in config.protect],
        test_files=[_pattern_from_root(folder, pattern) for pattern in config.test_files],
        formatters=config.formatters and [in_folder(folder, each) for each in config.formatters],
        checks={name: _check_from_root(folder, check) for name, check in config.checks.items()},
        production={name: _check_from_root(folder, check) for name, check in config.production.items()},
        agents={name: _agent_from_root(folder, agent) for name, agent in config.agents.items()},
        policy=PolicyConfig(
            **structs.asdict(policy),
            agents={name: _rules_from_root(folder, own) for name, own in config.policy.agents.items()},
        ),
    )


def _path_from_root(folder: str, path: str) -> str:
    return path if folder == ROOT else posixpath.normpath(posixpath.join(folder, path))


def _escape_glob(folder: str) -> str:
    return re.sub(r"[*?[]", r"[\g<0>]", folder)


def _pattern_from_root(folder: str, pattern: str) -> str:
    """What `pattern` would mean in a .gitignore in `folder`."""
    pattern = pattern.strip()
    negation = "!" if pattern.startswith("!") else ""
    pattern = re.sub(r"^\./", "/", pattern.removeprefix("!"))
    if pattern in (".", "/"):
        pattern = "/**"
    elif "/" not in pattern.rstrip("/"):
        pattern = f"**/{pattern}"
    return f"{negation}/{_escape_glob(folder)}/{pattern.removeprefix('/')}"


def _install_from_root(folder: str, install: Install) -> Install:
    inputs = [_pattern_from_root(folder, pattern) for pattern in install.inputs]
    return structs.replace(install, run=in_folder(folder, install.run), inputs=inputs)


def _check_from_root(folder: str, check: Check) -> Check:
    paths = [_pattern_from_root(folder, pattern) for pattern in check.paths]
    files = check.files and [f"{_escape_glob(folder)}/{path}" for path in check.files]
    return structs.replace(check, cwd=_path_from_root(folder, check.cwd), paths=paths, files=files)


def _agent_from_root(folder: str, agent: AgentDefinition) -> AgentDefinition:
    """Translate the path of an agent's program, such as ./my-agent beside the harness.toml.

    Its arguments stay as they are, since an agent starts at the root.
    """
    command: Command | None = agent.command
    if isinstance(command, list) and "/" in command[0]:
        command = [_path_from_root(folder, command[0]), *command[1:]]
    elif isinstance(command, str) and (program := re.match(r"[\w.-]+/[\w./-]+(?!\S)", command)):
        command = shlex.quote(f"./{_path_from_root(folder, program[0])}") + command[program.end() :]
    return structs.replace(agent, command=command)


def _rules_from_root(folder: str, written: RuleLists) -> RuleLists:
    def moved(rule: str) -> str:
        action, pattern = rules.split(rule)
        if action in ("read", "edit") and pattern:
            return f"{action}:{_pattern_from_root(folder, pattern)}"
        return rule

    return RuleLists(
        **{effect: [moved(rule) for rule in getattr(written, effect)] for effect in rules.EFFECTS}
    )
