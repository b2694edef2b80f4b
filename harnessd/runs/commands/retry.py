"""`hctl retry`: starts a new run from the work of one that failed or was cancelled."""

from collections.abc import Mapping, Sequence

from anyio import to_thread
from msgspec import structs

from harness_protocol.runs import Instruction, RunState
from harnessd.git.repository import Saved
from harnessd.runs.commands.creation import NewRun, RunCreator, RunRequest, StartPoint
from harnessd.runs.state import artifacts, records, transitions, typed_texts
from harnessd.runs.worktrees import roots
from harnessd.runs.worktrees.saving import save_unfinished_work
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Transaction

RETRYABLE = frozenset({RunState.FAILED, RunState.CANCELLED})


async def retry(
    store: Store,
    creator: RunCreator,
    commit: Commit,
    run_id: str,
    env: Mapping[str, str],
    *,
    detach: bool,
    agent: str | None = None,
    model: str | None = None,
    max_attempts: int | None = None,
    goes_first: bool = False,
    land: bool = False,
    instruction: Instruction | None = None,
    as_typed: Sequence[str] = (),
) -> NewRun:
    """Retry a run, under harness.toml as it is now.

    `instruction` is for `hctl revise` of a run that has ended. `as_typed` has texts whose record masks a secret.
    """
    old = await store.read(lambda db: records.load(db, run_id))
    if old.run.state not in RETRYABLE:
        raise transitions.wrong_state(old.run, "retry")
    texts = await to_thread.run_sync(
        typed_texts.restore, creator.run_envs.files, run_id, old.contract, as_typed
    )
    start = await _start_from_saved_work(store, creator.worktrees, run_id, env)

    choices = structs.replace(old.contract.choices, agent=agent or old.contract.choices.agent)
    choices.max_attempts = max_attempts or choices.max_attempts
    # Another agent would not know the old one's model.
    if model or (agent and agent != old.contract.config.agent):
        choices.model = model
    instructions = typed_texts.instructions_of(old.contract, texts)
    if instruction:
        instructions.append(instruction)
        # A revision is never a dry run, whatever harness.toml says by now.
        choices.mode = choices.mode or old.contract.config.mode

    def inherit_artifacts(db: Transaction, new_id: str) -> None:
        artifacts.inherit(db, records.load(db, run_id), new_id)

    task = texts.task or old.contract.task
    request = RunRequest(
        task,
        choices,
        env,
        detach,
        instructions,
        old.contract.ticket,
        goes_first=goes_first,
        land=land,
        on_creation=inherit_artifacts,
    )
    contract = await creator.interactive.run(lambda: creator.freeze(request, start.checkout.root))
    return await creator.create(commit, start, contract, request)


async def _start_from_saved_work(
    store: Store, worktrees: Worktrees, run_id: str, env: Mapping[str, str]
) -> StartPoint:
    async with worktrees.lock(run_id):
        run = await store.read(lambda db: records.get(db, run_id))
        await to_thread.run_sync(worktrees.of(run, env).loan.close)
        head = await save_unfinished_work(store, run, worktrees.of(run))
    root = await to_thread.run_sync(roots.living_root, worktrees, run)
    checkout = await worktrees.git_runner.locate(str(root), env)
    return StartPoint(
        checkout, run.target, Saved(run.base, run.base_tree), head, run.base_parent, retry_of=run_id
    )
