"""Children get a git directory of their own, and copied files enter none of the user's."""

import pytest

from tests.support.repositories import is_stored, ready_run, shell, users_git_state
from tests.support.waiting import until
from tests.support.world import CHECK, FIX, toml

MEDDLE = """
git config user.name Child; git config core.hooksPath .husky; git remote add child /nowhere
mkdir -p "$(git rev-parse --git-common-dir)/hooks"; echo exit 1 > "$(git rev-parse --git-common-dir)/hooks/pre-push"
echo '*.txt' >> "$(git rev-parse --git-path info/exclude)"
git tag -f v1; git branch -f child; git branch -D mine; git update-ref refs/remotes/origin/main HEAD; git stash clear
true"""
SECRET = "KEY=made-up-private-value\n"


def test_no_child_changes_the_users_hooks_config_or_refs(world):
    settings = f"setup = {toml(MEDDLE)}\nteardown = {toml(MEDDLE)}"
    world.project(f"{FIX}; {MEDDLE}", f"{MEDDLE}; {CHECK}", settings)
    shell(world, "git branch mine; echo aside > value.txt; git stash", world.repo)
    before = users_git_state(world)
    assert world.run()["state"] == "READY_FOR_QA"
    assert users_git_state(world) == before


@pytest.mark.thorough
def test_an_installer_does_not_write_in_the_users_own_folder_of_hooks(world):
    world.project(settings=f"setup = {toml('echo exit 1 > $(git rev-parse --git-path hooks)/pre-push')}")
    (world.scratch / "hooks").mkdir()
    world.git("config", "--global", "core.hooksPath", str(world.scratch / "hooks"))
    world.run()
    assert list((world.scratch / "hooks").iterdir()) == []


@pytest.mark.thorough
def test_children_see_the_users_history_settings_and_project_with_no_variable(world):
    look = (
        "git describe --tags && git rev-parse main && git config shop.size && hctl memory ls | grep -o cents"
        " && ! env | grep -E '^GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|OBJECT)'"
    )
    world.project(f"{look} && {FIX}", f"{look} && {CHECK}")
    world.git("tag", "v1")
    world.git("config", "shop.size", "big")
    world.hctl("memory", "add", "Prices are in cents")
    assert world.run()["state"] == "READY_FOR_QA"


@pytest.mark.thorough
def test_an_agents_commits_reach_the_branch_and_a_person_then_sees_their_branches_as_they_are(world):
    run, tree = ready_run(world, f"git switch -c own; {FIX}; git commit -am 'By the agent'")
    assert world.git("log", "-1", "--format=%s", run["branch"]) == "By the agent"
    assert "own" not in world.git("branch").split()
    world.commit({"later.txt": "later\n"})
    world.git("merge", "main", cwd=tree)
    assert (tree / "later.txt").exists()


@pytest.mark.thorough
@pytest.mark.parametrize("how", ["pause", "cancel", "crash"])
def test_the_commits_of_an_agent_that_is_stopped_reach_the_branch(world, how):
    world.project(f"{FIX}; git commit -am 'By the agent'; {world.gate('turn')}")
    run = world.run("--detach")
    world.reached("turn")
    if how == "crash":
        world.kill_daemon()
        world.open("turn")
        world.hctl("wait")
    else:
        world.hctl(how)
    until(lambda: "By the agent" in world.git("log", run["branch"]))
    until(
        lambda: "private" not in world.git("rev-parse", "--git-dir", cwd=run["worktree"]).rpartition("/")[2]
    )
    world.git("fsck")


@pytest.mark.thorough
@pytest.mark.parametrize(
    "agent",
    [
        "true",
        "git add -A; git commit -m All",
        "git add -f .env certs; git commit -m Forced",
        "cp .env .env.backup; git add -A; git commit -m Backup",
        "git add -f .env",
        "git stash --all; git stash pop",
    ],
)
def test_copied_files_never_enter_the_users_repository(world, agent):
    world.write({".env": SECRET, "certs/key.pem": SECRET + "more\n"})
    check = f"git add -A -f; grep -q KEY .env && {CHECK}"
    run, tree = ready_run(world, f"{FIX}; {agent}", check=check, settings='copy = [".env", "certs"]')
    assert (tree / ".env").read_text() == SECRET
    shell(world, "rm -f .env.backup; echo mine > mine.txt; git add -A; git commit -m Mine", tree)
    world.hctl("verify", run["id"])
    world.hctl("merge", "--keep-commits")
    assert world.git("ls-files").split() == ["harness.toml", "mine.txt", "value.txt"]
    assert not is_stored(world, SECRET)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "agent",
    [
        "mv .env env.old",
        "cp .env env.old; echo DEBUG=1 >> .env; git add -A; git commit -m Debug",
        "cp -R certs certs.old; git add -A; git commit -m Backup",
    ],
)
def test_nor_does_a_copy_that_is_moved_or_backed_up(world, agent):
    world.write({".env": SECRET, "certs/key.pem": SECRET + "more\n"})
    ready_run(world, f"{FIX}; {agent}", settings='copy = [".env", "certs"]')
    world.hctl("merge", "--keep-commits")
    assert world.git("ls-files").split() == ["harness.toml", "value.txt"]
    assert not is_stored(world, SECRET)


@pytest.mark.thorough
def test_a_new_file_that_equals_a_trivial_copied_one_is_work(world):
    world.write({"local.json": "{}\n"})
    ready_run(world, f"{FIX}; echo {{}} > new.json", settings='copy = ["local.json"]')
    world.hctl("merge")
    assert world.git("show", "main:new.json") == "{}"


@pytest.mark.thorough
@pytest.mark.parametrize("then", ["true", "git commit -am Example"])
def test_a_tracked_file_with_a_copied_files_content_is_named_and_not_dropped(world, then):
    world.write({".env": SECRET})
    agent = f"if [ $HARNESS_ATTEMPT = 1 ]; then {FIX}; cp .env .env.example; {then}; else echo KEY= > .env.example; fi"
    run, tree = ready_run(world, agent, settings='copy = [".env"]', files={".env.example": "OLD=\n"})
    assert "stay out of git, is in: .env.example" in world.prompt(2)

    (tree / ".env.example").write_text(SECRET)
    for command in (["verify", run["id"]], ["merge"]):
        assert ".env.example" in world.error(*command)["message"]
    (tree / ".env.example").write_text("KEY=\n")
    world.hctl("merge")
    assert world.git("show", "main:.env.example") == "KEY="
    assert not is_stored(world, SECRET)


@pytest.mark.thorough
def test_nor_is_such_a_file_dropped_from_the_users_own_checkout(world):
    world.project(settings='copy = [".env"]', files={".env.example": "OLD=\n"})
    world.write({".env": SECRET, ".env.example": SECRET})
    assert ".env.example" in world.error("run", "Fix", "--include-dirty")["message"]
    world.git("restore", ".env.example")
    world.on_a_terminal("trust", when={"[y/N]": "y\n"})
    world.hctl("attach", "start", "Fix")
    world.write({"value.txt": "fixed\n", ".env.example": SECRET})
    assert ".env.example" in world.error("attach", "verify")["message"]
    assert not is_stored(world, SECRET)


@pytest.mark.thorough
def test_nor_do_they_from_the_users_own_checkout(world):
    world.project(settings='copy = [".env"]')
    world.write({".env": SECRET, "draft.txt": "draft\n"})
    world.hctl("verify", status=1)
    world.run("--include-dirty")
    world.hctl("merge")
    world.on_a_terminal("trust", when={"[y/N]": "y\n"})
    world.hctl("attach", "start", "More")
    world.write({"more.txt": "more\n"})
    world.hctl("attach", "verify")
    world.hctl("merge")
    assert not is_stored(world, SECRET)
