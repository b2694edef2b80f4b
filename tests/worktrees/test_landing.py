"""A merge puts the run's own change, and only that, on a branch that lives."""

import stat

import pytest

from tests.support.repositories import is_stored, ready_run
from tests.support.world import FIX

pytestmark = pytest.mark.thorough


def stack(world):
    lower, _ = ready_run(world)
    world.agent("echo upper > upper.txt")
    return lower, world.run("--base", lower["branch"])


def test_a_run_that_builds_on_a_merged_run_lands_where_that_did(world):
    lower, upper = stack(world)
    assert f"hctl merge {lower['id']}" in world.error("merge", upper["id"])["hint"]
    world.hctl("merge", lower["id"])
    assert world.json("merge", upper["id"])["target"] == "main"
    assert world.git("show", "main:upper.txt", "main:value.txt").split() == ["upper", "fixed"]


def test_merging_again_succeeds_only_if_the_named_branch_holds_the_work(world):
    run, _ = ready_run(world)
    world.git("branch", "release")
    world.hctl("merge")
    world.hctl("merge", run["id"], "--into", "main")
    assert "release does not hold" in world.error("merge", run["id"], "--into", "release")["message"]
    world.git("reset", "--hard", "HEAD~1")
    assert "main does not hold" in world.error("merge", run["id"])["message"]


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
@pytest.mark.parametrize("kind", ["attached", "include-dirty", "here"])
def test_an_edit_that_the_user_hides_from_git_is_no_work(world, flag, kind):
    world.project(files={"settings.ini": "shared\n"})
    world.git("update-index", flag, "settings.ini")
    world.write({"settings.ini": "only mine\n"})
    if kind == "attached":
        world.on_a_terminal("trust", when={"[y/N]": "y\n"})
        world.hctl("attach", "start", "Fix")
        world.write({"value.txt": "fixed\n"})
        world.hctl("attach", "verify")
    else:
        world.run("--include-dirty")
    if kind == "here":
        world.hctl("takeover", "--here")
        world.hctl("resume")

    assert [file["path"] for file in world.json("diff")["files"]] == ["value.txt"]
    world.hctl("merge")
    assert not is_stored(world, "only mine")
    assert (world.repo / "settings.ini").read_text() == "only mine\n"


def test_an_edit_that_an_agent_hides_from_git_is_work(world):
    ready_run(world, f"git update-index --skip-worktree value.txt; {FIX}")


def test_merged_files_keep_their_permissions_whoever_started_the_daemon(world):
    world.project(f"{FIX}; echo more >> private.txt; echo new > new.txt", files={"private.txt": "mine\n"})
    (world.repo / "value.txt").chmod(0o644)
    (world.repo / "private.txt").chmod(0o600)
    world.forks = False
    world.hctl("daemon", "start", umask=0o077)
    world.run(umask=0o022)
    world.hctl("merge", umask=0o022)
    modes = [
        stat.S_IMODE((world.repo / name).stat().st_mode) for name in ("value.txt", "new.txt", "private.txt")
    ]
    assert modes == [0o644, 0o644, 0o600]


@pytest.mark.parametrize(
    "setting",
    [
        "safe.bareRepository=explicit",
        "color.ui=always",
        "core.safecrlf=true",
        "core.splitIndex=true",
        "protocol.file.allow=never",
        "status.showUntrackedFiles=no",
        "merge.ff=false",
    ],
)
def test_a_run_works_whatever_the_users_git_settings(world, setting):
    world.project(f"{FIX}; git commit -am Fixed; echo new > new.txt")
    world.git("config", "--global", *setting.split("="))
    world.run()
    world.commit({"other.txt": "moved\n"})
    assert "\x1b" not in world.json("diff")["patch"]
    world.hctl("merge")
    assert world.git("log", "--format=%s", "main").count("\n") == 2
    assert world.git("show", "main:new.txt") == "new"


def test_a_run_works_beside_a_branch_named_harness(world):
    world.project()
    world.git("switch", "--create", "harness")
    run = world.run()
    assert world.json("show", run["branch"])["branch"] == f"harness-{run['id']}"
    world.hctl("merge")
    assert world.git("show", "harness:value.txt") == "fixed"


def test_the_lines_of_a_huge_file_are_counted_in_flat_memory(world):
    """Neither the daemon nor git may hold the file."""
    measured = f'exec /usr/bin/env python {world.scratch}/measured.py "$@"'
    (world.scratch / "measured.py").write_text(
        "import resource, subprocess, sys\n"
        "status = subprocess.call(['/usr/bin/git', *sys.argv[1:]], close_fds=False, restore_signals=True)\n"
        "if 'diff-tree' in sys.argv or 'cat-file' in sys.argv:\n"
        f"    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=open('{world.scratch}/peaks', 'a'))\n"
        "sys.exit(max(status, 0))\n"
    )
    world.script("git", measured)
    world.env["PATH"] = f"{world.scratch}:{world.env['PATH']}"
    _, tree = ready_run(world)
    with (tree / "data.csv").open("w") as file:
        for _ in range(100):
            file.write(("x" * 99 + "\n") * 10_000)
    before_kb = peak_kb(world.daemon())

    assert {file["path"]: file["added"] for file in world.json("diff", "--stat")["files"]} == {
        "data.csv": 1_000_000,
        "value.txt": 1,
    }
    assert peak_kb(world.daemon()) - before_kb < 30_000
    assert max(map(int, (world.scratch / "peaks").read_text().split())) < 50_000


def peak_kb(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
