"""The golden frames are a recorded conversation. They are only ever added to: every release must still hold it."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import msgspec
import pytest

from harness_protocol.calls import answer_type
from harness_protocol.methods import METHODS
from tests.support.wire import Wire
from tests.support.world import FIX
from tools.generate import ROOT, generated

FOLDER = ROOT / "protocol/schema/v1"
FRAMES = [json.loads(line) for line in (FOLDER / "frames.jsonl").read_text().splitlines()]
SCHEMA = json.loads((FOLDER / "schema.json").read_text())
SENT = {entry["client"]["id"]: entry["client"] for entry in FRAMES if "client" in entry}
ANSWERS = {entry["daemon"]["id"]: entry["daemon"] for entry in FRAMES if "id" in entry.get("daemon", {})}


def test_generated_files_are_up_to_date():
    assert [path.name for path, text in generated().items() if path.read_text() != text] == [], (
        "run `make docs`"
    )


def test_every_method_has_a_golden_exchange():
    assert {request["method"] for request in SENT.values()} >= set(METHODS)


def test_golden_frames_fit_the_schema_and_the_structs():
    def check(method, part, value):
        schema = {**SCHEMA["methods"][method][part], "$defs": SCHEMA["$defs"]}
        jsonschema.Draft202012Validator(schema).validate(value)
        msgspec.convert(value, METHODS[method] if part == "params" else answer_type(METHODS[method]))

    for frame in (entry["daemon"] for entry in FRAMES if "daemon" in entry):
        if frame.get("method") == "item":
            check(SENT[frame["params"]["id"]]["method"], "item", frame["params"]["item"])
        elif "result" in frame:
            request = SENT[frame["id"]]
            check(request["method"], "params", request["params"])
            if "result" in SCHEMA["methods"][request["method"]]:
                check(request["method"], "result", frame["result"])
    with pytest.raises(jsonschema.ValidationError):
        check("ping", "params", {"surprise": 1})


def sort_of(item):
    is_timed = isinstance(item, dict) and item.keys() & {"at", "time"}
    return item.get("type") or item.get("kind") if is_timed else None


def assert_holds(golden, live, where):
    """The live value has every field of the golden one, with the same type."""
    if isinstance(golden, dict):
        assert set(golden) <= set(live), where
        for name, value in golden.items():
            assert_holds(value, live[name], f"{where}.{name}")
    elif isinstance(golden, list):
        # The base is checked beside a turn, so events and spans of different sorts come in any order.
        for sort in set(map(sort_of, golden)):
            olds, news = ([each for each in items if sort_of(each) == sort] for items in (golden, live))
            for old, new in zip(olds, news, strict=False):
                assert_holds(old, new, f"{where}[]")
    elif golden is not None and live is not None:
        assert type(golden) is type(live), where


def stage(world):
    """The setting of the conversation: an agent that works only once retried, and strays at its second turn."""
    world.project(
        agent=f"grep -q 'earlier run' $SCRATCH/prompt-1 || {{ {world.gate('never')}; }}; {FIX}\n"
        "case $HARNESS_ATTEMPT in 2) echo >> harness.toml;; 3) git checkout main harness.toml; touch notes;; esac"
    )
    world.settings("")
    world.git("remote", "add", "origin", "git@github.com:acme/project.git")
    world.hctl("status")
    return {
        "/home/dev/project": str(world.repo),
        "/home/dev/scratch": str(world.scratch),
        "/home/dev": world.env["HOME"],
    }


def test_the_golden_conversation_can_still_be_held(world):
    places = stage(world)
    with Wire(world.home, hello=False) as wire:
        for request_id, request in SENT.items():
            params = json.dumps(request["params"])
            for golden_path, path in places.items():
                params = params.replace(f'"{golden_path}', f'"{path}')
            live, golden = wire.call(request["method"], **json.loads(params)), ANSWERS[request_id]
            assert_holds({**golden, "id": "call"}, live, request["method"])
            assert golden.get("error", {}).get("data", {}).get("code") == live.get("error", {}).get(
                "data", {}
            ).get("code")


def test_the_python_example_in_the_docs_runs(world):
    example = (Path(ROOT) / "docs/python.md").read_text().split("```python\n")[1].split("```")[0]
    world.project()
    done = subprocess.run(
        [sys.executable, "-c", example], cwd=world.repo, env=world.env, capture_output=True, text=True
    )
    assert "READY_FOR_QA" in done.stdout, done.stderr
