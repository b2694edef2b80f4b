"""Inside the sandbox nothing is asked, but for a host beyond its wall."""

import json
import sys

import pytest

from tests.support.playbook import finding, pending, play
from tests.support.sandboxes import fetch
from tests.support.world import CHECK, toml
from tools.generate import ROOT


def acp_project(world, *commands, check=CHECK):
    """A project whose agent asks before each command, and whose network is closed where it can be."""
    program = [sys.executable, "-S", str(ROOT / "tests/support/acp_agent.py"), "mine"]
    config = (
        f'agent = "mine"\nchecks.tests.run = {toml(check)}\n[agents.mine]\nhost = "acp"\n'
        f"command = {toml(program)}\nhosts = []\nfolders = [{toml(str(world.scratch))}]\n"
    )
    world.commit({"value.txt": "broken\n", "harness.toml": config})
    world.write({"mine.steps": json.dumps([{"shell": command} for command in commands])}, world.scratch)
    return world


def test_a_detached_run_does_its_ordinary_work_and_is_refused_a_push(world, backend):
    acp_project(
        world,
        "mkdir scratch && python3 - > scratch/repro.py <<EOF\nprint('print(\"fixed\")')\nEOF",
        "git push origin main",
        'RUN=python3; $RUN scratch/repro.py > "$TMPDIR/out.log" && cp "$TMPDIR/out.log" value.txt; rm -rf scratch',
    )
    assert world.json("policy", "check", "python repro.py", "--detach")["effect"] == "allow"

    run = world.json("wait", world.run("--detach")["id"])

    assert [denial["subject"] for denial in run["denied"]] == ["git push origin main"] and not run[
        "approvals"
    ]
    prompt = (world.scratch / "mine.prompts").read_text()
    assert "You are in a sandbox" in prompt and ("The network is open" in prompt) == (backend != "bubblewrap")


@pytest.mark.thorough
def test_a_connection_to_a_new_host_is_asked_about_and_can_be_answered_for_good(closed, site):
    server = site()
    acp_project(
        closed, f"{fetch(server.url)} && echo fixed > value.txt", check=f"{CHECK}; {fetch(server.url)}"
    )

    asked = pending(closed.run(status=3))

    assert (asked["request"]["subject"], server.requests) == (server.entry, [])
    closed.hctl("approve", "--id", asked["id"], "--always")
    assert closed.json("wait")["attempt"] == 1
    assert closed.run()["approvals"] == []


@pytest.mark.thorough
def test_a_host_that_a_command_names_is_asked_about_first_and_once(closed, site):
    server = site()
    acp_project(closed, f"curl --fail {server.url} && echo fixed > value.txt")
    assert "127.0.0.2 is not among" in closed.json("policy", "check", f"curl {server.url}")["rule"]

    closed.hctl("approve", "--id", pending(closed.run(status=3))["id"])

    assert closed.json("wait")["attempt"] == 1 and len(server.requests) == 1


@pytest.mark.thorough
def test_a_detached_run_is_refused_a_host_goes_on_and_lists_it(closed, site):
    server = site()
    acp_project(closed, f"{fetch(server.url)}; {fetch(server.url)}; echo fixed > value.txt")

    run = closed.json("wait", closed.run("--detach")["id"])

    assert [(denial["subject"], denial["allowed_by"]) for denial in run["denied"]] == [
        (server.entry, ["network:127.0.0.2"])
    ]
    assert server.requests == []


@pytest.mark.thorough
def test_a_turn_that_ends_while_its_question_is_open_is_taken_up_after_the_answer(closed, site):
    server = site()
    in_background = (
        f'{fetch(server.url)} > page & until [ -s page -o -e "$SCRATCH/go.open" ]; do sleep 0.02; done'
    )
    acp_project(closed, f"{in_background}; grep -q page page && echo fixed > value.txt")
    run = closed.run(status=3)
    closed.open("go")
    closed.run_when(lambda _: "turn.finished" in [event["type"] for event in closed.events(run["id"])])
    (closed.scratch / "go.open").unlink()

    closed.hctl("approve", "--id", pending(closed.json("show"))["id"])

    assert closed.json("wait")["attempt"] == 1


@pytest.mark.thorough
def test_a_reviewers_reproduction_runs_unasked_and_confined(world, backend):
    secret = world.folder / "user/secret"
    secret.write_text("private")
    found = [finding("It is not repaired", "python3 - <<EOF\nopen('repaired.txt')\nEOF")]
    found.append(finding("It leaks", f"! cat {secret} 2> /dev/null"))
    world.project(
        play(world, {"code-review/correctness.1": {"findings": found}}), settings='workflow = "deliver"'
    )
    world.settings(f"[runtime]\nwritable = [{toml(str(world.scratch))}]")

    run = world.json("wait", world.run("--detach")["id"])

    findings = world.json("spec", "show", "code-review", "--revision", "1")["data"]
    assert {each["title"]: each["status"] for each in findings} == {
        "It is not repaired": "confirmed",
        "It leaks": "refuted",
    }
    assert run["denied"] == []
