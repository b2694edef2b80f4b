"""`hctl answer`: gives a run the answers to its questions."""

from collections.abc import Mapping
from functools import partial

from anyio import to_thread

from harnessd.runs.state import questions, typed_texts
from harnessd.store.transaction import Commit
from harnessd.workspace.client_env import ClientEnvStore


async def answer(
    env_store: ClientEnvStore, commit: Commit, run_id: str, *, answers: Mapping[str, str], recommended: bool
) -> str:
    """Record answers by question id. With `recommended`, the other questions get their recommended option."""
    await to_thread.run_sync(typed_texts.keep_answers, env_store, run_id, answers.values())
    return await commit(partial(questions.answer, run_id=run_id, answers=answers, recommended=recommended))
