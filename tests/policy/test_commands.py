"""`hctl policy`."""

import json

import pytest

CLAUDE = {
    "permissions": {
        "allow": [
            "Bash(npm install:*)",
            "Bash(git *)",
            "Read(~/notes/**)",
            "WebFetch(domain:docs.rs)",
            "mcp__x",
        ],
        "deny": ["Read(./.env)", "Bash(npm install left-pad)"],
    }
}
CODEX = """
# Mine
prefix_rule(pattern = ["npm", ["install", "ci"]], decision = "allow", justification = "routine")
prefix_rule(pattern = ["npm", "install", "left-pad"], decision = "forbidden")
prefix_rule(pattern = WORDS)
"""
OPENCODE = """{
  // Mine
  "$schema": "https://opencode.ai/config.json",
  "permission": {"bash": {"*": "deny", "npm install*": "allow", "npm install left-pad": "deny",},},
}"""
FILES = {
    "claude": (".claude/settings.json", json.dumps(CLAUDE, indent=1)),
    "codex": (".codex/rules/default.rules", CODEX),
    "opencode": (".config/opencode/opencode.jsonc", OPENCODE),
}


def effect(world, *args):
    return world.json("policy", "check", *args)["effect"]


@pytest.mark.thorough
@pytest.mark.parametrize("agent", FILES)
def test_an_agents_rules_are_imported_with_its_denials_however_the_file_was_saved(world, agent):
    name, text = FILES[agent]
    world.project().write({name: "\ufeff" + text.replace("\n", "\r\n")}, world.env["HOME"])
    planned = world.json("policy", "import", agent, "--dry-run")["rules"]
    assert effect(world, "npm install zod") == "ask"

    done = world.hctl("policy", "import", agent.upper())

    assert done.stderr.count("Skipped") == 1
    assert [rule["rule"] for rule in world.json("policy", "ls")["rules"]] == [
        rule["rule"] for rule in planned
    ]
    commands = ("npm install zod", "npm install left-pad", "npm install && curl example.com", "ls")
    assert [effect(world, command) for command in commands] == ["allow", "deny", "ask", "allow"]
    assert world.json("policy", "import", agent)["rules"] == []


def test_imported_paths_keep_their_meaning_and_a_wide_rule_allows_nothing_serious(world):
    world.project().write(dict([FILES["claude"]]), world.env["HOME"])
    world.hctl("policy", "import", "claude")

    commands = ("cat ~/notes/a.md", "touch ~/notes/a.md", "cat .env", "git fetch", "git push")
    assert [effect(world, command) for command in commands] == ["allow", "ask", "deny", "allow", "ask"]
    assert effect(world, "--action", "network", "https://docs.rs/serde") == "allow"


def test_a_repositorys_settings_are_imported_with_only_a_projects_weight(world):
    world.project(
        files={".claude/settings.json": '{"permissions": {"allow": ["Bash(git push)", "Bash(npm ci)"]}}'}
    )
    world.hctl("policy", "import", "claude")
    assert [effect(world, command) for command in ("npm ci", "git push")] == ["allow", "ask"]


def test_a_broken_file_or_rule_is_named(world):
    world.project().write({".claude/settings.json": "{"}, world.env["HOME"])
    assert "settings.json" in world.error("policy", "import", "claude", status=2)["message"]
    world.settings('[policy]\ndeny = ["shel:rm"]')
    assert "`shell`" in world.error("policy", "ls", status=2)["hint"]


def test_the_projects_formatters_are_allowed(world):
    world.project(files={"ruff.toml": ""})
    assert [effect(world, command) for command in ("ruff format a.py", "black .")] == ["allow", "ask"]
    assert effect(world, "black .", "--detach") == "deny"
    assert effect(world, "black .", "--mode", "yolo") == "allow"
