"""Runs the benchmarks, each beside its peer, and prints their figures. docs/benchmarks.md has the methods."""

import argparse
import json
import os
import platform
import sqlite3
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks import daemon, outbox

SUITES = {
    "outbox": outbox.measure,
    "status": daemon.measure_status,
    "run": daemon.measure_run,
    "idle": daemon.measure_idle,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(SUITES), help="run just this suite")
    parser.add_argument("--folder", type=Path, help="a folder on the disk to measure; not a RAM disk")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    machine = (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    )
    print(f"{machine}\n\n| Measure | Result | Target | |\n|---|---|---|---|")
    figures = []
    for name in arguments.only or SUITES:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.folder) as folder:
            for figure in SUITES[name](Path(folder)):
                print(figure.row(), flush=True)
                figures.append(figure)
    if arguments.json:
        arguments.json.write_text(
            json.dumps({"machine": machine, "figures": list(map(asdict, figures))}, indent=1)
        )
    raise SystemExit(not all(figure.is_met for figure in figures))


if __name__ == "__main__":
    main()
