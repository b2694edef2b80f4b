"""Bounded HTTP requests."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import anyio
import msgspec

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.version import VERSION
from harnessd.delivery.remotes import RemoteUnavailable

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

_TIMEOUT_S = 30.0
_MAX_REPLY_BYTES = 32 * 1024 * 1024


class HttpReply(NamedTuple):
    """An HTTP response, read in full. `next_page` is the URL from its Link header."""

    status: int
    headers: Mapping[str, str]
    next_page: str | None
    body: bytes

    def number(self, header: str) -> float | None:
        """Read a header that holds a whole number."""
        value = self.headers.get(header, "").strip()
        return float(value) if value.isdecimal() else None


class Http:
    """A client for one service, which limits each request's time and each reply's size."""

    def __init__(self, service: str, client: "httpx.AsyncClient") -> None:
        self._service = service
        self._client = client

    async def send(
        self, method: str, url: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> HttpReply:
        """Send `body` as JSON. httpx drops the token on a redirect to another host."""
        import httpx

        content = bytearray()
        try:
            with anyio.fail_after(_TIMEOUT_S):
                async with self._client.stream(method, url, json=body, headers=headers) as reply:
                    async for piece in reply.aiter_bytes():
                        content += piece
                        if len(content) > _MAX_REPLY_BYTES:
                            raise RemoteUnavailable(
                                f"{self._service} sent more than {_MAX_REPLY_BYTES >> 20} MiB."
                            )
        except (httpx.HTTPError, TimeoutError) as error:
            raise RemoteUnavailable(
                f"{self._service} did not answer: {str(error).rstrip('.') or 'it timed out'}."
            ) from None
        return HttpReply(
            reply.status_code, reply.headers, reply.links.get("next", {}).get("url"), bytes(content)
        )

    def decoded(self, body: bytes, shape: type[T]) -> T:
        """Decode a JSON body, or raise RemoteUnavailable."""
        try:
            return msgspec.json.decode(body, type=shape)
        except msgspec.DecodeError as error:
            raise RemoteUnavailable(f"{self._service}'s answer cannot be read: {error}.") from None


@asynccontextmanager
async def connect(service: str, authorization: str, headers: Mapping[str, str]) -> AsyncIterator[Http]:
    """Open a client for one service. httpx is imported late and on a thread, since it is slow to load."""
    if not (authorization.isascii() and authorization.isprintable()):
        message = f"The token for {service} holds a character that no token has."
        raise HarnessError(ErrorCode.FORBIDDEN, message, "Copy it again.")

    def open_client() -> "httpx.AsyncClient":
        import httpx

        sent = {"Authorization": authorization, "User-Agent": f"harnessd/{VERSION}", **headers}
        return httpx.AsyncClient(headers=sent, follow_redirects=True, max_redirects=5, timeout=_TIMEOUT_S)

    async with await anyio.to_thread.run_sync(open_client) as client:
        yield Http(service, client)
