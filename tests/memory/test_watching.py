"""A change has only its own source read again, and none is missed. The folders, git and the watches are real."""

import shutil
from contextlib import contextmanager

import pytest
import watchfiles
from anyio.from_thread import start_blocking_portal

from harnessd.memory.index import files
from harnessd.memory.index.layout import ShardId
from harnessd.memory.watching import SourceWatcher
from tests.support.waiting import until

pytestmark = pytest.mark.thorough


class Sources:
    """Scans sources when the watcher asks, as the index does, and keeps the names of those scanned."""

    def __init__(self, folders):
        self.folders = {ShardId("chunk", number): folder for number, folder in enumerate(folders)}
        self.scanned = []
        self.sizes = {}
        self.watcher = SourceWatcher(self.scan)

    async def scan(self, shards):
        for shard in shards:
            folder = self.folders[shard]
            listing = files.listing(str(folder), folder.name, "/nowhere")
            self.watcher.watch(shard, listing.folders, listing.ignored)
            self.sizes |= {name: int(stamp.split()[0]) for name, stamp in listing.stamps.items()}
            self.scanned.append(folder.name)

    def settle(self):
        """Return the sources scanned since the last call. Changes to the last source mark how far the watch is."""
        marker = list(self.folders.values())[-1]
        for _ in range(3):
            with (marker / "mark").open("a") as file:
                file.write("x")
            size = (marker / "mark").stat().st_size
            until(lambda size=size: self.sizes.get(f"{marker.name}/mark") == size)
        scanned, self.scanned = set(self.scanned), []
        return scanned - {marker.name}


@contextmanager
def watching(world, *folders):
    (world.scratch / "marker").mkdir()
    sources = Sources([*folders, world.scratch / "marker"])
    with start_blocking_portal() as portal:
        portal.call(sources.scan, list(sources.folders))
        task = portal.start_task_soon(sources.watcher.run)
        try:
            sources.settle()
            yield sources
        finally:
            task.cancel()


def test_a_new_or_replaced_folder_costs_other_sources_nothing(world):
    world.commit({"a/old/x": "", "b/x": ""})
    with watching(world, world.repo / "a", world.repo / "b") as sources:
        for size, folder in enumerate(["a/new", "a/old"], start=1):
            shutil.rmtree(world.repo / folder, ignore_errors=True)
            world.write({f"{folder}/x": ""})
            assert sources.settle() == {"a"}
            world.write({f"{folder}/x": "x" * size})
            until(lambda size=size, folder=folder: sources.sizes[f"{folder}/x"] == size)
        assert sources.settle() == {"a"}


def test_an_ignored_file_costs_no_scan_for_as_long_as_it_is_ignored(world):
    world.commit({".gitignore": "*.log\nbuild/\n", "a/x": ""})
    plain = world.scratch / "plain"
    world.write({"a/[1] é.log": "", "a/forced.log": "", "a/build/x": ""})
    world.write({".gitignore": "*\n", "out.log": ""}, plain)
    with watching(world, world.repo / "a", plain) as sources:
        world.write({"a/[1] é.log": "more"})
        world.write({"out.log": "more"}, plain)
        shutil.rmtree(world.repo / "a/build")
        assert sources.settle() == set()

        world.git("add", "--force", "a/forced.log")
        world.write({"a/forced.log": "abc", "a/build": "a file"})
        world.write({".gitignore": ".gitignore\n"}, plain)
        until(lambda: sources.sizes.get("a/forced.log") == 3 and "plain/out.log" in sources.sizes)
        assert "a/build" in sources.sizes


def test_with_room_for_only_one_watch_nothing_is_missed(world, monkeypatch):
    watch = watchfiles.watch
    open_watches = []

    def watch_alone(*paths, **options):
        if open_watches:
            raise OSError("OS file watch limit reached")
        open_watches.append(paths)
        try:
            yield from watch(*paths, **options)
        finally:
            open_watches.clear()

    monkeypatch.setattr(watchfiles, "watch", watch_alone)
    world.commit({"a/x": ""})
    with watching(world, world.repo / "a") as sources:
        world.write({"a/new/x": ""})
        sources.settle()
        world.write({"a/new/x": "abc"})
        until(lambda: sources.sizes["a/new/x"] == 3 and sources.watcher.problem is None)
