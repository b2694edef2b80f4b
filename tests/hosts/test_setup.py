import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_protocol import jsonc

OWN_HOOK = {"hooks": [{"type": "command", "command": "say done"}]}
FILES = {
    ".claude/settings.json": json.dumps(
        {"hooks": {"Stop": [OWN_HOOK]}, "env": {"KEY": "private words"}}, indent="\t"
    ),
    ".claude.json": '{"numStartups": 3, "mcpServers": {}}',
    ".codex/hooks.json": json.dumps({"hooks": {"Stop": [OWN_HOOK]}}, indent=2) + "\n",
    ".codex/config.toml": '# Mine\nmodel = "m"  # the best\n\n[mcp_servers.other]\ncommand = "x"',
    ".config/opencode/opencode.jsonc": '{\n  // Mine\n  "model": "a/b" // the best\n}\n',
}


@pytest.fixture
def home(world):
    world.settings("")
    return Path(world.env["HOME"])


def snapshot(home):
    return {str(path.relative_to(home)): path.is_file() and path.read_bytes() for path in home.rglob("*")}


@pytest.mark.thorough
@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["clean", "bom-crlf"]
)
def test_setup_merges_is_idempotent_and_is_removed_exactly(world, home, saved):
    world.write({name: saved(text) for name, text in FILES.items()}, home)
    (home / ".claude/settings.json").rename(home / "dotfiles.json")
    (home / ".claude/settings.json").symlink_to(home / "dotfiles.json")
    (home / "dotfiles.json").chmod(0o640)
    before = snapshot(home)
    shown = world.hctl("setup", "--dry-run").stdout
    assert "hook claude" in shown and "private words" not in shown
    assert "--yes" in world.error("setup", status=2)["message"] and snapshot(home) == before

    done = world.json("setup", "--yes")

    assert sorted(Path(path).read_bytes() for path in done["backups"]) == sorted(
        before[name] for name in FILES
    )
    assert (home / ".claude/settings.json").is_symlink() and (
        home / "dotfiles.json"
    ).stat().st_mode & 0o777 == 0o640
    for name in (".claude/settings.json", ".codex/hooks.json"):
        own, ours = json.loads((home / name).read_bytes())["hooks"]["Stop"]
        assert own == OWN_HOOK and str(world.home) in ours["hooks"][0]["command"]
    codex = (home / ".codex/config.toml").read_text("utf-8-sig")
    assert "# the best" in codex and set(tomllib.loads(codex)["mcp_servers"]) == {"other", "harnessd"}
    assert "trusted_hash" not in codex
    assert '"a/b", // the best' in (home / ".config/opencode/opencode.jsonc").read_text()
    installed = snapshot(home)
    assert world.json("setup", "--yes")["backups"] == [] and snapshot(home) == installed
    world.hctl("setup", "--yes", "--runs", "--stop-hook")
    assert (home / "dotfiles.json").read_text().count("--hold") == 1
    assert not any(host["changed"] for host in world.json("setup", "--yes")["hosts"])
    world.hctl("setup", "--remove", "--yes")
    assert snapshot(home) == before


def test_removal_takes_the_files_that_it_made_and_keeps_what_was_added_since(world, home):
    before = snapshot(home)
    for host in ("claude", "codex", "opencode"):
        world.hctl("setup", host, "--yes")
    settings = json.loads((path := home / ".claude/settings.json").read_text())
    settings["hooks"]["Stop"].append(OWN_HOOK)
    path.write_text(json.dumps(settings))

    world.hctl("setup", "--remove", "--yes")

    assert json.loads(path.read_text()) == {"hooks": {"Stop": [OWN_HOOK]}}
    assert set(snapshot(home)) - set(before) == {".claude", ".claude/settings.json"}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (".claude.json", "{", "not valid JSON"),
        (".claude/settings.json", "// Mine\n{}", "has a comment"),
        (".claude/settings.json", '{"hooks": []}', "`hooks`"),
        (".claude.json", '{"mcpServers": {"harnessd": {"command": "mine"}}}', "of your own"),
        (".codex/config.toml", "model = ", "not valid TOML"),
    ],
)
def test_a_file_that_cannot_be_merged_is_refused_and_its_host_left_whole(world, home, name, text, cause):
    world.write({name: text}, home)
    before = snapshot(home)
    assert cause in world.hctl("setup", name[1:].split("/")[0].split(".")[0], "--yes", status=1).stdout
    assert snapshot(home) == before


def test_keys_that_the_user_adds_to_our_server_stay_in_it_and_go_with_it(world, home):
    world.write({".codex/config.toml": '[mcp_servers.mine]\ncommand = "x"'}, home)
    world.hctl("setup", "codex", "--yes")
    with (path := home / ".codex/config.toml").open("a") as file:
        file.write('# Off for now\nenabled = false\n\nrequired = true\n\n# Later\n[tui]\ntheme = "dark"\n')

    assert "trust" not in world.hctl("setup", "--yes", "--runs").stdout
    servers = tomllib.loads(path.read_text())["mcp_servers"]
    assert servers["harnessd"]["required"] and "runs" in servers["harnessd"]["args"]
    world.hctl("setup", "--remove", "--yes")
    assert tomllib.loads(path.read_text()) == {
        "mcp_servers": {"mine": {"command": "x"}},
        "tui": {"theme": "dark"},
    }
    assert "# Later" in path.read_text()


def test_guided_setup_asks_which_projects_to_capture_and_says_how_to_trust(world, home):
    (home / ".codex").mkdir()
    screen = world.on_a_terminal("setup", when={"Make these changes?": "y\n", "all projects?": "n\n"})
    assert "trust the harnessd hooks" in screen and "hctl capture on" in screen
    assert world.json("capture")["is_on"] is False


@pytest.mark.thorough
def test_doctor_gives_a_fix_for_each_fault_and_starts_no_daemon(world, home):
    world.hctl("setup", "claude", "--yes")
    sound = {each["check"]: each["status"] for each in world.json("doctor")["checks"]}
    assert sound.items() >= {"daemon": "note", "git": "ok", "claude hooks": "ok", "MCP server": "ok"}.items()
    assert not (world.home / "socket-path").exists()
    (home / ".claude/settings.json").write_text('{"disableAllHooks": true}')
    world.hctl("status")

    checks = {each["check"]: each for each in world.json("doctor", status=1)["checks"]}

    assert [checks[name]["status"] for name in ("database", "index", "model", "claude MCP")] == ["ok"] * 4
    assert "hctl setup claude" in checks["claude hooks"]["fix"] and checks["claude hook trust"]["fix"]
    assert "nothing has been captured" in checks["claude capture"]["detail"]


KEYS = st.text('ab/"}, ', min_size=1, max_size=3)
VALUES = st.recursive(
    st.none() | KEYS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2)
)


@given(
    st.dictionaries(KEYS, VALUES, min_size=1, max_size=3),
    st.sampled_from([None, 2]),
    st.sampled_from(["", ",", " // c\n", ", /* } */"]),
)
def test_adding_a_member_and_removing_it_gives_the_same_text(document, indent, ending):
    text = json.dumps(document, indent=indent)[:-1].rstrip() + ending + "\n}"
    added = jsonc.append(text, (), "new", {"x": [1]})
    assert jsonc.loads(added) == document | {"new": {"x": [1]}}
    assert jsonc.remove(added, (), "new") == text
