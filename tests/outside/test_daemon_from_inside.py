"""What a process in the sandbox can ask of the daemon."""

import json
import sys

import pytest

from harness_protocol.methods import METHODS
from tests.support.world import CHECK, FIX, World

pytestmark = pytest.mark.outside

# It prints how each request in requests.json is answered.
CALLER = """
import json, os, socket
for request in json.load(open("requests.json")):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(request["socket"] or open(os.environ["HARNESSD_HOME"] + "/socket-path").read().strip())
        lines = connection.makefile("rw")
        for number, call in enumerate([["hello", {"protocol": 1, "client": "test"}], request["call"]]):
            print(json.dumps({"jsonrpc": "2.0", "id": number, "method": call[0], "params": call[1]}), file=lines, flush=True)
            reply = json.loads(lines.readline())
        print(reply["error"]["data"]["code"] if "error" in reply else "LEAK" if "private" in str(reply) else "ok")
"""


def project(world, agent, files=None, check=CHECK):
    world.project(check=check, files={"agent.sh": f"#!/bin/sh\n{agent}\n{FIX}\n", **(files or {})})
    config = (world.repo / "harness.toml").read_text()
    world.commit({"harness.toml": config.replace(f'"{world.scratch}/agent"', '"sh", "agent.sh"')})
    world.settings('[runtime]\nagents = "sandbox"\nchecks = "sandbox"')
    return world


def test_an_agent_in_the_sandbox_searches_and_adds_to_its_projects_memory_and_a_check_cannot(world):
    agent = """
        echo 'limit = 3' > new.py
        hctl search retries; hctl context retries; hctl memory ls; hctl ls
        hctl memory add 'The limit is set in new.py' --about new.py:1
        hctl refs limit; hctl outline /etc/passwd 2>&1
    """
    project(world, agent, check=f"hctl memory add 'From a check'; {CHECK}")
    world.hctl("memory", "add", "Retries are capped at three")

    run = world.run()

    assert run["turns"][0]["answer"].count("capped at three") >= 2 and run["id"] in run["turns"][0]["answer"]
    assert "new.py:1: limit = 3" in run["turns"][0]["answer"]
    assert "outside this project" in run["turns"][0]["answer"]
    assert [source["path"] for source in world.json("source", "ls")["sources"]] == [str(world.repo)]
    added, _ = world.json("memory", "ls")["memories"]
    assert (added["text"], added["about"]) == ("The limit is set in new.py", "new.py:1-1")


def test_it_can_neither_start_work_nor_see_another_project_whatever_it_names(world):
    other = World(world.folder / "other")
    other.env = world.env
    other.commit({"harness.toml": 'agent = "a"\n[agents.a]\ncommand = "true"\n[checks.c]\nrun = "true"'})
    world.settings("")
    world.hctl("memory", "add", "The other project's private words", cwd=other.repo)
    others_run = world.run("--detach", task="The other project's private task", cwd=other.repo)["id"]
    there = {"cwd": str(other.repo)}
    refused = [
        ["run.start", {**there, "task": "Escape", "env": {}}],
        ["source.add", {**there, "path": str(other.repo)}],
        ["memory.export", {}],
        ["thread.append", {**there, "thread": "t", "role": "user", "text": "Planted"}],
        ["memory.add", {**there, "text": "For every project", "scope": "personal"}],
        ["context.build", {**there, "query": "q", "budget_tokens": 500, "tokenizer": "/etc/passwd"}],
    ]
    assert {method for method, _ in refused} <= set(METHODS)
    elsewhere = [
        ["memory.list", there],
        ["memory.list", {"cwd": "$WORKTREE/disguised"}],
        ["run.list", {}],
        ["run.inbox", {}],
        ["run.show", there],
        ["run.show", {"run": others_run}],
    ]
    # The main socket is shown too, as by a sandbox that cannot hide it.
    main = world.json("status")["socket"]
    requests = [
        {"socket": socket, "call": call} for socket in (None, main) for call in (*refused, *elsewhere)
    ]
    agent = f"""
        mkdir disguised; echo 'gitdir: {other.repo}/.git' > disguised/.git
        sed -i "s|.WORKTREE|$PWD|g" requests.json; {sys.executable} caller.py; rm -r disguised
    """
    project(world, agent, {"caller.py": CALLER, "requests.json": json.dumps(requests)})
    world.settings(f'[runtime]\nagents = "sandbox"\nwritable = ["{main}"]')

    answer = world.run()["turns"][0]["answer"]

    assert answer.split() == 2 * (["FORBIDDEN"] * len(refused) + ["ok"] * 5 + ["NOT_FOUND"])
