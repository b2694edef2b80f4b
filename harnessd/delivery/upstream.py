"""Finds the project's git remotes, and fetches from and pushes to them.

Everything here does blocking I/O, and moves none of the user's refs.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harnessd.config import subfolders
from harnessd.config.project import FILE_NAME, GitHubConfig
from harnessd.delivery import github_hosts
from harnessd.git.repository import Git

_HOSTED = re.compile(
    r"(?:[a-z+]+://)?(?:[^/]*@)?(?P<host>\w[\w.-]*)(?:(?::\d+)?/|:/?)(?P<path>[\w./-]+?)(?:\.git)?/?"
)
_REPOSITORY = re.compile(r"[\w-]+/[\w.-]+")
_FETCH_OBJECTS_ONLY = (
    "--quiet",
    "--no-write-fetch-head",
    "--no-tags",
    "--no-recurse-submodules",
    "--no-prune",
    "--refmap=",
)


class GitRefused(HarnessError):
    """A command failed on the remote. It may be worth retrying: git does not tell a refusal from a bad connection."""


@dataclass(frozen=True)
class Upstream:
    """A git remote. It is reached by URL, so that no mirror setting or second push URL widens a push.

    `host` is empty if the URL shows none, as for a path on this machine.
    """

    git: Git
    name: str
    url: str
    host: str
    repository: str

    @property
    def shown_url(self) -> str:
        return redact(self.url)

    def fetch_tip(self, branch: str) -> str | None:
        """Fetch the commit that a branch is at, and return its id. None if the remote has no such branch."""
        ref = f"refs/heads/{branch}"
        for line in self._run_git("ls-remote", "--", self.url, ref).splitlines():
            commit, name = line.split("\t")
            if name == ref:
                self.fetch(commit, ref)
                return commit
        return None

    def fetch(self, commit: str, ref: str) -> None:
        """Fetch `ref`, unless the repository has `commit` already."""
        if not self.git.commit_of(commit):
            self._run_git("fetch", *_FETCH_OBJECTS_ONLY, "--", self.url, ref)

    def push(self, commit: str, branch: str, expected: str | None) -> None:
        """Push a commit, but only if the branch is still at `expected` or, without one, does not exist."""
        ref = f"refs/heads/{branch}"
        options = (
            "--quiet",
            "--no-follow-tags",
            "--recurse-submodules=no",
            f"--force-with-lease={ref}:{expected or ''}",
        )
        self._upload_large_files(commit, ref, expected)
        self._run_git("push", *options, "--", self.url, f"{commit}:{ref}")

    def _upload_large_files(self, commit: str, ref: str, expected: str | None) -> None:
        """Do what Git LFS's pre-push hook would, with logins that a hook lacks. Without it, the first command fails."""
        if self.git.maybe("lfs", "ls-files", "--name-only", commit):
            update = f"{commit} {commit} {ref} {expected or '0' * len(commit)}\n"
            self._run_git("lfs", "pre-push", self.name, self.url, stdin=update.encode())

    def _run_git(self, *args: str, stdin: bytes = b"") -> str:
        result = self.git.attempt(*args, stdin=stdin)
        if result.status:
            message = redact(f"git {args[0]} failed for the remote {self.name}: {result.errors[-1500:]}")
            raise GitRefused(
                ErrorCode.GIT_FAILED, message, "Fix what git reports. It cannot ask for a password."
            )
        return result.text


def load_settings(root: Path, subfolder: str) -> GitHubConfig:
    """Read [github] as the user's checkout has it now. It says where work goes, which a person then authorizes."""
    return subfolders.load_project(root, subfolder).github


def find(git: Git, config: GitHubConfig) -> Upstream:
    """Find the remote that has the project's issues and pull requests. Raises NOT_FOUND.

    Unless harness.toml says which, that is `upstream` if it is on the same server as `origin`, as in a fork's clone.
    """
    if config.remote or config.repository:
        return named(git, config.remote or "origin", config.repository, for_push=False)
    with suppress(HarnessError):
        original = named(git, "upstream", None, for_push=False)
        if not _exists(git, "origin") or _is_same_server(
            original, named(git, "origin", None, for_push=False)
        ):
            return original
    return named(git, "origin", None, for_push=False)


def find_with_fork(
    git: Git, config: GitHubConfig, branches: Sequence[str]
) -> tuple[Upstream, Upstream | None]:
    """Find the remote on which to open a pull request and, if its branch goes to another repository, that fork.

    The `pushRemote` of the first of `branches` that has one decides, as it would for `git push`. Raises NOT_FOUND.
    """
    remote = find(git, config)
    push_name = config.push_remote or _push_remote_in_git(git, branches)
    if push_name is None:
        push_name = "origin" if config.remote is None and _exists(git, "origin") else remote.name
    repository = config.repository if push_name == remote.name else None
    pushed_to = named(git, push_name, repository, for_push=True)
    if pushed_to.repository.lower() == remote.repository.lower():
        return pushed_to, None
    if not _is_same_server(remote, pushed_to):
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"Branches are pushed to {push_name}, on {pushed_to.host}, which is no fork of {remote.repository}.",
            f'Set push_remote = "NAME" under [github] in {FILE_NAME}.',
        )
    return remote, pushed_to


def _push_remote_in_git(git: Git, branches: Sequence[str]) -> str | None:
    for key in (*(f"branch.{branch}.pushRemote" for branch in branches), "remote.pushDefault"):
        name = git.maybe("config", "--get", key)
        if name:
            return name
    return None


def _exists(git: Git, name: str) -> bool:
    return git.maybe("remote", "get-url", "--", name) is not None


def _is_same_server(one: Upstream, other: Upstream) -> bool:
    """Whether two remotes may be on one server. A host with no dot is an alias of ssh's, and may be any."""
    if github_hosts.is_another_forge(one.host) != github_hosts.is_another_forge(other.host):
        return False
    hosts = [github_hosts.normalized(remote.host) for remote in (one, other)]
    # An alias is often the host's name with a suffix, as in github.com-work.
    return any("." not in host for host in hosts) or max(hosts).startswith(min(hosts))


def named(git: Git, name: str, repository: str | None, *, for_push: bool) -> Upstream:
    """Find a remote, by the URL that it fetches from or pushes to. `repository` overrides what that shows."""
    url = git.maybe("remote", "get-url", *(["--push"] if for_push else []), "--", name)
    if url is None:
        fix = f"Add it with `git remote add`, or set `remote` under [github] in {FILE_NAME}."
        raise HarnessError(ErrorCode.NOT_FOUND, f"This repository has no remote {name!r}.", fix)
    # `insteadOf` may have rewritten the URL into one that no longer shows the repository.
    keys = ["pushurl", "url"] if for_push else ["url"]
    written = [git.maybe("config", f"remote.{name}.{key}") or "" for key in keys]
    addresses = [address for address in map(_host_and_path, (url, *written)) if address]
    for host, path in addresses:
        if _REPOSITORY.fullmatch(path):
            return Upstream(git, name, url, host, repository or path)
    if repository:
        host = ""
        if addresses:
            host, _ = addresses[0]
        return Upstream(git, name, url, host, repository)
    message = f"The URL of the remote {name} does not show a GitHub repository."
    raise HarnessError(
        ErrorCode.NOT_FOUND, message, f'Set repository = "OWNER/NAME" under [github] in {FILE_NAME}.'
    )


def _host_and_path(url: str) -> tuple[str, str] | None:
    hosted = _HOSTED.fullmatch(url)
    if hosted is None or ":" not in url:
        return None
    return hosted["host"].lower(), hosted["path"]
