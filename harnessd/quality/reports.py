"""Picks the runs that a report is about."""

from datetime import datetime
from pathlib import Path

from harness_protocol.reports import MakeReport, Report
from harnessd.clock import rfc3339
from harnessd.quality import facts, report_figures
from harnessd.runs.state import records
from harnessd.store.transaction import Reader

MAX_RUNS = 5000


def make(db: Reader, call: MakeReport, git_dir: Path | None) -> Report:
    """Report on the latest runs that match the call, in one project or in all."""
    # Times are compared as text, and `~` sorts after any of them.
    run_ids = records.ids_created_between(
        db, git_dir, _as_stored(call.since, ""), _as_stored(call.until, "~")
    )
    all_runs = (facts.of_run(db, run_id) for run_id in reversed(run_ids[:MAX_RUNS]))
    runs = [run for run in all_runs if _matches(run, call)]
    by = list(dict.fromkeys(call.by))
    return Report(
        by=list(by),
        since=call.since,
        until=call.until,
        groups=report_figures.grouped(runs, by),
        total=report_figures.figures(runs, {}),
        omitted=max(0, len(run_ids) - MAX_RUNS),
    )


def _as_stored(moment: datetime | None, default: str) -> str:
    if moment is None:
        return default
    return rfc3339(max(0.0, moment.timestamp()))


def _matches(run: facts.RunFacts, call: MakeReport) -> bool:
    for wanted, actual in ((call.agent, run.agent), (call.model, run.model), (call.workflow, run.workflow)):
        if wanted and wanted.strip().lower() != (actual or "").lower():
            return False
    return True
