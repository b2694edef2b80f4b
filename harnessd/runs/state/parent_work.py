"""What a run's parents have to give it, and whether it has that already."""

from collections.abc import Sequence

from harness_protocol.runs import RunState
from harnessd.runs.state import dependencies, records
from harnessd.runs.state.dependencies import ParentLink
from harnessd.runs.state.snapshot import RunRecord
from harnessd.store.transaction import Reader
from harnessd.workflow import states


def needed_no_change(run: RunRecord) -> bool:
    return run.state == RunState.COMPLETE and not run.merged_commit


def has_landed(run: RunRecord) -> bool:
    """Whether nothing of a run is left to land."""
    return bool(run.merged_commit) or run.state == RunState.COMPLETE


def is_proved(run: RunRecord) -> bool:
    """Whether others may build on a run's work. One that is about to take in a parent's is not yet settled."""
    if run.is_sidelined:
        return False
    return has_landed(run) or (run.state == RunState.READY_FOR_QA and not run.is_following)


def unlanded_parents(db: Reader, run_id: str) -> list[str]:
    """The parents of a run that are still to land."""
    parents = [records.get(db, parent) for parent in dependencies.parents(db, run_id)]
    return [parent.id for parent in parents if not has_landed(parent) and parent.state in states.LIVE]


def as_seen(parent: RunRecord) -> ParentLink:
    """The link of a run that has a proved parent's present work."""
    return ParentLink(
        parent=parent.id,
        seen_commit=parent.merged_commit or parent.head,
        seen_tree=parent.tree,
        seen_landed=has_landed(parent),
    )


def has_changed(link: ParentLink, parent: RunRecord) -> bool:
    """Whether a parent has landed, or has other work, since the run took it in."""
    return not link.seen_landed and (has_landed(parent) or link.seen_tree != parent.tree)


def must_follow(db: Reader, run: RunRecord, parents: Sequence[RunRecord]) -> bool:
    """Whether a run that has begun should now take in its parents' work again.

    The merge queue carries a run over parents that land before it. Following too would resolve a conflict twice.
    """
    if not parents or run.has_lost or run.merged_commit or run.landing or not all(map(is_proved, parents)):
        return False
    links = dependencies.of(db, run.id)
    changed = [parent for link, parent in zip(links, parents, strict=True) if has_changed(link, parent)]
    if _is_to_land(run):
        return any(not has_landed(parent) and not _is_to_land(parent) for parent in changed)
    return bool(changed)


def _is_to_land(run: RunRecord) -> bool:
    return run.queue_status not in (None, "stopped")
