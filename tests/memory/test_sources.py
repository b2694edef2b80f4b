import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harnessd.memory import chunking
from harnessd.memory.index.manager import IndexManager
from tests.support.recall import Recall
from tests.support.waiting import is_alive, until

METHOD = (
    '    @cached\n    def step_{0}(self):\n        """Step {0}."""\n'
    + "        total = self.total + {0}\n" * 20
    + "        return total\n\n"
)
CODE = (
    "import os\n\n\nclass Engine:\n"
    + "".join(METHOD.format(n) for n in range(4))
    + "\ndef ignite():\n\treturn 'spark'\n"
)


def paths(recall, query):
    return sorted({hit.path for hit in recall.hits(query, limit=99) if hit.coverage})


@pytest.mark.thorough
@pytest.mark.parametrize("saved", [CODE, "\ufeff" + CODE.replace("\n", "\r\n")])
def test_a_hit_holds_its_exact_lines_cut_along_the_structure(recall, saved):
    (recall.world.repo / "src").mkdir()
    (recall.world.repo / "src/engine.py").write_bytes(saved.encode())
    assert "1 file," in recall.world.hctl("source", "add", ".", cwd=recall.world.repo / "src").stdout
    hit = recall.hits("step_2")[0]
    lines = saved.splitlines(keepends=True)
    assert (hit.path, hit.start_line, hit.end_line) == ("src/engine.py", 55, 78)
    assert hit.text == "".join(lines[54:78]) and hit.text.startswith("    @cached")
    assert "  56      def step_2" in recall.world.hctl("search", "step_2", "--full").stdout


@given(
    st.lists(
        st.sampled_from(
            ["def f():", "    x = 1", "", "  ", "# c", "@d", "}", "\f", "## H", "```", "é" * 700, "y " * 2000]
        ),
        max_size=60,
    ),
    st.sampled_from(["a.py", "a.md"]),
)
def test_parts_are_exact_bounded_and_complete(lines, path):
    text = "\n".join(lines)
    parts = chunking.of_file(path, text)
    for part in parts:
        assert part.text in "\n".join([*lines[part.start_line - 1 : part.end_line], ""])
        assert len(part.text) <= chunking.MAX_PART_CHARS + 2
    assert "".join("".join(part.text for part in parts).split()) == "".join(text.split())


@pytest.mark.thorough
@pytest.mark.parametrize("is_repository", [True, False])
def test_ignored_binary_and_secret_files_are_skipped(recall, is_repository):
    world = recall.world
    folder = recall if is_repository else recall.at(world.scratch)
    kept = ["a b/é.txt", "sub/kept.log", ".env.example", "secrets.py", "credentials/aws.go"]
    skipped = [
        "x.log",
        "build/out.txt",
        "sub/local.txt",
        ".env",
        "sub/.env.prod",
        *("id_rsa", ".env-local", ".dev.vars", "secrets/db.txt", "secrets.prod.yaml", "app-credentials"),
        "tls.KEY",
        "node_modules/m.js",
        "uv.lock",
    ]
    world.write({name: f"needle {name}" for name in kept + skipped}, folder.cwd)
    world.write(
        {
            ".gitignore": "\ufeff*.log\r\nbuild/\r\n",
            "sub/.gitignore": "local.txt\n!kept.log\n",
            "blob.dat": "needle\0",
        },
        folder.cwd,
    )
    world.write({"outside.txt": "needle outside"}, world.folder)
    (world.folder / folder.cwd / "link.txt").symlink_to(world.folder / "outside.txt")
    assert folder.add_source().skipped == {"binary": 1, "generated": 1, "secret": 9}
    assert paths(folder, "needle") == sorted(kept)
    folder.add_source(f"{folder.cwd}/build")
    assert "build/out.txt" in paths(folder, "needle")


@pytest.mark.thorough
def test_files_are_found_in_any_common_encoding_and_skipped_ones_are_listed(recall):
    world, text = recall.world, "# Die Gebühr\r\nfee = 5\r\n"
    for encoding in ("latin-1", "utf-8", "utf-16", "utf-16-be", "utf-32"):
        (world.repo / f"{encoding}.py").write_bytes(f"{text}name = '{encoding}'".encode(encoding))
    (world.repo / "ru.txt").write_bytes("Комиссия за перевод денег".encode("cp1251"))
    (world.repo / "stray.txt").write_bytes("Größe, Höhe, Übergröße ".encode() + b"\xff")
    world.write({"blob.dat": "Gebühr\0", ".env": "A=1", "big.txt": "Gebühr\n" * 400_000})
    world.git("add", "latin-1.py")
    world.git("commit", "--message", "Fees")
    world.git("worktree", "add", "trees/other")
    world.git("clone", "--quiet", ".", "vendor/library")
    (world.repo / "vendor/library/latin-1.py").write_text("walrus")

    recall.add_source()
    assert paths(recall, "Gebühr") == ["latin-1.py", "utf-16-be.py", "utf-16.py", "utf-32.py", "utf-8.py"]
    assert [paths(recall, word) for word in ("перевод", "Übergröße", "walrus")] == [
        ["ru.txt"],
        ["stray.txt"],
        ["vendor/library/latin-1.py"],
    ]
    from_the_worktree = recall.at(world.repo / "trees/other").hits("Gebühr", limit=99)
    assert [hit.path for hit in from_the_worktree if hit.coverage and not hit.stale] == ["latin-1.py"]
    [source] = world.json("source", "ls", "--skipped")["sources"]
    assert source["skipped_files"] == {".env": "secret", "big.txt": "over 2 MiB", "blob.dat": "binary"}
    assert "big.txt" in world.hctl("source", "ls", "--skipped").stdout


@pytest.mark.thorough
def test_one_recursive_watch_follows_a_whole_source_as_on_macos(world, embedded):
    watcher = embedded.daemon.part(IndexManager).watcher
    watcher.is_recursive = True
    world.settings("")
    world.commit({"a/b/old.txt": "walrus"})
    recall = Recall(world)
    recall.add_source()
    for path in ("a/b/c/new.txt", "a/b/c/newer.txt"):
        world.write({path: f"walrus in {path}"})
        until(lambda path=path: path in paths(recall, "walrus"))
    assert watcher.watched_paths() == {str(world.repo)}


@pytest.mark.thorough
def test_changes_are_picked_up_by_themselves_and_only_they_are_embedded(hybrid, endpoint):
    world = hybrid.world
    world.write({"engine.py": CODE, "old.txt": "walrus", "same.txt": "walrus too"})
    hybrid.add_source()
    hybrid.wait("embedded")
    embedded = len(endpoint.texts)
    world.write({"engine.py": "# walrus\n" + CODE, "new/deep/file.txt": "walrus again"})
    (world.repo / "old.txt").unlink()
    until(lambda: paths(hybrid, "walrus") == ["engine.py", "new/deep/file.txt", "same.txt"])
    hybrid.wait("embedded")
    assert len([text for text in endpoint.texts[embedded:] if text != "walrus"]) == 2
    world.write({"new/deep/file.txt": "gone"})
    until(lambda: "new/deep/file.txt" not in paths(hybrid, "walrus"))
    world.hctl("daemon", "stop")
    world.write({".gitignore": "same.txt"})
    world.hctl("status")
    until(lambda: paths(hybrid, "walrus") == ["engine.py"])


@pytest.mark.thorough
@pytest.mark.parametrize(("side", "edition"), [("before", "old"), ("after", "new")])
def test_a_kill_during_a_replacement_leaves_one_whole_edition(world, side, edition):
    def write(word):
        world.write({f"docs/{number}.txt": f"chapter {word} {number}" for number in range(20)})

    world.settings("")
    world.commit({"a": ""})
    write("old")
    world.hctl("source", "add", "docs")
    world.hctl("daemon", "stop")
    write("new")
    daemon = world.start_daemon(HARNESSD_CRASH_AT=f"index.commit.{side}#1")
    until(lambda: world.sql("SELECT 1 FROM outbox WHERE attempts > 0"))
    daemon.kill()
    # With its folder away, the next daemon can serve only what was published.
    (world.repo / "docs").rename(world.scratch / "docs")
    daemon.wait()
    world.hctl("status")
    recall = Recall(world)
    assert [text.split()[1] for text in recall.texts("chapter", limit=99)] == [edition] * 20
    until(lambda: "is gone" in world.hctl("source", "ls").stdout)
    (world.scratch / "docs").rename(world.repo / "docs")
    assert recall.add_source(world.repo / "docs").chunks == 20
    assert [text.split()[1] for text in recall.texts("chapter", limit=99)] == ["new"] * 20


@pytest.mark.thorough
def test_a_large_change_is_published_all_at_once(recall):
    def write(word):
        recall.world.write({f"{number}.txt": f"chapter {word} {number}" for number in range(1100)}, staging)
        shutil.rmtree(docs, ignore_errors=True)
        staging.rename(docs)

    staging, docs = recall.world.scratch / "docs", recall.world.repo / "docs"
    write("old")
    recall.add_source(docs)
    recall.world.hctl("daemon", "stop")
    write("new")
    recall.world.hctl("status")
    while (words := {text.split()[1] for text in recall.texts("chapter", limit=1000)}) != {"new"}:
        assert words == {"old"}
    recall.wait()
    assert len(list(recall.world.home.glob("index/chunk-*/*"))) == 1


@pytest.mark.thorough
@pytest.mark.real_start
def test_a_source_can_be_one_file_and_be_removed(recall):
    world = recall.world
    world.write({"guide.md": "# Title\n\nzqxjkvbwplm\n"}, world.scratch)
    assert "Indexing files" in world.on_a_terminal("source", "add", str(world.scratch / "guide.md"))
    indexers = world.daemon().children()
    assert paths(recall, "zqxjkvbwplm") == [str(world.scratch / "guide.md")]
    world.hctl("source", "rm", world.json("source", "ls")["sources"][0]["id"])
    assert recall.hits("zqxjkvbwplm") == [] and world.files_holding("zqxjkvbwplm") == []
    assert (
        world.error("source", "add", "missing")["code"]
        == world.error("source", "rm", ".")["code"]
        == "NOT_FOUND"
    )
    world.error("source", "add", str(world.home), status=2)
    world.kill_daemon()
    until(lambda: not any(map(is_alive, indexers)))


@pytest.mark.thorough
def test_a_source_that_holds_the_state_folder_leaves_it_alone(recall):
    recall.say("only a message")
    recall.add_source(recall.world.folder)
    assert [hit.kind for hit in recall.hits("message embedder")] == ["message"]
