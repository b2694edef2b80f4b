"""Knows the user's own agent programs from their hooks.

Methods that are for a person are refused to whatever such an agent starts, as they are to a run's children.
"""

import os
import re
from contextlib import suppress

from anyio import to_thread

from harnessd.execution import processes
from harnessd.execution.processes import Identity
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction

# A shell, `env` and a launcher may stand between a host and its hook.
_MAX_GENERATIONS = 4
_INTERPRETERS = ("node", "bun", "sh", "bash", "dash", "zsh", "python")
_AGENT_PROGRAMS = (
    "aider", "amp", "auggie", "claude", "cline", "codex", "copilot", "crush", "cursor-agent", "droid", "gemini",
    "goose", "kiro-cli", "opencode", "openhands", "qwen",
)  # fmt: skip


class InteractiveAgents:
    """Remembers the processes of the agents that have run a hook, across restarts of the daemon."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[
            int, Identity
        ] = {}  # by pid; it is replaced and never changed, so threads can read it
        self._started_by_an_agent: set[Identity] = set()
        self._ephemeral: set[Identity] = set()

    async def load(self) -> None:
        stored = await self._store.read(lambda db: db.records(Identity, "SELECT * FROM agent_processes"))
        living = await to_thread.run_sync(lambda: [agent for agent in stored if processes.is_alive(agent)])
        self._known = {agent.pid: agent for agent in living}
        self._started_by_an_agent = await to_thread.run_sync(
            lambda: {agent for agent in living if self._has_a_known_ancestor(agent.pid)}
        )
        self._ephemeral = await to_thread.run_sync(lambda: set(filter(_is_ephemeral, living)))

    def ancestor_of(self, pid: int) -> int | None:
        """Return the pid of the agent that a process descends from, if any. Does blocking I/O."""
        known = self._known
        if not known:
            return None
        for ancestor in processes.lineage(pid):
            if ancestor in known and processes.is_alive(known[ancestor]):
                return ancestor
        return None

    async def report_in(self, hook_pid: int, host: str) -> int | None:
        """Remember the agent that ran a hook, and return its pid, if it can be found."""
        agent = await to_thread.run_sync(_find_agent, hook_pid, host)
        if agent is None:
            return None
        if self._known.get(agent.pid) != agent:
            if await to_thread.run_sync(self._has_a_known_ancestor, agent.pid):
                self._started_by_an_agent.add(agent)
            if await to_thread.run_sync(_is_ephemeral, agent):
                self._ephemeral.add(agent)
            await self._remember(agent)
        return agent.pid

    def was_started_by_an_agent(self, pid: int) -> bool:
        """Whether an agent that has reported in is a command of another, as when one asks another for a review."""
        return self._known.get(pid) in self._started_by_an_agent

    def is_ephemeral(self, pid: int) -> bool:
        """Whether an agent that has reported in was started as by `codex exec --ephemeral`."""
        return self._known.get(pid) in self._ephemeral

    def _has_a_known_ancestor(self, pid: int) -> bool:
        return any(self.ancestor_of(parent) for parent in processes.lineage(pid, 2)[1:])

    async def _remember(self, agent: Identity) -> None:
        """Add an agent, and forget those that have ended."""
        earlier = list(self._known.values())
        ended = await to_thread.run_sync(
            lambda: {other for other in earlier if not processes.is_alive(other)}
        )
        self._started_by_an_agent -= ended
        self._ephemeral -= ended
        living = {pid: other for pid, other in self._known.items() if other not in ended}
        self._known = living | {agent.pid: agent}
        rows = [(known.pid, known.started, known.boot) for known in self._known.values()]

        def record_agent_processes(db: Transaction) -> None:
            db.execute("DELETE FROM agent_processes")
            db.insert_all("agent_processes", rows)

        await self._store.write(record_agent_processes)


def _find_agent(hook_pid: int, host: str) -> Identity | None:
    """Find a hook's agent among its ancestors.

    It must bear the host's name. Otherwise a hook that a person tried by hand would make their terminal an agent.
    """
    for ancestor in processes.lineage(hook_pid, 1 + _MAX_GENERATIONS)[1:]:
        if _is_named(_program_of(ancestor), host):
            return processes.identify(ancestor)
    return None


def descends_from_an_agent_program(pid: int) -> bool:
    """Whether any ancestor of a process bears the name of a well-known agent. Does blocking I/O."""
    programs = [_program_of(ancestor) for ancestor in processes.lineage(pid)[1:]]
    return any(_is_named(program, agent) for program in programs for agent in _AGENT_PROGRAMS)


def _program_of(pid: int) -> str:
    """The path of the program or script that a process runs, going by its command line. Empty if it is unknown."""
    import psutil

    with suppress(psutil.Error, OSError, IndexError):
        words = psutil.Process(pid).cmdline()
        if not os.path.basename(words[0]).startswith(_INTERPRETERS):
            return words[0]
        return next((word for word in words[1:] if not word.startswith("-")), "")
    return ""


def _is_ephemeral(agent: Identity) -> bool:
    import psutil

    with suppress(psutil.Error, OSError):
        return "--ephemeral" in psutil.Process(agent.pid).cmdline()
    return False


def _is_named(program: str, agent: str) -> bool:
    """Whether a path is that of an agent's program, such as `codex`, `.codex-wrapped` or `claude/versions/2.1`."""
    if re.match(rf"\.?{re.escape(agent)}(?![a-z])", os.path.basename(program)):
        return True
    return any(folder in program for folder in (f"/{agent}/versions/", f"/{agent}-code/", f"/{agent}-cli/"))
