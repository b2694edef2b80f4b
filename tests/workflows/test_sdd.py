import json
from pathlib import Path

import pytest

from tests.support.playbook import ANSWERS, CRITERIA, QUESTION, REPORT, pending, play, standing
from tests.support.world import CHECK, FIX, World

SDD = 'workflow = "sdd"'


def phases(world):
    return {each["phase"]: each for each in world.json("spec", "status")["phases"]}


def test_from_a_question_to_remembered_decisions(world):
    meet = 'touch "$SCRATCH/at-%s"; until [ -e "$SCRATCH/at-%s" ]; do sleep 0.02; done; echo scribble > value.txt'
    parts = {
        "explore": {
            "exploration": "One file.",
            "questions": [QUESTION, QUESTION | {"question": "And where?"}],
        },
        "spec": (meet % ("spec", "design"), ANSWERS["spec"]),
        "design": (meet % ("design", "spec"), ANSWERS["design"]),
        "tasks": {"tasks": [{"title": "Write it all", "changed_lines": 900}]},
        "apply-progress": ("cp value.txt $SCRATCH/found; echo nearly > value.txt", REPORT),
    }
    world.project(play(world, parts), settings=f'{SDD}\nmode = "yolo"')

    asked = world.run(status=3)
    assert (asked["state"], world.turns()) == ("CLARIFYING", ["explore"])
    assert [(each["id"], each["recommended"]) for each in asked["questions"]] == [
        ("Q1", "fixed"),
        ("Q2", "fixed"),
    ]
    assert phases(world)["tasks"]["missing"] == ["spec", "design"]
    assert "none of them" in world.error("answer", "Q1=7", status=2)["message"]
    assert "And where?" in world.hctl("answer", "q1=2", status=3).stdout
    world.hctl("answer", "Q2=At the top")
    run = world.json("wait")

    assert "patched" in world.prompt("proposal.1") and "At the top" in world.prompt("apply-progress.1")
    assert (world.scratch / "found").read_text() == "broken\n", "what a reader writes is thrown away"
    assert (run["attempt"], standing(run)) == (2, {"AC-1": "verified"}) and "900" in run["warnings"][0]
    [trace] = run["criteria"]
    assert (trace["phase"], trace["artifact"], trace["gate"]) == ("spec", "criteria", "verify")
    assert trace["links"][0]["evidence"] == run["evidence"][0]["id"]
    assert len(world.json("spec", "show", "progress")["data"]) == 2
    assert "`tests` failed" in world.hctl("spec", "show", "repairs").stdout

    assert world.json("merge")["state"] == "COMPLETE"
    remembered = " ".join(memory["text"] for memory in world.json("memory", "ls")["memories"])
    assert "Values stay in plain text" in remembered and "And where? At the top" in remembered
    assert {each["status"] for each in phases(world).values()} == {"done"}


@pytest.mark.thorough
def test_an_edited_artifact_makes_what_depends_on_it_stale_and_that_is_done_again(world):
    world.project(play(world, {"tasks.2": (world.gate("tasks"), ANSWERS["tasks"])}), settings=SDD)
    world.run()
    for name, path in (
        ("design", "design.md"),
        ("criteria", "criteria.md"),
        ("tasks", "tasks.json"),
        ("progress", "p.md"),
    ):
        world.hctl("export", "--artifact", name, "-o", str(world.scratch / path))
        assert world.json("import", str(world.scratch / path))["revision"] == 1, (
            "a round trip changes nothing"
        )

    form = world.scratch / "design.md"
    old = form.read_text()
    form.write_bytes(("\ufeff" + old.replace("Overwrite", "Replace")).replace("\n", "\r\n").encode())
    saved = world.json("import", str(form))
    assert (saved["revision"], saved["text"]) == (2, "Replace the file.")
    world.reached("tasks")
    now = world.json("show")
    assert {each["name"] for each in now["artifacts"] if each["stale"]} == {"tasks", "intent"}
    assert now["outcome"] == "working" and phases(world)["apply-progress"]["status"] == "stale"
    world.open("tasks")
    world.json("wait")
    assert world.turns()[-2:] == ["tasks", "apply-progress"] and "Replace the file" in world.prompt("tasks.2")
    assert world.json("spec", "show", "design", "--revision", "1")["text"] == "Overwrite the file."

    form.write_text(old.replace("Overwrite", "Truncate"))
    assert "now at 2" in world.error("import", str(form))["message"]
    form.write_text((world.scratch / "criteria.md").read_text().replace("** The value", "** A value"))
    assert "`data`" in world.error("import", str(form), status=2)["hint"]
    form.write_text((world.scratch / "p.md").read_text().replace("Wrote", "Lost"))
    assert "never overwritten" in world.error("import", str(form))["message"]
    assert world.error("spec", "save", "audit", str(world.repo / "value.txt"), status=None)


@pytest.mark.thorough
def test_only_a_named_test_that_passes_verifies_its_criterion(world):
    test = "def test_%s():\n    assert open('value.txt').read() == 'fixed\\n'\n"
    criteria = [
        {"text": "It is fixed", "tests": ["test_value.py::test_old"]},
        {"text": "It stays fixed", "tests": ["test_new.py::test_new"]},
        {"text": "It is documented", "tests": ["test_new.py::test_docs"]},
    ]
    claim = {"progress": {"summary": "All done", "criteria_met": ["AC-1", "AC-2"]}}
    world.write({"test_new.py": test % "new" + test % "docs"}, world.scratch)
    parts = {
        "spec": {"spec": "Three things.", "criteria": criteria},
        "apply-progress": (FIX, claim),
        "repair": (f'{world.gate("repair")}; cp "$SCRATCH/test_new.py" .', "Added them."),
    }
    check = "python -m pytest -q -p no:cacheprovider --junitxml={junit}"
    world.project(
        play(world, parts), check, SDD, files={"test_value.py": test % "old", ".gitignore": "__pycache__"}
    )

    world.run("--detach")
    world.reached("repair")
    assert standing(world.json("show")) == {"AC-1": "verified", "AC-2": "claimed", "AC-3": "unverified"}
    assert "AC-2 is claimed" in world.prompt("repair.1")
    world.open("repair")
    run = world.json("wait")
    assert set(standing(run).values()) == {"verified"}

    Path(run["worktree"], "value.txt").write_text("broken again\n")
    assert set(standing(world.json("show")).values()) == {"stale"}
    assert set(standing(world.json("verify", run["id"], status=1)).values()) == {"not_done"}


@pytest.mark.thorough
def test_a_gate_waits_for_a_person_and_phases_keep_to_their_bounds(world):
    count = 'mkdir "$SCRATCH/busy" || touch "$SCRATCH/overlap"; ls -R /usr/share/doc > /dev/null; rmdir "$SCRATCH/busy"'
    flow = """max_parallel = 1
    phases.a = { kind = "agent", read_only = true, outputs = ["notes"], gates = ["approval"] }
    phases.b = { kind = "agent", read_only = true, outputs = ["risks"], retries = 1, max_time = "2s" }
    phases.implement = { kind = "agent", needs = ["a", "b"], inputs = ["notes", "risks"] }
    phases.verify = { kind = "checks", needs = ["implement"] }"""
    parts = {
        "a.1": (count, "A first idea"),
        "a": "A better idea",
        "b.1": (world.gate("never"), ""),
        "b": (count, "None"),
    }
    world.project(play(world, parts), settings='workflow = "flow.toml"', files={"flow.toml": flow})

    first = pending(world.run(status=3))
    assert (first["kind"], world.turns()) == ("gate", ["a"])
    world.hctl("reject", "--reason", "Think again")
    second = pending(world.json("wait", status=3))
    assert "Think again" in world.prompt("a.2") and world.error("approve", "--id", first["id"])
    world.hctl("approve", "--id", second["id"])

    assert world.json("wait")["state"] == "READY_FOR_QA"
    assert world.turns() == ["a", "a", "b", "b", "implement"] and not (world.scratch / "overlap").exists()
    assert "A better idea" in world.prompt("implement.1")


def test_questions_are_asked_at_the_terminal(world):
    world.project(
        play(world, {"explore": {"exploration": "One file.", "questions": [QUESTION]}}), settings=SDD
    )
    screen = world.on_a_terminal("run", "Fix it", when={"Your answer": "\n2\n"})
    assert "fixed" in screen and "(recommended)" in screen and "READY_FOR_QA" in screen
    assert world.json("spec", "show", "answers")["data"][0]["decision"] == "patched"


@pytest.mark.thorough
def test_a_snapshot_is_redacted_verified_and_read_on_another_machine(world):
    secret = "ghp_" + "a1B2" * 9
    world.project(play(world, {"proposal": f"Use {secret}."}), CHECK, SDD)
    run = world.run(task=f"Fix it with {secret}")
    path, other = world.scratch / "run.json", World(world.folder / "other")
    world.hctl("export", "-o", str(path))
    text = path.read_text()
    assert secret not in text and world.json("import", str(path))["is_stored"] is False
    assert "not an earlier export" in world.error("export", "-o", "value.txt")["message"]

    try:
        for old, new in (
            ("Wrote the value", "Wrote nothing"),
            ("Phase explore", "Phase x"),
            ('"verified"', '"claimed"'),
        ):
            assert old in text
            path.write_text(text.replace(old, new, 1))
            assert "altered" in other.error("import", str(path))["message"]
        path.write_text(json.dumps((whole := json.loads(text)) | {"events": whole["events"][:-1]}))
        assert "altered" in other.error("import", str(path))["message"]
        path.write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())
        assert other.json("import", str(path))["head"] == whole["events"][-1]["hash"]

        seen = other.json("show", run["id"][:4])
        assert (seen["is_imported"], seen["outcome"], seen["criteria"]) == (True, "unproved", run["criteria"])
        assert (
            other.json("spec", "show", "criteria", "--run", run["id"])["data"][0]["text"]
            == CRITERIA[0]["text"]
        )
        assert other.hctl("export", run["id"]).stdout == text
        assert "apply-progress" in other.hctl("show", run["id"], "--timeline").stdout
        assert "criteria" in other.hctl("spec", "status", run["id"]).stdout
        path.write_text(json.dumps(whole | {"version": 99}))
        assert "version 99" in other.error("import", str(path), status=None)["message"]
    finally:
        other.close()


@pytest.mark.thorough
def test_what_a_person_wrote_stays_and_criteria_follow_their_spec(world):
    later = {
        "spec": "The agent's own again.",
        "criteria": [{"id": "AC-1", "text": "It ends a line", "checks": ["tests"]}],
    }
    parts = {"explore": {"exploration": "One file.", "questions": [QUESTION]}, "spec.2": later}
    world.project(play(world, parts), settings=SDD).run(status=3)
    world.write(
        {"mine.yaml": "- {text: It is mine, checks: [tests]}", "spec.md": "The file ends its line."},
        world.scratch,
    )
    world.hctl("spec", "save", "criteria", str(world.scratch / "mine.yaml"))
    world.hctl("answer", "--recommended")
    assert [each["text"] for each in world.json("wait")["criteria"]] == ["It is mine", "The value is fixed"]

    assert "criteria" in world.hctl("spec", "save", "spec", str(world.scratch / "spec.md")).stdout
    run = world.json("wait")
    assert (run["criteria"][0]["id"], run["criteria"][0]["text"]) == ("AC-1", "It is mine")
    assert run["criteria"][1]["text"] == "It ends a line" and "ends its line" in world.prompt("spec.2")
    assert world.json("spec", "show", "spec")["text"] == "The file ends its line."


def test_a_criterion_that_no_evidence_can_verify_is_put_to_a_person_and_undone_tasks_show(world):
    criteria = [*CRITERIA, {"text": "It reads well"}, {"text": "It is fast", "checks": ["other"]}]
    tasks = [{"title": title, "changed_lines": 1} for title in ("Write the word", "Tell the users")]
    parts = {
        "spec": {"spec": "Three things.", "criteria": criteria},
        "tasks": {"tasks": tasks},
        "repair": REPORT,
    }
    world.project(play(world, parts), settings=SDD, check_settings='[checks.other]\nrun = "true"')

    run = world.run(status=3)

    assert standing(run) == {"AC-1": "verified", "AC-2": "unverified", "AC-3": "unverified"}
    assert "AC-3: It is fast" in world.prompt("repair.1") and "AC-2: It" not in world.prompt("repair.1")
    assert [finding["summary"].rpartition(": ")[2] for finding in pending(run)["findings"]] == [
        "It reads well",
        "It is fast",
    ]
    assert run["undone_tasks"] == ["T2 Tell the users"] and "Tell the users" in world.hctl("show").stdout
    approved = world.json("approve", "--id", pending(run)["id"])
    assert standing(approved) == {"AC-1": "verified", "AC-2": "accepted", "AC-3": "accepted"}
    Path(run["worktree"], "more.txt").touch()
    assert world.json("verify", run["id"], status=3)["state"] == "AWAITING_HUMAN_APPROVAL"
