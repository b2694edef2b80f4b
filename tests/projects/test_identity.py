"""A project is its repository, wherever that is, and not the path at which it once was."""

import json
import shutil
from contextlib import closing

import pytest

from tests.releases.specimen import FOLDER, unpack
from tests.support.hooks import Hooks
from tests.support.recall import Recall
from tests.support.waiting import until
from tests.support.world import World

pytestmark = pytest.mark.thorough
REMOTE = "git@example.com:Acme/shop.git"


@pytest.fixture
def world(world):
    world.settings("")
    return world.project()


@pytest.fixture
def released(tmp_path):
    """A world with the data of the first release, which knew projects by their paths."""
    with closing(World(tmp_path.resolve())) as world:
        unpack(FOLDER / "0.1.0", world)
        yield world


def memories(world, cwd=None):
    return sorted(memory["text"] for memory in world.json("memory", "ls", cwd=cwd)["memories"])


def runs(world, cwd=None):
    return [run["id"] for run in world.json("ls", cwd=cwd)["runs"]]


def is_captured(world, cwd=None):
    return world.json("capture", cwd=cwd)["is_on"]


def rename(world, name="renamed"):
    old, world.repo = world.repo, world.repo.rename(world.folder / name)
    return old


def new_repository(world, folder):
    folder.mkdir(parents=True, exist_ok=True)
    world.git("init", "--quiet", cwd=folder)
    world.git("commit", "--quiet", "--allow-empty", "--message", "Another", cwd=folder)
    return folder


def clone(world, name, remote):
    world.git("clone", "--quiet", world.repo, world.folder / name, cwd=world.folder)
    change = ("set-url", "origin", remote) if remote else ("remove", "origin")
    world.git("remote", *change, cwd=world.folder / name)
    return world.folder / name


def add_rule(world):
    world.write(
        {".claude/settings.json": json.dumps({"permissions": {"deny": ["Bash(terraform destroy:*)"]}})}
    )
    world.hctl("policy", "import", "claude")
    shutil.rmtree(world.repo / ".claude")


def rules(world, cwd=None):
    return [rule["rule"] for rule in world.json("policy", "ls", cwd=cwd)["rules"]]


def transcript(world, cwd, text, at):
    row = {"type": "user", "uuid": text, "sessionId": "s", "cwd": str(cwd), "timestamp": at}
    row["message"] = {"role": "user", "content": text}
    world.write({".claude/projects/p/s.jsonl": json.dumps(row) + "\n"}, world.env["HOME"])


@pytest.mark.parametrize("how", ["renamed", "copied and deleted", "renamed with no daemon"])
def test_memories_runs_sources_rules_and_documents_follow_a_move(world, how):
    world.hctl("memory", "add", "Prices are in cents")
    world.hctl("source", "add", ".")
    world.hctl("doc", "new", "plan.md")
    add_rule(world)
    run = world.run()["id"]
    before = rules(world), world.json("doc", "check", "plan.md", status=None), world.events()
    if how == "renamed with no daemon":
        world.hctl("daemon", "stop")
    if how == "copied and deleted":
        old, world.repo = world.repo, shutil.copytree(world.repo, world.folder / "other disk")
        shutil.rmtree(old)
    else:
        old = rename(world)

    assert (memories(world), runs(world)) == (["Prices are in cents"], [run])
    assert rules(world) == before[0] != [] and world.events() == before[2]
    assert world.sql("SELECT path FROM documents") == [(str(world.repo / "plan.md"),)]
    world.write({"later.txt": "walrus"})
    until(lambda: Recall(world).texts("walrus"))
    assert world.json("merge")["state"] == "COMPLETE"
    assert (world.repo / "value.txt").read_text() == "fixed\n"
    world.hctl("events", run, "--verify")

    new_repository(world, old)
    assert (memories(world, old), runs(world, old), rules(world, old)) == ([], [], [])


def test_a_new_repository_at_an_old_path_shares_nothing_and_the_old_one_is_known_when_it_turns_up(world):
    world.hctl("memory", "add", "Prices are in cents", "--protect")
    world.hctl("source", "add", ".")
    world.on_a_terminal("trust", when={"[y/N]": "y\n"})
    add_rule(world)
    run = world.run()["id"]
    old = rename(world)
    moved, world.repo = world.repo, old
    world.project()

    assert (memories(world), runs(world), rules(world), world.events()) == ([], [], [], [])
    assert world.json("source", "ls")["sources"] == world.json("search", "prices value")["hits"] == []
    assert world.json("inbox")["items"] == []
    assert "trusted" in world.error("attach", "start", "Fix it")["message"]
    world.hctl("memory", "add", "Weights are in grams")
    own = world.run()["id"]
    assert "cents" not in world.prompt(1)

    assert (memories(world, moved), runs(world, moved)) == (["Prices are in cents"], [run])
    assert (memories(world), runs(world)) == (["Weights are in grams"], [own])
    assert world.json("merge", cwd=moved)["state"] == "COMPLETE"


def test_two_repositories_that_swap_paths_keep_their_own(world):
    other = new_repository(world, world.folder / "other")
    world.hctl("memory", "add", "First")
    world.hctl("memory", "add", "Second", cwd=other)
    world.repo.rename(world.folder / "aside")
    other.rename(world.repo)
    (world.folder / "aside").rename(other)
    assert (memories(world), memories(world, other)) == (["Second"], ["First"])


def test_a_clone_of_the_same_remote_shares_memory_and_the_same_history_alone_does_not(world):
    world.hctl("memory", "add", "Prices are in cents")
    copy = shutil.copytree(world.repo, world.folder / "copy")
    assert memories(world, copy) == []
    world.git("remote", "add", "origin", REMOTE)
    add_rule(world)
    run = world.run()["id"]

    same = clone(world, "same", "https://user:secret@example.com/acme/shop/")
    assert (memories(world, same), rules(world, same)) == (["Prices are in cents"], rules(world))
    world.hctl("memory", "add", "From the clone", cwd=same)
    assert "From the clone" in memories(world) and runs(world) == [run] and runs(world, same) == []
    for other in (copy, clone(world, "fork", "git@example.com:me/shop.git"), clone(world, "none", None)):
        assert memories(world, other) == []
    assert not world.files_holding("user:secret")


def test_a_fresh_clone_in_the_same_place_keeps_the_memory_and_shows_the_runs_that_it_cannot_land(world):
    world.git("clone", "--quiet", "--bare", ".", world.folder / "remote.git")
    world.git("remote", "add", "origin", "../remote.git")
    world.hctl("memory", "add", "Prices are in cents")
    world.hctl("source", "add", ".")
    run = world.run()["id"]
    shutil.rmtree(world.repo)
    world.git("clone", "--quiet", f"file://{world.folder}/remote.git", world.repo, cwd=world.folder)

    assert (memories(world), runs(world)) == (["Prices are in cents"], [run])
    assert [source["path"] for source in world.json("source", "ls")["sources"]] == [str(world.repo)]
    world.error("merge")
    assert world.json("cancel")["state"] == "CANCELLED"
    assert world.run()["state"] == "READY_FOR_QA"


def test_a_clone_of_a_template_leaves_when_it_gets_a_remote_of_its_own(world):
    world.git("remote", "add", "origin", REMOTE)
    world.hctl("memory", "add", "Of the template")
    own = clone(world, "own", REMOTE)
    assert memories(world, own) == ["Of the template"]
    world.git("remote", "set-url", "origin", "git@example.com:me/own.git", cwd=own)
    world.hctl("memory", "add", "Of my own", cwd=own)
    assert (memories(world), memories(world, own)) == (["Of the template"], ["Of my own"])

    world.git("remote", "set-url", "origin", "git@example.com:acme/renamed.git")
    assert memories(world, clone(world, "later", REMOTE)) == []
    assert memories(world) == ["Of the template"]


@pytest.mark.parametrize("layout", ["symlink", "separate", "bare", "submodule"])
def test_however_git_stores_its_folder_runs_hooks_and_worktrees_see_one_project(world, layout):
    store = world.folder / "store"
    if layout == "symlink":
        (world.repo / ".git").rename(store)
        (world.repo / ".git").symlink_to(store)
    elif layout == "separate":
        world.git("init", "--quiet", "--separate-git-dir", store)
    elif layout == "bare":
        world.git("clone", "--quiet", "--bare", ".", store)
        world.repo = world.folder / "main"
        world.git("worktree", "add", "--quiet", world.repo, "main", cwd=store)
    else:
        new_repository(world, store)
        world.git("-c", "protocol.file.allow=always", "submodule", "add", world.repo, "lib", cwd=store)
        world.repo = store / "lib"
    tree = world.folder / "tree"
    world.git("worktree", "add", "--quiet", tree)
    world.hctl("memory", "add", "Never edit generated code", "--protect")

    run = world.run()
    assert "Never edit generated code" in world.prompt(1)
    assert (memories(world, tree), runs(world, tree)) == (["Never edit generated code"], [run["id"]])
    assert memories(world, run["worktree"]) == ["Never edit generated code"]
    assert [thread["name"] for thread in world.json("thread", "ls")["threads"]] == [f"run:{run['id']}"]
    assert len(world.json("project", "ls")["projects"]) == 1


def test_a_plain_folder_keeps_its_memory_when_it_becomes_a_repository(world):
    world.hctl("memory", "add", "Early days", cwd=world.scratch)
    new_repository(world, world.scratch)
    assert memories(world, world.scratch) == ["Early days"]
    assert memories(world, world.scratch.rename(world.folder / "later")) == ["Early days"]


@pytest.mark.parametrize("has_daemon", [True, False])
def test_capture_off_follows_moves_copies_clones_and_orphaned_worktrees(world, has_daemon):
    world.git("remote", "add", "origin", REMOTE)
    world.git("worktree", "add", "--quiet", world.folder / "tree")
    world.hctl("capture", "off")
    nested = new_repository(world, world.repo / "vendor").name
    if not has_daemon:
        world.hctl("daemon", "stop")
    rename(world)
    copy = shutil.copytree(world.repo, world.folder / "copy")
    world.git("remote", "remove", "origin", cwd=copy)
    places = [world.repo / nested, world.folder / "tree", world.repo, copy, clone(world, "same", REMOTE)]

    for place in places:
        Hooks(world).answer("The merger is secret", cwd=place)
    assert not world.files_holding("merger")
    assert not any(is_captured(world, place) for place in places)
    assert is_captured(world, world.scratch)
    world.hctl("capture", "on")
    assert is_captured(world) and is_captured(world, world.folder / "same") and not is_captured(world, copy)


def test_capture_off_for_a_plain_folder_follows_it_and_what_is_moved_out_of_it(world):
    client = new_repository(world, world.folder / "clients/one")
    world.hctl("memory", "add", "Known", cwd=client)
    world.hctl("capture", "off", cwd=client.parent)
    assert not is_captured(world, client.rename(world.folder / "one"))
    renamed = client.parent.rename(world.folder / "customers")
    assert not is_captured(world, new_repository(world, renamed / "two"))


def test_capture_on_is_not_inherited_and_an_unreadable_choice_means_off(world):
    world.hctl("capture", "off", "--default")
    world.hctl("capture", "on")
    old = rename(world)
    assert not is_captured(world, new_repository(world, old)) and is_captured(world)

    world.hctl("capture", "on", "--default")
    (world.home / "capture.json").write_text('{"/some')
    Hooks(world).answer("The merger is secret")
    assert not is_captured(world) and not world.files_holding("merger")


def test_what_was_said_at_a_path_goes_to_the_repository_that_was_there_then(world):
    world.hctl("memory", "add", "Known")
    world.hctl("daemon", "stop")
    Hooks(world).answer("Spooled words")
    transcript(world, world.repo, "Imported words", "2026-03-01T10:00:00Z")
    old = new_repository(world, rename(world))

    world.hctl("thread", "import")
    assert world.json("thread", "ls", cwd=old)["threads"] == []
    assert sorted(Recall(world).texts("words")) == ["Imported words", "Spooled words"]


def test_link_joins_two_projects_and_loses_nothing(world):
    world.hctl("status")
    other = Recall(world, new_repository(world, world.folder / "other"))
    for recall, name in ((Recall(world), "first"), (other, "second")):
        recall.remember(f"The {name} walrus")
        recall.remember(f"Deploy as the {name} did", topic="deploy")
        recall.say(f"Said in the {name}")
        recall.wait()
    world.hctl("capture", "off")

    assert "no project" in world.error("project", "link", "nothing", cwd=other.cwd)["message"]
    joined = world.json("project", "link", "../project", cwd=other.cwd)

    assert [folder["path"] for folder in joined["folders"]] == [str(world.repo), other.cwd]
    expected = ["Deploy as the second did", "The first walrus", "The second walrus"]
    assert memories(world) == memories(world, other.cwd) == expected
    assert len(world.json("memory", "history", "deploy")["revisions"]) == 2
    assert sorted(other.texts("said")) == ["Said in the first", "Said in the second"]
    assert not is_captured(world, other.cwd)
    assert [project["id"] for project in world.json("project", "ls")["projects"]] == [joined["id"]]
    world.hctl("thread", "forget", "t-2")
    until(lambda: not world.files_holding("in the second"))


def test_link_brings_the_runs_of_a_repository_that_could_not_be_recognized(world):
    run = world.run()["id"]
    (world.repo / ".git/harnessd-id").unlink()
    rename(world)
    [lost] = world.json("project", "ls")["projects"]
    assert (lost["path"], lost["runs"], runs(world)) == (None, 1, [])
    assert "(gone)" in world.hctl("project", "ls").stdout

    world.hctl("project", "link", lost["id"][:6])
    assert runs(world) == [run] and world.json("merge")["state"] == "COMPLETE"


@pytest.mark.parametrize("is_gone", [False, True])
def test_forget_erases_one_project_from_every_file(world, is_gone):
    other = new_repository(world, world.folder / "other")
    world.hctl("memory", "add", "Stays", cwd=other)
    world.hctl("memory", "add", "Mine stays too", "--scope", "personal")
    world.hctl("memory", "add", "The narwhal is a memory")
    world.commit({"notes.txt": "The narwhal is a file"})
    world.hctl("source", "add", ".")
    Recall(world).say("The narwhal is a message")
    world.agent("echo The narwhal is a log; echo fixed > value.txt")
    run = world.run(task="The narwhal is a task")
    assert run["id"] in world.error("project", "forget")["hint"] and len(memories(world)) == 2
    world.hctl("cancel")
    Recall(world).wait()
    if is_gone:
        shutil.rmtree(world.repo)

    forgotten = world.json("project", "forget", str(world.repo), cwd=other)

    assert (forgotten["memories"], forgotten["runs"], forgotten["sources"]) == (1, 1, 1)
    assert not world.files_holding("narwhal") and not list((world.home / "worktrees").iterdir())
    assert [project["path"] for project in world.json("project", "ls")["projects"]] == [str(other)]
    assert memories(world, other) == ["Mine stays too", "Stays"]
    assert world.sql("PRAGMA foreign_key_check") == []
    if not is_gone:
        assert world.git("show", f"{run['branch']}:value.txt") == "fixed"
        assert world.run(task="Begin again")["state"] == "READY_FOR_QA"


def test_a_source_of_a_deleted_repository_can_be_removed_from_anywhere(world):
    world.hctl("source", "add", ".")
    shutil.rmtree(world.repo)
    assert world.json("source", "rm", str(world.repo))["path"] == str(world.repo)
    assert world.sql("SELECT * FROM sources") == []


def test_a_released_database_follows_a_move_once_a_daemon_has_seen_it(released):
    world = released
    world.write({"capture.json": json.dumps({str(world.repo): False})}, world.home)
    world.hctl("daemon", "start", cwd=world.folder)
    rename(world)
    assert len(runs(world)) == 5 and "Notes count from one, 一" in memories(world)
    assert not is_captured(world) and world.json("eval", "show")["state"] == "passed"
    assert world.json("doc", "undo", "plan.md")["state"] == "undone"


def test_a_repository_that_was_deleted_before_the_upgrade_leaves_nothing_to_the_next(released):
    world = released
    shutil.rmtree(world.repo)
    world.hctl("daemon", "start")
    new_repository(world, world.repo)
    assert (memories(world), runs(world)) == (["I like short names"], [])

    for item in world.json("inbox", "--all")["items"]:
        world.hctl("cancel", item["run"])
    [gone] = [project for project in world.json("project", "ls")["projects"] if not project["path"]]
    assert world.json("project", "forget", gone["id"])["runs"] >= 5
    assert not world.files_holding("café export") and not world.files_holding("Fix the value")
