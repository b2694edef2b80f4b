"""Decides which files, variables and hosts a confined child gets. A file or a host is left out unless it is named."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from harness_protocol.errors import HarnessError
from harnessd.execution import environment
from harnessd.execution.children import Launch
from harnessd.execution.runtimes import Runtime
from harnessd.execution.sandbox import git_paths, private_home, toolchains, variables
from harnessd.execution.sandbox.policy import Access, Network, NetworkReach, SandboxPolicy
from harnessd.execution.sandbox.toolchains import Toolchains
from harnessd.execution.sandbox.toolchains.homes import Homes
from harnessd.execution.sandbox.toolchains.installations import CREDENTIAL_NAME
from harnessd.git.repository import Git

# Only root can read these, but the user may be root.
_SYSTEM_SECRETS = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/krb5.keytab"),
    *("/etc/ssl/private", "/etc/pki/tls/private", "/etc/ssh"),
)


@dataclass(frozen=True, kw_only=True)
class ChildFolders:
    """Where a confined child works."""

    checkout: Path
    is_read_only: bool  # true of the user's own work tree, in which an agent answers a document
    git_dir: Path  # the repository's common git directory
    users_git: Git  # in that directory, with the user's variables
    private_home: Path
    gets_downloads: bool  # whether the home is lent the packages that the user has fetched
    scratch: Path


@dataclass(frozen=True)
class ConfinementPlan:
    """How one child is confined."""

    launch: Launch  # with the variables that it gets
    policy: SandboxPolicy
    withheld: Sequence[str]  # the names of the user's variables that it lacks, or has only in part
    tools: Toolchains


def hosts_for(runtime: Runtime, access: Access, registries: Sequence[str]) -> list[str]:
    """List the hosts that a child may reach, if its network is not open. Pure."""
    hosts = [*runtime.config.hosts, *access.hosts]
    if access.installs or not runtime.is_strict:
        hosts += registries
    return list(dict.fromkeys(hosts))


def network_for(runtime: Runtime, access: Access) -> Network:
    """Return the closest network that the back end can give, in which a child reaches all that it may. Pure."""
    if access.has_network or runtime.isolation is None:
        return "open"
    if "hosts" in runtime.isolation.networks:
        return "hosts"
    needs_hosts = access.installs or access.hosts or runtime.config.hosts
    if "none" in runtime.isolation.networks and not needs_hosts:
        return "none"
    return "open"


def plan(
    runtime: Runtime, launch: Launch, access: Access, reach: NetworkReach, place: ChildFolders
) -> ConfinementPlan:
    """Make the policy for one child, and furnish its home and its temporary folder. Does blocking I/O."""
    assert runtime.isolation, "a plain process has no policy"
    home = environment.home_of(launch.env)
    system = runtime.isolation.system_paths
    readable = _existing([*access.readable, *_expanded(runtime.config.readable, home)])
    writable = _existing([*access.writable, *_expanded(runtime.config.writable, home)])
    passed = variables.passed_variables(launch.env, access.pass_env, is_strict=runtime.is_strict)
    tools = Toolchains()
    if system is not None:
        homes = Homes(
            env=launch.env,
            home=home,
            private_home=place.private_home,
            checkout=place.checkout,
            readable=tuple(readable),
            writable=tuple(writable),
        )
        request = toolchains.ToolsRequest(
            homes=homes,
            program=access.program or launch.argv[0],
            passed=passed,
            is_proxied=reach.network == "hosts",
            git_dir=place.git_dir,
            users_git=place.users_git,
            scratch=place.scratch,
            lends_downloads=place.gets_downloads,
        )
        tools = toolchains.find(request)
    _furnish_home(place, tools, private_home.links_for([*readable, *writable], home))
    readable += tools.readable

    git = git_paths.grant(place.checkout, place.git_dir, place.scratch)
    readable += _existing([environment.SHIM, *git.readable, *(system or ())])
    if reach.network != "none":
        readable += _existing(variables.certificate_paths(launch.env))
    writable += [place.private_home, place.scratch, *git.writable]
    if place.is_read_only:
        readable.append(place.checkout)
    else:
        writable.append(place.checkout)
    policy = SandboxPolicy(
        readable=_with_real_paths(readable),
        writable=_with_real_paths(writable),
        hidden=[
            *_hidden_paths(runtime, home, place, granted=[*readable, *writable]),
            *_with_real_paths(_existing([*tools.hidden, *access.hidden])),
        ],
        substitutes=git.substitutes,
        network=reach.network,
        hosts=reach.hosts,
        home=place.private_home,
        scratch=place.scratch,
    )
    in_sight = {path: copy for path, copy in tools.substitutes.items() if policy.can_read(path)}
    policy = replace(policy, substitutes={**policy.substitutes, **in_sight})
    policy.temporary.mkdir()

    env = _led_to_private_folders(passed, home, policy, has_private_tmp=runtime.isolation.has_private_tmp)
    env = {name: value for name, value in {**env, **tools.variables}.items() if value is not None}
    if reach.network == "open":
        env |= {name: launch.env[name] for name in variables.PROXY_VARIABLES if name in launch.env}
    return ConfinementPlan(
        replace(launch, env=env), policy, variables.withheld_credentials(launch.env, passed), tools
    )


def _furnish_home(place: ChildFolders, tools: Toolchains, granted: Mapping[PurePath, Path]) -> None:
    """Fill a child's home. A link to what the user has `granted` comes before anything of the tools' at or below it."""

    def is_free(relative: PurePath) -> bool:
        return not any(f"{relative}/".startswith(f"{link}/") for link in granted)

    def is_no_folder_of_granted(relative: PurePath) -> bool:
        return not any(str(link).startswith(f"{relative}/") for link in granted)

    links = {
        path: target
        for path, target in tools.links.items()
        if is_free(path) and is_no_folder_of_granted(path)
    }
    private_home.furnish(place.private_home, {**links, **granted})
    files = {path: content for path, content in tools.files.items() if is_free(path)}
    private_home.write_configs(place.private_home, files, place.checkout)
    private_home.copy_in(
        place.private_home, {path: file for path, file in tools.downloads.items() if is_free(path)}
    )


def _expanded(paths: Iterable[str], home: Path) -> list[Path]:
    return [environment.expand_home(path, home) for path in paths]


def _existing(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if os.path.exists(path)]


def _with_real_paths(paths: Sequence[Path]) -> list[Path]:
    """Add to each path the one that its links lead to, since programs use both."""
    return list(dict.fromkeys([*paths, *(Path(os.path.realpath(path)) for path in paths)]))


def _hidden_paths(runtime: Runtime, home: Path, place: ChildFolders, granted: Sequence[Path]) -> list[Path]:
    """List what stays out of sight even inside a folder that the child gets, such as a home under /opt."""
    users_own = [home]
    if place.git_dir.name == ".git":
        users_own.append(place.git_dir.parent)
    users_own += [Path(path) for path in _SYSTEM_SECRETS if os.access(path, os.R_OK)]
    if place.is_read_only:
        users_own += _untracked_credentials(place)
    # The user may name one of their own, but never one of the daemon's.
    hidden = [*runtime.hidden, *(path for path in users_own if path not in granted)]
    return _with_real_paths(_existing(hidden))


def _untracked_credentials(place: ChildFolders) -> list[Path]:
    """List the files such as .env in the user's own work tree. No checkout of ours has them, unless `copy` says so."""
    try:
        untracked = place.users_git.at(place.checkout).entries("ls-files", "-z", "--others", "--directory")
        paths = [place.checkout / path for path in untracked]
    except HarnessError:
        # A document may lie in no repository.
        paths = list(place.checkout.glob("*"))
    return [path for path in paths if CREDENTIAL_NAME.fullmatch(path.name) and path.is_file()]


def _led_to_private_folders(
    env: Mapping[str, str], home: Path, policy: SandboxPolicy, *, has_private_tmp: bool
) -> dict[str, str]:
    """Point HOME, the temporary folders, and each variable such as XDG_CACHE_HOME at the child's own folders."""
    result = dict(env)
    for name, value in env.items():
        is_in_home = value.startswith(f"{home}/") and os.pathsep not in value
        if is_in_home and not policy.can_read(Path(value)):
            result[name] = f"{policy.home}{value.removeprefix(str(home))}"
    result["HOME"] = str(policy.home)
    temporary = "/tmp" if has_private_tmp else str(policy.temporary)
    for name in ("TMP", "TEMP"):
        if name in result:
            result[name] = temporary
    result["TMPDIR"] = temporary
    return result
