"""Turns what a person typed after --issue into the issue itself."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harnessd.config.project import Linear, find_config, load_config
from harnessd.delivery import upstream
from harnessd.delivery.remotes import Held, Remotes, Unavailable
from harnessd.runs.contract import Ticket

MAX_TEXT_CHARS = 100_000
_GITHUB = re.compile(
    r"(?:https?://[^/]+/([\w-]+/[\w.-]+)/issues/|([\w-]+/[\w.-]+)?#?)(\d{1,10})/?(?:[?#].*)?", re.I
)
_LINEAR = re.compile(r"(?:https?://linear\.app/[^/]+/issue/)?([a-z][a-z0-9]*-\d{1,10})(?:[/?#].*)?", re.I)
_FORMS = "Give its URL, or write it as 12, OWNER/NAME#12 or ENG-12."


async def fetch(remotes: Remotes, reference: str, cwd: str, env: Mapping[str, str]) -> Ticket:
    services, reference = remotes.services, reference.strip()
    root = (await services.locate(cwd, env)).root

    def resolve() -> tuple[str, str, Linear]:
        if named := _LINEAR.fullmatch(reference):
            path = find_config(root)
            return "linear", named[1].upper(), load_config(path).linear if path else Linear()
        if not (named := _GITHUB.fullmatch(reference)) or (named[2] and "#" not in reference):
            raise HarnessError(ErrorCode.INVALID_PARAMS, f"{reference!r} does not name an issue.", _FORMS)
        hosts = (
            "github.com",
            (urlsplit(services.settings().remotes.github_api).hostname or "").removeprefix("api."),
        )
        if named[1] and (urlsplit(reference).hostname or "").removeprefix("www.") not in hosts:
            fix = "For GitHub Enterprise Server, set github_api under [remotes] in config.toml."
            raise HarnessError(
                ErrorCode.INVALID_PARAMS, f"{reference!r} is neither on GitHub nor on Linear.", fix
            )
        repository = (
            named[1] or named[2] or upstream.find(services.git(root, env), upstream.settings(root)).repository
        )
        return "github", f"{repository}#{int(named[3])}", Linear()

    name, key, states = await services.interactive.run(resolve)
    try:
        async with remotes.tracker(name, env) as tracker:
            ticket = await tracker.ticket(key, states)
    except (Held, Unavailable) as error:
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
