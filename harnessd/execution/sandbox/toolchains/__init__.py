"""Finds the user's toolchains, and what a confined child needs in order to use them. It all does blocking I/O.

A child reads what the user has installed, and writes only in its private home. There, each tool finds a copy of its
config with no credential, links to the user's installed versions, and room for its caches.

| Module | Its job |
|---|---|
| `homes` | Where each tool keeps its things, for the user and for the child |
| `installations` | Which programs and libraries a child reads |
| `downloads` | Lends the Go modules and crates that the user has already fetched |
| `configs`, `cleaning`, `git_settings` | The copies of the user's settings |
| `logins` | The files that hold nothing but credentials, and which of them a failure asks for |
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from harnessd.execution.sandbox.toolchains import configs, downloads, git_settings, installations, logins
from harnessd.execution.sandbox.toolchains.cleaning import Cleaner
from harnessd.execution.sandbox.toolchains.homes import Homes
from harnessd.git.repository import Git


@dataclass(frozen=True, kw_only=True)
class ToolsRequest:
    """What is known of the child that needs the tools."""

    homes: Homes
    program: str  # its own, as its command names it
    passed: Mapping[str, str]  # the user's variables that it gets
    is_proxied: bool  # whether its only way out is our proxy
    git_dir: Path
    users_git: Git
    scratch: Path
    lends_downloads: bool


@dataclass(frozen=True, kw_only=True)
class Toolchains:
    """What a child is given so that the user's tools work."""

    readable: Sequence[Path] = ()
    # Credentials that may lie in a readable folder. A file that also holds settings has a clean substitute.
    hidden: Sequence[Path] = ()
    substitutes: Mapping[Path, Path] = field(default_factory=dict)
    # What the private home holds, by relative paths. A file whose content is None must not be there.
    links: Mapping[PurePath, Path] = field(default_factory=dict)
    files: Mapping[PurePath, bytes | None] = field(default_factory=dict)
    downloads: Mapping[PurePath, Path] = field(default_factory=dict)  # to be copied there
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None unsets one
    # The proxy that a tool's own settings name, as the usual variables would.
    proxy: Mapping[str, str] = field(default_factory=dict)
    withheld: Sequence[Path] = ()  # the user's files whose credentials it lacks


def find(request: ToolsRequest) -> Toolchains:
    """Work out what a child gets of the user's tools."""
    homes = request.homes
    installed = installations.find(homes, request.program, request.git_dir)
    cleaner = Cleaner(homes.home, request.passed, is_proxied=request.is_proxied)
    copies = configs.copy(homes, installed.prefixes, cleaner)
    git_config = git_settings.config_for_child(request.users_git, cleaner)
    login_files = logins.find(homes)
    variables = {**homes.variables(), **cleaner.clean_variables(homes.env), **installed.variables}
    variables |= homes.java_variables(request.passed)
    if "GIT_CONFIG_GLOBAL" in homes.env:
        variables["GIT_CONFIG_GLOBAL"] = None

    files = {**copies.files, PurePath(".gitconfig"): git_config}
    substitutes: dict[Path, Path] = {}
    for path, content in copies.cleaned.items():
        copy = request.scratch / f"tool-config-{len(substitutes)}"
        copy.write_bytes(content)
        if not homes.is_granted(path):
            substitutes |= {path: copy, path.resolve(): copy}
    readable = [*installed.readable, *downloads.sources(homes), *copies.readable, *cleaner.named_paths]
    hidden = [*login_files, *installed.hidden, *downloads.clones(homes)]
    return Toolchains(
        readable=[path for path in readable if homes.may_give(path)],
        hidden=_not_granted(hidden, homes),
        substitutes=substitutes,
        links=installed.links,
        downloads=downloads.files_to_lend(homes) if request.lends_downloads else {},
        files=files,
        variables=variables,
        proxy=cleaner.proxy,
        withheld=_not_granted([*copies.cleaned, *login_files], homes),
    )


def _not_granted(paths: Iterable[Path], homes: Homes) -> list[Path]:
    return [path for path in paths if not homes.is_granted(path)]
