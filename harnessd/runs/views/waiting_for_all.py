"""`hctl wait --all`: waits until nothing in a project goes on without a person."""

from collections.abc import Callable
from pathlib import Path

from harness_protocol.runs import Run, RunState
from harnessd.runs.state import batches, candidates, records
from harnessd.runs.views.run_views import RunViews
from harnessd.store.transaction import Reader
from harnessd.workflow import states


async def wait(views: RunViews, git_dir: Path, say: Callable[[str], None]) -> list[Run]:
    """Return the runs by which the wait is judged, oldest first. Older history does not count against it."""
    seen: set[str] = set()
    told = 0
    while True:
        changed = views.activity.changed.upcoming()
        live, working = await views.store.read(lambda db: _live_and_working(db, git_dir))
        seen.update(live)
        if not working:
            runs = await views.show_briefly(await views.store.read(lambda db: _to_report(db, git_dir, seen)))
            if all(run.outcome != "working" for run in runs):
                return runs
        elif working != told:
            say(f"{working:,} still working, queued or landing")
            told = working
        await changed.wait()


def _live_and_working(db: Reader, git_dir: Path) -> tuple[list[str], int]:
    live = records.ids(db, states.LIVE, git_dir)
    # Most of a long queue is counted without reading each run.
    planned = set(records.ids(db, [RunState.PLANNED], git_dir))
    others = sum(records.get(db, run_id).is_working for run_id in live if run_id not in planned)
    working = others + len(planned - records.ids_held(db))
    # All of a group may have failed, and have yet to be ranked.
    unranked = [records.get(db, first_run) for first_run in candidates.competing_groups(db)]
    return live, working or sum(run.checkout.git_dir == git_dir for run in unranked)


def _to_report(db: Reader, git_dir: Path, seen: set[str]) -> list[str]:
    failed = set(records.ids(db, [RunState.FAILED], git_dir))
    wanted = seen | failed | set(records.ids(db, states.LIVE, git_dir))
    wanted -= (failed & records.ids_needing_nobody(db)) | records.ids_retried(db) | records.ids_sidelined(db)
    newest_first = records.ids(db, git_dir=git_dir)
    for run_id in newest_first[:1]:
        latest = records.get(db, candidates.stand_in_for(db, run_id))
        together = batches.run_ids(db, latest.batch) if latest.batch else [latest.id]
        wanted |= set(together).intersection(records.ids(db, [RunState.COMPLETE], git_dir))
    return [run_id for run_id in reversed(newest_first) if run_id in wanted]
