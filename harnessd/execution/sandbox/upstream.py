"""Connects to a host for a sandboxed child: directly, or through the proxy that the user's variables name."""

import base64
import ipaddress
import socket
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

import anyio
from anyio import to_thread
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream

from harnessd.config.hosts import Address

_CONNECT_TIMEOUT_S = 60
_ATTEMPT_TIMEOUT_S = 10
_MAX_HEAD_BYTES = 64 * 1024
_PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080, "socks": 1080}
# The length of an address in a SOCKS5 reply, by its type. A name has its length in front.
_SOCKS_ADDRESS_BYTES = {1: 4, 4: 16}
_FAILURES = (OSError, ValueError, anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError)


class Unreachable(Exception):
    """No connection could be made. The text says why."""


@dataclass(frozen=True)
class Route:
    """A connection to a host or, for a plain request, to the user's HTTP proxy, which needs further `headers`."""

    stream: ByteStream
    is_http_proxy: bool = False
    headers: Sequence[tuple[bytes, bytes]] = ()


async def connect(address: Address, env: Mapping[str, str], *, is_tunnel: bool, is_named: bool) -> Route:
    """Connect as the user's own programs would. Raises Unreachable."""
    try:
        with anyio.fail_after(_CONNECT_TIMEOUT_S):
            proxy = _users_proxy(address, env, "https" if is_tunnel else "http")
            if proxy is None:
                return Route(await connect_directly(address, is_named=is_named))
            return await _connect_through(proxy, address, env, is_tunnel=is_tunnel)
    except _FAILURES as error:
        raise Unreachable(str(error) or type(error).__name__) from None


async def connect_directly(address: Address, *, is_named: bool) -> ByteStream:
    """Connect with no proxy. Raises OSError or Unreachable.

    Unless the host `is_named` exactly, it may not lead to this machine, nor to a cloud's metadata service.
    """
    assert address.port, "a request always has one"
    found = await anyio.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    problem: Exception = Unreachable("its name leads to this machine or its link")
    for ip in dict.fromkeys(str(info[4][0]) for info in found):
        if is_named or address.is_local or not _is_this_machine(ip):
            try:
                with anyio.fail_after(_ATTEMPT_TIMEOUT_S):
                    return await anyio.connect_tcp(ip, address.port)
            except OSError as error:
                problem = error
    raise problem


def _is_this_machine(ip: str) -> bool:
    parsed = ipaddress.ip_address(ip)
    if isinstance(parsed, ipaddress.IPv6Address) and parsed.ipv4_mapped:
        parsed = parsed.ipv4_mapped
    return parsed.is_loopback or parsed.is_link_local or parsed.is_unspecified


def _users_proxy(address: Address, env: Mapping[str, str], scheme: str) -> SplitResult | None:
    """Return the URL of the proxy that the user's variables choose for an address, if any."""

    def setting(name: str) -> str:
        return env.get(name) or env.get(name.upper(), "")

    url = setting(f"{scheme}_proxy") or setting("all_proxy")
    if not url or address.is_local or _is_exempt(address, setting("no_proxy")):
        return None
    proxy = urlsplit(url if "://" in url else f"http://{url}")
    if proxy.scheme not in _PROXY_PORTS or not proxy.hostname:
        raise Unreachable("your proxy is none of http, https and socks5")
    return proxy


def _is_exempt(address: Address, no_proxy: str) -> bool:
    for entry in no_proxy.lower().replace(",", " ").split():
        domain = entry.removeprefix("*").removeprefix(".").removesuffix(f":{address.port}")
        if entry == "*" or address.host == domain or address.host.endswith(f".{domain}"):
            return True
    return False


async def _connect_through(
    proxy: SplitResult, address: Address, env: Mapping[str, str], *, is_tunnel: bool
) -> Route:
    assert proxy.hostname, "`_users_proxy` has checked"
    port = proxy.port or _PROXY_PORTS[proxy.scheme]
    connection: ByteStream
    if proxy.scheme == "https":
        context = await to_thread.run_sync(
            lambda: ssl.create_default_context(cafile=env.get("SSL_CERT_FILE"))
        )
        connection = await anyio.connect_tcp(
            proxy.hostname, port, ssl_context=context, tls_standard_compatible=False
        )
    else:
        connection = await anyio.connect_tcp(proxy.hostname, port)
    stream = BufferedByteStream(connection)
    user = unquote_to_bytes(proxy.username or "")
    password = unquote_to_bytes(proxy.password or "")
    headers = []
    if user:
        headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(user + b":" + password)))
    try:
        if proxy.scheme.startswith("socks"):
            await _open_socks_tunnel(stream, address, user, password)
        elif is_tunnel:
            await _open_http_tunnel(stream, address, headers)
        else:
            return Route(stream, is_http_proxy=True, headers=headers)
    except BaseException:
        await anyio.aclose_forcefully(stream)
        raise
    return Route(stream)


async def _open_http_tunnel(
    stream: BufferedByteStream, address: Address, headers: Sequence[tuple[bytes, bytes]]
) -> None:
    target = f"{Address(address.host).entry}:{address.port}".encode()
    lines = [b"CONNECT %s HTTP/1.1" % target, b"Host: " + target, *(b"%s: %s" % header for header in headers)]
    await stream.send(b"\r\n".join(lines) + b"\r\n\r\n")
    status_line = (await stream.receive_until(b"\r\n\r\n", _MAX_HEAD_BYTES)).partition(b"\r\n")[0]
    status = status_line.partition(b" ")[2].decode("ascii", "replace")
    if not status.startswith("2"):
        raise Unreachable(f"your proxy answered {status[:100]}")


async def _open_socks_tunnel(
    stream: BufferedByteStream, address: Address, user: bytes, password: bytes
) -> None:
    """Ask a SOCKS5 proxy for a connection, as in RFC 1928 and, for the password, RFC 1929."""
    assert address.port, "a request always has one"
    await stream.send(b"\x05\x02\x00\x02")
    method = (await stream.receive_exactly(2))[1]
    if method == 2:
        await stream.send(bytes([1, len(user), *user, len(password), *password]))
        method = (await stream.receive_exactly(2))[1]
    if method != 0:
        raise Unreachable("your proxy refused the login")
    host = address.host.encode()
    await stream.send(bytes([5, 1, 0, 3, len(host), *host]) + address.port.to_bytes(2, "big"))
    _, status, _, address_type = await stream.receive_exactly(4)
    if status != 0:
        raise Unreachable(f"your proxy answered with the error {status}")
    length = _SOCKS_ADDRESS_BYTES.get(address_type) or (await stream.receive_exactly(1))[0]
    await stream.receive_exactly(length + 2)
