"""Sends back an agent that is about to stop without having put its answer into the user's document."""

import shlex

from harnessd.documents import cycles
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction


async def hold_for_open_cycle(store: Store, agent_pid: int) -> str | None:
    """Return why an agent that has run a document's preflight should not stop yet, if it should not."""
    open_cycle = await store.read(lambda db: cycles.left_open(db, agent_pid))
    if open_cycle is None:
        return None
    cycle_id, document = open_cycle

    def count_hold(db: Transaction) -> None:
        db.execute("UPDATE cycles SET holds = holds + 1 WHERE id = ?", cycle_id)

    await store.write(count_hold)
    path = shlex.quote(document)
    advice = f"Pipe your response to `hctl doc finalize {path}`; `hctl doc check {path}` says what is wrong."
    return (
        f"<harness-context>\nThe user has not got your answer in their document. {advice}\n</harness-context>"
    )
