"""Runs the benchmarks, each beside its peer, and stores their figures. docs/benchmarks.md has the methods."""

import argparse
import os
import platform
import sqlite3
import tempfile
from datetime import date
from functools import partial
from pathlib import Path

from benchmarks import (
    daemon,
    documents,
    growth,
    hook,
    merging,
    outbox,
    page,
    quality,
    queueing,
    real_projects,
    sandbox,
    scale,
    writes,
)
from tools import generate


def main() -> None:
    """Run the chosen suites, update the docs, and exit with 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", action="append", metavar="SUITE", help="run just this suite, and keep the rest"
    )
    parser.add_argument("--folder", type=Path, help="a folder on the disk to measure; not a RAM disk")
    parser.add_argument("--locomo", type=Path, help="LoCoMo's JSON file, for `quality`")
    parser.add_argument("--labels", type=Path, help="a folder of semble's queries, NAME.json, for `quality`")
    parser.add_argument("--languages", type=Path, help="a folder of repos.json and its queries, for `code`")
    parser.add_argument("--checkouts", type=Path, help="a folder of those repositories, by name, for `code`")
    parser.add_argument("--project", type=Path, help="a git repository whose checks pass, for `sandbox`")
    parser.add_argument(
        "--real",
        type=Path,
        action="append",
        help="a repository whose last ten commits are tasks, for `projects`",
    )
    parser.add_argument(
        "--corpus",
        type=Path,
        default=generate.ROOT / ".tools/corpus",
        help="where downloads and 3 GB of indexes are kept",
    )
    arguments = parser.parse_args()
    corpus = arguments.corpus.resolve()
    suites = {
        "outbox": outbox.measure,
        "status": daemon.measure_status,
        "run": daemon.measure_run,
        "merge": merging.measure,
        "queue": queueing.measure,
        "idle": daemon.measure_idle,
        "appends": writes.measure_appends,
        "contention": writes.measure_contention,
        "documents": documents.measure,
        "growth": growth.measure,
        "sandbox": lambda folder: sandbox.measure(folder, arguments.project.resolve()),
        "projects": lambda folder: real_projects.measure(folder, arguments.real),
        "scale": lambda _: scale.measure(corpus),
        "hook": lambda _: hook.measure(corpus),
        "code": lambda folder: quality.measure_languages(
            folder, arguments.languages, arguments.checkouts.resolve()
        ),
        "quality": partial(
            quality.measure, locomo=arguments.locomo, labels=arguments.labels, code=corpus / "code"
        ),
    }
    wanted = arguments.only or list(suites)
    results = page.load()
    unknown = set(wanted) - set(suites)
    if unknown:
        parser.error(f"{unknown.pop()} is none of: {', '.join(suites)}")
    if "quality" in wanted and not (arguments.locomo and arguments.labels):
        wanted.remove("quality")
        print("`quality` needs --locomo and --labels, so its earlier figures stay.")
    if "code" in wanted and not (arguments.languages and arguments.checkouts):
        wanted.remove("code")
        print("`code` needs --languages and --checkouts, so its earlier figures stay.")
    if "sandbox" in wanted and not arguments.project:
        wanted.remove("sandbox")
        print("`sandbox` needs --project, so its earlier figures stay.")
    if "projects" in wanted and not arguments.real:
        wanted.remove("projects")
        print("`projects` needs --real, so its earlier figures stay.")
    machine = (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    )
    print(f"{machine}\n\n{page.HEADER}")
    for name in wanted:
        results[name] = page.Suite(machine, date.today().isoformat(), [])
        with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.folder) as folder:
            for figure in suites[name](Path(folder)):
                print(figure.row(), flush=True)
                results[name].figures.append(figure)
        page.save({suite: results[suite] for suite in suites if suite in results})
    generate.write()
    raise SystemExit(not all(figure.is_met for name in wanted for figure in results[name].figures))


if __name__ == "__main__":
    main()
