"""GitHub's issues, pull requests and checks."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from msgspec import Struct, field

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.remotes import Draft, Issue
from harnessd.adapters.remotes import github_rest
from harnessd.adapters.remotes.github_rest import Rest, Validators
from harnessd.config.project import Linear
from harnessd.delivery.remotes import Remark, RemoteCheck, RemotePull, Stage, Unavailable
from harnessd.runs.contract import Ticket

# Anyone can comment on a public repository.
_INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")
_FAILURES = ("failure", "timed_out", "startup_failure")
_LOG_BYTES = 256 * 1024


class _User(Struct):
    login: str = "a former user"


class _Comment(Struct):
    id: int
    author_association: str = ""
    user: _User | None = None
    body: str | None = None
    state: str = ""
    path: str = ""
    line: int | None = None
    original_line: int | None = None
    pull_request_review_id: int | None = None

    @property
    def author(self) -> str:
        return (self.user or _User()).login


class _Issue(Struct):
    number: int
    title: str
    state: str
    html_url: str
    repository_url: str
    comments: int = 0
    body: str | None = None
    pull_request: object = None


class _End(Struct):
    ref: str
    sha: str


class _Pull(Struct):
    number: int
    html_url: str
    state: str
    head: _End
    base: _End
    merged_at: str | None = None
    merge_commit_sha: str | None = None
    body: str | None = None

    def described(self) -> RemotePull:
        return RemotePull(
            number=self.number,
            url=self.html_url,
            status="merged" if self.merged_at else "open" if self.state == "open" else "closed",
            head=self.head.sha,
            base=self.base.ref,
            # Until the merge, it is that of a trial.
            merge_commit=self.merge_commit_sha if self.merged_at else None,
            body=self.body or "",
        )


class _Output(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class _App(Struct):
    slug: str = ""


class _CheckRun(Struct):
    id: int
    name: str
    conclusion: str | None = None
    output: _Output = field(default_factory=_Output)
    app: _App | None = None


class _CheckRuns(Struct):
    check_runs: list[_CheckRun]


class _Status(Struct):
    id: int
    context: str
    state: str
    description: str | None = None


class _Statuses(Struct):
    statuses: list[_Status]


class GitHub:
    def __init__(self, rest: Rest) -> None:
        self._rest = rest

    async def ticket(self, key: str, states: Linear) -> Ticket:
        issue = await self._rest.get(_path_of(key), _Issue)
        if issue.pull_request:
            raise HarnessError(ErrorCode.INVALID_PARAMS, f"{key} is a pull request.", "Name an issue.")
        # As GitHub spells it, after any rename or transfer, so that one issue has one key.
        key = f"{issue.repository_url.rpartition('/repos/')[2]}#{issue.number}"
        pages = await self._rest.pages(f"{_path_of(key)}/comments", list[_Comment]) if issue.comments else []
        comments = [
            f"{each.author} ({each.author_association.lower()}) commented:\n{each.body}"
            for page in pages
            for each in page
        ]
        return Ticket(
            issue=Issue(tracker="github", key=key, title=issue.title, url=issue.html_url),
            id=key,
            text="\n\n".join(filter(None, [issue.title, issue.body, *comments])),
            warnings=[f"{key} is closed"] * (issue.state != "open"),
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
        """GitHub does so itself, for an issue that a pull request names."""

    async def pulls(self, repository: str, branch: str) -> list[RemotePull]:
        head = f"{repository.partition('/')[0]}:{branch}"
        pages = await self._rest.pages(f"/repos/{repository}/pulls", list[_Pull], head=head, state="all")
        return [each.described() for page in pages for each in page if each.head.ref == branch]

    async def pull(self, repository: str, number: int) -> RemotePull:
        return (await self._rest.get(f"/repos/{repository}/pulls/{number}", _Pull)).described()

    async def publish(self, draft: Draft, number: int | None) -> RemotePull:
        path, fields = (
            f"/repos/{draft.repository}/pulls",
            {"title": draft.title, "body": draft.body, "base": draft.base},
        )
        if number:
            return (await self._rest.change("PATCH", f"{path}/{number}", fields, _Pull)).described()
        try:
            return (await self._rest.change("POST", path, fields | {"head": draft.branch}, _Pull)).described()
        except HarnessError as error:
            if "already exists" in error.message:
                raise Unavailable("GitHub has the pull request, but does not list it yet.") from None
            raise

    async def checks(self, repository: str, commit: str) -> list[RemoteCheck]:
        path = f"/repos/{repository}/commits/{commit}"
        runs = [
            RemoteCheck(
                f"check:{run.id}",
                run.name,
                "failed"
                if run.conclusion in _FAILURES
                else "passed"
                if run.conclusion in ("success", "neutral", "skipped")
                else "pending",
                "\n".join(filter(None, [run.output.title, run.output.summary, run.output.text])),
                run.id if run.app and run.app.slug == "github-actions" else None,
            )
            for page in await self._rest.pages(f"{path}/check-runs", _CheckRuns)
            for run in page.check_runs
        ]
        return runs + [
            RemoteCheck(
                f"status:{each.id}",
                each.context,
                "passed" if each.state == "success" else "pending" if each.state == "pending" else "failed",
                each.description or "",
            )
            for page in await self._rest.pages(f"{path}/status", _Statuses)
            for each in page.statuses
        ]

    async def log(self, repository: str, job: int) -> str:
        with suppress(HarnessError, Unavailable):
            body = await self._rest.download(f"/repos/{repository}/actions/jobs/{job}/logs")
            return re.sub(r"(?m)^\d{4}-\S+Z ", "", body[-_LOG_BYTES:].decode("utf-8-sig", errors="replace"))
        return ""

    async def remarks(self, repository: str, number: int) -> list[Remark]:
        """What a reviewer said up to their approval asks for nothing more."""
        path = f"/repos/{repository}/pulls/{number}"
        reviews = [
            each for page in await self._rest.pages(f"{path}/reviews", list[_Comment]) for each in page
        ]
        approved = {review.author: review.id for review in reviews if review.state == "APPROVED"}
        standing = {
            review.id: review
            for review in reviews
            if review.state in ("CHANGES_REQUESTED", "COMMENTED")
            and review.author_association in _INSIDERS
            and review.id > approved.get(review.author, 0)
        }
        pages = await self._rest.pages(f"{path}/comments", list[_Comment]) if standing else []
        on_lines = [
            Remark(
                f"comment:{each.id}",
                each.author,
                f"{each.path}:{each.line or each.original_line or 1}",
                each.body,
            )
            for page in pages
            for each in page
            if each.pull_request_review_id in standing and each.body
        ]
        return [
            *(
                Remark(f"review:{r.id}", r.author, "the whole change", r.body)
                for r in standing.values()
                if r.body
            ),
            *on_lines,
        ]


@asynccontextmanager
async def open_github(validators: Validators, api: str, env: Mapping[str, str]) -> AsyncIterator[GitHub]:
    async with github_rest.connect(validators, api, env) as rest:
        yield GitHub(rest)


def _path_of(key: str) -> str:
    return f"/repos/{key.replace('#', '/issues/')}"
