"""How the daemon goes on through the user's own SOCKS5 proxy, and where a wildcard may not lead."""

import anyio
import pytest
from anyio.abc import SocketAttribute
from anyio.streams.buffered import BufferedByteStream

from harnessd.config.hosts import Address
from harnessd.execution.sandbox import upstream

pytestmark = pytest.mark.anyio


async def socks_proxy(connection):
    """It lets in `dev` with the password `p@ss`, and answers with the address that it was asked for."""
    async with connection:
        stream = BufferedByteStream(connection)

        async def counted():
            return await stream.receive_exactly((await stream.receive_exactly(1))[0])

        await stream.receive_exactly(4)
        await stream.send(b"\x05\x02")
        await stream.receive_exactly(1)
        if (await counted(), await counted()) != (b"dev", b"p@ss"):
            await stream.send(b"\x01\x01")
            return
        await stream.send(b"\x01\x00")
        await stream.receive_exactly(4)
        host, port = await counted(), int.from_bytes(await stream.receive_exactly(2))
        await stream.send(b"\x05\x00\x00\x01" + bytes(6) + b"%s:%d" % (host, port))


async def test_a_socks_proxy_gets_the_login_and_the_name():
    async with (
        await anyio.create_tcp_listener(local_host="127.0.0.1") as listener,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(listener.serve, socks_proxy)

        async def connect(password):
            env = {
                "ALL_PROXY": f"socks5://dev:{password}@127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
            }
            return await upstream.connect(Address("packages.test", 443), env, is_tunnel=True, is_named=True)

        async with (await connect("p%40ss")).stream as stream:
            assert await stream.receive() == b"packages.test:443"
        with pytest.raises(upstream.Unreachable, match="refused the login"):
            await connect("wrong")
        tasks.cancel_scope.cancel()


async def test_a_host_that_only_a_wildcard_allows_may_not_be_this_machine():
    async with await anyio.create_tcp_listener(local_host="127.0.0.2") as listener:
        address = Address("127.0.0.2", listener.extra(SocketAttribute.local_port))
        await (await upstream.connect_directly(address, is_named=True)).aclose()
        with pytest.raises(upstream.Unreachable, match="this machine"):
            await upstream.connect_directly(address, is_named=False)
