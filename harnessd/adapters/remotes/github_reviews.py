"""Reads what the reviewers of a pull request ask for.

Two things count: a review that requests changes, and an unresolved thread. Either must come from someone other
than the pull request's author who may write to the repository, since anyone can comment on a public one.
"""

from collections.abc import Collection

from msgspec import Struct

from harness_protocol.errors import HarnessError
from harnessd.adapters.remotes.github_rest import MAX_PAGES, Rest
from harnessd.delivery.remotes import RemotePull, RequestedChange, RequestedChanges
from harnessd.git.repository import listed

_WRITE_PERMISSIONS = ("admin", "write")
_INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")
_MAX_PEOPLE = 50
# Only GraphQL tells whether a thread is resolved.
_THREADS = """query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 100, after: $after) {
      nodes { isResolved comments(first: 1) { nodes { fullDatabaseId } } }
      pageInfo { hasNextPage endCursor } } } } }"""


class User(Struct):
    login: str = "a former user"


class Comment(Struct):
    """A comment on an issue or on a line, or a review."""

    id: int
    author_association: str = ""
    user: User | None = None
    body: str | None = None
    state: str = ""
    path: str = ""
    line: int | None = None
    original_line: int | None = None
    pull_request_review_id: int | None = None
    in_reply_to_id: int | None = None

    @property
    def author(self) -> str:
        return (self.user or User()).login


class _Permission(Struct):
    permission: str


class _CommentId(Struct, rename="camel"):
    full_database_id: str | int | None = None


class _CommentIds(Struct):
    nodes: list[_CommentId]


class _Thread(Struct, rename="camel"):
    is_resolved: bool
    comments: _CommentIds


class _PageInfo(Struct, rename="camel"):
    has_next_page: bool
    end_cursor: str | None = None


class _Threads(Struct, rename="camel"):
    nodes: list[_Thread]
    page_info: _PageInfo


async def requested_changes(
    rest: Rest, repository: str, pull: RemotePull, handled_ids: Collection[str]
) -> RequestedChanges:
    """Read what reviewers still ask for. Only people with write access count, since their words go to the agent."""
    path = f"/repos/{repository}/pulls/{pull.number}"
    try:
        reviews = await _all_comments(rest, f"{path}/reviews")
        comments = await _all_comments(rest, f"{path}/comments")
    except HarnessError as refusal:
        return RequestedChanges(
            [], [f"The pull request's reviews cannot be read with this token. {refusal.message}"]
        )
    requests, threads = _open_requests(reviews, comments, pull.author)

    notices = []
    if any(_id_of(thread, pull.author) not in handled_ids for thread in threads):
        try:
            resolved = await _resolved_threads(rest, repository, pull.number)
            threads = [thread for thread in threads if str(thread[0].id) not in resolved]
        except HarnessError as refusal:
            notices.append(
                f"Which threads are resolved cannot be read, so all count as open. {refusal.message}"
            )

    everything = [*requests, *(comment for thread in threads for comment in thread)]
    people = {comment.author: comment for comment in everything if comment.author != pull.author}
    writers = {
        name for name in list(people)[:_MAX_PEOPLE] if await _may_write(rest, repository, people[name])
    }
    left_out = sorted(people.keys() - writers)
    if left_out:
        notices.append(
            f"The comments of {listed(left_out)} are not sent to the agent, as they are not known to have "
            "write access to the repository. To act on one, use `hctl revise`."
        )

    changes = [
        RequestedChange(f"review:{review.id}", review.author, "the whole change", review.body or "")
        for review in requests
        if review.author in writers
    ]
    for thread in threads:
        if thread[0].author in writers:
            trusted = [
                comment for comment in thread if comment.author in writers or comment.author == pull.author
            ]
            changes.append(_as_requested_change(trusted, pull.author))
    return RequestedChanges([change for change in changes if change.id not in handled_ids], notices)


def _open_requests(
    reviews: list[Comment], comments: list[Comment], pull_author: str
) -> tuple[list[Comment], list[list[Comment]]]:
    """The reviews of others that request changes in words, and the threads that others began.

    What a reviewer said up to their approval asks for nothing more, nor does a dismissed review.
    """
    approved = {review.author: review.id for review in reviews if review.state == "APPROVED"}
    standing = {
        review.id: review
        for review in reviews
        if review.state in ("CHANGES_REQUESTED", "COMMENTED")
        and review.author != pull_author
        and review.id > approved.get(review.author, 0)
    }
    requests = [review for review in standing.values() if review.state == "CHANGES_REQUESTED" and review.body]
    threads: dict[int, list[Comment]] = {}
    for comment in comments:
        threads.setdefault(comment.in_reply_to_id or comment.id, []).append(comment)
    of_others = [
        thread
        for thread in threads.values()
        if thread[0].author != pull_author and any(each.pull_request_review_id in standing for each in thread)
    ]
    return requests, of_others


def _id_of(thread: list[Comment], pull_author: str) -> str:
    """Identify a thread by its latest comment from a reviewer, so that it is new again when one adds to it."""
    latest = next(comment for comment in reversed(thread) if comment.author != pull_author)
    return f"comment:{latest.id}"


def _as_requested_change(thread: list[Comment], pull_author: str) -> RequestedChange:
    first, *replies = thread
    parts = [first.body or "", *(f"{reply.author} replied: {reply.body}" for reply in replies)]
    location = f"{first.path}:{first.line or first.original_line or 1}"
    return RequestedChange(_id_of(thread, pull_author), first.author, location, "\n\n".join(parts))


async def _all_comments(rest: Rest, path: str) -> list[Comment]:
    return [comment for page in await rest.pages(path, list[Comment]) for comment in page]


async def _may_write(rest: Rest, repository: str, comment: Comment) -> bool:
    """Whether a comment's author may write to the repository.

    The comment's own label is only the last resort: a private member of an organisation is a CONTRIBUTOR.
    """
    if comment.user is None or comment.author.endswith("[bot]"):
        return False
    try:
        found = await rest.get(f"/repos/{repository}/collaborators/{comment.author}/permission", _Permission)
    except HarnessError:
        return comment.author_association in _INSIDERS
    return found.permission in _WRITE_PERMISSIONS


async def _resolved_threads(rest: Rest, repository: str, number: int) -> set[str]:
    """Return the id of the first comment of each resolved thread."""
    owner, name = repository.split("/")
    resolved: set[str] = set()
    after = None
    for _ in range(MAX_PAGES):
        variables = {"owner": owner, "name": name, "number": number, "after": after}
        page = await rest.query(_THREADS, variables, ["repository", "pullRequest", "reviewThreads"], _Threads)
        for thread in page.nodes:
            if thread.is_resolved:
                resolved.update(str(comment.full_database_id) for comment in thread.comments.nodes)
        if not page.page_info.has_next_page:
            break
        after = page.page_info.end_cursor
    return resolved
