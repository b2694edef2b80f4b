"""Picks the runs that a report is about."""

from pathlib import Path

from harness_protocol.reports import MakeReport, Report
from harnessd.clock import rfc3339
from harnessd.quality import facts, report_figures
from harnessd.store.transaction import Reader

MAX_RUNS = 5000


def make(db: Reader, call: MakeReport, project: Path | None) -> Report:
    since, until = (moment and rfc3339(max(0.0, moment.timestamp())) for moment in (call.since, call.until))
    run_ids = facts.run_ids(db, project, since or "", until or "~")
    wanted = {"agent": call.agent, "model": call.model, "workflow": call.workflow}
    runs = [
        run
        for run in (facts.of_run(db, run_id) for run_id in reversed(run_ids[:MAX_RUNS]))
        if all(
            not name or (getattr(run, axis) or "").lower() == name.strip().lower()
            for axis, name in wanted.items()
        )
    ]
    by = list(dict.fromkeys(call.by))
    return Report(
        by=list(by),
        since=call.since,
        until=call.until,
        groups=report_figures.grouped(runs, by),
        total=report_figures.figures(runs, {}),
        omitted=max(0, len(run_ids) - MAX_RUNS),
    )
