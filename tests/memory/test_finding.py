"""Titles, the timeline and the filters of a search."""

import pytest

from harness_protocol.conversations import ImportConversation, Row
from harness_protocol.threads import ListThreads, ReadTimeline
from harnessd.memory import path_globs, titles
from tests.support.world import World


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("Hi there! Fix the export.\r\nIt times out.", "Fix the export."),
        ("\ufeff## Add paging\n\nDetails", "Add paging"),
        ("```\nTraceback\n```\n[Image #1] why does this crash?", "why does this crash?"),
        ("<ide_opened_file>a.py</ide_opened_file>\n/review 42", "/review 42"),
        ("你好。修复导出", "修复导出"),
        ("word " * 40, "word " * 14 + "word..."),
        ("ok, go on", None),
        ("/model opus", None),
    ],
)
def test_a_title_is_the_first_thing_that_is_asked_for(text, title):
    assert titles.from_request(text) == title


def test_a_path_finds_the_memories_whose_globs_overlap_it():
    for path in ("packages", "packages/web", "packages/web/src/a.ts", "packages/**"):
        assert path_globs.overlap([path], ["packages/web/**/*.ts"])
    for path in ("packages/api", "packages/web/README.md", "docs/**"):
        assert not path_globs.overlap([path], ["packages/web/**/*.ts"])


def converse(recall, name, day, branch, *said):
    rows = [
        Row(id=f"{name}{number}", role=role, text=text, at=f"{day}T23:30:00Z")
        for number, (role, text) in enumerate(said)
    ]
    recall.call(ImportConversation, host="claude", conversation=name, branch=branch, rows=rows)


@pytest.fixture
def history(hybrid):
    """Hundreds of good matches for "cache", and a few poor ones that only a filter brings to the top."""
    files = {f"api/m{number}.py": f"cache = cache_{number}\n" for number in range(130)}
    hybrid.world.commit(files | {"web/src/page.ts": "// the page keeps a cache of many other small things\n"})
    hybrid.add_source()
    converse(hybrid, "loud", "2026-06-01", "main", *[("assistant", f"cache {n}") for n in range(300)])
    converse(
        hybrid,
        "old",
        "2026-05-08",
        "pages",
        ("user", "hello"),
        ("user", "Could the product pages be kept in some cache or other for a while?"),
        ("tool", "Edited src/page.ts"),
    )
    converse(
        hybrid, "named", "2026-05-20", "main", ("assistant", "In page.ts a cache is of little or no use")
    )
    hybrid.remember("Never put a cache in front of the basket", paths=["web/**"])
    hybrid.remember("The cache of tokens is shared")
    return hybrid


@pytest.mark.thorough
def test_filters_apply_before_the_best_hits_are_taken(history):
    def found(**filters):
        return {hit.thread or hit.path or hit.text[:5] for hit in history.hits("cache", limit=5, **filters)}

    for _ in ("in the overlay", "in the index"):
        assert found(until="2026-05-08") == found(branch="pages") == found(roles=["user"]) == {"claude:old"}
        assert found(since="2026-05-09", until="2026-05-31") == {"claude:named"}
        assert found(since="1h") == {"Never", "The c"}
        assert found(paths=["web"]) == {"claude:old", "claude:named", "web/src/page.ts", "Never"}
        assert found(paths=["web"], branch="main") == {"claude:named"}
        assert found(branch="other") == set()
        history.wait("embedded")
    assert "claude:old" not in found()
    world = history.world
    printed = world.hctl("search", "Edited", "--role", "tool", "--path", ".", cwd=world.repo / "web").stdout
    assert 'on pages, in "Could the product pages' in printed
    assert "2026-05-08" in world.error("search", "cache", "--since", "last spring", status=2)["hint"]
    world.error("search", "cache", "--since", "1d", "--until", "2d", status=2)


@pytest.mark.thorough
def test_the_timeline_is_in_the_order_of_time_and_all_projects_are_for_people(history):
    world = history.world
    other = World(world.folder / "other")
    other.env |= {"HARNESSD_HOME": str(world.home)}
    other.project().hctl("memory", "add", "Penguins live elsewhere", "--about", "value.txt")

    entries = history.call(ReadTimeline).entries
    assert [entry.id for entry in entries[2:]] == ["claude:loud", "claude:named", "claude:old"]
    [old] = history.call(ReadTimeline, branch="pages", paths=["*.ts"]).entries
    assert (old.messages, old.files, old.title[:9]) == (3, ["src/page.ts"], "Could the")
    assert old.title in [thread.title for thread in history.call(ListThreads).threads]
    printed = world.hctl("timeline", "--until", "2026-05-31", "-n", "1").stdout
    assert printed.startswith("2026-05-20\n  23:30  In page.ts") and "1 earlier" in printed

    assert history.hits("penguins", kinds=["memory"]) == []
    [hit] = world.json("search", "penguins", "--all", "--kind", "memory")["hits"]
    assert (hit["project"], hit["stale"]) == (str(other.repo), False)
    assert str(other.repo) in world.hctl("timeline", "--all", cwd=world.scratch).stdout

    asks = "hctl search penguins --all; hctl timeline --all; hctl timeline --branch pages"
    world.project(f'({asks}) > "$SCRATCH/seen" 2>&1; echo fixed > value.txt').run()
    seen = (world.scratch / "seen").read_text()
    assert seen.count("only in its own project") == 2 and "claude:old" in seen and "Penguins" not in seen
