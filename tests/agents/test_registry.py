import tomllib
from pathlib import Path

import pytest
import yaml

CAREFUL = """---
Name: Careful
description: Changes database migrations without losing rows.
triggers: migration, schema
host: first
tools: Read, Grep, edit, Bash
permissions:
  allow: ["shell:mknod allowed p"]
  deny: ["edit:secret.txt"]
memory: [personal]
max_steps: 4
skills: [sql]
hosts:
  claude: {model: opus, instructions: Think first., native: {color: red, background: true}}
---

Never drop a column.
"""
SQL = "---\nname: sql\ndescription: Writes portable SQL queries.\nmetadata:\n  version: 1.10\n---\nQuote every name.\n"


@pytest.fixture
def project(agents, world):
    agents.project()
    world.write({"sql/SKILL.md": SQL, "sql/notes/joins.md": "Join on keys."}, world.scratch)
    world.hctl("skill", "add", str(world.scratch / "sql"))
    world.commit({".harness/agents/careful.md": CAREFUL})
    return world


def test_a_run_is_held_to_its_definition_and_records_its_hashes(project, agents):
    project.hctl("memory", "add", "To fix the value, edit value.txt")
    project.hctl("memory", "add", "Be terse", "--scope", "personal", "--protect")
    notes = {"shell": f"cat {project.home}/skills/sql/notes/joins.md"}
    edits = [{"edit": name} for name in ("secret.txt", "value.txt", "too-late.txt")]
    agents.steps("first", {"shell": "mknod allowed p"}, notes, *edits)

    run = project.run("--agent", "careful")

    prompt = agents.prompts()[0]
    assert all(part in prompt for part in ("Never drop", "Quote every name", "notes/joins.md", "Be terse"))
    assert "edit value.txt" not in prompt
    assert [denial["subject"] for denial in run["denied"]] == ["secret.txt"] and "max_steps" in run["reason"]
    assert project.git("diff", "--name-only", "main", run["branch"]) == "value.txt"
    agent, skill = (
        project.json("agent", "resolve", "careful")["definition"],
        project.json("skill", "show", "sql"),
    )
    assert run["definitions"] == [
        {"kind": "agent", "name": "careful", "digest": agent["digest"], "version": None},
        {"kind": "skill", "name": "sql", "digest": skill["definition"]["digest"], "version": "1.10"},
    ]
    assert [use["by"] for use in skill["uses"]] == [f"run:{run['id']}"]
    assert skill["definition"]["source"] == str(project.scratch / "sql")


def test_a_profile_names_the_agent_and_model_of_each_phase(project, agents):
    agents.steps("second", {"edit": "value.txt"})
    project.settings("# Mine\n")
    project.hctl("profile", "set", "repair", "--agent", "second", "--model", "large", "--profile", "mixed")
    assert "mixed" in project.error("profile", "use", "mixd", status=2)["hint"]
    project.hctl("profile", "use", "mixed")

    run = project.run()

    assert [turn["agent"] for turn in run["turns"]] == ["first", "second"]
    assert "session/set_config_option" in set(agents.calls("second")) - set(agents.calls("first"))
    assert "the profile mixed" in project.json("agent", "resolve", "--phase", "repair")["reasons"][0]
    assert "# Mine" in (project.home / "config.toml").read_text()
    assert project.run("--agent", "second")["attempt"] == 1


def test_resolve_explains_its_choice(project):
    project.hctl("agent", "add", "careful")
    found = project.json("agent", "resolve", "--task", "Write the migration for the new schema")
    assert found["name"] == "careful"
    assert "trigger `migration`" in found["reasons"][0] and "hides the user one" in found["reasons"][-1]
    assert project.json("agent", "resolve", "--task", "Paint it blue")["name"] == "first"


def test_render_writes_each_hosts_format_and_warns_of_what_is_lost(project):
    claude, codex, opencode = (
        project.json("agent", "render", "careful", "--host", h) for h in ("claude", "codex", "opencode")
    )

    fields = yaml.safe_load(claude["text"].split("---")[1])
    assert (fields["model"], fields["maxTurns"], fields["skills"], fields["background"]) == (
        "opus",
        4,
        ["sql"],
        True,
    )
    assert "WebFetch" in fields["disallowedTools"] and claude["text"].endswith("Think first.\n")
    assert "Think first" not in tomllib.loads(codex["text"])["developer_instructions"]
    permission = yaml.safe_load(opencode["text"].split("---")[1])["permission"]
    assert (permission["bash"], permission["webfetch"]) == ({"mknod allowed p": "allow"}, "deny")
    for rendering, lost in ((claude, "`permissions`"), (codex, "`max_steps`"), (opencode, "edit:secret.txt")):
        assert any(lost in warning for warning in rendering["warnings"])


def test_sync_never_overwrites_a_file_that_the_user_owns_or_has_edited(project):
    home = Path(project.env["HOME"], ".claude")
    project.write({"agents/reviewer.md": "mine", "skills/sql/SKILL.md": "mine"}, home)

    def outcomes(*flags):
        files = project.json("agent", "sync", "--host", "claude", *flags)["files"]
        return {
            "/".join(Path(f["path"]).parts[-2:]): f["outcome"] for f in files if f["outcome"] != "unchanged"
        }

    assert outcomes("--dry-run") == outcomes()
    (home / "agents/debugger.md").write_text("edited")
    (project.repo / ".harness/agents/careful.md").write_text(CAREFUL.replace("column", "table"))
    kept = dict.fromkeys(
        ["agents/reviewer.md", "agents/debugger.md", "sql/SKILL.md", "notes/joins.md"], "kept"
    )
    assert outcomes() == kept | {"agents/careful.md": "written"}
    (project.repo / ".harness/agents/careful.md").unlink()
    assert outcomes() == kept | {"agents/careful.md": "removed"}
    assert [(home / name).read_text() for name in ("agents/reviewer.md", "agents/debugger.md")] == [
        "mine",
        "edited",
    ]
    assert not (home / "skills/sql/notes").exists()


def test_a_definition_means_the_same_however_it_was_saved_and_a_broken_one_troubles_only_itself(
    project, agents
):
    def digests():
        return {each["name"]: each["digest"] for each in project.json("agent", "ls")["definitions"]}

    clean = digests()
    (project.repo / ".harness/agents/careful.md").unlink()
    project.write({".harness/agents/Careful.MD": "\ufeff\n" + CAREFUL.replace("\n", "\r\n")})
    assert digests() == clean
    project.hctl("agent", "validate")

    faults = {
        "tool: [read]": "tools",
        "skills: [sq]": "sql",
        "host: claud": "claude",
        "tools: [a": "not YAML",
    }
    files = {f"bad-{n}.md": f"---\ndescription: x\n{line}\n---\nText" for n, line in enumerate(faults)}
    project.write(files, project.home / "agents")
    problems = project.hctl("agent", "validate", status=2).stdout.splitlines()
    assert all(cause in problem for cause, problem in zip(faults.values(), problems, strict=True))
    agents.steps("first", {"edit": "value.txt"})
    assert project.run()["state"] == "READY_FOR_QA"


def test_a_skill_can_come_from_git_but_cannot_link_to_other_files(project):
    project.commit({"skills/sql/SKILL.md": SQL.replace("1.10", "2")})
    url = f"file://{project.repo}#skills/sql"
    assert "--replace" in project.error("skill", "add", url)["hint"]
    added = project.json("skill", "add", url, "--replace")
    assert added["version"] == "2" and added["source"].endswith(project.git("rev-parse", "HEAD")[:12])

    (project.scratch / "sql/key").symlink_to(project.home / "config.toml")
    assert (
        "key" in project.error("skill", "add", str(project.scratch / "sql"), "--replace", status=2)["message"]
    )


@pytest.mark.thorough
def test_skills_and_profiles_are_listed_and_changed_in_plain_text(project):
    assert "valid" in project.hctl("skill", "validate").stdout
    shown = project.hctl("skill", "show", "sql").stdout
    assert "sql" in shown and "1.10" in shown
    assert "Dry run" in project.hctl("skill", "sync", "--host", "claude", "--dry-run").stdout
    project.hctl("skill", "sync", "--host", "claude")
    assert "up to date" in project.hctl("skill", "sync", "--host", "claude").stdout
    project.hctl("profile", "set", "repair", "--agent", "second", "--profile", "team", "--project")
    assert "[profiles.team" in (project.repo / "harness.toml").read_text()
