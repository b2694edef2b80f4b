import pytest

from harness_protocol.runs import ShowRun
from tests.delivery.test_pr import publish
from tests.outside import published_schemas
from tests.support.crashing import Ordeal

# The task is the name of a file to write. A conflict is resolved by keeping both sides.
AGENT = """if [ $HARNESS_PHASE = resolve ]; then sed -i.old '/^[<=>|]\\{7\\}/d' top.txt && rm top.txt.old; exit; fi
name=$(grep -o 'Write [a-z]*' "$SCRATCH/prompt-$HARNESS_ATTEMPT" | head -1 | cut -c7-)
echo $name $HARNESS_ATTEMPT > $name.txt"""


def start_stack(world, *names):
    runs = []
    for name in names:
        runs.append(world.run(*(["--after", runs[-1]] if runs else []), task=f"Write {name}")["id"])
    return runs


def commit_on_remote(world, github, files):
    clone = world.scratch / "colleague"
    if not clone.exists():
        world.git("clone", "--quiet", str(github.bare), str(clone))
    world.git("pull", "--quiet", cwd=clone)
    world.write(files, clone)
    for command in (["add", "."], ["commit", "-m", "A colleague's"], ["push", "--quiet"]):
        world.git(*command, cwd=clone)


def has_moved_on_from(commit):
    return lambda run: run.pull_request.commit != commit and run.outcome != "working"


@pytest.mark.outside
def test_a_stack_follows_each_merge_with_no_force_push_and_through_crashes(world, remotes):
    github = remotes.github
    world.project(AGENT, check="true")
    remotes.adopt()
    # Each poll runs git, for each of three pull requests.
    world.settings(f'[remotes]\ngithub_api = "{remotes.url}"\npoll = "2s"')
    github.git("config", "receive.denyNonFastForwards", "true")
    bottom, middle, top = start_stack(world, "bottom", "middle", "top")

    assert f"`hctl pr {bottom}`, then `hctl pr {middle}`, then" in world.error("pr", top)["hint"]
    published = [publish(world, run)["pull_request"] for run in (bottom, middle, top)]
    assert [pull["base"]["ref"] for pull in github.pulls] == [
        "main",
        f"harness/{bottom}",
        f"harness/{middle}",
    ]
    assert [github.shown_files(index) for index in range(3)] == [["bottom.txt"], ["middle.txt"], ["top.txt"]]
    assert "first of a stack" in github.pulls[0]["body"] and "#50, #51, this one" in github.pulls[2]["body"]

    # The bottom is squashed onto a base that has moved, so the others are checked again.
    world.hctl("daemon", "stop")
    commit_on_remote(world, github, {"other.txt": "theirs\n"})
    github.merge(0)
    points = ["github.retarget.before#1", "github.retarget.after#1", "git.push.after#1"]
    ordeal = Ordeal(world, points)
    ordeal.until(ShowRun(run=top), has_moved_on_from(published[2]["commit"]))
    assert sorted(ordeal.kills) == sorted(points)
    assert [pull["base"]["ref"] for pull in github.pulls[1:]] == ["main", f"harness/{middle}"]
    assert [github.shown_files(1), github.shown_files(2)] == [["middle.txt"], ["top.txt"]]
    assert "#50, now merged" in github.pulls[1]["body"]

    # What the agent has resolved is new, and so needs a person.
    commit_on_remote(world, github, {"top.txt": "theirs\n"})
    github.merge(1)
    world.run_when("AWAITING_AUTHORIZATION", top)
    assert github.pulls[2]["base"]["ref"] == "main"
    publish(world, top)
    assert github.shown_files(2) == ["top.txt"] and len(github.pulls) == 3
    assert "<<<<<<<" in world.git("log", "-p", "-m", f"harness/{top}")
    assert "<<<<<<<" not in github.git("log", "-p", "-m", "--all")
    assert set(github.git("log", "--all", "--format=%an").split()) == {"Dev"}
    assert published_schemas.faults_of_all(remotes) == []


@pytest.mark.thorough
@pytest.mark.parametrize("squash", [True, False])
def test_a_stack_from_a_fork_is_for_the_target_and_sheds_what_is_merged(world, remotes, squash):
    github = remotes.github
    world.project(AGENT, check="true")
    remotes.adopt_fork()
    bottom, top = start_stack(world, "bottom", "top")
    publish(world, bottom)
    first = publish(world, top)["pull_request"]
    assert "pull/50 first" in world.json("show", top)["hint"]
    assert github.pulls[1]["base"]["ref"] == "main" and github.shown_files(1) == ["bottom.txt", "top.txt"]
    assert f"github.com/dev/shop/compare/harness/{bottom}...harness/{top}" in github.pulls[1]["body"]

    github.merge(0, squash=squash)
    moved = world.run_when(
        lambda run: run["pull_request"]["digest"] != first["digest"] and run["outcome"] == "proved", top
    )
    assert github.shown_files(1) == ["top.txt"]
    assert (moved["pull_request"]["commit"] != first["commit"]) == squash
