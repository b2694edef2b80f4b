"""GitHub's issues and pull requests."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from typing import Literal

from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.remotes import Draft, Issue
from harnessd.adapters.remotes import github_checks, github_rest, github_reviews
from harnessd.adapters.remotes.github_rest import ReplyCache, Rest
from harnessd.adapters.remotes.github_reviews import Comment, User
from harnessd.config.project import LinearConfig
from harnessd.delivery.remotes import RemoteChecks, RemotePull, RemoteUnavailable, RequestedChanges, Stage
from harnessd.workflow.contract import Ticket


class _Issue(Struct):
    number: int
    title: str
    state: str
    html_url: str
    repository_url: str
    comments: int = 0
    body: str | None = None
    pull_request: object = None


class _Repository(Struct):
    full_name: str


class _PullRef(Struct):
    """The head or the base of a pull request."""

    ref: str
    sha: str
    repo: _Repository | None = None  # None for a fork that has been deleted


class _Pull(Struct):
    number: int
    html_url: str
    state: str
    head: _PullRef
    base: _PullRef
    merged_at: str | None = None
    merge_commit_sha: str | None = None
    body: str | None = None
    user: User | None = None

    @property
    def status(self) -> Literal["open", "merged", "closed"]:
        if self.merged_at:
            return "merged"
        if self.state == "open":
            return "open"
        return "closed"

    def described(self) -> RemotePull:
        return RemotePull(
            number=self.number,
            url=self.html_url,
            status=self.status,
            head=self.head.sha,
            base=self.base.ref,
            # Until the merge, it names only GitHub's test merge.
            merge_commit=self.merge_commit_sha if self.merged_at else None,
            body=self.body or "",
            author=(self.user or User()).login,
        )


class GitHub:
    """The `Forge` for one GitHub server."""

    def __init__(self, rest: Rest) -> None:
        self._rest = rest

    async def ticket(self, key: str, states: LinearConfig) -> Ticket:
        issue = await self._rest.get(_path_of(key), _Issue)
        if issue.pull_request:
            raise HarnessError(ErrorCode.INVALID_PARAMS, f"{key} is a pull request.", "Name an issue.")
        # As GitHub spells it, after any rename or transfer, so that one issue has one key.
        key = f"{issue.repository_url.rpartition('/repos/')[2]}#{issue.number}"
        pages = []
        if issue.comments:
            pages = await self._rest.pages(f"{_path_of(key)}/comments", list[Comment])
        comments = [
            f"{comment.author} ({comment.author_association.lower()}) commented:\n{comment.body}"
            for page in pages
            for comment in page
        ]
        warnings = []
        if issue.state != "open":
            warnings.append(f"{key} is closed")
        return Ticket(
            issue=Issue(tracker="github", key=key, title=issue.title, url=issue.html_url),
            id=key,
            host=self._rest.server.host,
            text="\n\n".join(filter(None, [issue.title, issue.body, *comments])),
            warnings=warnings,
        )

    async def move(self, ticket: Ticket, stage: Stage) -> str | None:
        if stage != "done":
            return None
        if (await self._rest.get(_path_of(ticket.id), _Issue)).state == "open":
            await self._rest.change(
                "PATCH", _path_of(ticket.id), {"state": "closed", "state_reason": "completed"}, _Issue
            )
        return "closed"

    async def link(self, ticket: Ticket, url: str, title: str) -> None:
        """Do nothing, since GitHub itself links an issue that a pull request names."""

    async def pulls(self, repository: str, branch: str, fork: str | None) -> list[RemotePull]:
        head = f"{_owner_of(fork or repository)}:{branch}"
        pages = await self._rest.pages(f"/repos/{repository}/pulls", list[_Pull], head=head, state="all")
        pulls = [pull for page in pages for pull in page if pull.head.ref == branch]
        if fork and _has_same_owner(fork, repository):
            # The owner's name does not tell the two repositories' branches apart.
            pulls = [pull for pull in pulls if pull.head.repo != pull.base.repo]
        return [pull.described() for pull in pulls]

    async def pull(self, repository: str, number: int) -> RemotePull:
        return (await self._rest.get(f"/repos/{repository}/pulls/{number}", _Pull)).described()

    async def publish(self, draft: Draft, number: int | None) -> RemotePull:
        path = f"/repos/{draft.repository}/pulls"
        fields: dict[str, object] = {"title": draft.title, "body": draft.body, "base": draft.base}
        if number:
            return (await self._rest.change("PATCH", f"{path}/{number}", fields, _Pull)).described()
        fields["head"] = draft.branch
        if draft.fork:
            fields["head"] = f"{_owner_of(draft.fork.repository)}:{draft.branch}"
            if _has_same_owner(draft.fork.repository, draft.repository):
                fields["head_repo"] = draft.fork.repository
        try:
            return await self._open_pull(path, fields)
        except HarnessError as error:
            if "fork collab" not in error.message.lower().replace("_", " "):
                raise
        # By default, maintainers may push to a fork's branch. Not every token can grant that.
        return await self._open_pull(path, fields | {"maintainer_can_modify": False})

    async def _open_pull(self, path: str, fields: Mapping[str, object]) -> RemotePull:
        try:
            return (await self._rest.change("POST", path, fields, _Pull)).described()
        except HarnessError as error:
            if "already exists" in error.message:
                raise RemoteUnavailable("GitHub has the pull request, but does not list it yet.") from None
            raise

    async def retarget(self, repository: str, number: int, base: str) -> None:
        await self._rest.change("PATCH", f"/repos/{repository}/pulls/{number}", {"base": base}, _Pull)

    async def checks(self, repository: str, commit: str) -> RemoteChecks:
        return await github_checks.checks_of(self._rest, repository, commit)

    async def log(self, repository: str, job: int) -> str:
        return await github_checks.log_of(self._rest, repository, job)

    async def requested_changes(
        self, repository: str, pull: RemotePull, handled_ids: Collection[str]
    ) -> RequestedChanges:
        return await github_reviews.requested_changes(self._rest, repository, pull, handled_ids)


@asynccontextmanager
async def open_github(
    reply_cache: ReplyCache, host: str, github_api: str, env: Mapping[str, str]
) -> AsyncIterator[GitHub]:
    async with github_rest.connect(reply_cache, host, github_api, env) as rest:
        yield GitHub(rest)


def _owner_of(repository: str) -> str:
    return repository.partition("/")[0]


def _has_same_owner(one: str, other: str) -> bool:
    return _owner_of(one).lower() == _owner_of(other).lower()


def _path_of(key: str) -> str:
    return f"/repos/{key.replace('#', '/issues/')}"
