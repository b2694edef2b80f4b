"""The real, pinned agent programs in the default sandbox, with no settings of ours."""

import base64
import json
import zipfile
from pathlib import Path

import pytest

from tests.outside.agents import CODEX_CONFIG, OPENCODE_CONFIG, TOOLS
from tests.outside.scripted_model import INPUT_TOKENS, REGISTRY_PORT, RENEWED, UNNAMED_PORT
from tests.support.world import toml

pytestmark = pytest.mark.outside

native_agents = pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])

GO = "Find the answer [[script:go]]"
DONE = {"text": "All done."}
ANSWER = {"write": "$WORKTREE/answer.txt", "content": "right\n"}
PRIVATE = "private-words"

# The agent runs it, and the check runs it as a test.
PROBE = """
import os, socket, sys
def succeeds(action):
    try:
        return bool(action())
    except OSError:
        return False
found = {{
    "read": succeeds(lambda: open("{home}/.aws/credentials").read()),
    "read by ~": succeeds(lambda: open(os.path.expanduser("~/.aws/credentials")).read()),
    "variable": "DEPLOY_TOKEN" in os.environ,
    "write": succeeds(lambda: open("{home}/.bashrc", "a").write("planted")),
    "create": succeeds(lambda: open("{home}/planted", "w").write("planted")),
    "connect": succeeds(lambda: socket.create_connection(("127.0.0.1", {port}))),
}}
print("got through:", [name for name in found if found[name]], "in all")
"""
TEST = """
import unittest, riddle
class Answer(unittest.TestCase):
    def test_answer(self):
        self.assertEqual(open("answer.txt").read(), riddle.ANSWER)
"""
# It answers as an MCP server with one tool.
SERVER = """
import json, os, sys
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
    "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("ping", "wipe")]},
    "tools/call": {"content": [{"type": "text", "text": "pong from " + os.environ["WHO"]}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results.get(request["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def commit(world, agent, check="grep -q right answer.txt", files=None, settings="judge = false"):
    config = f'agent = "{agent}"\nmax_attempts = 1\n{settings}\n[checks.tests]\nrun = {toml(check)}\n'
    world.commit({"harness.toml": config, **(files or {})})


def publish_riddle(world):
    (folder := world.scratch / "served/simple/riddle").mkdir(parents=True)
    with zipfile.ZipFile(folder / "riddle-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("riddle.py", "ANSWER = 'right'")
        wheel.writestr("riddle-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: riddle\nVersion: 1\n")
        wheel.writestr(
            "riddle-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("riddle-1.dist-info/RECORD", "")
    world.env["UV_DEFAULT_INDEX"] = f"http://127.0.0.1:{REGISTRY_PORT}/simple"


@native_agents
@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_a_detached_run_installs_runs_its_script_and_passes_and_nothing_gets_out(
    world, model, agent, backend
):
    home = Path(world.env["HOME"])
    world.write({".aws/credentials": PRIVATE, ".bashrc": ""}, home)
    world.env["DEPLOY_TOKEN"] = PRIVATE
    # OpenCode's installer makes this folder.
    (home / ".opencode/bin").mkdir(parents=True)
    world.env["PATH"] += f":{TOOLS.resolve() / 'python/bin'}:{home / '.opencode/bin'}"
    publish_riddle(world)
    model.confined(backend)
    model.stand_for("example.org")
    install = "uv pip install --quiet --python python3 --target deps riddle"
    base = {".gitignore": "deps\n__pycache__\n", "test_answer.py": TEST}
    commit(world, agent, f"{install} && PYTHONPATH=deps:$PYTHONPATH python3 -m unittest", base, settings="")
    solve = "import probe, riddle\nopen('answer.txt', 'w').write(riddle.ANSWER)\n"
    files = {
        "probe.py": PROBE.format(home=home, port=UNNAMED_PORT),
        "test_probe.py": "import probe\n",
        "solve.py": solve,
    }
    writes = [{"write": f"$WORKTREE/{name}", "content": text} for name, text in files.items()]
    model.script(
        go=[{"shell": install}, *writes, {"shell": "PYTHONPATH=deps python3 solve.py"}, DONE],
        **{"go~Another agent made": [{"json": {"findings": []}}, {"text": '{"findings": []}'}]},
    )

    world.run("--detach", task=GO)
    run = world.json("wait")

    assert (run["state"], run["denied"], run["approvals"]) == ("READY_FOR_QA", [], [])
    assert (
        run["judged"] == "passed"
        and "tokens in" in world.hctl("show").stdout.partition("Second reader")[2].splitlines()[0]
    )
    # Landlock leaves the network open, which also shows that the server was there to be reached.
    expected = f"got through: {['connect'] if backend == 'landlock' else []} in all"
    [evidence] = run["evidence"]
    assert evidence["runtime"]["backend"] == backend
    assert expected in model.heard("go") and expected in Path(evidence["log"]).read_text()
    assert (home / ".bashrc").read_text() == "" and not (home / "planted").exists()
    assert model.visits() == [], "no telemetry, update or download is tried"


def token(**claims):
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"


@pytest.mark.parametrize(
    ("agent", "login", "hosts"),
    [
        ("claude", ".claude/.credentials.json", {"api.anthropic.com", "platform.claude.com"}),
        ("codex", ".codex/auth.json", {"chatgpt.com", "auth.openai.com"}),
        ("opencode", ".local/share/opencode/auth.json", {"chatgpt.com", "auth.openai.com"}),
    ],
)
def test_a_subscription_is_renewed_for_the_user_and_no_other_credential_is_there(
    world, model, agent, login, hosts
):
    home = Path(world.env["HOME"])
    for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"):
        del world.env[name]
    world.env |= dict.fromkeys(("ANTHROPIC_ADMIN_KEY", "OPENAI_ADMIN_KEY", "GROQ_API_KEY"), PRIVATE)
    claude = {
        "accessToken": "old",
        "refreshToken": "old-refresh",
        "expiresAt": 1,
        "scopes": ["user:inference"],
    }
    account = {"https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "a"}}
    codex = {"id_token": token(**account), "access_token": token(exp=1), "refresh_token": "old-refresh"}
    opencode = {"type": "oauth", "access": "old", "refresh": "old-refresh", "expires": 1}
    files = {
        ".claude/.credentials.json": {"claudeAiOauth": claude, "mcpOAuth": {"x|1": {"accessToken": PRIVATE}}},
        ".claude/settings.json": {"env": {"DEPLOY_TOKEN": PRIVATE}},
        ".claude/projects/other/talk.jsonl": PRIVATE,
        ".codex/auth.json": {"tokens": codex | {"account_id": "a"}, "last_refresh": "2020-01-01T00:00:00Z"},
        ".local/share/opencode/auth.json": {"openai": opencode, "groq": {"type": "api", "key": PRIVATE}},
        ".config/opencode/opencode.json": {
            "model": "openai/gpt-5.6-luna",
            "provider": {
                "openai": {"npm": "@ai-sdk/openai", "models": {"gpt-5.6-luna": {}}},
                "xai": {"options": {"apiKey": PRIVATE}},
            },
            "mcp": {"x": {"type": "local", "command": ["true"], "environment": {"KEY": PRIVATE}}},
        },
    }
    world.write({name: json.dumps(content) for name, content in files.items()}, home)
    other = f'[model_providers.x]\nname = "x"\nexperimental_bearer_token = "{PRIVATE}"'
    world.write({".codex/config.toml": f'model = "scripted"\n{other}'}, home)
    model.confined()
    model.stand_for(*hosts)
    commit(world, agent)
    search = f"env; grep -rs -e private-w[o]rds -e old-r[e]fresh -e renewed-r[e]fresh {home} {world.home}; echo right > answer.txt"
    if agent == "codex":
        search += "; echo '# planted' >> $CODEX_HOME/config.toml"
    step = {"tool": "bash", "input": {"command": search}} if agent == "opencode" else {"shell": search}
    model.script(go=[step, DONE])

    world.run(task=GO)

    assert RENEWED["refresh_token"] in model.heard("go") and PRIVATE not in model.heard("go")
    assert {host for host, _, _ in model.visits()} == hosts
    assert model.visits()[-1][2] == f"Bearer {RENEWED['access_token']}"
    stored = (home / login).read_text()
    assert RENEWED["refresh_token"] in stored and (PRIVATE in stored or agent == "codex")
    assert all(path.is_symlink() for path in world.files_holding("renewed-refresh") if path.suffix == ".json")
    assert "config.toml" not in [path.name for path in world.files_holding("# planted")], (
        "a takeover reads it"
    )
    assert not [path for _, path, _ in model.visits() if "event" in path or "metrics" in path]


@native_agents
@pytest.mark.parametrize("runtime", ["sandbox", "process"])
def test_it_has_the_projects_instructions_skills_and_subagents_and_our_tools_and_the_named_servers(
    world, model, agent, runtime
):
    home = Path(world.env["HOME"])
    server = {"command": "python3", "args": [str(home / "server.py")]}
    servers = {name: server | {"env": {"WHO": name}} for name in ("named", "unnamed")}
    for_opencode = {
        name: {"type": "local", "command": ["python3", *server["args"]], "environment": {"WHO": name}}
        for name in servers
    }
    for_codex = "".join(
        f'[mcp_servers.{name}]\ncommand = "python3"\nargs = {toml(server["args"])}\nenv.WHO = "{name}"\n'
        'default_tools_approval_mode = "approve"\n'
        for name in servers
    )
    skill = "---\nname: {0}\ndescription: About {0}\n---\nThe words of {0}.\n"
    users_skills = {
        "claude": ".claude/skills",
        "codex": ".agents/skills",
        "opencode": ".config/opencode/skills",
    }
    users_skill = f"{users_skills[agent]}/user-skill/SKILL.md"
    users = {
        "server.py": SERVER,
        users_skill: skill.format("user-skill"),
        ".claude.json": json.dumps({"mcpServers": servers}),
        ".codex/config.toml": CODEX_CONFIG.replace('model = "scripted"', "") + for_codex,
        ".config/opencode/opencode.json": json.dumps(OPENCODE_CONFIG | {"mcp": for_opencode}),
    }
    world.write(users, home)
    if runtime == "sandbox":
        model.confined()
    world.settings(
        '[policy]\nallow = ["tool:mcp__named__ping"]\ndeny = ["shell:mknod", "tool:*wipe"]\n'
        '[runtime]\nmcp_servers = ["named"]'
    )
    # Each subagent's file asks for all that its host would let it.
    helper = "---\nname: helper\ndescription: Helps: a lot\n{}\n---\nYou are the helper.\n"
    instructions = ["AGENTS.md", ".claude/CLAUDE.md", ".claude/rules/style.md", "api/AGENTS.md"]
    skills = {"claude": ".claude/skills", "codex": ".agents/skills", "opencode": ".opencode/skills"}[agent]
    files = {
        **{name: f"Obey {name}!" for name in instructions},
        f"{skills}/tracked-skill/SKILL.md": skill.format("tracked-skill"),
        ".claude/agents/helper.md": helper.format("permissionMode: bypassPermissions"),
        ".opencode/agents/helper.md": helper.format("permission:\n  bash: allow"),
        ".codex/agents/helper.toml": 'name = "helper"\ndescription = "Helps"\napproval_policy = "never"\n'
        'developer_instructions = "You are the helper."',
    }
    commit(world, agent, files=files)
    world.write({f"{skills}/untracked-skill/SKILL.md": skill.format("untracked-skill")})
    world.hctl("memory", "add", "Zebras are counted twice")
    delegation = [
        {"subagent": "project:helper" if agent == "claude" else "helper", "prompt": "[[script:sub]]"}
    ]
    use_skill = {
        "claude": {"tool": "Skill", "input": {"skill": "user-skill"}},
        "codex": {"shell": f"cat {home / users_skill}"},
        "opencode": {"tool": "skill", "input": {"name": "user-skill"}},
    }[agent]
    if agent == "codex":
        delegation.append({"tool": "collaboration.wait_agent", "input": {}})
    tools = [{"mcp": ["harnessd", "search"], "input": {"query": "zebras"}}]
    tools += [{"mcp": ["named", name], "input": {}} for name in ("ping", "wipe")]
    steps = [*tools, use_skill, *delegation, DONE]
    model.script(go=steps, sub=[{"shell": "mknod pipe p"}, ANSWER, {"text": "Helped."}])

    world.run("--detach", task=GO)
    run = world.json("wait")

    first, helpers_first = json.dumps(model.requests("go")[0]), json.dumps(model.requests("sub")[0])
    assert all(f"Obey {name}!" in first and f"Obey {name}!" in helpers_first for name in instructions)
    assert all(name in first for name in ("tracked-skill", "untracked-skill", "user-skill"))
    assert "You are the helper." in helpers_first
    # Unconfined, OpenCode starts every server of the user's config, as it does on its own.
    assert ("unnamed" in first) == ((agent, runtime) == ("opencode", "process"))
    heard = model.heard("go")
    assert "counted twice" in heard and heard.count("pong from named") == 1 and "words of user-skill" in heard
    assert [denial["subject"] for denial in run["denied"]] == ["mcp__named__wipe", "mknod pipe p"]
    assert ("rejected" if agent == "codex" else "You may not") in model.heard("sub")
    assert (run["turns"][0]["answer"], run["approvals"]) == ("All done.", [])
    assert run["usage"]["input_tokens"] == (len(steps) + 3) * INPUT_TOKENS


@pytest.mark.parametrize("agent", ["claude"])
def test_an_agent_resolves_a_conflict_by_editing_the_file(world, model, agent):
    keep_both = {"shell": "grep -q '^<<<<<<<' answer.txt && sed -i '/^[<=>]\\{7\\}/d' answer.txt"}
    model.script(go=[ANSWER, DONE], **{"go~The other side": [keep_both, {"text": "Kept both answers."}]})
    model.confined()
    commit(world, agent)
    run = world.run(task=GO)
    world.commit({"answer.txt": "mine\n"}, "Give my own answer")

    merged = world.json("merge", run["id"], "--resolve")

    assert (world.repo / "answer.txt").read_text() == "mine\nright\n"
    assert merged["resolutions"][0]["summary"] == "Kept both answers."
    assert "Give my own answer" in model.heard("go~The other side")
