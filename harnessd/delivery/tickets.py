"""Turns what a person typed after --issue into the issue itself."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harnessd.config import subfolders
from harnessd.config.project import GitHubConfig, LinearConfig
from harnessd.delivery import upstream
from harnessd.delivery.remotes import Remotes, RemoteUnavailable, WaitForRateLimit
from harnessd.git.repository import Git
from harnessd.git.runner import GitRunner
from harnessd.workflow.contract import Ticket

MAX_TEXT_CHARS = 100_000
_GITHUB = re.compile(
    r"(?:https?://[^/]+/([\w-]+/[\w.-]+)/issues/|([\w-]+/[\w.-]+)?#?)(\d{1,10})/?(?:[?#].*)?", re.I
)
_LINEAR = re.compile(r"(?:https?://linear\.app/[^/]+/issue/)?([a-z][a-z0-9]*-\d{1,10})(?:[/?#].*)?", re.I)
_FORMS = "Give its URL, or write it as 12, OWNER/NAME#12 or ENG-12."


class _IssueAddress(NamedTuple):
    """Where an issue is to be found."""

    tracker: str
    host: str  # empty for the default one
    key: str
    states: LinearConfig  # the project's names for Linear's states


async def fetch(
    remotes: Remotes, git_runner: GitRunner, reference: str, cwd: str, env: Mapping[str, str]
) -> Ticket:
    """Read an issue from its tracker, redacted and cut to size."""
    checkout = await git_runner.locate(cwd, env)
    git = git_runner.at(checkout.root, env)
    address = await git_runner.interactive.run(lambda: _resolve(git, reference.strip(), cwd))
    try:
        async with remotes.tracker(address.tracker, address.host, env) as tracker:
            ticket = await tracker.ticket(address.key, address.states)
    except (WaitForRateLimit, RemoteUnavailable) as error:
        message = f"{address.key} could not be read. {error}"
        raise HarnessError(ErrorCode.BLOCKED, message, "Try again later.") from None
    if len(ticket.text) > MAX_TEXT_CHARS:
        ticket.warnings.append(
            f"Only the first {MAX_TEXT_CHARS:,} characters of {address.key} and its comments are used"
        )
    ticket.text = redact(ticket.text[:MAX_TEXT_CHARS].replace("\0", "").replace("\r\n", "\n"))
    ticket.issue.title = redact(" ".join(ticket.issue.title.replace("\0", "").split()))
    return ticket


def _resolve(git: Git, reference: str, cwd: str) -> _IssueAddress:
    """Work out which issue is meant. `git` is at the checkout's root. Does blocking I/O."""
    config = subfolders.load_project(git.cwd, subfolders.project_folder(git.cwd, cwd))
    match = _LINEAR.fullmatch(reference)
    if match:
        return _IssueAddress("linear", "", match[1].upper(), config.linear)
    match = _GITHUB.fullmatch(reference)
    if not match or (match[2] and "#" not in reference):
        raise HarnessError(ErrorCode.INVALID_PARAMS, f"{reference!r} does not name an issue.", _FORMS)
    repository_in_url, repository, number = match.groups()
    if repository_in_url:
        host = urlsplit(reference).hostname or ""
        repository = repository_in_url
    elif repository:
        host = _host_of_remote(git, config.github)
    else:
        remote = upstream.find(git, config.github)
        host = remote.host
        repository = remote.repository
    return _IssueAddress("github", host, f"{repository}#{int(number)}", LinearConfig())


def _host_of_remote(git: Git, config: GitHubConfig) -> str:
    """The host of the project's remote, if it has one. OWNER/NAME#12 is taken to be on the same server."""
    try:
        return upstream.find(git, config).host
    except HarnessError:
        return ""
