"""What a host loads, we load, naming what we ignore."""

import pytest

from harness_protocol.errors import HarnessError
from harnessd.registry import definitions

ALL = ["read", "edit", "shell", "network"]


def read(tmp_path, head):
    (tmp_path / "helper.md").write_text(f"---\n{head}\n---\nWork.")
    return definitions.read_agent(tmp_path / "helper.md")


@pytest.mark.parametrize(
    ("lines", "tools", "ignored"),
    [
        ("color: blue\nhooks: {Stop: []}\nmodel: inherit\nmemory: user", ALL, ["memory", "color", "hooks"]),
        ("tools: Read, TodoWrite, mcp__db__query", ["read"], ["TodoWrite", "mcp__db__query"]),
        ("tools: Bash(git diff:*, git log:*) Glob", ["shell", "read"], ["git diff"]),
        ("tools: '*'\ndisallowedTools: [Write, Task, Glob]", ["read", "shell", "network"], ["Task", "Glob"]),
        ("permissionMode: plan", ["read", "shell", "network"], []),
        ("temperature: 0.1\ntools:\n  write: false\n  bash: false", ["read", "network"], ["temperature"]),
        ("tools: {'*': false, read: true}", ["read"], []),
        ("permission: {'*': deny, read: allow}", ["read"], []),
    ],
)
def test_a_hosts_keys_and_tools_are_translated_or_named(tmp_path, lines, tools, ignored):
    agent = read(tmp_path, f"description: d\n{lines}")
    assert (agent.fields.tools, agent.fields.model) == (tools, None)
    assert all(word in phrase for word, phrase in zip(ignored, agent.ignored, strict=True))


def test_what_opencode_denies_or_asks_about_stays_so(tmp_path):
    agent = read(tmp_path, "description: d\nsteps: 5\npermission:\n  edit: ask\n  bash: {'git push *': deny}")
    permissions = agent.fields.permissions
    assert (permissions.ask, permissions.deny, agent.fields.max_steps) == (["edit"], ["shell:git push *"], 5)


@pytest.mark.parametrize(
    "description",
    [
        "Use when: tests fail",
        "[beta] `make` fails",
        "Reviews. Examples:\n<example>\nContext: a change\nuser: 'look'\n</example>",
        "Examples: " + "long " * 400 + "end",
    ],
)
def test_a_description_need_not_be_yaml(tmp_path, description):
    agent = read(tmp_path, f"name: Code Reviewer\ndescription: {description}\ntools: [Read]")
    assert (agent.name, agent.fields.description, agent.fields.tools) == (
        "code-reviewer",
        description,
        ["read"],
    )


@pytest.mark.parametrize(
    "line", ["tool: [read]", "permission: {deny: [shell]}", "permissions:\n  deny: [shell"]
)
def test_a_mistake_that_would_widen_an_agent_is_still_refused(tmp_path, line):
    with pytest.raises(HarnessError):
        read(tmp_path, f"description: d\n{line}")


@pytest.mark.thorough
def test_hosts_files_are_added_as_they_are(world):
    world.project()
    files = {
        "a.md": "---\nname: fixer\ndescription: Use when: it fails\ncolor: red\nskills: zzz\n---\nFix.",
        "b.toml": 'name = "pr_reader"\ndescription = "d"\nsandbox_mode = "read-only"\ndeveloper_instructions = "Read."',
        "knots/SKILL.md": "---\nargument-hint: [rope] [length]\n---\nTies bowlines.\n\nMore.",
    }
    world.write(files, world.scratch)

    added = world.hctl("agent", "add", str(world.scratch / "a.md")).stdout
    world.hctl("agent", "add", str(world.scratch / "b.toml"))

    assert "`color`" in added and "`zzz`" in added and "`color`" in world.hctl("agent", "validate").stdout
    assert "read-only" in world.hctl("agent", "render", "pr-reader", "--host", "codex").stdout
    assert world.json("skill", "add", str(world.scratch / "knots"))["description"] == "Ties bowlines."
