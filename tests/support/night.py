"""A project for many runs at once, whose agent does what the two words of its task say.

`add X` makes a file, `list X` appends to the one file that all such runs share, `forbid X` makes the check fail if X
has been added, `need X` does so unless it has, and `fail` makes it fail whatever happens.
"""

import re

from harness_protocol.runs import StartRun, WaitForRun
from tests.support.world import World

CHECK = f"""echo "$HARNESS_PHASE" >> "$SCRATCH/suites"
if [ -e "$SCRATCH/slow" ]; then {World.gate("check")}; fi
for file in forbidden/*; do [ ! -e "added/${{file#*/}}" ] || {{ echo "$file has been added"; exit 1; }}; done
for file in needed/*; do [ ! -e "$file" ] || [ -e "added/${{file#*/}}" ] || {{ echo "$file is missing"; exit 1; }}; done
[ ! -e failing ]"""
KEEP_BOTH = """sed -i.bak '/^[<=>]\\{7\\}/d' list.txt && rm list.txt.bak
for file in forbidden/*; do
  if [ -e "added/${file#*/}" ]; then mv "$file" "$file.lifted"; fi
done
echo 'Kept both sides.'"""
AGENT = f"""#!/bin/sh
prompt=$(cat)
echo "$HARNESS_PHASE $HARNESS_ATTEMPT" >> "$SCRATCH/turns"
if [ "$HARNESS_PHASE" = resolve ]; then
  echo "$HARNESS_RUN" >> "$SCRATCH/resolved"
  printf %s "$prompt" > "$SCRATCH/resolving-prompt"
  exec "$SCRATCH/resolver"
fi
set -- $(printf '%s\\n' "$prompt" | sed -n 3p)
mkdir -p added forbidden needed
case $1 in
  add) echo "$2" > "added/$2" ;;
  list) grep -qx "$2" list.txt || echo "$2" >> list.txt ;;
  forbid) echo "$2" > "forbidden/$2" ;;
  need) echo "$2" > "needed/$2" ;;
  write) printf 'def %s():\\n    raise NotImplementedError("TODO: implement")\\n' "$2" > "$2.py" ;;
  fail) touch failing ;;
  wait) {World.gate("agent")} ;;
esac
# A third word is listed too.
if [ -n "$3" ]; then grep -qx "$3" list.txt || echo "$3" >> list.txt; fi
echo "Title: Do $*"
"""


def project(world, settings="", files=None):
    world.script("resolver", KEEP_BOTH)
    return world.project(AGENT, CHECK, settings, files={"list.txt": "", **(files or {})})


def ready_runs(world, *tasks):
    """Start runs side by side, and return their ids once all are ready."""
    world.hctl("daemon", "start")
    with world.client() as client:
        starts = [StartRun(cwd=str(world.repo), env=world.env, task=task, detach=True) for task in tasks]
        run_ids = [client.call(start).run.id for start in starts]
        for run_id in run_ids:
            run = client.call(WaitForRun(run=run_id))
            assert run.state == "READY_FOR_QA", run.reason
    return run_ids


def landed(world):
    """The run of each commit of main that has one, oldest first."""
    return re.findall(
        r"^Harness-Run: (\w+)$", world.git("log", "--reverse", "--format=%B", "main"), re.MULTILINE
    )


def assert_target_always_passed(world):
    """Judge each commit that main has ever pointed at, by the check's own rule."""
    for commit in world.git("rev-list", "--walk-reflogs", "main").split():
        paths = set(world.git("ls-tree", "-r", "--name-only", commit).split())
        named = {
            folder: {path.partition("/")[2] for path in paths if path.startswith(f"{folder}/")}
            for folder in _FOLDERS
        }
        assert not named["forbidden"] & named["added"] and named["needed"] <= named["added"], commit
        assert "failing" not in paths and "<<<<<<<" not in world.git("show", f"{commit}:list.txt"), commit


def suites_of_the_queue(world):
    return (world.scratch / "suites").read_text().split().count("merge")


def last_resolving_prompt(world):
    return (world.scratch / "resolving-prompt").read_text()


_FOLDERS = ("added", "forbidden", "needed")
