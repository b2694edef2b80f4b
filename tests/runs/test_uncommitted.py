"""What a run makes of the user's uncommitted files, and where its task and base come from."""

import pytest

from tests.support.world import FIX

pytestmark = pytest.mark.thorough


LINES = "".join(f"{number}\n" for number in range(12))
AGENT = f"{FIX}; test -e draft.txt && sed -i.bak 's/^mine$/mine, improved/' code.txt && rm code.txt.bak && echo more >> draft.txt"


@pytest.fixture
def dirty(world):
    world.project(
        AGENT, settings='copy = [".env"]', files={"code.txt": LINES, "old.txt": "", "other.txt": "0\n"}
    )
    world.write({"code.txt": "staged\n"})
    world.git("add", "code.txt")
    world.write({"code.txt": "mine\n" + LINES, "draft.txt": "draft\n", "other.txt": "1\n", ".env": "secret"})
    (world.repo / "old.txt").unlink()
    return world


def test_a_run_prints_its_base_and_names_what_it_leaves_out(dirty):
    output = dirty.hctl("run", "Fix it").stdout
    assert f"Base      {dirty.git('rev-parse', 'HEAD')[:8]} (for main)" in output
    assert "Left out  code.txt, old.txt, other.txt, draft.txt\n" in output and "--include-dirty" in output


def test_include_dirty_touches_nothing_and_merge_lands_the_proved_tree(dirty):
    before = (dirty.repo / ".git/index").read_bytes(), dirty.git("rev-parse", "HEAD")
    run = dirty.run("--include-dirty")
    assert ((dirty.repo / ".git/index").read_bytes(), dirty.git("rev-parse", "HEAD")) == before
    assert [file["path"] for file in dirty.json("diff")["files"]] == ["code.txt", "draft.txt", "value.txt"]
    assert "of yours: code.txt, draft.txt, old.txt, other.txt" in dirty.hctl("show").stdout
    dirty.hctl("merge")
    assert dirty.git("log", "-1", "--format=%T %P") == f"{run['tree']} {before[1]}"
    assert (
        dirty.git("status", "--porcelain") == "?? .env"
        and (dirty.repo / "draft.txt").read_text() == "draft\nmore\n"
    )


def test_later_edits_stay_and_are_never_overwritten(dirty):
    dirty.run("--include-dirty")
    dirty.write({"other.txt": "2\n", "draft.txt": "rewritten\n"})
    status = dirty.git("status", "--porcelain")
    assert (
        "changes to: draft.txt." in dirty.error("merge")["message"]
        and dirty.git("status", "--porcelain") == status
    )
    dirty.write({"draft.txt": "draft\n"})
    dirty.hctl("merge")
    assert dirty.git("status", "--porcelain") == " M other.txt\n?? .env"
    assert (dirty.git("show", "main:other.txt"), (dirty.repo / "other.txt").read_text()) == ("1", "2\n")


@pytest.mark.parametrize(
    "meanwhile", ["commit all", "commit part and go on", "commit something else", "stash"]
)
def test_merge_works_whatever_became_of_the_included_changes(dirty, meanwhile):
    dirty.run("--include-dirty")
    if meanwhile == "commit all":
        dirty.git("add", "--all", ":!.env")
        dirty.git("commit", "-m", "Mine")
    elif meanwhile == "stash":
        dirty.git("stash", "--include-untracked")
    else:
        dirty.commit({"other.txt": "2\n"} if "part" in meanwhile else {"unrelated.txt": ""})
    dirty.hctl("merge")
    assert dirty.git("show", "main:code.txt").startswith("mine, improved\n0")
    # What was set aside, and the run did not build on, stays out.
    assert ("old.txt" in dirty.git("ls-files")) == (meanwhile == "stash")
    assert dirty.git("show", "main:other.txt") == {"commit part and go on": "2", "stash": "0"}.get(
        meanwhile, "1"
    )
    assert dirty.git("status", "--porcelain", "--", ":!.env") == ""


def test_a_merge_that_git_refuses_leaves_the_included_files_as_they_were(dirty):
    dirty.run("--include-dirty")
    before = dirty.git("status", "--porcelain"), dirty.git("diff"), (dirty.repo / "draft.txt").read_text()
    (dirty.repo / ".git/MERGE_HEAD").write_text(dirty.git("rev-parse", "HEAD"))
    assert dirty.error("merge")["code"] in ("CONFLICT", "GIT_FAILED")
    assert (
        dirty.git("status", "--porcelain"),
        dirty.git("diff"),
        (dirty.repo / "draft.txt").read_text(),
    ) == before


def test_include_dirty_goes_only_with_head(world):
    world.project().commit({"later": ""})
    assert "--base" in world.error("run", "x", "--include-dirty", "--base", "HEAD~", status=2)["message"]
    assert world.run("--include-dirty")["base"] == world.git("rev-parse", "HEAD")


def test_a_task_file_is_read_as_it_was_saved(world):
    world.project()
    path = world.scratch / "task.md"
    path.write_bytes("\ufeff\r\nFix é\r\n\r\n$(now)\r\n".encode())
    assert world.json("run", "--task-file", str(path))["task"] == "Fix é\n\n$(now)"
    with path.open() as stdin:
        assert (
            world.json("run", "--task-file", "-", "--mode", "dry-run", stdin=stdin)["task"]
            == "Fix é\n\n$(now)"
        )
    for content, words in (
        ("é".encode("utf-16"), "not UTF-8"),
        (b"\n", "empty"),
        (b"x" * 200_001, "200,000"),
    ):
        path.write_bytes(content)
        assert words in world.error("run", "--task-file", str(path), status=2)["message"]
    world.error("run", "Both", "--task-file", str(path), status=2)
    world.error("run", status=2)
