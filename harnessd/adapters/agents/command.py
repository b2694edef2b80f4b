"""Any program as an agent: the prompt goes in on stdin, and the answer comes out on stdout."""

import os
from collections.abc import Mapping
from pathlib import Path

from harness_protocol.redaction import redact
from harnessd.adapters.agents import common
from harnessd.config import values
from harnessd.config.project import AgentDefinition
from harnessd.execution import excerpts, symptoms
from harnessd.execution.children import Launch, Unstartable, describe_exit
from harnessd.execution.isolation import Access
from harnessd.workspace.agents import Abilities, Failure, FailureKind, Turn, TurnResult

_KEPT_BYTES = 4096
_LAST_LINES = 3
_MAX_ANSWER_BYTES = 256 * 1024


class CommandAgent:
    abilities = Abilities(
        title="command",
        asks="never",
        denial_reasons="no",
        resumes="no",
        structured_output="by prompt",
        tokens=False,
        cost="no",
        reset_times=False,
        limits="The policy does not apply, so only the runtime confines it. Exit status 75 means a usage limit.",
    )

    async def take_turn(self, turn: Turn) -> TurnResult:
        assert turn.definition.command, "config refuses a command agent without a command"
        launch = Launch(values.argv(turn.definition.command), turn.worktree, turn.env)
        end, answer = bytearray(), bytearray()

        def on_errors(data: bytes) -> None:
            turn.monitor.heartbeat()
            turn.log.write(data)
            end[:] = (end + data[-_KEPT_BYTES:])[-_KEPT_BYTES:]

        def on_output(data: bytes) -> None:
            on_errors(data)
            answer.extend(data)
            del answer[:-_MAX_ANSWER_BYTES]

        status = await turn.workspace.run(
            turn.name, launch, Access(), on_output, on_errors, turn.prompt.encode()
        )
        output = end.decode(errors="replace").strip()
        # If the output is one long line, its cut could have left half a secret.
        last_line = output.rpartition("\n")[2] if len(end) < _KEPT_BYTES or "\n" in output else ""
        ending = describe_exit(status) + (
            f" ({excerpts.from_output(redact(last_line))})" if last_line else ""
        )
        if symptoms.could_not_start(status, output):
            raise Unstartable(f"it {ending}")
        if fix := symptoms.fix_for_setting(status, output, turn.worktree):
            return TurnResult(failure=Failure("outage", f"The agent {ending}.", fix))
        said = answer.partition(b"\n")[2] if len(answer) == _MAX_ANSWER_BYTES else answer
        kind: FailureKind = "crash"
        if status == os.EX_TEMPFAIL:
            kind = "usage_limit"
        elif common.is_unreachable("\n".join(output.splitlines()[-_LAST_LINES:])):
            kind = "network"
        failure = Failure(kind, f"The agent {ending}.")
        return TurnResult(said.decode(errors="replace").strip(), failure=failure if status else None)

    def overflow(self, env: Mapping[str, str], worktree: Path) -> list[Path]:
        return []

    def conversation(self, definition: AgentDefinition, session: str, folder: Path) -> None:
        return None
