"""`hctl memory import --from-hosts`, and that no host is sent what it loads."""

import re

import pytest

from harnessd.memory.host_loading import LoadedFiles
from harnessd.projects.project_records import Place
from harnessd.registry import host_notes
from tests.support.hooks import Hooks

GUIDE = """# CLAUDE.md

This file provides guidance to Claude Code.
<!-- A word for maintainers -->
## Money

Never do these:
- Round in floats
- Cache prices,
  even briefly

To release:

1. Tag it
2. Push it

```sh
# no heading

make release
```
@docs/more.md
"""


@pytest.mark.parametrize("text", [GUIDE, GUIDE.replace("\n", "\r\n")])
def test_a_note_keeps_its_heading_lead_in_steps_and_code(text):
    assert host_notes.split(text) == [
        "Money: Never do these: Round in floats",
        "Money: Never do these: Cache prices,\n  even briefly",
        "Money: To release:\n1. Tag it\n2. Push it\n```sh\n# no heading\n\nmake release\n```",
    ]


@pytest.mark.parametrize(
    ("host", "is_run", "loaded"),
    [
        ("claude", False, ["CLAUDE.md"]),
        ("codex", False, ["AGENTS.override.md"]),
        ("opencode", False, ["AGENTS.md"]),
        ("codex", True, ["CLAUDE.md", "AGENTS.md", "AGENTS.override.md"]),
        ("command", True, []),
    ],
)
def test_each_host_loads_its_own_files(tmp_path, host, is_run, loaded):
    names = ["CLAUDE.md", "AGENTS.md", "AGENTS.override.md"]
    for name in names:
        (tmp_path / name).write_text(f"- Hello. This **sentence** is in `{name}`.\n")
    files = LoadedFiles(host, Place("p", str(tmp_path), str(tmp_path)), is_run)
    assert [name for name in names if files.has_text(f"this sentence is in {name}")] == loaded


def in_force(world):
    return {each["text"]: each for each in world.json("memory", "ls")["memories"] if not each["expired"]}


@pytest.mark.thorough
def test_notes_are_imported_once_follow_their_files_and_go_only_to_hosts_that_lack_them(world):
    world.settings("")
    world.project()
    invoices = "Invoices are rounded to whole cents"
    files = {
        "CLAUDE.md": f"\ufeff- {invoices}\r\n- Backups go to tape\r\n\r\n@docs/more.md\r\n\r\n@../outside.md",
        "docs/more.md": "Refunds need a manager's approval",
        "AGENTS.md": "- Backups go to tape\n- Newsletters leave on Fridays",
        "web/AGENTS.md": "Buttons use the design tokens",
        ".claude/rules/sql.md": "---\npaths:\n  - **/*.{sql,psql}\n---\nKeywords are upper case",
    }
    world.write(files | {"../outside.md": "Not the project's"})
    notes = f".claude/projects/{re.sub('[^A-Za-z0-9]', '-', str(world.repo))}/memory"
    own = {
        ".codex/AGENTS.md": "Answer in Dutch <private>please</private>",
        f"{notes}/MEMORY.md": "- [Ports](ports.md) - where things listen",
        f"{notes}/ports.md": "---\nname: ports\n---\nStaging listens on 8443",
    }
    world.write(own, world.env["HOME"])

    assert world.json("memory", "import", "--from-hosts")["added"] == 8
    assert world.json("memory", "import", "--from-hosts")["unchanged"] == 8

    first = in_force(world)
    assert first["Buttons use the design tokens"]["paths"] == ["web/**"]
    assert first["Keywords are upper case"]["paths"] == ["**/*.{sql,psql}"]
    assert first["Answer in Dutch"]["scope"] == "personal" and "Staging listens on 8443" in first
    world.hctl("search", "invoices")
    hooks = Hooks(world)
    lacking = {
        "How are invoices rounded?": ("whole cents", ["codex", "opencode"]),
        "Do refunds need approval?": ("manager", ["codex", "opencode"]),
        "When do newsletters leave?": ("Fridays", ["claude"]),
    }
    for prompt, (fact, hosts) in lacking.items():
        assert [
            host for host in ("claude", "codex", "opencode") if fact in hooks.prompt(prompt, host=host)
        ] == hosts

    world.hctl("memory", "forget", first["Staging listens on 8443"]["id"])
    world.hctl("memory", "edit", first["Newsletters leave on Fridays"]["id"], "Newsletters leave daily")
    world.write({"CLAUDE.md": "- Invoices are rounded to whole euros", "AGENTS.md": "- Backups go to tape"})
    done = world.json("memory", "import", "--from-hosts")

    assert [done[count] for count in ("added", "updated", "ended", "forgotten")] == [0, 1, 1, 1]
    now = in_force(world)
    assert now["Invoices are rounded to whole euros"]["id"] == first[invoices]["id"]
    assert "Newsletters leave daily" in now and "Refunds need a manager's approval" not in now
    world.write(files)
    world.hctl("memory", "import", "--from-hosts")
    assert "Refunds need a manager's approval" in in_force(world)
