"""Dependent runs, batches, their order, and what holds them."""

import pytest

from harness_protocol.batches import StartBatch, WaitForAll
from harness_protocol.runs import ListRuns, ReviseRun
from tests.support.crashing import Ordeal
from tests.support.waiting import until

pytestmark = pytest.mark.thorough

# It runs the task's last line that begins with `do `, as a shell command. A conflict is resolved by keeping both sides.
AGENT = r"""#!/bin/sh
cat > "$SCRATCH/prompt-$HARNESS_RUN"
echo "$HARNESS_RUN $HARNESS_PHASE" >> "$SCRATCH/turns"
case $HARNESS_PHASE in
plan) echo "First this, then that." ;;
resolve) for file in *.txt; do grep -v '^[<=>|]\{7\}' "$file" | sort -u > "$SCRATCH/$$"; cp "$SCRATCH/$$" "$file"; done ;;
*) eval "$(sed -n '/^# What to do/q; s/^do //p' "$SCRATCH/prompt-$HARNESS_RUN" | tail -1)" ;;
esac
"""


@pytest.fixture
def project(world):
    return world.project(agent=AGENT, check="! test -e bad", files={"shared.txt": "0\n"})


def start(world, command, *options):
    return world.run("--detach", *options, task=f"do {command}")["id"]


def send(world, text, *options, **more):
    world.write({"tonight.md": text}, world.scratch)
    return world.json("run", "--batch", str(world.scratch / "tonight.md"), *options, **more)


def ids(result):
    return [run["id"] for run in result["runs"]]


def files(world, revision):
    return set(world.git("ls-tree", "--name-only", revision).split()) - {
        "harness.toml",
        "value.txt",
        "shared.txt",
    }


def approve(world, *run):
    world.hctl("approve", "--id", world.json("show", *run)["approvals"][0]["id"])


def first_turns(world):
    return [turn.split()[0] for turn in world.turns() if turn.endswith("implement")]


def test_a_child_starts_from_its_parent_and_follows_it(project):
    world = project
    parent = start(world, "touch bad a", "--max-attempts", "1", "--title", "Add the letter A")
    child = start(world, "cp a b", "--after", parent)
    grandchild = start(world, "cp b c", "--after", child)
    other = start(world, "touch other")
    stopped = {run["id"]: run for run in world.json("wait", "--all", status=1)["runs"]}
    assert (stopped[parent]["state"], stopped[other]["state"]) == ("FAILED", "READY_FOR_QA")
    for held in (stopped[child], stopped[grandchild]):
        assert (held["outcome"], held["worktree"]) == ("waiting", None)
        assert parent in held["reason"] and f"hctl retry {parent}" in held["hint"]
    holds = {item["run"]: item["holds"] for item in world.json("inbox")["items"]}
    assert holds == {other: [], parent: [child, grandchild]}
    world.hctl("wait", child, status=3)
    # That leaves it a branch at its old base.
    world.hctl("pause", child)
    world.hctl("resume", child)

    retry = world.json("revise", parent, "do rm bad")["id"]
    world.hctl("wait", "--all")
    assert world.json("show", child)["after"] == [retry]
    assert files(world, f"harness/{grandchild}") == {"a", "b", "c"}
    assert "Files changed: a" in world.prompt(child)

    world.hctl("revise", retry, "do touch revised")
    assert world.json("wait", grandchild)["files"] == ["c"]
    assert "revised" in files(world, f"harness/{grandchild}")

    for run_id in (other, retry, child, grandchild):
        world.hctl("merge", run_id)
    assert files(world, "main") == {"a", "b", "c", "other", "revised"}
    assert world.git("log", "--format=%s").splitlines()[2] == "Add the letter A"
    late = world.run("--after", parent, task="do cp c d")
    assert late["base"] == world.git("rev-parse", "main")
    assert len(world.turns()) == 7
    until(lambda: not list(world.home.glob("callers/*")), "the environments to go")


def test_parents_that_conflict_are_joined_by_the_agent(project):
    world = project
    parents = [start(world, f"echo {name} >> shared.txt; touch {name}") for name in "abc"]
    idle = start(world, "echo 'Outcome: no change'", "--after", parents[2])
    child = start(world, "cp shared.txt seen", *(f"--after={each}" for each in (*parents[:2], idle)))
    world.hctl("wait", "--all", status=3)
    approve(world, idle)
    world.hctl("wait", child)
    assert world.git("show", f"harness/{child}:seen").split() == ["0", "a", "b", "c"]

    world.hctl("revise", parents[0], "do mv a revised")
    world.hctl("wait", "--all")
    assert files(world, f"harness/{child}") == {"revised", "b", "c", "seen"}
    ready = world.json("show", child)
    assert not ready["conflicts"] and f"hctl merge {parents[0]}" in ready["hint"]
    world.hctl("merge", "--all", "--resolve")
    assert files(world, "main") == {"revised", "b", "c", "seen"}
    assert sorted(world.git("show", "main:shared.txt").split()) == ["0", "a", "b", "c"]


def test_a_batch_keeps_its_order_through_a_restart_and_is_never_doubled(project):
    world = project
    world.settings("slots = 1\n[quotas]\nworktrees = 3\n")
    head = world.git("rev-parse", "HEAD")
    text = f"- do {world.gate('first')}; touch a\n  - do touch b\n- [x] do touch no\n  - do touch c\n- do touch d\n"
    assert len(send(world, text, "--dry-run")["items"]) == 4 and not world.json("ls")["runs"]
    a, b, c, d = ids(send(world, text))
    world.reached("first")
    urgent = start(world, "touch urgent", "--next")
    assert world.error("wait", "--all", "--timeout", "0.1", status=5)["code"] == "DEADLINE"
    cycle = f"- do touch new\n- do touch b\n  - do {world.gate('first')}; touch a\n"
    assert "cycle" in send(world, cycle, status=1)["error"]["message"]
    assert len(world.json("ls")["runs"]) == len(list(world.home.glob("callers/*"))) == 5

    tip = world.commit({"later": ""})
    world.kill_daemon()
    world.open("first")
    held = [run for run in world.json("wait", "--all", status=3)["runs"] if run["hold"] == "quota"]
    assert first_turns(world) == [a, a, urgent, b] and [run["id"] for run in held] == [c, d]
    assert world.json("show", urgent)["base"] == head
    world.hctl("merge", a, b)
    world.hctl("wait", "--all")
    assert first_turns(world)[4:] == [c, d]
    assert world.git("merge-base", tip, world.json("show", d)["base"]) == tip

    text = f"1. do touch d\n2. do touch c\n3. do {world.gate('first')};\n   touch a\n\t* [x] do touch b\n\t* do touch e\n"
    (world.scratch / "copy").write_text(text)
    with open(world.scratch / "copy") as piped:
        again = world.json("run", "--batch", "-", stdin=piped)
    assert ids(again)[:3] == [d, c, a] and [item["is_new"] for item in again["items"]] == [False] * 3 + [True]
    assert again["runs"][3]["after"] == [a] and len({run["batch"] for run in again["runs"]}) == 1


def test_ticking_a_failed_item_lets_its_children_go_on(project):
    world = project
    assert send(world, "- A\n" * 1001, status=None)["error"]["code"] == "TOO_LARGE"
    _, child = ids(send(world, "- do touch bad\n  - do touch b\n", "--max-attempts", "1"))
    world.hctl("wait", "--all", status=1)
    assert ids(send(world, "- [x] do touch bad\n  - do touch b\n")) == [child]
    world.hctl("wait", "--all")
    assert files(world, f"harness/{child}") == {"b"}
    world.hctl("merge", child)
    world.hctl("project", "forget", "--yes")
    assert world.sql("SELECT 1 FROM batches UNION SELECT 1 FROM queue UNION SELECT 1 FROM dependencies") == []


def test_a_cancelled_batch_starts_anew_when_it_is_sent_again(project):
    world = project
    world.settings("slots = 1\n")
    text = f"- do touch a\n- do {world.gate('agent')}; touch b\n  - do touch c\n- do touch unwanted\n"
    assert send(world, text, "--cancel", status=None)["error"]["code"] == "NOT_FOUND"
    a, b, c, unwanted = ids(send(world, text))
    world.reached("agent")
    world.hctl("merge", a)
    world.hctl("cancel", unwanted)
    cancelled = send(world, text, "--cancel")["runs"]
    assert [(run["id"], run["state"]) for run in cancelled] == [(b, "CANCELLED"), (c, "CANCELLED")]

    world.open("agent")
    assert [item["is_new"] for item in send(world, text, "--land")["items"]] == [False, True, True, False]
    assert not any(item["is_new"] for item in send(world, text)["items"])
    world.hctl("wait", "--all")
    assert files(world, "main") == {"a", "b", "c"}


def test_a_plan_is_approved_before_any_code(project):
    world = project
    shown = world.hctl("run", "--gate", "plan", "do touch a", status=3).stdout
    assert "First this, then that." in shown and [turn.split()[1] for turn in world.turns()] == ["plan"]
    approve(world)
    run = world.json("wait")
    assert run["files"] == ["a"] and "First this, then that." in world.prompt(run["id"])


def test_a_retry_keeps_or_overrides_the_model_and_the_attempts(project):
    world = project

    def chosen(run):
        sql = "SELECT json_extract(body, '$.cast.implement.model') FROM contracts WHERE hash = ?"
        [(model,)] = world.sql(sql, run["contract_hash"])
        return model, run["max_attempts"]

    assert chosen(world.run("--model", "small", "--max-attempts", "1", task="do touch bad", status=1)) == (
        "small",
        1,
    )
    assert chosen(world.json("retry", "--max-attempts", "2", "--detach")) == ("small", 2)
    world.hctl("wait", status=1)
    latest = world.json("show")["id"]
    assert chosen(world.json("retry", latest, "--model", "large", "--detach")) == ("large", 2)


def test_a_backlog_is_a_batch_whose_items_are_done_when_they_land(project):
    world = project
    backlog = "<!-- agent:backlog -->\n- [ ] do touch a\n- [ ] [#b] do touch b\n<!-- /agent:backlog -->\n"
    world.write({"plan.md": f"<!-- agent:exchange -->\n- do touch no\n<!-- /agent:exchange -->\n{backlog}"})
    b = world.json("doc", "item", "run", "plan.md", "b")["id"]
    assert b in world.error("doc", "item", "run", "plan.md", "b")["message"]
    assert ids(world.json("run", "--batch", "plan.md", "--land"))[1:] == [b]
    world.hctl("wait", "--all")
    until(lambda: "agent:done" in (world.repo / "plan.md").read_text(), "the item to be done")
    text = (world.repo / "plan.md").read_text()
    assert files(world, "main") == {"a"} and "- [ ] [#b]" in text and text.count("- [ ]") == 1


def test_a_batch_survives_a_crash_at_each_of_the_queues_commits(project):
    world = project
    commits = [
        f"commit.{name}.{side}#1" for name in ("create_batch", "begin_run") for side in ("before", "after")
    ]
    ordeal = Ordeal(world, ["file.replace.before#2", *commits, "git.update-ref.after#1"])
    cwd = str(world.repo)
    text = "- do touch a\n  - do cp a b\n"
    parent, child = ordeal.call(StartBatch(cwd=cwd, env=world.env, text=text, key="batch")).runs
    assert [run.outcome for run in ordeal.call(WaitForAll(cwd=cwd)).runs] == ["proved"] * 2
    assert not ordeal.waiting and len(ordeal.call(ListRuns(cwd=cwd)).runs) == 2

    # The job that has the child follow is due from the parent's proof on.
    ordeal.arm(["commit.settle_run.after#1", "commit.intend_update.before#1"])
    ordeal.call(ReviseRun(run=parent.id, env=world.env, text="do touch revised", key="revise"))
    assert [run.outcome for run in ordeal.call(WaitForAll(cwd=cwd)).runs] == ["proved"] * 2
    assert not ordeal.waiting and files(world, child.branch) == {"a", "b", "revised"}
    assert [path.stem for path in world.home.glob("callers/*")] == [child.id]
