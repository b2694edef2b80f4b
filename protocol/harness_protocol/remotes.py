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
    unknown (some cannot be read). `fork` is the repository that holds `branch`, if that is not `repository`.
    `below` is the URL of the pull request under it in a stack, until that is merged.
    """

    status: str
    digest: str
    repository: str
    branch: str
    commit: str
    number: int | None = None
    url: str | None = None
    checks: str = "none"
    fork: str | None = None
    below: str | None = None


class Fork(Struct, kw_only=True):
    """The fork to which a pull request's branch is pushed."""

    remote: str
    remote_url: str
    repository: str


class Below(Struct, kw_only=True):
    """The pull request directly below another in a stack.

    `tree` is its work, on which the one above is built. `target` is the branch that the whole stack is for.
    """

    run: str
    number: int
    url: str
    branch: str
    tree: str
    target: str


class Draft(Struct, kw_only=True):
    """The draft of a pull request: everything that a person authorizes to be published.

    It is opened on `repository`, which `remote` leads to. Its branch is pushed there too, unless it has a `fork`.
    """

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
    fork: Fork | None = None
    below: Below | None = None

    @property
    def fork_repository(self) -> str | None:
        return self.fork.repository if self.fork else None
