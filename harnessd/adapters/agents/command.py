"""Any program as an agent: the prompt goes in on stdin, and the answer comes out on stdout."""

from harness_protocol.redaction import redact
from harnessd.config import values
from harnessd.config.project import AgentDefinition
from harnessd.execution import excerpts, symptoms
from harnessd.execution.agents import Turn, TurnResult
from harnessd.execution.children import Children, Launch, Unstartable, describe_exit

_KEPT_BYTES = 4096


class CommandAgent:
    def __init__(self, children: Children) -> None:
        self._children = children

    async def take_turn(self, turn: Turn) -> TurnResult:
        assert turn.definition.command, "config refuses a command agent without a command"
        launch = Launch(values.argv(turn.definition.command), turn.worktree, turn.env)
        end = bytearray()

        def on_output(data: bytes) -> None:
            turn.log.write(data)
            end[:] = (end + data[-_KEPT_BYTES:])[-_KEPT_BYTES:]

        status = await self._children.run(launch, on_output, stdin=turn.prompt.encode())
        output = end.decode(errors="replace").strip()
        # If the output is one long line, its cut could have left half a secret.
        last_line = output.rpartition("\n")[2] if len(end) < _KEPT_BYTES or "\n" in output else ""
        ending = describe_exit(status) + (
            f" ({excerpts.from_output(redact(last_line))})" if last_line else ""
        )
        if symptoms.could_not_start(status, output):
            raise Unstartable(f"it {ending}")
        return TurnResult(problem=f"The agent {ending}." if status else None)

    def conversation(self, definition: AgentDefinition, session: str) -> None:
        return None
