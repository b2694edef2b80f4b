"""A run's issue and its pull request."""

from msgspec import Struct


class Issue(Struct, kw_only=True):
    """`tracker` is github or linear. `key` is as in owner/repo#12 or ENG-12."""

    tracker: str
    key: str
    title: str
    url: str


class PullRequest(Struct, kw_only=True):
    """`status` is publishing, open, merged or closed. `digest` is that of the draft which `commit` is for.

    `checks` tells of the remote's own: none, pending, passed, failed, stopped (without a verdict), or unknown (some
    cannot be read).
    """

    status: str
    digest: str
    repository: str
    branch: str
    commit: str
    number: int | None = None
    url: str | None = None
    checks: str = "none"


class Draft(Struct, kw_only=True):
    """All that a person authorizes to be published."""

    run: str
    remote: str
    remote_url: str
    repository: str
    base: str
    branch: str
    tree: str
    contract_hash: str
    title: str
    body: str
    warnings: list[str] = []
