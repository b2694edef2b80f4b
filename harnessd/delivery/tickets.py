"""Turns what a person typed after --issue into the issue itself."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harnessd.config import subfolders
from harnessd.config.project import GitHubConfig, LinearConfig
from harnessd.delivery import upstream
from harnessd.delivery.remotes import Remotes, Unavailable, WaitForRateLimit
from harnessd.git.repository import Git
from harnessd.workflow.contract import Ticket

MAX_TEXT_CHARS = 100_000
_GITHUB = re.compile(
    r"(?:https?://[^/]+/([\w-]+/[\w.-]+)/issues/|([\w-]+/[\w.-]+)?#?)(\d{1,10})/?(?:[?#].*)?", re.I
)
_LINEAR = re.compile(r"(?:https?://linear\.app/[^/]+/issue/)?([a-z][a-z0-9]*-\d{1,10})(?:[/?#].*)?", re.I)
_FORMS = "Give its URL, or write it as 12, OWNER/NAME#12 or ENG-12."


async def fetch(remotes: Remotes, reference: str, cwd: str, env: Mapping[str, str]) -> Ticket:
    services, reference = remotes.services, reference.strip()
    root = (await services.locate(cwd, env)).root

    def resolve() -> tuple[str, str, str, LinearConfig]:
        """The tracker, its host, the issue's key, and the names of Linear's states."""
        config = subfolders.load_project(root, subfolders.project_folder(root, cwd))
        if named := _LINEAR.fullmatch(reference):
            return "linear", "", named[1].upper(), config.linear
        if not (named := _GITHUB.fullmatch(reference)) or (named[2] and "#" not in reference):
            raise HarnessError(ErrorCode.INVALID_PARAMS, f"{reference!r} does not name an issue.", _FORMS)
        number, git = int(named[3]), services.git(root, env)
        if named[1]:
            return "github", urlsplit(reference).hostname or "", f"{named[1]}#{number}", LinearConfig()
        if named[2]:
            return "github", _host_of_remote(git, config.github), f"{named[2]}#{number}", LinearConfig()
        remote = upstream.find(git, config.github)
        return "github", remote.host, f"{remote.repository}#{number}", LinearConfig()

    name, host, key, states = await services.interactive.run(resolve)
    try:
        async with remotes.tracker(name, host, env) as tracker:
            ticket = await tracker.ticket(key, states)
    except (WaitForRateLimit, Unavailable) as error:
        raise HarnessError(
            ErrorCode.BLOCKED, f"{key} could not be read. {error}", "Try again later."
        ) from None
    if len(ticket.text) > MAX_TEXT_CHARS:
        ticket.warnings.append(
            f"Only the first {MAX_TEXT_CHARS:,} characters of {key} and its comments are used"
        )
    ticket.text = redact(ticket.text[:MAX_TEXT_CHARS].replace("\0", "").replace("\r\n", "\n"))
    ticket.issue.title = redact(" ".join(ticket.issue.title.replace("\0", "").split()))
    return ticket


def _host_of_remote(git: Git, config: GitHubConfig) -> str:
    """OWNER/NAME#12 is on the same server as the project, if the project is on one."""
    try:
        return upstream.find(git, config).host
    except HarnessError:
        return ""
