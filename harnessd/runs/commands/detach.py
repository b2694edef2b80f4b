"""`run.detach`: says whether anybody is there to answer a run's questions.

It is no command of `hctl`, which sends it as it starts or stops following a run.
"""

from harnessd.runs.state.client_envs import RunEnvs
from harnessd.store.transaction import Commit


async def detach(run_envs: RunEnvs, commit: Commit, run_id: str, *, is_detached: bool) -> str:
    """Record the choice. It is kept in the run's client environment, so nothing is committed."""
    await run_envs.set_detached(run_id, detach=is_detached)
    return run_id
