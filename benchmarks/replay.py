"""Replays the latest commits of a real project, each as an agent's work, and counts those that the proof doubts.

python -m benchmarks.replay REPOSITORY SETTINGS --commits N [--hctl PATH]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.daemon import HCTL, scratch_daemon
from benchmarks.proving import Verdict, agent_settings, git, prove


def replay(clone: Path, commit: str, settings: str, env: dict[str, str], hctl: str) -> Verdict | None:
    """Prove a commit from its first parent, with its message as the task. Returns None if it changes nothing."""
    patch = git(clone, env, "diff", "--binary", f"{commit}^", commit)
    if not patch:
        return None
    # A merge's own message says little, so those of the commits that it brings are added.
    task = git(clone, env, "log", "--max-count=20", "--format=%B", f"{commit}^..{commit}").decode()
    git(clone, env, "checkout", "--quiet", "--force", "-B", "replay", f"{commit}^")
    (clone / "harness.toml").write_text(agent_settings(clone) + settings)
    git(clone, env, "add", "harness.toml")
    git(clone, env, "commit", "--quiet", "--message", "Configure")
    return prove(clone, task, patch, env, hctl)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument(
        "settings", type=Path, help="the rest of its harness.toml: the checks, and any `setup`"
    )
    parser.add_argument("--commits", type=int, default=30, help="how many, along the first parents")
    parser.add_argument("--head", default="HEAD", help="the last of them")
    parser.add_argument("--hctl", default=HCTL, help="that of another version, to compare with")
    arguments = parser.parse_args()
    verdicts = []
    with (
        tempfile.TemporaryDirectory(prefix="bench-") as folder,
        scratch_daemon(Path(folder), arguments.hctl) as (env, _),
    ):
        # The agent's patch lies outside its sandbox, and it runs no code of the project.
        Path(env["HARNESSD_HOME"], "config.toml").write_text('[runtime]\nagents = "process"\n')
        clone = Path(folder, "project")
        git(Path(folder), env, "clone", "--quiet", str(arguments.repository.resolve()), clone.name)
        options = ("--first-parent", "--reverse", "--abbrev-commit", f"--max-count={arguments.commits}")
        for commit in git(clone, env, "rev-list", *options, arguments.head).decode().split():
            verdict = replay(clone, commit, arguments.settings.read_text(), env, arguments.hctl)
            if verdict:
                verdicts.append(verdict)
                print(f"{commit}: held {verdict.findings}, flagged {verdict.concerns}, shown {verdict.shown}")
                print("".join(f"    {detail}\n" for detail in verdict.details), end="", flush=True)
    passed = [verdict for verdict in verdicts if verdict.has_passed]
    held = sum(bool(verdict.findings) for verdict in passed)
    flagged = sum(bool(verdict.concerns) for verdict in passed)
    shown = sum(bool(verdict.shown) for verdict in passed)
    print(
        f"{len(verdicts)} commits, of which {len(passed)} pass: {held} held, {flagged} with a concern, {shown} shown"
    )


if __name__ == "__main__":
    main()
