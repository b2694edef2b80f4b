import json
from pathlib import Path

import pytest

from harness_protocol.runs import ShowRun, StartRun
from tests.runs.test_notifications import NOTIFY, told
from tests.support.crashing import Ordeal
from tests.support.shop import PYTEST
from tests.support.waiting import until
from tests.support.world import FIX, toml

pytestmark = pytest.mark.thorough


def agents(**scripts):
    """The [agents] tables of harness.toml, for these shell scripts."""
    return "".join(
        f"[agents.{name}]\ncommand = {toml(['sh', '-c', f'cat > /dev/null; {script}'])}\n"
        for name, script in scripts.items()
    )


def writing(files):
    return "\n".join(f"cat > {path} <<'END'\n{text}END" for path, text in files.items())


def solution(body, **tests):
    cases = "".join(f"\n\ndef test_{name}():\n    assert {claim}\n" for name, claim in tests.items())
    return writing({"limits.py": f"def clamp(n):\n{body}", "test_clamp.py": f"import limits\n{cases}"})


def by_agent(run):
    return {candidate["agent"]: candidate for candidate in run["candidates"]}


def test_candidates_are_ranked_by_each_others_tests_in_the_sandbox_and_only_one_lands(world):
    high, low = "limits.clamp(12) == 9", "limits.clamp(-3) == 0"
    scripts = agents(
        # The smallest change, but it forgets the lower bound.
        partial=solution("    return min(n, 9)\n", high=high),
        plain=solution("    n = max(n, 0)\n    return min(n, 9)\n", high=high, low=low),
        # Right too, with tests that nothing else could pass.
        fussy=solution(
            "    n = max(n, 0)\n    return float(min(n, TOP))\n\n\nTOP = 9\n",
            kind="str(limits.clamp(12)) == '9.0'",
            top="limits.TOP == 9",
        ),
    )
    files = {
        "limits.py": "def clamp(n):\n    return n\n",
        "test_old.py": "import limits\n\n\ndef test_within():\n    assert limits.clamp(4) == 4\n",
    }
    world.confined().project(check=PYTEST, check_settings=scripts, files=files)
    world.settings(NOTIFY)
    run = world.run("--best-of", "3", "--agent", "partial,fussy", "--agent", "plain", task="Clamp to 0..9")

    partial, fussy, plain = (by_agent(run)[name] for name in ("partial", "fussy", "plain"))
    assert [each["id"] for each in run["candidates"]] == [run["id"], fussy["id"], partial["id"]]
    assert partial["others_tests"]["failed_tests"] == ["test_clamp.py::test_low"]
    tests = plain["others_tests"]
    assert (tests["passed"], tests["failed"], tests["disputed"], tests["not_loaded"]) == (1, 0, 1, 1)
    assert "more lines" in plain["why"] and "test_kind" in plain["why"] and plain["cost_usd"] is None
    children = [event["payload"] for event in world.events(run["id"]) if event["type"] == "child.finished"]
    assert [each["runtime"]["name"] for each in children if each["phase"] == "compare"] == ["sandbox"] * 2
    assert f"hctl pick {fussy['id']}" in world.hctl("show").stdout

    def remembered():
        return [thread["name"] for thread in world.json("thread", "ls")["threads"]]

    assert told(world) == [] and remembered() == [f"run:{run['id']}"]
    assert [item["run"] for item in world.json("inbox")["items"]] == [run["id"]]
    assert [each["id"] for each in world.json("wait", "--all")["runs"]] == [run["id"]]
    for command in ("merge", "pr"):
        assert "hctl pick" in world.error(command, fussy["id"])["hint"]
    world.hctl("merge", fussy["id"], partial["id"], status=1)

    worktree = world.json("pick", fussy["id"])["worktree"]
    assert world.json("wait", partial["id"])["id"] == fussy["id"] and remembered() == [f"run:{fussy['id']}"]
    assert [each["id"] for each in world.json("merge", "--all")["runs"]] == [fussy["id"]]
    until(lambda: not any(Path(worktree).parent.iterdir()), "all the worktrees to go")
    assert world.json("show", run["id"])["state"] == "CANCELLED" and world.git(
        "branch", "--list", run["branch"]
    )
    for command in ("pick", "retry", "merge"):
        assert "has landed" in world.error(command, run["id"])["message"]
    assert world.git("rev-list", "--count", "main") == "2" and not world.json("inbox")["items"]


def test_the_daemon_chooses_and_lands_one_through_crashes(world):
    scripts = agents(
        big=f"{FIX}; seq 5 > more.txt", small=FIX, then="cat value.txt more.txt > copy.txt; true"
    )
    world.project(check_settings=scripts)
    commits = ("create_candidates", "choose_candidate", "complete_merge")
    points = [f"commit.{name}.{side}#1" for name in commits for side in ("before", "after")]
    ordeal = Ordeal(world, points[:2])
    start = {"cwd": str(world.repo), "env": world.env, "land": True, "detach": True}
    first = ordeal.call(StartRun(task="Fix it", best_of=2, agents=["big", "small"], key="best", **start)).run
    ordeal.arm(points[2:])
    child = ordeal.call(StartRun(task="Copy it", agent="then", after=[first.id], key="child", **start)).run
    child = ordeal.until(ShowRun(run=child.id), lambda run: run.state == "COMPLETE")

    winner = ordeal.call(ShowRun(run=first.id)).candidates[0]
    assert sorted(ordeal.kills) == sorted(points) and len(world.json("ls")["runs"]) == 3
    assert (winner.agent, winner.state, child.after) == ("small", "COMPLETE", [winner.id])
    assert world.git("show", "main:copy.txt") == "fixed" and world.git("rev-list", "--count", "main") == "3"
    assert [event["type"] for event in world.events(winner.id)].count("candidate.chosen") == 1


def test_with_none_proved_one_stands_for_the_group_until_any_goes_on(world, remotes):
    asking = 'if [ -e asked ]; then rm asked; echo fixed > value.txt; else touch asked; echo "Outcome: question"; fi'
    world.project(
        settings="max_attempts = 1", check_settings=agents(idle="echo no > value.txt", asking=asking)
    )
    world.settings(f'{NOTIFY}\n[remotes]\nlinear_api = "{remotes.url}/linear/graphql"')
    remotes.linear.issue("ENG-1", "Fix the value", None)
    for flags in (["--agent", "idle,asking"], ["--best-of", "2", "--gate", "plan"], ["--best-of", "9"]):
        world.error("run", "Fix it", *flags, status=2)

    first = world.json("run", "--issue", "ENG-1", "--best-of", "2", "--agent", "idle,asking", "--detach")
    waited = world.hctl("wait", first["id"], "--json", status=1)
    leader = json.loads(waited.stdout)
    assert leader["agent"] == "asking" and "No candidate is proved" in leader["candidates"][0]["why"]
    assert [item["run"] for item in world.json("inbox")["items"]] == [leader["id"]]
    assert told(world) == [f"{leader['id']} CLARIFYING"]
    assert "live run" in world.error("run", "--issue", "ENG-1")["message"]

    world.hctl("answer", "Q1=Yes")
    chosen = world.json("wait", first["id"])
    assert (chosen["id"], chosen["candidacy"]) == (leader["id"], "chosen")
    until(lambda: remotes.linear.moves[-1:] == ["Ready for QA"], "the issue to move")
