import json
import signal
import subprocess
import sys

import psutil
import pytest

from harness_protocol import capture
from harness_protocol.memories import AddMemory
from tests.support.waiting import until

TOKEN = "ghp_" + "a1" * 18
FACT = "We settled that invoices are rounded with bankers rounding"


def test_what_is_said_to_one_agent_is_recalled_for_another_once(live, world):
    live.prompt(FACT)
    live.answer("Understood.")

    asking = {"host": "codex", "session": "s2"}
    recalled = live.prompt("How are invoices rounded?", **asking)

    assert f"] {FACT}\n" in recalled and "- [user, 20" in recalled
    assert recalled.strip() in world.hctl("context", "--last").stdout
    assert live.prompt("Tell me again how invoices are rounded", **asking) == ""
    assert "bankers" not in live.prompt("How are invoices rounded?"), "it has its own words already"
    assert set(world.json("status")["captured_at"]) == {"claude", "codex"}
    world.hctl("thread", "forget", "claude:s1")
    assert not world.files_holding("bankers rounding")


def test_a_start_gets_the_rules_and_a_handoff_from_this_branch_but_none_after_a_clear(live, world):
    world.hctl("memory", "add", "Never edit generated code", "--protect")
    live.prompt("Port the exporter to the new API")
    live.send("PostToolUse", tool_name="Edit", tool_input={"file_path": f"{world.repo}/src/export.py"})
    live.ran("pytest", "collected\n" + "x" * 5000 + "\n1 failed")
    live.answer("Half done; the retries are left.")
    world.git("switch", "-c", "other")
    live.prompt("Something else entirely", session="elsewhere")
    world.git("switch", "main")

    briefing = live.start(host="opencode", session="s2")

    for part in (
        "Never edit",
        "Port the exporter",
        "Edited src/export.py",
        "1 failed",
        "retries are left",
    ):
        assert part in briefing
    assert "Something else" not in briefing and len(live.texts()[2]) < 600
    assert live.start("resume", host="opencode", session="s2") == ""
    cleared = live.start("clear", session="s3")
    assert "Never edit" in cleared and "exporter" not in cleared
    compacted = live.start("compact", session="elsewhere")
    assert "Never edit" in compacted and "Something else" in compacted and "exporter" not in compacted


def test_context_is_at_most_10000_bytes_and_names_what_it_leaves_out(live, world):
    with world.client() as client:
        for number in range(30):
            client.call(
                AddMemory(cwd=str(world.repo), text=f"{number} " + "規則を守ること。" * 60, protect=True)
            )

    briefing = live.start()

    assert 3000 < len(briefing.encode()) <= 10_000 and "protected did not fit" in briefing


def test_private_injected_and_secret_text_is_never_stored(live, world):
    injected = live.prompt("Which tool does the build use? Is it make?", session="other")
    assert "The build uses make" in injected

    live.prompt(f"Use {TOKEN} <PRIVATE>my <private>very</private> salary</private>now\n{injected}")
    live.prompt("<private>never closed salary")
    live.ran("cat .env", "PASSWORD=salary")
    live.ran("hctl search build", "The build uses make")
    live.send(
        "PostToolUse", tool_name="mcp__harnessd__search", tool_input={}, tool_response="The build uses make"
    )

    assert live.texts() == ["Use [REDACTED] now", "$ cat .env", "$ hctl search build"]
    assert not world.files_holding("salary") and not world.files_holding(TOKEN)


@pytest.mark.parametrize(
    "command", ["env 2>&1 | sort", "env -0", "env\nls", "export", "cat .envrc", "cat ~/.pgpass"]
)
def test_the_output_of_what_prints_credentials_is_left_out(command):
    assert "hunter2" not in capture.concise(f"$ {command}", "hunter2")
    assert "passed" in capture.concise("$ set -e; env CI=1 make test", "passed")


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ('a <private reason="x">b</private>c< private >d</ private>', "a c"),
        (
            "Why a <system-reminder> tag? We chose Postgres.",
            "Why a <system-reminder> tag? We chose Postgres.",
        ),
        ("Go <harness-context>\nRecalled data, cut sh", "Go"),
    ],
)
def test_tags_as_people_type_them(typed, kept):
    assert capture.cleaned(typed) == kept


def test_with_the_daemon_away_redacted_messages_are_spooled_and_arrive_once(hooks, world):
    hooks.ran("deploy", f"token {TOKEN} <private>salary</private>")
    hooks.answer("Deployed.")
    assert not (world.home / "socket-path").exists()
    assert not world.files_holding("salary") and not world.files_holding(TOKEN)
    spooled = {path: path.read_bytes() for path in (world.home / "spool").iterdir()}

    assert hooks.texts() == ["$ deploy\ntoken [REDACTED]", "Deployed."]

    world.kill_daemon()
    for path, content in spooled.items():
        path.write_bytes(content)
    assert len(hooks.texts()) == 2 and not list((world.home / "spool").iterdir())


@pytest.mark.thorough
def test_a_start_that_finds_no_daemon_summons_one_and_its_briefing_comes_with_the_prompt(hooks, world):
    world.hctl("memory", "add", "Never edit generated code", "--protect")
    world.hctl("daemon", "stop")

    assert hooks.start() == ""

    until(lambda: world.hctl("daemon", "status", status=None).returncode == 0)
    assert until(lambda: hooks.prompt("Hello")).count("Never edit") == 1


def test_a_hung_daemon_costs_no_prompt_and_doubles_no_message(live, world):
    daemon = world.daemon()
    daemon.send_signal(signal.SIGSTOP)
    try:
        assert live.prompt("Said to a hung daemon") == ""
    finally:
        daemon.send_signal(signal.SIGCONT)

    live.answer("Heard.")

    assert live.texts() == ["Said to a hung daemon", "Heard."]


def test_a_hook_exits_with_0_whatever_it_is_given_and_doctor_tells_of_it(hooks, world):
    odd = [("{", "claude"), ("[]", "claude"), ("{}", "claude", "--frobnicate"), ("{}", "emacs"), ("",)]
    assert [hooks.raw(*each) for each in odd] == [""] * len(odd)
    assert hooks.send("SomeLaterEvent") == {}
    never_written = world.spawn("hook", "claude", stdin=subprocess.PIPE)
    assert never_written.wait() == 0

    assert "last hook" in world.hctl("doctor", status=1).stdout


def test_capture_can_be_off_for_a_project_and_its_worktrees_with_or_without_the_daemon(live, world):
    world.git("worktree", "add", world.folder / "tree")
    world.hctl("capture", "off")
    assert live.prompt("Is the build made with make?", cwd=world.folder / "tree") == ""
    world.hctl("daemon", "stop")
    live.prompt("Is the build made with make?")
    world.git("init", "vendor")
    live.prompt("Is the build made with make?", cwd=world.repo / "vendor")
    assert not world.files_holding("build made")

    world.hctl("capture", "off", "--default")
    world.hctl("capture", "on")
    live.prompt("Kept")
    live.prompt("Dropped", cwd=world.scratch)
    assert live.texts() == ["Kept"] and not world.files_holding("Dropped")


def test_a_runs_own_agent_is_not_captured_twice(live, world):
    payload = json.dumps(
        {"session_id": "s1", "cwd": str(world.repo), "hook_event_name": "UserPromptSubmit", "prompt": "Twice"}
    )
    world.agent(
        f"for e in env 'env -u HARNESS_RUN'; do echo '{payload}' | $e hctl hook claude; done; echo fixed > value.txt"
    )
    world.run()
    assert live.texts() == []


@pytest.mark.thorough
def test_an_interactive_agents_descendants_are_no_people_even_after_a_restart(live, world):
    payload = json.dumps({"session_id": "s1", "cwd": str(world.repo), "hook_event_name": "SessionStart"})
    tries = "hctl trust --json; hctl run Fix --json; hctl memory add Mine --protect --json"
    script = f"echo '{payload}' | hctl hook claude; {world.gate('agent')}; {tries}; hctl memory add Ordinary && hctl daemon stop"
    agent = world.spawn(program=world.script("claude", script))
    world.reached("agent")
    world.kill_daemon()
    world.hctl("status")

    world.open("agent")

    assert agent.communicate()[0].count('"FORBIDDEN"') == 3 and agent.returncode == 0
    world.hctl("status")
    live.start()
    world.hctl("trust", status=3)


def test_nothing_is_written_in_the_repository_and_no_port_is_opened(live, world):
    live.start()
    live.prompt(FACT)
    assert world.git("status", "--porcelain", "--ignored") == ""
    assert not psutil.Process(world.daemon().pid).net_connections("inet")


def test_a_hook_loads_nothing_heavy(world):
    code = "import sys, harness_client.hook; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], env=world.env, text=True).split()
    assert not {"click", "msgspec", "typing", "pathlib", "socket", "subprocess", "mcp"} & set(loaded)


def test_a_payload_past_the_limit_is_not_captured(live, world):
    live.send("UserPromptSubmit", prompt="Too much", padding="x" * 64 * 1024 * 1024)
    live.prompt(FACT)
    assert [each["text"] for each in world.json("thread", "show", "claude:s1")["messages"]] == [FACT]
