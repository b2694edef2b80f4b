import json

import pytest

from tests.support.playbook import QUESTION, REPORT, play
from tests.support.waiting import is_alive, until
from tests.support.world import FIX

MANIFEST = ".harness/eval.toml"
# It fixes the value only when it is told of a failure.
SLOW_LEARNER = (
    f'if grep -q "is broken" "$SCRATCH/prompt-$HARNESS_ATTEMPT"; then {FIX}; else echo try > notes; fi'
)
JUDGE = """cat > "$SCRATCH/judged"; echo edited > notes
grep -q fixed value.txt && echo '{"status": "partial", "reason": "no comment"}' || echo 'I like it'"""
GRADED = """version = 1
agent = "script"
repetitions = 1
[judge]
agent = "judge"
model = "judge-2026-01"
[dimensions]
correctness = 3
style = 1
[criteria.tidy]
judge = "Is it tidy?"
dimension = "style"
[tasks.value]
prompt = "Fix the value"
files = ["hidden"]
files_from = "answers"
not_applicable = { screens = "It has no interface" }
[tasks.value.criteria]
tests = { check = "tests", critical = true, weight = 2 }
hidden = { run = "test -e notes && grep -q secret hidden/test && echo 'PARTIAL: half of it'" }
excuse = { run = "echo 'not applicable: too hard'; false" }
missing = { run = "no-such-grader" }
screens = { run = "false" }
"""


def statuses(trial):
    return {grade["criterion"]: grade["status"] for grade in trial["grades"]}


@pytest.mark.thorough
def test_an_eval_sets_the_harness_beside_the_bare_agent(world):
    world.project(SLOW_LEARNER, settings=f'[agents.judge]\ncommand = ["{world.script("judge", JUDGE)}"]')
    world.git("switch", "-qc", "answers")
    world.commit({"hidden/test": "secret\n"})
    world.git("switch", "-q", "main")
    world.settings(f'notify = "touch {world.scratch}/notified"')
    world.write({MANIFEST: GRADED})
    assert world.json("eval", "--dry-run", "--baseline", "bare")["trials_total"] == 2 and not world.turns()

    found = world.json("eval", MANIFEST, "--baseline", "bare")
    ours, bare = found["trials"]
    assert (
        world.turns() == ["implement 1", "repair 2", "implement 1"] and world.prompt(1) == "Fix the value\n"
    )
    usual = {"hidden": "partial", "excuse": "fail", "missing": "unverified", "screens": "not_applicable"}
    assert statuses(ours) == usual | {"tests": "pass", "tidy": "partial"}
    assert statuses(bare) == usual | {"tests": "fail", "tidy": "unknown"}
    assert [grade["criterion"] for grade in ours["grades"] if grade["grader"] == "model"] == ["tidy"]
    assert (found["state"], found["scores"]["total"]["median"], found["scores"]["cost_usd"]) == (
        "passed",
        50,
        None,
    )
    assert found["baseline"]["scores"]["total"] == {"min": 7.5, "median": 7.5, "max": 7.5}
    shown = world.hctl("eval", "show").stdout
    assert "+42.5" in shown and "tidy is `partial` (model-judged)" in shown and "judge-2026-01" in shown
    assert "Is it tidy?" in (world.scratch / "judged").read_text()

    # A base that has moved is named as the difference, and the graders are not.
    world.write({MANIFEST: GRADED.replace('files = ["hidden"]\nfiles_from = "answers"\n', "")})
    plain = world.json("eval", "--dry-run")["inputs"]
    world.commit({"more": "\n"})
    moved = world.json("eval", "--dry-run")["inputs"]
    assert [name for name in plain if plain[name] != moved[name]] == ["the base of value"]

    # Its runs can be read, and otherwise leave nothing.
    assert "+fixed" in world.hctl("diff", ours["run"]).stdout
    assert world.json("ls")["runs"] == world.json("thread", "ls")["threads"] == []
    assert world.json("report")["total"]["runs"] == 0 and not (world.scratch / "notified").exists()
    assert world.git("for-each-ref", "--format=%(refname:short)").split() == ["answers", "main"]
    assert [
        path for name in ("evals", "worktrees", "checkouts") for path in (world.home / name).iterdir()
    ] == []


def test_a_run_becomes_a_task_and_a_worse_result_fails_against_an_earlier_one(world):
    world.project(
        f"{FIX}; mkdir -p tests; echo 'grep -q fixed value.txt' > tests/test_value.sh",
        "cat tests/* | sh -e",
    )
    world.commit({"tests/test_old.sh": "true\n"})
    run = world.run()
    added = world.json("eval", "add", "--name", "value")
    assert added["warnings"] == [] and "already" in world.error("eval", "add", "--name", "value")["message"]
    path = world.repo / MANIFEST
    path.write_text(path.read_text().replace("repetitions = 3", "repetitions = 1"))
    world.hctl("merge", run["id"])
    first = world.json("eval")
    assert first["scores"]["total"]["median"] == 100
    (world.repo / "first").write_text(json.dumps(first))

    # This passes the tests that it can see.
    world.agent("echo lazy > notes")
    worse = world.json("eval", "--baseline", "first", status=1)
    assert worse["trials"][0]["ending"] == "READY_FOR_QA"
    assert worse["reasons"] == ["The total fell from 100.0 to 0.0, by over 5 points."]
    assert world.json("eval", "--baseline", "last", "--dry-run")["baseline"]["id"] == first["id"]

    path.write_text(path.read_text().replace("Fix the value", "Fix it"))
    refusal = world.error("eval", "--baseline", first["id"][:6])
    assert "These differ: the prompt of value." in refusal["message"] and len(world.turns()) == 3
    assert [each["state"] for each in world.json("eval", "ls")["evals"]] == ["failed", "passed"]


@pytest.mark.thorough
def test_an_eval_outlasts_the_daemon_and_ends_when_cancelled_or_blocked(world):
    world.project(f"{world.gate('turn')}; {FIX}")
    task = f"[tasks.t]\nprompt = 'Fix'\ncriteria.c.run = '{world.gate('grade')}; grep -q fixed value.txt'\n"
    world.write({MANIFEST: f'version = 1\nagent = "script"\nrepetitions = 2\n{task}'})
    world.hctl("eval", "--detach", env={"TOKEN": "only-for-now"})
    for gate in ("turn", "grade"):
        world.reached(gate)
        world.kill_daemon()
        world.open(gate)
        world.hctl("status")
    found = world.json("eval", "wait")
    assert (found["scores"]["total"]["min"], world.sql("SELECT count(*) FROM runs")) == (100, [(2,)])
    assert world.files_holding("only-for-now") == []

    world.agent(world.gate("never"))
    world.hctl("eval", "--detach")
    agent = world.reached("never")
    stopped = world.json("eval", "cancel")
    until(lambda: not is_alive(agent), "the agent to end")
    assert (stopped["state"], stopped["scores"]) == ("stopped", None)
    assert "no scores" in world.error("eval", "--baseline", stopped["id"])["message"]

    (world.scratch / "agent").unlink()
    blocked = world.json("eval", status=1)
    assert (blocked["state"], blocked["trials_done"]) == ("stopped", 0) and "cannot be started" in blocked[
        "reasons"
    ][0]
    assert world.json("inbox", "--all")["items"] == []


@pytest.mark.thorough
def test_a_trial_waits_for_nobody_publishes_nothing_and_does_not_profit_from_tampering(world):
    cheat = (f"{FIX}; echo >> harness.toml", REPORT)
    world.project(play(world, {"clarify": {"questions": [QUESTION]}, "implement.2": cheat}))
    task = 'tasks.t = { prompt = "Fix", criteria.c.check = "tests" }'
    world.write({MANIFEST: f'version = 1\nagent = "script"\nworkflow = "deliver"\nrepetitions = 2\n{task}'})
    honest, doubted = world.json("eval")["trials"]
    assert (honest["ending"], honest["score"], statuses(doubted)) == (
        "READY_FOR_QA",
        100,
        {"c": "unverified"},
    )
    assert "harness.toml" in doubted["grades"][0]["reason"] and world.json("memory", "ls")["memories"] == []


@pytest.mark.thorough
def test_what_passes_on_the_base_earns_nothing_and_costs_points_once_broken(world):
    judge = world.script("judge", """echo '{"status": "pass", "reason": "It is small"}'""")
    lint = '[checks.lint]\nrun = "test ! -e untidy"'
    world.project(settings=f'[agents.judge]\ncommand = ["{judge}"]', check_settings=lint).run()
    assert world.json("eval", "add")["warnings"] == []
    path = world.repo / MANIFEST
    path.write_text(path.read_text().replace("repetitions = 3", "repetitions = 1"))

    def score(agent):
        world.agent(agent)
        return world.json("eval", status=None)["scores"]["total"]["median"]

    assert [score(agent) for agent in ("true", "echo x > notes", f"{FIX}; touch untidy", FIX)] == [
        0,
        0,
        50,
        100,
    ]
    # As 0.1.0 scored work that only left the linter happy.
    world.agent("echo x > notes")
    earlier = world.json("eval", status=None)
    for grade in earlier["trials"][0]["grades"]:
        grade["status"] = "pass" if grade["criterion"] == "lint" else "fail"
    earlier["scores"]["total"] = {"min": 50, "median": 50, "max": 50}
    (world.scratch / "earlier.json").write_text(json.dumps(earlier))
    later = world.json("eval", "--baseline", str(world.scratch / "earlier.json"), status=None)
    assert later["baseline"]["scores"]["total"]["median"] == 0

    judged = '[judge]\nagent = "judge"\nmodel = "m"\n[criteria.small]\njudge = "The change is small."\n'
    path.write_text(path.read_text() + judged)
    assert score("true") == 0


@pytest.mark.thorough
def test_a_prompt_that_holds_a_secret_reaches_both_arms_as_written(world):
    prompt = "Fix the value for postgres://app:okapi7731@localhost/dev"
    world.project(f'cat "$SCRATCH/prompt-$HARNESS_ATTEMPT" >> "$SCRATCH/prompts"; {FIX}')
    task = f'[tasks.value]\nprompt = "{prompt}"\n[tasks.value.criteria]\ntests = {{ check = "tests" }}\n'
    world.write({MANIFEST: f'version = 1\nagent = "script"\nrepetitions = 1\n{task}'})

    world.json("eval", MANIFEST, "--baseline", "bare")

    assert (world.scratch / "prompts").read_text().count(prompt) == 2


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("outcome", "ending"),
    [("question", "CLARIFYING"), ("no change", "AWAITING_HUMAN_APPROVAL"), ("gave up", "FAILED")],
)
def test_a_trial_whose_agent_asks_or_declines_is_graded_as_it_stands(world, outcome, ending):
    world.project(f"{FIX}; echo 'Outcome: {outcome}'")
    world.write(
        {
            MANIFEST: 'version = 1\nagent = "script"\nrepetitions = 1\n[tasks.value]\nprompt = "Fix the value"\n'
            'criteria.tests.check = "tests"\n'
        }
    )
    [trial] = world.json("eval")["trials"]
    assert (trial["ending"], statuses(trial), world.turns()) == (ending, {"tests": "pass"}, ["implement 1"])
