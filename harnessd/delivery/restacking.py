"""Moves a stacked pull request along when the one below it changes or is merged.

After a merge, it is first retargeted, so that nobody merges it into a branch that is finished. Its run follows
its parent onto the merged commit, as any dependent run does. The result is then published as one more commit on its
branch, which leaves only its own change to show, even if the one below was squashed or rebased.
"""

from msgspec import structs

from harness_protocol.errors import HarnessError
from harness_protocol.remotes import Draft, PullRequest
from harness_protocol.runs import RunState
from harnessd.crash_points import crash_point
from harnessd.delivery import proposing, stacks
from harnessd.delivery.sync_step import SyncStep
from harnessd.runs.state import records
from harnessd.store.transaction import Transaction
from harnessd.work.dispatcher import Completion
from harnessd.workflow import states


async def next_step(step: SyncStep) -> Completion | None:
    """Do the next thing that a stacked pull request needs, if any, and return the write that records it."""
    run = step.snapshot.run
    pull = run.pull_request
    if not pull or run.state in states.FINAL or run.merged_commit or step.client_env is None:
        return None
    published = await step.store.read(lambda db: stacks.published_draft(db, run))
    below = published and published.below
    if not published or not below:
        return None
    parent = await step.store.read(lambda db: records.get(db, below.run))
    is_merged_below = parent.pull_request is not None and parent.pull_request.status == "merged"
    if is_merged_below and step.sync_state.retargeted != pull.digest:
        return await _retarget(step, pull, published)
    if run.state != RunState.READY_FOR_QA or run.is_working:
        return None
    git = step.git_runner.at(run.git_dir, step.env)
    carried = await stacks.carry_over(step.store, git, step.snapshot)
    if carried is None:
        return None

    def authorize_carried_draft(db: Transaction) -> None:
        latest = records.load(db, run.id)
        if latest.run == run and latest.artifacts == step.snapshot.artifacts:
            proposing.authorize(db, latest, carried)

    return authorize_carried_draft


async def _retarget(step: SyncStep, pull: PullRequest, published: Draft) -> Completion:
    """Give a pull request the base into which the one below was merged."""
    below = published.below
    assert below and pull.number
    base = None
    refusal = None
    try:
        async with step.github() as github:
            merged_into = (await github.pull(pull.repository, below.number)).base
            found = await github.pull(pull.repository, pull.number)
            # GitHub has done it already if it deleted the branch, and a person may have chosen another base.
            if found.status == "open" and found.base == below.branch and not published.fork:
                crash_point("github.retarget.before")
                await github.retarget(pull.repository, pull.number, merged_into)
                crash_point("github.retarget.after")
                base = merged_into
    except HarnessError as error:
        refusal = error.message

    def record_retargeting(db: Transaction) -> None:
        step.update_state(db, retargeted=pull.digest)
        summary = f"#{below.number} is merged"
        if base:
            summary += f", so the pull request is now for {base}"
        step.record_pull(db, structs.replace(pull, below=None), summary)
        if refusal:
            step.warn(
                db, f"{pull.url} was not retargeted. {refusal} Change its base to {below.target} yourself."
            )

    return record_retargeting
