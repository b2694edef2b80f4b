"""Memories that apply only to some paths, or only for some time."""

import json
from datetime import UTC, datetime

import pytest

from harness_protocol.errors import HarnessError
from harness_protocol.memories import EditMemory, ListMemories
from harnessd.memory import path_globs, paths_in_play, times
from harnessd.projects.project_records import Place
from tests.support.hooks import Hooks
from tests.support.recall import Recall
from tests.support.world import FIX

MONOREPO = {
    "packages/web/package.json": '\ufeff{"name": "@shop/storefront"}',
    "packages/web/src/Button.tsx": "export const Button = 1\n",
    "packages/web/src/index.ts": "export {}\n",
    "packages/api/src/index.ts": "export {}\n",
    "packages/api/src/web/hooks.ts": "export {}\n",
    "docs/guide.md": "Guide\n",
}
WEB = ["packages/web/**"]
NOW = datetime(2026, 5, 8, 12, tzinfo=UTC).timestamp()


@pytest.fixture
def place_at(tmp_path):
    root = tmp_path.resolve()
    for path, text in MONOREPO.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return lambda folder="": Place("key", str(root), str(root / folder))


@pytest.mark.parametrize(
    ("globs", "path", "applies"),
    [
        (WEB, "packages/web/", True),
        (WEB, "Packages/Web/src/a.ts", True),
        (WEB, "packages/", False),
        (WEB, "packages/web-admin/a.ts", False),
        (["packages/web"], "packages/web/src/", True),
        (["packages/web/**/*.{ts,tsx}"], "packages/web/", True),
        (["packages/web/**/*.{ts,tsx}"], "packages/web/src/a.tsx", True),
        (["packages/web/**/*.{ts,tsx}"], "packages/web/README.md", False),
        (["*.sql"], "packages/api/schema.sql", True),
        (["**/*.sql"], "packages/api/", False),
        (["packages/*/migrations/**"], "packages/api/migrations/", True),
        ([*WEB, "!packages/web/legacy/**"], "packages/web/legacy/", False),
        (["!docs/**"], "src/a.py", True),
        (["!docs/**"], "docs/a.md", False),
        (["app/[id]/page.tsx"], "app/[id]/page.tsx", True),
        (["broken\\"], "broken", False),
    ],
)
def test_globs_apply_to_files_and_to_the_folders_that_hold_them(globs, path, applies):
    assert path_globs.applies(globs, [path]) == applies
    assert path_globs.applies([], []) and not path_globs.applies(globs, [])


@pytest.mark.parametrize(
    ("folder", "text", "is_web"),
    [
        ("packages/web/src", "add a button", True),
        ("", "add a button", False),
        ("packages", "add a button", False),
        ("", "See packages/web.", True),
        ("", "create `packages/web/src/New.tsx`", True),
        ("", "look at @packages/web/src/index.ts:12", True),
        ("", r"open packages\web\src\index.ts", True),
        ("", "请修改packages/web/src/index.ts里的按钮", True),
        ("", "rename Button.tsx", True),
        ("", "rename index.ts", False),
        ("", "bump @shop/storefront", True),
        ("", "fix the web build", True),
        ("", "add a web hook to the api package", False),
        ("", "add a web hook to packages/api", False),
        ("", "fix src/web/hooks.ts", False),
        ("", "read https://example.org/packages/web/a.ts", False),
        ("packages/api", "search the web for it", False),
        ("packages/api", "fix src/index.ts", False),
        ("packages/api", "do the same in the web package", True),
        ("packages/api", "compare with ../web/src/index.ts", True),
        ("packages/api", "compare with packages/web/src/index.ts", True),
    ],
)
def test_the_folder_and_what_the_text_names_are_in_play(place_at, folder, text, is_web):
    paths = paths_in_play.find(place_at(folder), text)
    assert path_globs.applies(WEB, paths) == path_globs.applies(["packages/web/src/**"], paths) == is_web


@pytest.mark.parametrize(
    ("folder", "written", "stored"),
    [
        ("", " packages/web/** ", "packages/web/**"),
        ("", "./docs", "/docs"),
        ("", "*.sql", "*.sql"),
        ("", "{root}/packages/web", "packages/web"),
        ("packages/web", ".", "packages/web"),
        ("packages/web", "src/**", "packages/web/src/**"),
        ("packages/web", "*.css", "packages/web/**/*.css"),
        ("packages/web", "packages/api/**", "packages/api/**"),
        ("packages/web", "!../api/", "!packages/api/"),
    ],
)
def test_globs_are_taken_from_the_callers_folder(place_at, folder, written, stored):
    place = place_at(folder)
    assert path_globs.from_root([written.format(root=place.root)], place) == [stored]


@pytest.mark.parametrize("written", ["../other/**", "/nowhere/**", "a\\", "!", "{a,b}" * 9, "*a" * 20])
def test_a_glob_that_could_never_apply_is_refused(place_at, written):
    with pytest.raises(HarnessError):
        path_globs.from_root([written], place_at())


def test_times_are_durations_dates_or_moments():
    assert times.expiry("1D 12h", NOW) == times.expiry("2026-05-10T02:00+02:00", NOW)
    assert times.expiry("2 weeks", NOW).startswith("2026-05-22T12:00")
    assert times.expiry("2026-05-08", NOW).startswith("2026-05-08T23:59:59")
    assert times.expiry("Never", NOW) is None and times.expiry("999999999y", NOW).startswith("9999")
    assert times.since("yesterday", NOW) == times.since("2026-05-07", NOW) == times.until("36h ago", NOW)
    for wrong in ("0d", "-3d", "30", "3 fortnights", "2020-01-01", "2027-13-01", "soon"):
        with pytest.raises(HarnessError):
            times.expiry(wrong, NOW)


@pytest.mark.thorough
def test_a_memory_with_paths_arrives_when_they_come_into_play(recall, world):
    world.commit(MONOREPO)
    hooks = Hooks(world)
    rule = world.json("memory", "add", "--protect", "--paths", *WEB, "*.css", "Use design tokens")
    assert (rule["text"], rule["paths"]) == ("Use design tokens", [*WEB, "*.css"])
    for number in range(30):
        recall.remember(f"Pagination cursors are opaque, case {number}", paths=WEB)
    recall.remember("Pagination cursors here are signed, and last for an hour", paths=["packages/api"])
    recall.wait()

    assert "tokens" not in hooks.start()
    given = hooks.prompt("pagination cursors in packages/api")
    assert "signed" in given and "opaque" not in given and "tokens" not in given
    edit = {"file_path": str(world.repo / "packages/web/src/index.ts")}
    hooks.send("PostToolUse", tool_name="Edit", tool_input=edit)
    assert "tokens" in hooks.prompt("go on")
    assert "tokens" in hooks.start(session="s2", cwd=world.repo / "packages/web")
    assert "tokens" not in recall.at(world.repo / "packages/api").context("use design tokens").text
    assert "tokens" in recall.context("restyle main.css").text
    assert "for packages/web/** *.css" in world.hctl("search", "design tokens").stdout

    world.hctl("memory", "edit", rule["id"], "--paths", "")
    assert "tokens" in recall.context("anything").text
    world.hctl("memory", "add", "One", "--topic", "t", "--paths", "docs", "--expires", "2w")
    again = world.json("memory", "add", "Two", "--topic", "t")
    assert again["paths"] == ["/docs"] and again["expires_at"]


@pytest.mark.thorough
def test_a_run_gets_the_rules_of_what_it_names_or_has_changed(recall, world):
    first_turn = "echo 1 > packages/web/src/index.ts"
    world.project(f'[ "$HARNESS_ATTEMPT" = 1 ] && {first_turn} || {FIX}', files=MONOREPO)
    for folder in ("packages/web", "packages/api", "docs"):
        recall.remember(f"Rule of {folder}", protect=True, paths=[f"{folder}/**"])
    world.run(task="Fix the value, as docs/guide.md says")
    assert "Rule of docs" in world.prompt(1) and "Rule of packages" not in world.prompt(1)
    assert "Rule of packages/web" in world.prompt(2) and "Rule of packages/api" not in world.prompt(2)


@pytest.mark.thorough
def test_an_expired_memory_is_only_listed_and_travels_as_such(request, clocks, world):
    world.settings("")
    request.getfixturevalue("embedded")
    world.project()
    recall = Recall(world)
    frozen = recall.remember("Staging is frozen", protect=True, expires="3d", paths=["*"])
    recall.remember("Staging is slow", expires="1h", topic="speed")
    recall.wait()
    assert len(recall.hits("staging")) == 2 and "frozen" in recall.context("see a.py").text

    clocks.wall_offset_s = 4 * 86400
    assert recall.hits("staging") == [] and recall.context("is staging frozen? see a.py").text == ""
    assert Hooks(world).prompt("is staging frozen? see a.py") == ""
    assert world.hctl("memory", "ls").stdout.count("expired") == 2
    exported = world.scratch / "memories.jsonl"
    world.hctl("memory", "export", str(exported))
    assert json.loads(exported.read_text().split("\n")[0])["revisions"][0]["expires_at"] == frozen.expires_at
    world.hctl("memory", "forget", frozen.id)
    world.hctl("memory", "import", str(exported), "--restore-forgotten")
    assert [(m.expired, m.paths) for m in recall.call(ListMemories).memories] == [(True, []), (True, ["*"])]

    assert not recall.remember("Staging is fast", topic="speed").expired
    recall.call(EditMemory, id=frozen.id, expires="never")
    assert len(recall.hits("staging", kinds=["memory"])) == 2
