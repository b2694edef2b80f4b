"""A list of runs reads only the worktrees that have changed, and never misses a change."""

import os
import sys
from pathlib import Path

import pytest

from harness_protocol.runs import ListRuns, ShowRun
from harnessd.git import trees
from harnessd.runs.worktrees import folder_watches, last_looks
from harnessd.runs.worktrees.folder_watches import FolderWatches, WatchedFolders
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has inotify")


@pytest.mark.thorough
def test_a_list_reads_a_worktree_only_after_a_change_and_then_always(world, embedded, monkeypatch):
    files = {".gitignore": "*.log\nvendor/\nnode_modules/\n", "deep/er/file": "one"}
    world.project(files=files)
    world.write({"vendor/lib/tracked": "one"})
    world.git("add", "--force", "vendor")
    world.git("commit", "--message", "Vendor")
    world.run(task="Another")
    run = world.run()
    worktree = Path(run["worktree"])
    world.write({"logs/a.log": "", "node_modules/a/b": ""}, worktree)
    scanned = []
    staged = trees.staged
    monkeypatch.setattr(
        trees,
        "staged",
        lambda git, *args, **options: scanned.append(git.cwd) or staged(git, *args, **options),
    )

    def write(path, text="two"):
        return lambda: world.write({path: text}, worktree)

    def edit_and_keep_the_time():
        file = worktree / "deep/er/file"
        before = file.stat()
        file.write_text("other")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    def exclude_in_all_worktrees():
        world.write({".git/info/exclude": "other\n"})

    changes = [
        edit_and_keep_the_time,
        write("vendor/lib/tracked"),
        write("logs/not-ignored"),
        write("new/folder/file"),
        write("new/folder/other"),
        lambda: (worktree / "value.txt").chmod(0o755),
        lambda: (worktree / "deep").rename(world.scratch / "deep"),
        exclude_in_all_worktrees,
        lambda: world.git("add", "--force", "logs/a.log", cwd=worktree),
        write(".gitignore", ""),
        write("node_modules/a/b"),
        lambda: world.git("bisect", "start", cwd=worktree),
    ]
    with world.client() as client:

        def listed():
            [found] = [
                each for each in client.call(ListRuns(cwd=str(world.repo))).runs if each.id == run["id"]
            ]
            return found.tree, found.reason

        seen = [listed()]
        scanned.clear()
        write("node_modules/a/c")()
        assert listed() == seen[0] and scanned == []
        for number, change in enumerate(changes):
            change()
            scanned.clear()
            now = listed()
            assert now not in seen and listed() == now and scanned.count(worktree) == 1, number
            assert len(scanned) == (2 if change is exclude_in_all_worktrees else 1), number
            assert now[0] == client.call(ShowRun(cwd=str(world.repo), run=run["id"])).tree
            seen.append(now)


def test_a_change_ends_its_own_group_and_frees_its_watches(tmp_path):
    watches = FolderWatches()
    groups = {name: WatchedFolders() for name in "ab"}
    for name, group in groups.items():
        (tmp_path / name / "inner").mkdir(parents=True)
        watches.add(group, tmp_path / name)
        watches.add(group, tmp_path / name / "inner")
    (tmp_path / "a/inner/file").touch()
    assert [watches.is_unchanged(group) for group in groups.values()] == [False, True]
    watches.add(WatchedFolders(), tmp_path / "a")
    with pytest.raises(OSError, match="already"):
        watches.add(WatchedFolders(), tmp_path / "b")


def test_no_more_than_a_share_of_the_watches_is_taken(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_watches, "_SHARE_OF_WATCHES", 2**40)
    with pytest.raises(OSError, match="no watch is left"):
        FolderWatches().add(WatchedFolders(), tmp_path)


@pytest.mark.thorough
def test_a_write_that_linux_does_not_report_is_found_in_the_background(
    world, embedded, monkeypatch, tmp_path
):
    monkeypatch.setattr(last_looks, "_TRUSTED_FOR_S", 0)
    world.project(files={"file": "one"})
    run = world.run()
    with world.client() as client:

        def listed_tree():
            return client.call(ListRuns(cwd=str(world.repo))).runs[0].tree

        os.link(Path(run["worktree"], "file"), tmp_path / "link")
        assert listed_tree() == run["tree"]
        (tmp_path / "link").write_text("two")
        until(lambda: listed_tree() != run["tree"])
