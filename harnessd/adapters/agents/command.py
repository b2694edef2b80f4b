"""Any program as an agent: the prompt goes in on stdin, and the answer comes out on stdout."""

import os
from collections.abc import Mapping
from pathlib import Path

from anyio import to_thread

from harness_protocol.redaction import redact
from harnessd.adapters.agents import common, own_tools
from harnessd.config import values
from harnessd.config.project import AgentDefinition
from harnessd.execution import excerpts, symptoms
from harnessd.execution.children import Launch, Unstartable, describe_exit
from harnessd.execution.sandbox.policy import Access
from harnessd.workspace.agents import Abilities, FailureKind, TurnFailure, TurnRequest, TurnResult

_KEPT_BYTES = 4096
_LAST_LINES = 3
_MAX_ANSWER_BYTES = 256 * 1024


class CommandAgent:
    """The adapter for a plain command, which has no conversation and asks about nothing."""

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

    async def take_turn(self, turn: TurnRequest) -> TurnResult:
        assert turn.definition.command, "config refuses a command agent without a command"
        launch = Launch(values.argv(turn.definition.command), turn.worktree, turn.env)
        launch, access = await to_thread.run_sync(own_tools.with_tools, turn, launch, Access())
        tail = bytearray()  # the end of stdout and stderr together
        answer = bytearray()  # the end of stdout

        def on_errors(data: bytes) -> None:
            turn.monitor.heartbeat()
            turn.log.write(data)
            tail.extend(data[-_KEPT_BYTES:])
            del tail[:-_KEPT_BYTES]

        def on_output(data: bytes) -> None:
            on_errors(data)
            answer.extend(data)
            del answer[:-_MAX_ANSWER_BYTES]

        status = await turn.workspace.run(
            turn.name, launch, access, on_output, on_errors, turn.prompt.encode()
        )
        # An answer that was cut loses its partial first line.
        if len(answer) == _MAX_ANSWER_BYTES:
            answer = answer.partition(b"\n")[2]
        said = answer.decode(errors="replace").strip()
        if status == 0:
            return TurnResult(said)

        output = tail.decode(errors="replace").strip()
        ending = _describe_ending(status, output, was_cut=len(tail) == _KEPT_BYTES)
        if symptoms.could_not_start(status, output):
            raise Unstartable(f"it {ending}")
        fix = symptoms.fix_for_setting(status, output, turn.worktree)
        if fix:
            return TurnResult(failure=TurnFailure("outage", f"The agent {ending}.", fix))
        return TurnResult(said, failure=TurnFailure(_failure_kind(status, output), f"The agent {ending}."))

    def own_rules(self, env: Mapping[str, str], worktree: Path, folder: Path) -> list[str]:
        return []

    def conversation(self, definition: AgentDefinition, session: str, folder: Path) -> None:
        return None


def _describe_ending(status: int, output: str, *, was_cut: bool) -> str:
    """Say how the program ended, with the last line that it printed."""
    # If the output is one long line, its cut could have left half a secret.
    if not output or (was_cut and "\n" not in output):
        return describe_exit(status)
    last_line = output.rpartition("\n")[2]
    return f"{describe_exit(status)} ({excerpts.from_output(redact(last_line))})"


def _failure_kind(status: int, output: str) -> FailureKind:
    if status == os.EX_TEMPFAIL:
        return "usage_limit"
    if common.is_unreachable("\n".join(output.splitlines()[-_LAST_LINES:])):
        return "network"
    return "crash"
