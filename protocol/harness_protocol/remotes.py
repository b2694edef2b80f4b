"""A run's issue and its pull request."""

from msgspec import Struct


class Issue(Struct, kw_only=True):
    """The issue that a run works on.

    `tracker` is github or linear. `key` is as in owner/repo#12 or ENG-12.
    """

    tracker: str
    key: str
    title: str
    url: str


class PullRequest(Struct, kw_only=True):
    """A run's pull request.

    `status` is publishing, open, merged or closed. `digest` is the hash of the draft that `commit` publishes.
    `checks` is the state of the remote's own checks: none, pending, passed, failed, stopped (without a verdict), or
    unknown (some cannot be read).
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
    """The draft of a pull request: everything that a person authorizes to be published."""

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
