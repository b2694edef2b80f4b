"""Has a run that has begun take in its parents' work again, after they were revised, retried or landed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from anyio import to_thread

from harnessd.git.repository import Git, listed
from harnessd.runs.state import dependencies, parent_work, records, run_queue, updates
from harnessd.runs.state.dependencies import ParentLink
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees import joining
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction, Verbatim
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease
from harnessd.workflow import states


@dataclass(frozen=True)
class Family:
    """A run and its parents, as they were read at one moment."""

    run: RunRecord
    entry: run_queue.BaseFacts
    parents: list[RunRecord]
    links: list[ParentLink]

    @property
    def changed(self) -> list[tuple[ParentLink, RunRecord]]:
        pairs = zip(self.links, self.parents, strict=True)
        return [(link, parent) for link, parent in pairs if parent_work.has_changed(link, parent)]

    @property
    def target(self) -> str | None:
        """The run lands where its parents do, though one was merged `--into` another branch."""
        moved = (parent.target for parent in self.parents if parent.merged_commit)
        return next(moved, self.parents[0].target if self.parents else self.run.target)

    def has_the_same_parents(self, other: "Family") -> bool:
        return list(map(parent_work.as_seen, self.parents)) == list(map(parent_work.as_seen, other.parents))


@dataclass(frozen=True)
class Update:
    """An update to ask for. With `since`, the work keeps all that it has gained since that commit."""

    onto: str
    why: str
    since: str | None = None


@dataclass(frozen=True)
class Intake:
    """How a run comes by its parents' work. It `is_tangled` if its base then lacks that of some."""

    updates: Sequence[Update] = field(default_factory=list)
    is_tangled: bool = False


def read_family(db: Reader, run_id: str) -> Family:
    links = dependencies.of(db, run_id)
    parents = [records.get(db, link.parent) for link in links]
    return Family(records.get(db, run_id), run_queue.entry(db, run_id), parents, links)


def plan_intake(git: Git, family: Family) -> Intake:
    """The updates for a run that has work of its own. Does blocking I/O."""
    run = family.run
    changed = [pair for pair in family.changed if not parent_work.needed_no_change(pair[1])]
    if not changed:
        return Intake(is_tangled=family.entry.is_tangled)
    revised = [(link, parent) for link, parent in changed if not parent.merged_commit]
    joined = joining.join(git, run.id, joining.commits_of_parents(git, family.parents))
    if not joined.conflicting and not (family.entry.is_tangled and revised):
        names = listed([parent.id for _, parent in revised or changed])
        return Intake([Update(joined.base.commit, f"{names} {'changed' if revised else 'landed'}")])
    # No commit has the work of all, so each parent's change is brought in by itself.
    steps = []
    for link, parent in changed:
        if link.seen_commit and parent.merged_commit:
            continue
        commit = joining.commit_of_parent(git, parent)
        since = link.seen_commit or joining.fork_point(git, run.head, commit)
        steps.append(Update(commit, f"{parent.id} changed", since))
    return Intake(steps, is_tangled=family.entry.is_tangled or bool(steps))


def record_intake(db: Transaction, family: Family, intake: Intake) -> None:
    """Ask for the updates, and note that the run thereby has its parents' work."""
    run = family.run
    for parent in family.parents:
        dependencies.record_seen(db, run.id, parent_work.as_seen(parent))
    run_queue.update(db, run.id, is_tangled=intake.is_tangled)
    if family.target != run.target:
        records.update(db, run.id, target=family.target and Verbatim(family.target))
    for update in intake.updates:
        updates.request(db, run.id, update.onto, update.why, since=update.since)


async def follow_parents(store: Store, worktrees: Worktrees, job: Lease) -> Completion:
    """The outbox job. If the parents change again meanwhile, the queue asks for another."""
    run_id = job.run
    assert run_id
    family = await store.read(lambda db: read_family(db, run_id))
    intake = None
    if family.run.state not in states.FINAL:
        intake = await to_thread.run_sync(lambda: plan_intake(worktrees.of(family.run).project_git, family))

    def follow(db: Transaction) -> None:
        now = read_family(db, run_id)
        is_due = now.run.state not in states.FINAL and parent_work.must_follow(db, now.run, now.parents)
        if intake and is_due and now.has_the_same_parents(family):
            record_intake(db, now, intake)
        run_queue.finish_following(db, run_id)

    return follow
