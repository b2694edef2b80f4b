"""JSON-RPC with an agent, which also sends requests of its own. Messages are handled one at a time."""

from collections import deque
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

from harnessd.adapters.agents.agent_process import AgentGone, AgentProcess

# It gets a method and its params. For a request, None means that the method is unknown.
Handler = Callable[[str, Any], Awaitable[object]]

_MAX_BACKLOG = 10_000
_METHOD_NOT_FOUND = -32601


class Refused(AgentGone):
    """The agent answered a request with an error."""

    def __init__(self, method: str, error: Any) -> None:
        if not isinstance(error, dict):
            error = {"message": error}
        self.code = error.get("code")
        self.data = error.get("data")
        self.said = str(error.get("message"))[:1000]
        super().__init__(f"refused `{method}` ({self.said})")


class Rpc:
    """One JSON-RPC connection to an agent's process."""

    def __init__(self, process: AgentProcess, handle: Handler) -> None:
        self._process = process
        self._handle = handle
        self._ids = count(1)
        self._backlog: deque[Any] = deque()

    async def notify(self, method: str, **params: object) -> None:
        await self._process.send({"jsonrpc": "2.0", "method": method, "params": params})

    async def call(self, method: str, *, is_nested: bool = False, **params: object) -> dict[str, Any]:
        """Make a request, and handle whatever else arrives until it is answered. Raises Refused.

        A call from within the handler must be marked `is_nested`. Other messages then wait for their turn.
        """
        number = next(self._ids)
        await self._process.send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        while True:
            if is_nested:
                message = await self._process.receive()
            else:
                message = await self._next()
            match message:
                case {"method": _}:
                    pass
                case {"id": answered, "error": error} if answered == number:
                    raise Refused(method, error)
                case {"id": answered, "result": result} if answered == number:
                    return result if isinstance(result, dict) else {}
            if not is_nested:
                await self._dispatch(message)
            elif len(self._backlog) < _MAX_BACKLOG:
                self._backlog.append(message)
            else:
                raise AgentGone(f"did not answer `{method}`")

    async def serve_until(self, is_done: Callable[[], object]) -> None:
        """Handle the agent's messages until a condition holds."""
        while not is_done():
            await self._dispatch(await self._next())

    async def _next(self) -> Any:
        if self._backlog:
            return self._backlog.popleft()
        return await self._process.receive()

    async def _dispatch(self, message: Any) -> None:
        """Hand a request or a notification to the handler, and answer a request."""
        if not isinstance(message, dict) or not isinstance(message.get("method"), str):
            return
        method = message["method"]
        result = await self._handle(method, message.get("params"))
        if "id" not in message:
            return
        response = {"jsonrpc": "2.0", "id": message["id"]}
        if result is None:
            response["error"] = {"code": _METHOD_NOT_FOUND, "message": f"harnessd does not support {method}"}
        else:
            response["result"] = result
        await self._process.send(response)
