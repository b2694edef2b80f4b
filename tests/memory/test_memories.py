import json

import pytest

from harness_client import HarnessError
from harness_protocol.memories import EditMemory, GetMemory
from tests.support.recall import Recall
from tests.support.world import FIX, World

CODE = "import os\n\n\ndef retry():\n    return 3\n\n\ndef other():\n    return 1\n"


def test_a_memory_keeps_its_revisions_with_who_and_why(recall):
    hctl, world = recall.world.hctl, recall.world
    first = world.json("memory", "add", "Deploy on Fridays", "--topic", "Deploys")
    recall.wait()
    assert recall.remember("Deploy on Mondays", topic=" deploys", reason="outage").id == first["id"]
    hctl("memory", "edit", first["id"][:5], "Deploy on Tuesdays", "--reason", "holidays")
    hctl("memory", "protect", "DEPLOYS")
    hctl("memory", "protect", "deploys")
    assert recall.remember("Deploy on Tuesdays", topic="deploys").protected
    hctl("memory", "release", "deploys")
    history = world.json("memory", "history", "deploys")["revisions"]
    assert [(r["action"], r["via"], r["reason"]) for r in history] == [
        ("add", "hctl", None),
        ("edit", "tests", "outage"),
        ("edit", "hctl", "holidays"),
        ("protect", "hctl", None),
        ("release", "hctl", None),
    ]
    for _ in ("in the overlay", "in the index"):
        assert (recall.texts("deploy"), recall.texts("Fridays")) == (["Deploy on Tuesdays"], [])
        recall.wait()
    with pytest.raises(HarnessError, match="at revision 5"):
        recall.call(EditMemory, id="deploys", text="x", if_revision=4)
    assert "holidays" in hctl("memory", "history", "deploys").stdout
    assert "empty" in world.error("memory", "add", " \n", status=2)["message"]
    assert world.error("memory", "add", "x" * 20_001, status=2)["code"] == "TOO_LARGE"


def test_worktrees_share_a_projects_memory_and_only_personal_ones_go_further(recall):
    world = recall.world
    world.git("worktree", "add", "../second")
    recall.at(world.folder / "second/deep").remember("tabs are for this project")
    personal = recall.remember("tabs are my taste", scope="personal")
    assert len(recall.hits("tabs")) == 2 and recall.texts("tabs", scope="project") == [
        "tabs are for this project"
    ]
    stranger = recall.at(world.scratch)
    assert stranger.texts("tabs") == [personal.text]
    with pytest.raises(HarnessError, match="no memory"):
        stranger.call(GetMemory, id=recall.hits("tabs", scope="project")[0].id)


def test_a_folder_keeps_its_memory_when_it_becomes_a_repository(recall):
    folder = recall.at(recall.world.scratch)
    folder.remember("made before git")
    recall.world.git("init", cwd=folder.cwd)
    assert folder.at(recall.world.scratch / "sub").texts("git") == ["made before git"]


def test_promotion_keeps_its_origin(recall):
    recall.say("chatter", "We chose SQLite")
    promoted = recall.world.json("memory", "promote", "t", "2", "--topic", "db")
    assert (promoted["text"], promoted["origin_thread"], promoted["origin_seq"]) == (
        "We chose SQLite",
        "t",
        2,
    )
    assert [(hit.kind, hit.duplicates) for hit in recall.hits("sqlite")] == [("memory", 1)]
    assert recall.world.error("memory", "promote", "t", "3")["code"] == "NOT_FOUND"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("now", "about", "is_stale"),
    [
        (CODE, "app.py:4-5", False),
        ("# moved\n" * 3 + CODE.replace("return 1", "return 2"), "app.py:7-8", False),
        ("\ufeff" + CODE.replace("\n", "\r\n"), "app.py:4-5", False),
        (CODE.replace("return 3", "return 4"), "app.py:4-5", True),
        ("", "app.py:4-5", True),
        (None, "app.py:4-5", True),
    ],
)
def test_an_anchored_memory_is_stale_once_its_code_changes_in_the_callers_work_tree(
    recall, now, about, is_stale
):
    world = recall.world
    world.commit({"app.py": CODE})
    world.git("worktree", "add", "../second")
    recall.remember("retries are capped", about="app.py:4-5")
    whole = recall.remember("the module is old", about="./app.py")
    assert recall.hits("retries")[0].stale is False
    file = world.folder / "second/app.py"
    file.unlink() if now is None else file.write_bytes(now.encode())
    second = recall.at(file.parent)
    [hit] = second.hits("retries")
    assert (hit.about, hit.stale, recall.hits("retries")[0].stale) == (about, is_stale, False)
    built = second.context("retries capped")
    assert (len(built.stale), 'stale="' in built.text) == (is_stale, is_stale)
    assert second.call(GetMemory, id=whole.id).stale == (is_stale or "moved" in now)


def test_an_anchor_is_checked_and_can_be_renewed(recall):
    world = recall.world
    world.write({"app.py": "x = 1\nx = 1\n"})
    for about, words in [
        ("app.py:2-9", "lines 1-2"),
        ("../user/.gitconfig", "outside"),
    ]:
        assert words in world.error("memory", "add", "x", "--about", about, status=2)["message"]
    memory = recall.remember("second copy", about="app.py:2").id
    world.write({"app.py": "x = 1\nx = 2\n"})
    assert "still stale" in world.hctl("memory", "edit", memory, "reworded").stdout
    assert not world.json("memory", "edit", memory, "--about", "app.py:2")["stale"]


def test_forget_leaves_the_text_in_no_file(hybrid):
    world, secret = hybrid.world, "zqxjkvbwplm"
    for number in range(40):
        hybrid.remember(f"kept note {number} " * 20, topic=f"n{number}")
    memory = hybrid.remember(f"first {secret}", topic=f"{secret}t", key="add")
    hybrid.wait("embedded")
    hybrid.call(EditMemory, id=memory.id, text=f"second {secret} " * 500, reason=secret, key="edit")
    hybrid.say("kept message", thread="kept")
    hybrid.say(*(f"said {secret}m {number}" for number in range(30)))
    world.hctl("thread", "fork", "t", "child")
    hybrid.wait("embedded")
    assert hybrid.context(secret, thread="t").included and any(
        "index" in p.parts for p in world.files_holding(secret)
    )
    vectors = world.json("status")["caches"]["embeddings"]["bytes"]

    assert "child" in world.error("thread", "forget", "t")["message"]
    assert world.json("thread", "forget", "t", "--with-forks")["messages"] == 30
    assert world.files_holding(f"{secret}m") == []
    world.hctl("memory", "forget", memory.id)
    assert world.files_holding(secret) == [] and secret not in str(hybrid.texts(secret))
    assert world.json("status")["caches"]["embeddings"]["bytes"] < vectors
    assert hybrid.wait("embedded").embedded == 41 and hybrid.texts("kept message")[0] == "kept message"
    assert hybrid.say("anew") == 1


def test_a_crash_only_delays_an_erasure(world):
    world.settings("")
    world.commit({"a": ""})
    world.start_daemon(HARNESSD_CRASH_AT="commit.forget_memory.after#1")
    recall = Recall(world)
    memory = recall.remember("zqxjkvbwplm")
    recall.wait()
    world.hctl("memory", "forget", memory.id)
    assert world.files_holding("zqxjkvbwplm") == []


def test_a_credential_reaches_no_file(recall):
    token, key = (
        "ghp_" + "Ab1" * 12,
        "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----",
    )
    recall.say(f"push with {token} please", f"deploy key {key} here", thread="deploy")
    recall.remember(f"push with {token} always", reason=token, protect=True)
    recall.world.write({"deploy.py": f"push('{token}')\n", "notes.txt": key})
    recall.add_source()
    recall.wait()
    built = recall.context("push deploy", thread="deploy")
    assert "push with [REDACTED] please" in built.text and "push('[REDACTED]')" in built.text
    assert [recall.world.files_holding(text) for text in (token, token[4:].lower(), "MIIEvQ")] == [[], [], []]


def test_a_runs_agent_may_save_memories_but_not_touch_protected_ones(recall):
    recall.remember("Never skip tests", topic="rule", protect=True)
    tries = [
        "add note",
        "add x --protect",
        "add x --topic rule",
        "edit rule x",
        "release rule",
        "forget rule",
    ]
    recall.world.project(
        "".join(f"hctl memory {words}; echo $? >> $SCRATCH/statuses; " for words in tries) + FIX
    ).run()
    assert (recall.world.scratch / "statuses").read_text().split() == ["0"] + ["1"] * 5
    assert recall.texts("note", kinds=["memory"]) == ["note"]


@pytest.fixture
def laptop(tmp_path):
    other = World(tmp_path.resolve() / "laptop", "elsewhere")
    other.settings("")
    other.commit({"a": ""})
    yield other
    other.close()


def test_export_and_import_merge_two_machines_by_remote(recall, laptop):
    desktop, file = recall.world, recall.world.scratch / "memories.jsonl"
    desktop.git("remote", "add", "origin", "https://me:hunter22@example.com/Team/app.git")
    laptop.git("remote", "add", "origin", "git@example.com:team/app")

    def carry(source, target, *options):
        source.hctl("memory", "export", str(file), "--all")
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
        return {
            name: count
            for name, count in target.json("memory", "import", str(file), *options).items()
            if count
        }

    def texts(world):
        return sorted(memory["text"] for memory in world.json("memory", "ls")["memories"])

    shared = recall.remember("shared", protect=True).id
    recall.remember("desktop port", topic="port")
    recall.remember("my taste", scope="personal")
    recall.at(desktop.scratch).remember("another project's")
    laptop.hctl("memory", "add", "laptop port", "--topic", "Port")
    assert carry(desktop, laptop) == {
        "added": 2,
        "updated": 1,
        "unmatched": {str(desktop.scratch): 1},
        "conflicts": ["port"],
    }
    assert desktop.error("memory", "export", "README")["code"] == "CONFLICT"
    assert (desktop.repo / "README").read_text() == "A project.\n"
    assert "hunter22" not in file.read_text() and file.stat().st_mode & 0o077 == 0
    laptop.hctl("memory", "edit", shared, "shared, edited")
    assert carry(laptop, desktop) == {"updated": 2, "unchanged": 1} and carry(laptop, desktop) == {
        "unchanged": 3
    }
    assert texts(desktop) == texts(laptop) == ["laptop port", "my taste", "shared, edited"]
    assert desktop.json("memory", "get", shared)["protected"] and recall.texts("laptop") == ["laptop port"]

    desktop.hctl("memory", "forget", "port")
    assert (
        carry(laptop, desktop)["forgotten"] == 1
        and carry(laptop, desktop, "--restore-forgotten")["added"] == 1
    )
    file.write_text(file.read_text() + json.dumps({"format": 2}))
    assert "line 7" in laptop.error("memory", "import", str(file), status=2)["message"]
