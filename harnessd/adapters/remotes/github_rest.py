"""GitHub's REST conventions: tokens, conditional requests, paging, rate limits and errors."""

import shutil
from collections import OrderedDict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import anyio
import msgspec
from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.adapters.remotes import http
from harnessd.adapters.remotes.http import Http, Reply
from harnessd.delivery.remotes import RateLimited, Unavailable

T = TypeVar("T")

MAX_PAGES = 30
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_MAX_CACHED_BYTES = 8 * 1024 * 1024
_TOKEN_FIX = "Set GH_TOKEN, or log in with `gh auth login`."
_REFUSALS = {
    401: (ErrorCode.FORBIDDEN, _TOKEN_FIX),
    403: (ErrorCode.FORBIDDEN, "Give the token access to the repository's issues, pull requests and checks."),
    # It hides a private repository from a token that may not see it.
    404: (ErrorCode.NOT_FOUND, "Check the name, and that the token has access to the repository."),
}


class _Problem(Struct):
    message: str = ""
    errors: list[dict[str, Any] | str] = []


class Validators:
    """The latest replies, by URL. GitHub does not count a request that it answers with 304."""

    def __init__(self) -> None:
        self.replies: OrderedDict[str, Reply] = OrderedDict()

    def keep(self, url: str, reply: Reply) -> None:
        self.replies[url] = reply
        self.replies.move_to_end(url)
        while sum(len(each.body) + 2000 for each in self.replies.values()) > _MAX_CACHED_BYTES:
            self.replies.popitem(last=False)


class Rest:
    def __init__(self, client: Http, api: str, validators: Validators) -> None:
        self._client = client
        self._api = api.rstrip("/")
        self._validators = validators

    async def get(self, path: str, shape: type[T]) -> T:
        return self._client.decoded((await self._get(self._api + path)).body, shape)

    async def pages(self, path: str, shape: type[T], **query: str) -> list[T]:
        url: str | None = f"{self._api}{path}?{urlencode(query | {'per_page': '100'})}"
        found: list[T] = []
        while url and len(found) < MAX_PAGES:
            if not url.startswith(f"{self._api}/"):
                raise Unavailable("GitHub's next page is on another host, to which the token is not sent.")
            reply = await self._get(url)
            found.append(self._client.decoded(reply.body, shape))
            url = reply.next_page
        return found

    async def change(self, method: str, path: str, fields: Mapping[str, str], shape: type[T]) -> T:
        return self._client.decoded(
            _accepted(await self._client.send(method, self._api + path, fields)).body, shape
        )

    async def download(self, path: str) -> bytes:
        return _accepted(await self._client.send("GET", self._api + path)).body

    async def _get(self, url: str) -> Reply:
        known = self._validators.replies.get(url)
        reply = await self._client.send(
            "GET", url, headers={"If-None-Match": known.headers["etag"]} if known else None
        )
        if known and reply.status == 304:
            return known
        if "etag" in _accepted(reply).headers and not _is_last_and_full(reply):
            self._validators.keep(url, reply)
        return reply


def _is_last_and_full(reply: Reply) -> bool:
    """Such a page keeps its ETag when another is added behind it."""
    with suppress(msgspec.DecodeError):
        return not reply.next_page and len(msgspec.json.decode(reply.body, type=list[msgspec.Raw])) >= 100
    return False


def _accepted(reply: Reply) -> Reply:
    if reply.status < 300:
        return reply
    problem = _Problem()
    with suppress(msgspec.DecodeError):
        problem = msgspec.json.decode(reply.body, type=_Problem)
    if reply.status in (403, 429):
        if (after_s := reply.number("retry-after")) is not None:
            raise RateLimited(after_s=after_s)
        if reply.number("x-ratelimit-remaining") == 0:
            raise RateLimited(until=reply.number("x-ratelimit-reset"))
        if reply.status == 429 or "rate limit" in problem.message.lower():
            raise RateLimited
    details = (
        each if isinstance(each, str) else each.get("message") or f"{each.get('field')} is {each.get('code')}"
        for each in problem.errors
    )
    said = f"GitHub answered {reply.status}: {'; '.join([problem.message or 'no reason', *details])[:500].rstrip('.')}."
    if reply.status >= 500 or reply.status == 408:
        raise Unavailable(said)
    code, fix = _REFUSALS.get(reply.status, (ErrorCode.CONFLICT, "Settle that on GitHub."))
    raise HarnessError(code, said, fix)


@asynccontextmanager
async def connect(validators: Validators, api: str, env: Mapping[str, str]) -> AsyncIterator[Rest]:
    token = (env.get("GH_TOKEN") or env.get("GITHUB_TOKEN") or await _token_of_gh(api, env)).strip()
    if not token:
        raise HarnessError(ErrorCode.FORBIDDEN, "There is no token for GitHub.", _TOKEN_FIX)
    async with http.connect("GitHub", f"Bearer {token}", _HEADERS) as client:
        yield Rest(client, api, validators)


async def _token_of_gh(api: str, env: Mapping[str, str]) -> str:
    host = (urlsplit(api).hostname or "").removeprefix("api.")
    with anyio.move_on_after(15), suppress(OSError):
        if program := shutil.which("gh", path=env.get("PATH", "")):
            done = await anyio.run_process(
                [program, "auth", "token", "--hostname", host], env=env, check=False
            )
            return "" if done.returncode else done.stdout.decode(errors="replace")
    return ""
