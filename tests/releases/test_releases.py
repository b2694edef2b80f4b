"""What each release stored, exported and named still works. Never edit a release's folder."""

import json

import pytest

from harness_protocol.version import VERSION
from tests.releases.names import list_names, list_released_names
from tests.releases.specimen import FOLDER, ask, unpack

every_release = pytest.mark.parametrize("release", sorted(FOLDER.glob("[0-9]*")), ids=lambda path: path.name)


def losses(old, new, where):
    """Fields may be added, and nothing else may change."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            loss for name in old for loss in losses(old[name], new.get(name, "(gone)"), f"{where}.{name}")
        ]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [loss for n, each in enumerate(old) for loss in losses(each, new[n], f"{where}[{n}]")]
    return [] if old == new else [f"{where} was {old!r}, and is {new!r}"]


def test_this_version_has_its_specimen():
    assert (FOLDER / VERSION / "names.txt").exists()
    assert losses({"a": [{"b": 1}], "c": 2}, {"a": [{"b": 1, "new": 0}]}, "x") == [
        "x.c was 2, and is '(gone)'"
    ]


@every_release
def test_no_public_name_is_gone(release):
    assert set((release / "names.txt").read_text().splitlines()) - list_names() == set()


def test_only_the_names_that_the_user_docs_show_are_released():
    released = list_released_names(FOLDER.parents[1])
    shown = {
        "hctl run --detach",
        "harness.toml checks.run",
        "harness_client.Client.call(on_progress)",
        "harness_protocol.runs.Run.state=PAUSED",
        "harness_protocol.runs.StartRun.task",
        "mcp search",
    }
    assert shown <= released
    assert "harness_client.HarnessError.as_json" in list_names() - released


@every_release
def test_its_database_opens_whole_and_its_work_can_go_on(release, world):
    unpack(release, world)
    answers = json.loads((release / "answers.json").read_text())
    assert [
        loss for command, old in answers.items() for loss in losses(old, ask(world, command), command)
    ] == []

    world.hctl("reindex")
    assert world.json("search", "cafe export")["hits"][0]["text"] == "Why is the café export slow?"
    assert world.json("eval", "--dry-run", "--baseline", str(release / "eval.json"))["baseline"]["scores"][
        "total"
    ]
    [waiting] = [item for item in world.json("inbox")["items"] if item["approval"]]
    assert world.json("approve", "--id", waiting["approval"]["id"])["state"] == "READY_FOR_QA"
    assert world.json("doc", "undo", "plan.md")["state"] == "undone"


@every_release
def test_its_exports_import(release, world):
    world.project()
    world.settings("")
    snapshot = json.loads((release / "run.json").read_text())
    world.hctl("import", str(release / "run.json"))
    assert (
        losses(snapshot["artifacts"], world.json("export", snapshot["run"]["id"])["artifacts"], "artifacts")
        == []
    )
    world.hctl("memory", "import", str(release / "memories.jsonl"), "--here")
    assert world.json("memory", "get", "notes")["text"] == "Notes count from one, 一"


@every_release
@pytest.mark.thorough
def test_its_open_runs_can_be_merged_from_the_worktrees_that_it_made(release, world):
    unpack(release, world)
    [(run_id,), *_] = world.sql("SELECT id FROM runs WHERE state = 'READY_FOR_QA' ORDER BY number")
    tree = world.home / "worktrees" / run_id
    world.git("worktree", "add", "--lock", tree, f"harness/{run_id}")
    world.write({f"runs/{run_id}/worktree.json": '{"copied": [], "made_by_setup": ["built/"]}'}, world.home)
    world.write({"built/out.txt": "by setup\n", "added.txt": "by hand\n"}, tree)

    assert world.json("verify", run_id)["state"] == "READY_FOR_QA"
    assert world.json("merge", run_id)["state"] == "COMPLETE"
    assert (world.repo / "added.txt").exists() and not (world.repo / "built").exists()
