def test_the_timeline_shows_everything_that_happened_with_durations_and_cost(agents):
    remember = {"quietly": "hctl memory add 'The value is kept in value.txt'"}
    world = agents.project({"shell": "mknod pipe p"}, remember, {"edit": "value.txt"}, {"cost": 0.25})
    world.run(status=3)
    world.hctl("reject")
    world.hctl("wait")

    timeline = world.json("show", "--timeline")

    spans = [span for span in timeline["spans"] if span["kind"] != "process"]
    assert [(span["depth"], span["kind"], (span["status"] or "").split(" ")[0]) for span in spans] == [
        (0, "phase", "passed"),
        (1, "turn", "ended"),
        (2, "approval", "rejected"),
        (2, "tool", "denied"),
        (2, "memory", "done"),
        (2, "tool", "done"),
        (0, "phase", "passed"),
        (1, "artifact", ""),
        (1, "check", "passed"),
        (0, "state", ""),
    ]
    assert all(span["duration_s"] is not None for span in spans if span["status"] not in (None, "denied"))
    assert spans[1]["usage"]["cost_usd"] == timeline["usage"]["cost_usd"] == 0.25
    children = [span for span in timeline["spans"] if span["kind"] in ("process", "check")]
    assert len(children) == 3 and all(span["peak_memory_bytes"] > 1e6 for span in children)
    text = world.hctl("show", "--timeline").stdout
    assert "$0.25" in text and "execute mknod pipe p  (denied)" in text
    assert "kept in" not in world.hctl("events", timeline["run"], "--json").stdout


def test_a_cancelled_turn_is_closed(agents, world):
    agents.project({"quietly": world.gate("agent")}).run("--detach")
    world.reached("agent")
    world.hctl("cancel")

    assert "running" not in [span["status"] for span in world.json("show", "--timeline")["spans"]]
