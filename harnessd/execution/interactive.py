"""The user's own agent programs, known from their hooks. What they start is no more a person than a run's child."""

import os
from contextlib import suppress

from harnessd.execution import processes
from harnessd.execution.processes import Identity
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction

# A shell, `env` and a launcher may stand between a host and its hook.
_MAX_GENERATIONS = 4
_INTERPRETERS = ("node", "bun", "sh", "bash", "dash", "zsh", "python")


class InteractiveAgents:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[int, Identity] = {}

    async def load(self) -> None:
        stored = await self._store.read(lambda db: db.records(Identity, "SELECT * FROM agent_processes"))
        self._known = {identity.pid: identity for identity in stored if processes.is_alive(identity)}

    def ancestor_of(self, pid: int) -> int | None:
        lineage = processes.lineage(pid) if self._known else []
        return next(
            (each for each in lineage if each in self._known and processes.is_alive(self._known[each])), None
        )

    async def report_in(self, hook_pid: int, host: str) -> int | None:
        """The agent that ran a hook. It must bear the host's name, or a hook tried by hand would bar the terminal."""
        agent = next(
            (pid for pid in processes.lineage(hook_pid, 1 + _MAX_GENERATIONS)[1:] if _is_host(pid, host)),
            None,
        )
        if agent is None or (identity := processes.identify(agent)) is None:
            return None
        if self._known.get(agent) != identity:
            self._known = {pid: each for pid, each in self._known.items() if processes.is_alive(each)} | {
                agent: identity
            }
            living = [(each.pid, each.started, each.boot) for each in self._known.values()]

            def record_agent_processes(db: Transaction) -> None:
                db.execute("DELETE FROM agent_processes")
                db.insert_all("agent_processes", living)

            await self._store.write(record_agent_processes)
        return agent


def _is_host(pid: int, host: str) -> bool:
    import psutil

    with suppress(psutil.Error, OSError, IndexError):
        words = psutil.Process(pid).cmdline()
        program = words[1] if os.path.basename(words[0]).startswith(_INTERPRETERS) else words[0]
        is_named = os.path.basename(program).lstrip(".").startswith(host)
        return is_named or any(folder in program for folder in (f"/{host}/versions/", f"/{host}-code/"))
    return False
