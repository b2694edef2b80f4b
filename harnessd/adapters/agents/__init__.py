"""One adapter for each kind of agent program."""

from collections.abc import Mapping

from harnessd.adapters.agents.acp import AcpAgent
from harnessd.adapters.agents.claude import ClaudeAgent
from harnessd.adapters.agents.codex import CodexAgent
from harnessd.adapters.agents.command import CommandAgent
from harnessd.adapters.agents.opencode import OpenCodeAgent
from harnessd.execution.agents import Agent

AGENTS: Mapping[str, Agent] = {
    "claude": ClaudeAgent(),
    "codex": CodexAgent(),
    "opencode": OpenCodeAgent(),
    "acp": AcpAgent(),
    "command": CommandAgent(),
}
