"""`hctl run --batch`: makes a run of each item of a list, all in one transaction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from anyio import to_thread
from msgspec import Struct, structs

from harness_protocol.batches import MAX_BATCH_RUNS, BatchItem
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harness_protocol.runs import MAX_TASK_CHARS, Plan, RunState
from harnessd.runs.commands import creation, dismiss
from harnessd.runs.commands.cancel_batch import was_cancelled_with_its_batch
from harnessd.runs.commands.creation import RunCreator, RunRequest, StartPoint
from harnessd.runs.commands.run import prepare
from harnessd.runs.state import batches, dependencies, merge_queue, records, run_queue
from harnessd.runs.worktrees import run_branch
from harnessd.store.transaction import Commit, Reader, Transaction, exact_json
from harnessd.workflow import batch_matching, states
from harnessd.workflow.batch_file import ListItem
from harnessd.workflow.batch_matching import ItemKey
from harnessd.workflow.contract import Contract

_MAX_TITLE_CHARS = 200


@dataclass(frozen=True)
class BatchRequest:
    """A list of tasks. `common` says how each is run, and has no task of its own."""

    items: Sequence[ListItem]
    path: str | None
    common: RunRequest
    base: str | None = None
    include_dirty: bool = False
    max_cost_usd: float | None = None
    max_tokens: int | None = None
    # By an item's index, a run that was started for it in another way.
    started: Mapping[int, str] = field(default_factory=dict)
    # Called with an item's index and its new run's id, inside the transaction.
    on_creation: Callable[[Transaction, int, str], None] | None = None


class NewBatch(Struct):
    """What became of a list. `batch` is null if no batch was made or found."""

    batch: str | None
    items: list[BatchItem]
    plan: Plan | None
    ticked: int
    is_dry_run: bool


async def start_batch(creator: RunCreator, commit: Commit, cwd: str, request: BatchRequest) -> NewBatch:
    """Record the runs that the list lacks or, in the mode `dry-run`, only say which those are."""
    _require_usable(request.items)
    store = creator.store
    common = request.common
    start, contract = await prepare(creator, cwd, common, request.base, include_dirty=request.include_dirty)
    plan = await creator.plan(start, contract)
    plan.takes_tip = bool(start.target) and not start.is_base_named
    plan.warnings += creator.budget_warnings(contract, request.max_cost_usd, request.max_tokens)
    keys = await to_thread.run_sync(batch_matching.keys_of, request.items)
    sending = _Sending(request, keys, start, contract, plan)
    # Or two clients that send one file at once would both find its items new.
    async with creator.worktrees.locks.hold(("batch", start.checkout.git_dir)):
        await store.read(sending.recognize)
        if contract.config.mode == "dry-run":
            return sending.outcome(is_dry_run=True)
        new = sending.new_items
        await store.read(lambda db: creation.require_room_in_queue(db, len(new)))
        client_env = await creator.interactive.run(lambda: creation.client_env_of(start, common))
        await creator.interactive.run(lambda: sending.name_runs(creator))
        tasks = {sending.new_ids[index]: request.items[index].text for index in new}
        async with creator.run_envs.saving_for_all(tasks, client_env):

            def create_batch(db: Transaction) -> NewBatch:
                return sending.record(db)

            return await commit(create_batch)


def name_of(path: str | None, root: Path) -> str:
    """The name of a file's batches: its path, from the checkout's root if it is in there. That of stdin is "-"."""
    if path is None:
        return "-"
    if Path(path).is_relative_to(root):
        return str(Path(path).relative_to(root))
    return path


def _require_usable(items: Sequence[ListItem]) -> None:
    if not items:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "The file has no list of tasks.",
            "Begin each task with `- `, `1. ` or `- [ ] `. For one task in a file, use --task-file.",
        )
    open_items = [item for item in items if not item.is_ticked]
    if len(open_items) > MAX_BATCH_RUNS:
        message = f"The list has {len(open_items):,} tasks, and a batch may have {MAX_BATCH_RUNS:,}."
        raise HarnessError(ErrorCode.TOO_LARGE, message, "Split it into several files.")
    for item in open_items:
        if len(item.text) > MAX_TASK_CHARS:
            message = f"The item on line {item.line} has more than {MAX_TASK_CHARS:,} characters."
            raise HarnessError(ErrorCode.TOO_LARGE, message, "Shorten it.")


@dataclass
class _Sending:
    """One sending of a list. Its dicts are by an item's index."""

    request: BatchRequest
    keys: list[ItemKey]
    start: StartPoint
    contract: Contract
    plan: Plan
    batch: str | None = None
    earlier_ids: dict[int, str] = field(default_factory=dict)
    new_ids: dict[int, str] = field(default_factory=dict)
    branch_names: dict[int, str | None] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return name_of(self.request.path, self.start.checkout.root)

    @property
    def new_items(self) -> list[int]:
        items = self.request.items
        return [
            index for index, item in enumerate(items) if not item.is_ticked and index not in self.earlier_ids
        ]

    def recognize(self, db: Reader) -> None:
        """Find the items that have a run. New ones join the batch of those, unless all of that is over."""
        sent = batches.sent_items(db, str(self.start.checkout.git_dir))
        matches = [
            None if found and was_cancelled_with_its_batch(db, found.run_id) else found
            for found in batch_matching.match(self.keys, self.name, sent)
        ]
        self.earlier_ids = {index: found.run_id for index, found in enumerate(matches) if found}
        self.earlier_ids |= self.request.started
        candidates = [found for found in matches if found and (found.is_open or not self.new_items)]
        self.batch = candidates[0].batch if candidates else None

    def name_runs(self, creator: RunCreator) -> None:
        """Does blocking I/O."""
        new = self.new_items
        run_ids = creator.unused_ids(len(new))
        git = creator.worktrees.git_runner.at(self.start.checkout.git_dir, self.request.common.env)
        self.new_ids = dict(zip(new, run_ids, strict=True))
        self.branch_names = dict(zip(new, run_branch.names_for(git, run_ids), strict=True))

    def record(self, db: Transaction) -> NewBatch:
        request = self.request
        creation.require_room_in_queue(db, len(self.new_ids))
        if self.new_ids and not self.batch:
            self.batch = batches.create(db, self.name)
        # What the items that are nested under each come after.
        anchors: dict[int | None, Sequence[str]] = {None: self.start.after}
        open_ids = []
        for index, item in enumerate(request.items):
            parents = anchors[item.parent]
            run_id = self.new_ids.get(index)
            if run_id:
                self._create(db, index, parents)
            elif index in self.earlier_ids:
                run_id = self._amend(db, index, parents)
            anchors[index] = [run_id] if run_id else parents
            if run_id and not item.is_ticked:
                open_ids.append(run_id)
        if request.common.goes_first:
            run_queue.put_first(db, open_ids)
        if self.batch:
            batches.set_budget(db, self.batch, request.max_cost_usd, request.max_tokens)
        return self.outcome(is_dry_run=False)

    def _create(self, db: Transaction, index: int, parents: Sequence[str]) -> None:
        run_id = self.new_ids[index]
        task = redact(self.request.items[index].text)
        creation.record_run(
            db,
            run_id,
            self.branch_names[index],
            self.start,
            structs.replace(self.contract, task=task),
            structs.replace(self.plan, task=task),
            replace(self.request.common, after=parents, goes_first=False),
            batch=self.batch,
            item=exact_json(self.keys[index]),
        )
        if self.request.on_creation:
            self.request.on_creation(db, index, run_id)

    def _amend(self, db: Transaction, index: int, parents: Sequence[str]) -> str | None:
        """Apply the list as it is now to an item's earlier run. Return that run, unless nothing is to wait for it."""
        run = records.get(db, dependencies.standing_for(db, self.earlier_ids[index]))
        self.earlier_ids[index] = run.id
        if run.batch:
            run_queue.update(db, run.id, item=exact_json(self.keys[index]))
        if self.request.items[index].is_ticked:
            if run.state in states.FINAL and not run.merged_commit:
                # The person has done it by hand, or can do without it.
                run_queue.pass_over(db, run.id)
                if run.state == RunState.FAILED:
                    dismiss.dismiss(db, run.id)
                return None
            return run.id
        if run.state in states.FINAL:
            return run.id
        added = [parent for parent in parents if parent not in dependencies.parents(db, run.id)]
        for parent in added:
            dependencies.require_no_cycle(db, run.id, parent)
            if not run.has_begun:
                run_queue.come_after(db, run.id, parent)
                run_queue.review(db, [run.id])
        # A ready run no longer has the environment that landing needs, and is left to `hctl merge`.
        if self.request.common.land and run.is_driven:
            merge_queue.add_automatic(db, run.id)
        return run.id

    def outcome(self, *, is_dry_run: bool) -> NewBatch:
        items: list[BatchItem] = []
        # For each item, the position in `items` of itself or of the nearest one above it that is not ticked.
        nearest: dict[int | None, int | None] = {None: None}
        for index, item in enumerate(self.request.items):
            nearest[index] = nearest[item.parent] if item.is_ticked else len(items)
            if not item.is_ticked:
                listed = BatchItem(
                    line=item.line,
                    title=redact(item.text).partition("\n")[0][:_MAX_TITLE_CHARS],
                    after=nearest[item.parent],
                    is_new=index not in self.earlier_ids,
                    run=self.earlier_ids.get(index) or self.new_ids.get(index),
                )
                items.append(listed)
        plan = None
        for index in self.new_items[:1]:
            plan = structs.replace(self.plan, task=redact(self.request.items[index].text))
        return NewBatch(self.batch, items, plan, len(self.request.items) - len(items), is_dry_run)
