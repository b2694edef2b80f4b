"""One round of a target's merge queue: line runs up, check them together, and land those that pass."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import anyio
from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Evidence
from harness_protocol.runs import RunState
from harnessd.runs.merge import landing
from harnessd.runs.merge.combined_checks import check_combination, check_target
from harnessd.runs.merge.lander import Arrival, Lander
from harnessd.runs.merge.landing import NotNow, Target
from harnessd.runs.merge.lining_up import LineBuilder
from harnessd.runs.merge.merged_tree import how_to_fit
from harnessd.runs.phases.base_checks import recorded_evidence
from harnessd.runs.state import evidence, merge_queue, records
from harnessd.runs.state.merge_queue import QueueEntry
from harnessd.store.transaction import Transaction

# How often one entry may be updated, and how often its target may move away, or refuse, as it is about to land.
_MAX_UPDATES = 3
_MAX_SETBACKS = 3
_MAX_SETBACKS_IF_AUTOMATIC = 10
_PAUSE_AFTER_A_REFUSAL_S = 1.0


@dataclass
class MergeRounds:
    """Performs the rounds of one target's queue. What it remembers between them only bounds and spares work."""

    lander: Lander
    branch: str | None
    _setbacks: Counter[str] = field(default_factory=Counter)
    # Set when something went wrong that could be any one run's doing.
    _goes_one_by_one: bool = False

    async def perform(
        self, entries: Sequence[QueueEntry], on_lined_up: Callable[[list[str]], object]
    ) -> bool:
        """Return whether another round is due. `on_lined_up` is given the ids of the runs that are to be checked."""
        store = self.lander.store
        heads = await store.read(
            lambda db: [records.get(db, entry.id) for entry in entries if entry.status == "updating"]
        )
        updating = [run for run in heads if run.is_working]
        ready = [entry for entry in entries if entry.status != "updating"]
        builder = LineBuilder(store, self.lander.worktrees, self.branch, updating)
        line = await builder.build(ready, one_by_one=self._goes_one_by_one)
        on_lined_up([arrival.run.id for arrival in line.arrivals])
        has_changed = False
        for entry, error in line.refused:
            has_changed |= await self.refuse(entry, error)
        if line.target and line.arrivals:
            await self._check_and_land(line.arrivals, line.target)
            return True
        if line.target and line.to_update and not updating:
            await self._update(*line.to_update[0], line.target)
            return True
        return has_changed

    async def refuse(self, entry: QueueEntry, error: HarnessError) -> bool:
        """Stop an entry, or have an automatic one wait for what is in its way. Return whether its status changed."""
        waits = entry.is_automatic and isinstance(error, NotNow)
        if waits:
            message = error.message.removesuffix(" Nothing was merged.")
            error = HarnessError(error.code, message, f"{error.hint} Then this run lands by itself.")
            if entry.status == "waiting" and (entry.problem, entry.hint) == (message, error.hint):
                return False
        elif isinstance(error, NotNow):
            fix = f"{error.hint} Then run `hctl merge {entry.id}` again."
            error = HarnessError(error.code, error.message, fix)

        def hold_merge(db: Transaction) -> None:
            if _is_unchanged(db, entry):
                merge_queue.hold(db, entry.id, "waiting" if waits else "stopped", error)

        self._setbacks.pop(entry.id, None)
        await self.lander.store.write(hold_merge)
        return not waits or entry.status != "waiting"

    async def _update(self, entry: QueueEntry, why: str, target: Target) -> None:
        if entry.updates >= _MAX_UPDATES:
            message = f"After {entry.updates} updates, {why} again. Nothing was merged."
            fix = f"Run `hctl merge {entry.id} --resolve` when {target.name} is still."
            await self.refuse(entry, HarnessError(ErrorCode.CONFLICT, message, fix))
            return

        def update_at_head(db: Transaction) -> None:
            if _is_unchanged(db, entry):
                merge_queue.begin_update(db, entry, target.commit, why)

        await self.lander.store.write(update_at_head)

    async def _check_and_land(self, arrivals: list[Arrival], target: Target) -> None:
        try:
            passing, failure = await self._find_longest_pass(arrivals, target)
        except HarnessError as error:
            await self._refuse_one_of(arrivals, error)
            return
        if passing:
            landed = await self._land(arrivals[:passing], target)
            if landed is None:
                return
            target = landed
        if failure:
            await self._blame(arrivals[passing], failure, target, has_target_passed=passing > 0)

    async def _find_longest_pass(
        self, arrivals: Sequence[Arrival], target: Target
    ) -> tuple[int, list[Evidence]]:
        """Check all together, and bisect if that fails. Return how many pass, and the results with the next one too."""
        passing = 0
        failing = len(arrivals) + 1
        failure: list[Evidence] = []
        count = len(arrivals)
        while passing + 1 < failing:
            results = await self._check(arrivals[:count], target)
            if evidence.proves(results):
                passing = count
            else:
                failing, failure = count, results
            count = (passing + failing) // 2
        return passing, failure

    async def _check(self, arrivals: Sequence[Arrival], target: Target) -> list[Evidence]:
        """The results on the last run's merged tree. A pass is recorded as the evidence of each of the runs."""
        store = self.lander.store
        last = arrivals[-1]
        tree = last.merged.tree
        known = [await self._evidence_for(arrival, tree) for arrival in arrivals]
        if all(evidence.proves(results) for results in known):
            return known[-1]
        summaries = [
            await to_thread.run_sync(_why_it_is_checked, each, target, len(arrivals)) for each in arrivals
        ]

        def begin_merge_checks(db: Transaction) -> None:
            for arrival, summary in zip(arrivals, summaries, strict=True):
                records.record_event(
                    db, arrival.run.id, "merge.checking", summary, tree=tree, runs=len(arrivals)
                )

        await store.write(begin_merge_checks)
        snapshots = [arrival.snapshot for arrival in arrivals]
        results = await check_combination(
            store, self.lander.workspaces, snapshots, last.client_env, last.merged, target.commit
        )

        def record_merge_evidence(db: Transaction) -> None:
            for arrival in arrivals:
                _record_evidence(db, arrival, tree, results)

        if evidence.proves(results):
            await store.write(record_merge_evidence)
        return results

    async def _evidence_for(self, arrival: Arrival, tree: str) -> list[Evidence]:
        recorded = await self.lander.store.read(lambda db: evidence.list_recorded(db, arrival.run.id))
        return evidence.latest_for_tree(arrival.snapshot, recorded, tree)

    async def _blame(
        self, arrival: Arrival, results: Sequence[Evidence], target: Target, *, has_target_passed: bool
    ) -> None:
        """Deal with the first run whose work makes the checks fail. `target` is where it is now."""
        run = arrival.run
        broken = None
        if arrival.entry.resolves and not has_target_passed:
            broken = await self._find_broken_check(arrival, results, target)

        def record_merge_failure(db: Transaction) -> None:
            _record_evidence(db, arrival, arrival.merged.tree, results)
            if arrival.entry.resolves:
                merge_queue.mark_failing(db, run.id, target.commit, broken)

        await self.lander.store.write(record_merge_failure)
        if arrival.entry.resolves:
            return
        # As it was recorded, which conceals what a hidden check did.
        recorded = await self._evidence_for(arrival, arrival.merged.tree)
        failed = next((result for result in recorded if result.status == "failed"), recorded[0])
        message = (
            f"Merged with {target.name}, the work fails the check `{failed.check}`. Nothing was merged.\n"
            f"{failed.excerpt or ''}"
        )
        fix = how_to_fit(run, target, self.lander.worktrees.folders.worktree(run.id))
        await self.refuse(arrival.entry, HarnessError(ErrorCode.CHECKS_FAILED, message.strip(), fix))

    async def _find_broken_check(
        self, arrival: Arrival, results: Sequence[Evidence], target: Target
    ) -> str | None:
        """The failed check, if any, that passed on the run's base, and that the target now fails with no run's work."""
        passed_on_base = {
            result.check for result in recorded_evidence(arrival.run) if result.status == "passed"
        }
        suspects = [
            result.check for result in results if result.status == "failed" and result.check in passed_on_base
        ]
        if not suspects:
            return None
        lander = self.lander
        failing = await check_target(
            lander.store, lander.workspaces, arrival.snapshot, arrival.client_env, target.commit, suspects
        )
        return next(iter(failing), None)

    async def _land(self, arrivals: Sequence[Arrival], target: Target) -> Target | None:
        """Land runs that have passed together. Return the target as it then is, or None if they did not land."""
        commits: list[str] = []
        for arrival in arrivals:
            parent = commits[-1] if commits else target.commit
            try:
                commits.append(
                    await self.lander.make_commit(arrival, target, parent, arrivals[-1].merged.tree)
                )
            except HarnessError as error:
                await self.refuse(arrival.entry, error)
                return None
        try:
            if await self._has_moved(arrivals, target):
                return None
            if not await self.lander.land(arrivals, commits, target):
                return None
        except NotNow as error:
            await self._refuse_one_of(arrivals, error)
            return None
        except HarnessError as error:
            await self._bear_refusal(arrivals, error)
            return None
        return Target(target.branch, commits[-1], target.checkout)

    async def _has_moved(self, arrivals: Sequence[Arrival], target: Target) -> bool:
        """Whether the target is no longer what was checked. A run to which that keeps happening is stopped."""
        first = arrivals[0]
        if await to_thread.run_sync(landing.find_target, first.project_git, first.run, self.branch) == target:
            return False
        message = f"{target.name} moved each time that the merged tree was being checked. Nothing was merged."
        for arrival in arrivals:
            if self._is_last_setback(arrival.entry):
                fix = f"Run `hctl merge {arrival.run.id}` again when it is still."
                await self.refuse(arrival.entry, HarnessError(ErrorCode.CONFLICT, message, fix))
        return True

    async def _bear_refusal(self, arrivals: Sequence[Arrival], error: HarnessError) -> None:
        """git would not move the target. With nobody there, that is tried again: the index may be locked."""
        entry = arrivals[0].entry
        if len(arrivals) == 1 and entry.is_automatic and not self._is_last_setback(entry):
            await anyio.sleep(_PAUSE_AFTER_A_REFUSAL_S)
        else:
            await self._refuse_one_of(arrivals, error)

    async def _refuse_one_of(self, arrivals: Sequence[Arrival], error: HarnessError) -> None:
        if len(arrivals) == 1:
            await self.refuse(arrivals[0].entry, error)
        else:
            self._goes_one_by_one = True

    def _is_last_setback(self, entry: QueueEntry) -> bool:
        self._setbacks[entry.id] += 1
        limit = _MAX_SETBACKS_IF_AUTOMATIC if entry.is_automatic else _MAX_SETBACKS
        return self._setbacks[entry.id] >= limit


def _is_unchanged(db: Transaction, entry: QueueEntry) -> bool:
    """Whether the run is still ready, and queued by the same request."""
    now = merge_queue.find(db, entry.id)
    if now is None or now.status not in ("queued", "waiting"):
        return False
    is_same_request = (now.is_automatic, now.resolves, now.branch) == (
        entry.is_automatic,
        entry.resolves,
        entry.branch,
    )
    return is_same_request and records.get(db, entry.id).state == RunState.READY_FOR_QA


def _record_evidence(db: Transaction, arrival: Arrival, tree: str, results: Sequence[Evidence]) -> None:
    for result in results:
        bound = structs.replace(result, tree=tree, contract_hash=arrival.run.contract_hash)
        evidence.record(db, arrival.run.id, "merge", bound)


def _why_it_is_checked(arrival: Arrival, target: Target, count: int) -> str:
    """Does blocking I/O."""
    run = arrival.run
    if count > 1:
        return f"Checking {count} runs together, merged with {target.name}"
    if target.commit == run.base_parent:
        return "You have dropped some of the included changes, so the tree without them is checked first"
    if arrival.project_git.is_ancestor(run.base_parent or run.base, target.commit):
        return f"{target.name} has moved, so the merged tree is checked first"
    return (
        f"{target.name} does not hold the run's base. Only the run's own change is merged, and checked first"
    )
