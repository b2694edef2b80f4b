"""Runs the benchmarks, each beside its peer, and prints their figures. docs/benchmarks.md has the methods."""

import argparse
import json
import os
import platform
import sqlite3
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks import daemon, documents, hook, outbox, quality, scale, writes

SUITES = ("outbox", "status", "run", "idle", "appends", "contention", "documents", "quality", "scale", "hook")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(SUITES), help="run just this suite")
    parser.add_argument("--folder", type=Path, help="a folder on the disk to measure; not a RAM disk")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--locomo", type=Path, help="LoCoMo's JSON file, for `quality`")
    parser.add_argument("--labels", type=Path, help="a folder of semble's queries, NAME.json, for `quality`")
    parser.add_argument(
        "--code", type=Path, help="a folder of unpacked releases, NAME-VERSION, for `quality`"
    )
    parser.add_argument(
        "--corpus", type=Path, help="for `scale` and `hook`: a folder in which indexes are built, and kept"
    )
    arguments = parser.parse_args()
    suites = {
        "outbox": outbox.measure,
        "status": daemon.measure_status,
        "run": daemon.measure_run,
        "idle": daemon.measure_idle,
        "appends": writes.measure_appends,
        "contention": writes.measure_contention,
        "documents": documents.measure,
    }
    if arguments.locomo and arguments.labels and arguments.code:
        suites["quality"] = partial(
            quality.measure, locomo=arguments.locomo, labels=arguments.labels, code=arguments.code
        )
    if arguments.corpus:
        suites["scale"] = lambda _: scale.measure(arguments.corpus.resolve())
        suites["hook"] = lambda _: hook.measure(arguments.corpus.resolve())
    if lacking := set(arguments.only or ()) - set(suites):
        parser.error(f"{lacking.pop()} needs the paths that --help lists for it")
    machine = (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    )
    print(f"{machine}\n\n| Measure | Result | Target | |\n|---|---|---|---|")
    figures = []
    for name in arguments.only or suites:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.folder) as folder:
            for figure in suites[name](Path(folder)):
                print(figure.row(), flush=True)
                figures.append(figure)
    if arguments.json:
        arguments.json.write_text(
            json.dumps({"machine": machine, "figures": list(map(asdict, figures))}, indent=1)
        )
    raise SystemExit(not all(figure.is_met for figure in figures))


if __name__ == "__main__":
    main()
