"""Any program as an agent: the prompt goes in on stdin, and the answer comes out on stdout."""

from harnessd.config import values
from harnessd.execution.agents import Turn, TurnResult
from harnessd.execution.children import SHELL_CANNOT_START, Children, Launch, Unstartable, describe_exit


class CommandAgent:
    def __init__(self, children: Children) -> None:
        self._children = children

    async def take_turn(self, turn: Turn) -> TurnResult:
        assert turn.definition.command, "config refuses a command agent without a command"
        launch = Launch(values.argv(turn.definition.command), turn.worktree, turn.env)
        status = await self._children.run(launch, turn.log.write, stdin=turn.prompt.encode())
        if status in SHELL_CANNOT_START:
            raise Unstartable(f"it {describe_exit(status)}, as a shell does for a missing program")
        return TurnResult(problem=f"The agent {describe_exit(status)}." if status else None)
