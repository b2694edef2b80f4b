"""GitHub's API conventions: conditional requests, paging, rate limits and errors."""

from collections import OrderedDict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.adapters.remotes import github_login, http
from harnessd.adapters.remotes.http import Http, HttpReply
from harnessd.delivery.github_hosts import Server
from harnessd.delivery.remotes import RateLimited, RemoteUnavailable

T = TypeVar("T")

MAX_PAGES = 30
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_MAX_CACHED_BYTES = 8 * 1024 * 1024
_REFUSALS = {
    403: (ErrorCode.FORBIDDEN, "Give the token access to the repository's issues, pull requests and checks."),
    # It hides a private repository from a token that may not see it.
    404: (ErrorCode.NOT_FOUND, "Check the name, and that the token has access to the repository."),
}


class _Problem(Struct):
    """The body of a reply that reports an error."""

    message: str = ""
    errors: list[dict[str, Any] | str] = []

    def describe(self) -> str:
        parts = [self.message or "no reason"]
        for error in self.errors:
            if isinstance(error, str):
                parts.append(error)
            else:
                parts.append(error.get("message") or f"{error.get('field')} is {error.get('code')}")
        return "; ".join(parts)


class _QueryError(Struct):
    message: str = ""
    type: str = ""


class _QueryAnswer(Struct):
    data: Any = None
    errors: list[_QueryError] = []


class ReplyCache:
    """The latest replies by URL, for conditional requests. GitHub does not count one that it answers with 304."""

    def __init__(self) -> None:
        self.replies: OrderedDict[str, HttpReply] = OrderedDict()

    def keep(self, url: str, reply: HttpReply) -> None:
        self.replies[url] = reply
        self.replies.move_to_end(url)
        while sum(len(each.body) + 2000 for each in self.replies.values()) > _MAX_CACHED_BYTES:
            self.replies.popitem(last=False)


class Rest:
    """A connection to the API of one GitHub server."""

    def __init__(self, client: Http, server: Server, reply_cache: ReplyCache) -> None:
        self.server = server
        self._client = client
        self._api = server.api
        self._reply_cache = reply_cache

    async def get(self, path: str, shape: type[T]) -> T:
        return self._client.decoded((await self._get(self._api + path)).body, shape)

    async def pages(self, path: str, shape: type[T], **query: str) -> list[T]:
        """Get every page of a list, up to MAX_PAGES."""
        url: str | None = f"{self._api}{path}?{urlencode(query | {'per_page': '100'})}"
        found: list[T] = []
        while url and len(found) < MAX_PAGES:
            if not url.startswith(f"{self._api}/"):
                raise RemoteUnavailable(
                    "GitHub's next page is on another host, to which the token is not sent."
                )
            reply = await self._get(url)
            found.append(self._client.decoded(reply.body, shape))
            url = reply.next_page
        return found

    async def change(self, method: str, path: str, fields: Mapping[str, object], shape: type[T]) -> T:
        reply = await self._client.send(method, self._api + path, fields)
        return self._client.decoded(_require_success(reply, self.server).body, shape)

    async def query(
        self, query: str, variables: Mapping[str, object], keys: Sequence[str], shape: type[T]
    ) -> T:
        """Ask GraphQL. The result is what lies under `keys` in the answer, whose errors come with status 200."""
        reply = await self._client.send(
            "POST", self.server.graphql_api, {"query": query, "variables": variables}
        )
        answer = self._client.decoded(_require_success(reply, self.server).body, _QueryAnswer)
        if any(error.type == "RATE_LIMITED" for error in answer.errors):
            raise RateLimited(until=reply.number("x-ratelimit-reset"))
        if answer.errors:
            message = f"GitHub answered: {answer.errors[0].message[:500].rstrip('.')}."
            raise HarnessError(ErrorCode.FORBIDDEN, message, _REFUSALS[403][1])
        data = answer.data
        for key in keys:
            data = data.get(key) if isinstance(data, dict) else None
        return self._client.decoded(msgspec.json.encode(data), shape)

    async def download(self, path: str) -> bytes:
        return _require_success(await self._client.send("GET", self._api + path), self.server).body

    async def _get(self, url: str) -> HttpReply:
        known = self._reply_cache.replies.get(url)
        reply = await self._client.send(
            "GET", url, headers={"If-None-Match": known.headers["etag"]} if known else None
        )
        if known and reply.status == 304:
            return known
        if "etag" in _require_success(reply, self.server).headers and not _is_last_and_full(reply):
            self._reply_cache.keep(url, reply)
        return reply


def _is_last_and_full(reply: HttpReply) -> bool:
    """Whether a page must not be cached. A full last page keeps its ETag when another is added behind it."""
    with suppress(msgspec.DecodeError):
        return not reply.next_page and len(msgspec.json.decode(reply.body, type=list[msgspec.Raw])) >= 100
    return False


def _require_success(reply: HttpReply, server: Server) -> HttpReply:
    """Return a successful reply, or raise RateLimited, RemoteUnavailable or HarnessError."""
    if reply.status < 300:
        return reply
    problem = _Problem()
    with suppress(msgspec.DecodeError):
        problem = msgspec.json.decode(reply.body, type=_Problem)
    if reply.status in (403, 429):
        after_s = reply.number("retry-after")
        if after_s is not None:
            raise RateLimited(after_s=after_s)
        if reply.number("x-ratelimit-remaining") == 0:
            raise RateLimited(until=reply.number("x-ratelimit-reset"))
        if reply.status == 429 or "rate limit" in problem.message.lower():
            raise RateLimited
    message = f"GitHub answered {reply.status}: {problem.describe()[:500].rstrip('.')}."
    if reply.status >= 500 or reply.status == 408:
        raise RemoteUnavailable(message)
    if reply.status == 401:
        raise HarnessError(ErrorCode.FORBIDDEN, message, github_login.token_fix(server))
    code, fix = _REFUSALS.get(reply.status, (ErrorCode.CONFLICT, "Settle that on GitHub."))
    raise HarnessError(code, message, fix)


@asynccontextmanager
async def connect(
    reply_cache: ReplyCache, host: str, github_api: str, env: Mapping[str, str]
) -> AsyncIterator[Rest]:
    """Find a host's server and the user's token for it, and open a connection."""
    server = await github_login.find_server(host, github_api, env)
    token = await github_login.find_token(server, env)
    async with http.connect("GitHub", f"Bearer {token}", _HEADERS) as client:
        yield Rest(client, server, reply_cache)
