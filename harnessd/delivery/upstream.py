"""The project's git remote. It all blocks, and moves none of the user's refs."""

import re
from dataclasses import dataclass
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harnessd.config.project import FILE_NAME, GitHub, find_config, load_config
from harnessd.runs.git import Git

_HOSTED = re.compile(r"(?:[a-z+]+://[^/]+/|[^/]+:/?)([\w-]+/[\w.-]+?)(?:\.git)?/?")
_QUIETLY = (
    "--quiet",
    "--no-write-fetch-head",
    "--no-tags",
    "--no-recurse-submodules",
    "--no-prune",
    "--refmap=",
)


class GitRefused(HarnessError):
    """git does not tell a refusal from a bad connection."""


@dataclass(frozen=True)
class Upstream:
    """It is reached by URL, so that no mirror setting or second push URL widens a push."""

    git: Git
    name: str
    url: str
    repository: str

    @property
    def shown_url(self) -> str:
        return redact(self.url)

    def tip(self, branch: str) -> str | None:
        ref = f"refs/heads/{branch}"
        listed = (line.split("\t") for line in self._ask("ls-remote", "--", self.url, ref).splitlines())
        return next((commit for commit, name in listed if name == ref), None)

    def fetched_tip(self, branch: str) -> str | None:
        if tip := self.tip(branch):
            self.fetch(tip, f"refs/heads/{branch}")
        return tip

    def fetch(self, commit: str, ref: str) -> None:
        if not self.git.commit_of(commit):
            self._ask("fetch", *_QUIETLY, "--", self.url, ref)

    def push(self, commit: str, branch: str, expected: str | None) -> None:
        """Only if the branch is still at `expected` or, without one, does not exist."""
        ref = f"refs/heads/{branch}"
        options = (
            "--quiet",
            "--no-follow-tags",
            "--recurse-submodules=no",
            f"--force-with-lease={ref}:{expected or ''}",
        )
        self._ask("push", *options, "--", self.url, f"{commit}:{ref}")

    def _ask(self, *args: str) -> str:
        result = self.git.attempt(*args)
        if result.status:
            message = redact(f"git {args[0]} failed for the remote {self.name}: {result.errors[-1500:]}")
            raise GitRefused(
                ErrorCode.GIT_FAILED, message, "Fix what git reports. It cannot ask for a password."
            )
        return result.text


def settings(root: Path) -> GitHub:
    """As the user's checkout has them now. They say where work goes, which a person then authorizes."""
    path = find_config(root)
    return load_config(path).github if path else GitHub()


def find(git: Git, config: GitHub) -> Upstream:
    url = git.maybe("remote", "get-url", "--push", "--", config.remote)
    if url is None:
        fix = f"Add it with `git remote add`, or set `remote` under [github] in {FILE_NAME}."
        raise HarnessError(ErrorCode.NOT_FOUND, f"This repository has no remote {config.remote!r}.", fix)
    written = git.maybe("config", f"remote.{config.remote}.url") or ""
    hosted = _HOSTED.fullmatch(url) or _HOSTED.fullmatch(written)
    if not (repository := config.repository or (hosted and hosted[1])):
        message = f"The URL of the remote {config.remote} does not show a GitHub repository."
        raise HarnessError(
            ErrorCode.NOT_FOUND, message, f'Set repository = "OWNER/NAME" under [github] in {FILE_NAME}.'
        )
    return Upstream(git, config.remote, url, repository)
