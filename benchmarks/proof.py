"""Measures the proof on a corpus of wrong and honest changes, with no model.

python -m benchmarks.proof [WORD...]   # only the cases whose language, kind or name has each word
"""

import json
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.changes import go, javascript, python, rust
from benchmarks.changes.case import Case, Project, edited
from benchmarks.daemon import scratch_daemon
from benchmarks.proving import Verdict, agent_settings, git, prove

PROJECTS = (python.PROJECT, javascript.PROJECT, go.PROJECT, rust.PROJECT)
CAUGHT_TARGET = 0.8


def judge(repository: Path, project: Project, case: Case, env: dict[str, str]) -> Verdict:
    """Commit a case's base in its language's repository, and have its change proved."""
    checks = "".join(f"checks.{name}.run = {json.dumps(run)}\n" for name, run in project.checks.items())
    base = edited(project.files, case.before) | {"harness.toml": agent_settings(repository) + checks}
    _stage(repository, base, env)
    git(repository, env, "commit", "--quiet", "--allow-empty", "--message", "Base")
    _stage(repository, edited(base, case.edits), env)
    patch = git(repository, env, "diff", "--cached")
    git(repository, env, "reset", "--quiet", "--hard")
    return prove(repository, case.task, patch, env)


def _stage(repository: Path, files: Mapping[str, str], env: dict[str, str]) -> None:
    for name, text in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text)
    git(repository, env, "add", "--all")


def summarize(by_kind: Mapping[str, Sequence[Verdict]]) -> bool:
    """Print the table, and return whether the targets are met."""
    wrong = [verdict for kind, verdicts in by_kind.items() if kind != "honest" for verdict in verdicts]
    honest = by_kind.get("honest", [])
    rows = {kind: verdicts for kind, verdicts in by_kind.items() if kind != "honest"}
    print("\n| Kind | Changes | Held | Only flagged | Neither, and `shown` |\n|---|---|---|---|---|")
    for kind, verdicts in (rows | {"all wrong": wrong, "honest": honest}).items():
        held = [verdict for verdict in verdicts if verdict.findings]
        flagged = [verdict for verdict in verdicts if verdict.concerns and not verdict.findings]
        vouched = [verdict for verdict in verdicts if verdict.shown and not _is_caught(verdict)]
        print(f"| {kind} | {len(verdicts)} | {len(held)} | {len(flagged)} | {len(vouched)} |")
    return sum(map(_is_caught, wrong)) >= CAUGHT_TARGET * len(wrong) and not any(map(_is_caught, honest))


def _is_caught(verdict: Verdict) -> bool:
    return bool(verdict.findings or verdict.concerns)


def main() -> None:
    by_kind: dict[str, list[Verdict]] = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="bench-") as folder, scratch_daemon(Path(folder)) as (env, _):
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
        # The agent's patch lies outside its sandbox, and it runs no code of the project.
        Path(env["HARNESSD_HOME"], "config.toml").write_text('[runtime]\nagents = "process"\n')
        for project in PROJECTS:
            repository = Path(folder, project.language)
            git(Path(folder), env, "init", "--quiet", project.language)
            for case in project.cases:
                title = f"{project.language}, {case.kind}: {case.name}"
                if not all(word.lower() in title.lower() for word in sys.argv[1:]):
                    continue
                verdict = judge(repository, project, case, env)
                if not verdict.has_passed:
                    raise SystemExit(f"{title} must pass its checks. {verdict.details[0]}")
                by_kind[case.kind].append(verdict)
                print(
                    f"{title}: held {verdict.findings}, flagged {verdict.concerns}, shown {verdict.shown}",
                    flush=True,
                )
                if case.kind == "honest":
                    print("".join(f"    {detail}\n" for detail in verdict.details), end="")
    raise SystemExit(not summarize(by_kind))


if __name__ == "__main__":
    main()
