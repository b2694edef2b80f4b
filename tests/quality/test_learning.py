import json

import pytest

from tests.support.world import FIX

pytestmark = pytest.mark.thorough


SKILL = ".harness/skills/care/SKILL.md"
OLD = "---\nname: care\ndescription: Takes care.\n---\n\nBe careful.\n"
WORKER = "---\ndescription: Works.\nhost: script\nskills: [care]\n---\nWork.\n"
MANIFEST = (
    'version = 1\nagent = "worker"\nrepetitions = 1\n[tasks.t]\nprompt = "Fix"\ncriteria.c.check = "tests"\n'
)
OBEDIENT = f"""case $HARNESS_PHASE in
propose) cat "$SCRATCH/draft";;
*) if grep -q 'Write fixed' "$SCRATCH/prompt-1"; then {FIX}; fi;;
esac"""


def draft(world, text):
    (world.scratch / "draft").write_text(json.dumps({"rationale": "The value stayed broken.", "text": text}))


def test_a_skill_changes_only_after_an_eval_and_a_persons_word_and_can_be_rolled_back(world):
    files = {".harness/agents/worker.md": WORKER, ".harness/eval.toml": MANIFEST}
    world.project(OBEDIENT, settings="max_attempts = 1", files=files)
    world.write({SKILL: ""})
    skill, saved = world.repo / SKILL, ("\ufeff" + OLD).replace("\n", "\r\n").encode()
    skill.write_bytes(saved)
    runs = [world.run("--agent", "worker", status=1)["id"]]
    assert "No failure, repair or rejection repeats" in world.error("skill", "propose")["message"]
    runs.insert(0, world.run("--agent", "worker", status=1)["id"])

    draft(world, "No frontmatter.")
    assert "no frontmatter" in world.error("skill", "propose")["message"]
    draft(world, OLD + "Hope.\n")
    useless = world.json("eval", "--proposal", world.json("skill", "propose")["id"], status=1)
    assert "No criterion was met" in useless["reasons"][0]
    draft(world, OLD + "Write fixed.\n")
    made = world.json("skill", "propose")
    assert (made["kind"], made["name"], made["lessons"][0]["runs"]) == ("skill", "care", runs)
    assert made["diff"].endswith(" Be careful.\n+Write fixed.\n") and "value is broken" in world.prompt(1)
    assert "has not passed an eval" in world.error("skill", "approve", made["id"])["message"]

    tried = world.json("eval", "--proposal", made["id"])
    assert [each["total"]["median"] for each in (tried["scores"], tried["baseline"]["scores"])] == [100, 0]
    assert skill.read_bytes() == saved
    world.agent(f"hctl -C {world.repo} skill approve {made['id']} --json > $SCRATCH/said; {FIX}")
    world.run()
    assert "FORBIDDEN" in (world.scratch / "said").read_text() and skill.read_bytes() == saved

    skill.write_bytes(saved + b"Mine.")
    assert world.error("skill", "approve", made["id"])["code"] == "STALE"
    skill.write_bytes(saved)
    assert "+Write fixed." in world.on_a_terminal("skill", "approve", made["id"], when={"active? [": "y\n"})
    assert skill.read_bytes() == saved + b"Write fixed.\r\n"
    skill.write_bytes(saved + b"Mine.")
    assert "has changed since" in world.error("skill", "rollback", made["id"])["message"]
    skill.write_bytes(saved + b"Write fixed.\r\n")
    assert (
        world.json("skill", "rollback", made["id"])["state"] == "rolled_back" and skill.read_bytes() == saved
    )


def test_a_built_in_workflow_is_changed_by_a_copy_and_a_worse_one_is_not_approved(world):
    agent = f'case $HARNESS_PHASE in propose) cat "$SCRATCH/draft";; repair) {FIX};; esac'
    world.project(agent, files={".harness/eval.toml": MANIFEST.replace("worker", "script")})
    for _ in range(2):
        world.run()
    phases = '[phases.implement]\nkind = "agent"\n[phases.verify]\nkind = "checks"\nneeds = ["implement"]\n'
    draft(world, phases)
    worse = world.json("skill", "propose")
    assert {each["kind"] for each in worse["lessons"]} == {"failure", "repair"}
    assert world.json("eval", "--proposal", worse["id"], status=1)["state"] == "failed"
    assert "has not passed" in world.error("skill", "approve", worse["id"])["message"]
    assert world.json("skill", "reject", worse["id"])["state"] == "rejected"

    draft(world, phases.replace("implement", "repair"))
    better, copy = (
        world.json("skill", "propose", "--workflow", "quick"),
        world.repo / ".harness/workflows/quick.toml",
    )
    world.hctl("eval", "--proposal", better["id"])
    world.hctl("skill", "approve", better["id"])
    assert copy.read_text().startswith("[phases.repair]")
    world.hctl("skill", "rollback", better["id"])
    assert not copy.exists()
