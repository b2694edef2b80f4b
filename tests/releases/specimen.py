"""A user's data as one release stored it, and what that release said of it.

`python -m tests.releases.specimen` writes the present version's folder. Do that once, as the last step of a release.
"""

import gzip
import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from harness_protocol.threads import AppendMessage
from harness_protocol.version import VERSION
from tests.releases.names import list_released_names
from tests.support.playbook import QUESTION, REPORT, play
from tests.support.world import FIX, World

FOLDER = Path(__file__).parent
# The columns that hold the project's path. Only add to this.
PATHS = {
    "projects": ["path"],
    "runs": ["project", "root"],
    "sources": ["path"],
    "documents": ["path"],
    "cycles": ["path"],
    "responses": ["path"],
    "evals": ["project"],
    "proposals": ["project", "path"],
    "rules": ["project"],
}


def unpack(release, world):
    """Into a world whose daemon has not started. Only the project's path is changed."""
    world.settings("")
    world.repo.mkdir()
    world.git("init", "--initial-branch=unborn")
    world.git("fetch", "--quiet", str(release / "project.bundle"), "refs/*:refs/*")
    world.git("switch", "--quiet", "main")
    (world.home / "harness.db").write_bytes(gzip.decompress((release / "harness.db.gz").read_bytes()))
    [(old,)] = world.sql("SELECT DISTINCT root FROM runs")
    with closing(sqlite3.connect(world.home / "harness.db")) as db, db:
        for table, column in ((table, column) for table, columns in PATHS.items() for column in columns):
            db.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, str(world.repo)))


def ask(world, command):
    printed = world.hctl(*command.split(), "--json").stdout.replace(str(world.folder), "~")
    return [json.loads(line) for line in printed.splitlines()]


def live_a_little(world):
    """Leave some of everything, and give the commands that read it."""
    draft = {
        "rationale": "It needed repairs.",
        "text": '[phases.a]\nkind = "agent"\n[phases.b]\nkind = "checks"\nneeds = ["a"]\n',
    }
    parts = {
        "explore": {"exploration": "One file.", "questions": [QUESTION]},
        "implement": "Nothing yet.",
        "implement.3": (f"{FIX}; echo >> harness.toml", REPORT),
        "propose": draft,
    }
    world.project(play(world, parts), files={"notes.txt": "one\n"})
    world.settings("")
    runs = [world.run()["id"], world.run()["id"], world.run(status=3)["id"]]
    runs.append(world.run("--workflow", "sdd", status=3)["id"])
    world.hctl("answer", runs[-1], "--recommended")
    world.hctl("wait", runs[-1])
    runs.append(world.run("--check", "false", status=1)["id"])
    world.hctl("eval", "add", runs[0], "--name", "value")
    manifest = world.repo / ".harness/eval.toml"
    manifest.write_text(manifest.read_text().replace("repetitions = 3", "repetitions = 1"))
    world.hctl("eval", "--baseline", "bare")
    proposal = world.json("skill", "propose")["id"]
    world.hctl("merge", runs[3])

    world.hctl(
        "memory", "add", "Notes count from one", "--about", "notes.txt", "--topic", "notes", "--protect"
    )
    world.hctl("memory", "edit", "notes", "Notes count from one, 一")
    world.hctl("memory", "add", "I like short names", "--scope", "personal")
    with world.client() as client:
        for role, text in (("user", "Why is the café export slow?"), ("assistant", "It has no index.")):
            client.call(AppendMessage(cwd=str(world.repo), thread="talk", role=role, text=text))
    world.hctl("thread", "fork", "talk", "aside", "--at", "1")
    world.hctl("source", "add", ".")
    world.hctl("doc", "new", "plan.md")
    world.hctl("doc", "finalize", "plan.md", stdin=(world.scratch / "parts/lens").open())
    world.hctl("consumer", "add", "audit", "--", "true", env={"PATH": "/usr/bin:/bin"})
    world.commit({".harness/eval.toml": manifest.read_text()})
    return runs, proposal


def freeze(scratch, release):
    world, later = World(scratch / "a"), World(scratch / "b")
    try:
        runs, proposal = live_a_little(world)
        shutil.rmtree(release, ignore_errors=True)
        release.mkdir()
        world.hctl("memory", "export", str(release / "memories.jsonl"))
        world.hctl("export", runs[3], "-o", str(release / "run.json"))
        world.hctl("export", runs[3], "--artifact", "spec", "-o", str(release / "spec.md"))
        (release / "eval.json").write_text(world.hctl("eval", "show", "--json").stdout)
        world.hctl("backup", str(scratch / "backup.db"))
        (release / "harness.db.gz").write_bytes(gzip.compress((scratch / "backup.db").read_bytes(), mtime=0))
        world.git("bundle", "create", "--quiet", str(release / "project.bundle"), "--all")
        unpack(release, later)
        commands = [f"{verb} {run}" for run in runs for verb in ("show", "events")]
        commands += [
            "memory ls",
            "memory history notes",
            "thread ls",
            "thread show talk",
            "thread show aside",
        ]
        commands += ["report", "eval show", f"skill proposals {proposal}", "doc check plan.md", "inbox"]
        answers = {command: ask(later, command) for command in commands}
        (release / "answers.json").write_text(json.dumps(answers, ensure_ascii=False) + "\n")
        (release / "names.txt").write_text("\n".join(sorted(list_released_names(FOLDER.parents[1]))) + "\n")
    finally:
        world.close()
        later.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="release-", dir="/tmp") as folder:
        freeze(Path(folder), FOLDER / VERSION)
