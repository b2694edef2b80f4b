"""The handler of `run.pick`."""

from functools import partial

from harness_protocol.decisions import PickRun
from harness_protocol.runs import Run, RunState
from harnessd.api.context import Context
from harnessd.api.run_steering import change_run
from harnessd.candidates import choosing
from harnessd.runs.state import records
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.store.transaction import Commit, Reader


async def pick_run(context: Context, call: PickRun) -> Run:
    """Choose a candidate in place of the daemon's choice."""
    daemon = context.daemon

    async def command(commit: Commit, run_id: str) -> str:
        run = await daemon.store.read(lambda db: records.get(db, run_id))
        return await daemon.part(RunEnvs).commit_with(
            commit, run, call.env, partial(choosing.pick, run_id=run_id)
        )

    def is_competing(db: Reader, run_id: str) -> bool:
        return records.get(db, run_id).candidacy == "competing"

    return await change_run(context, call, [RunState.READY_FOR_QA], command, is_competing)


HANDLERS = (pick_run,)
