"""Secrets reach the agent and no record, and masking them changes no name and no task."""

import pytest

from harness_protocol.threads import AppendMessage
from tests.support.waiting import until
from tests.support.world import CHECK, FIX

pytestmark = pytest.mark.thorough
URL = "postgres://postgres:postgres@localhost/dev"


def test_ordinary_secrets_are_in_no_record_log_export_backup_or_commit(world):
    world.settings("")
    secrets = ["tangerine42", "Zq81mLx0Pv72RtYb", "k3y-0f-th3-h34d3r", "xai-" + "Ab3dE6gH" * 6]
    task = 'Use DB_PASSWORD={}\n"client_secret": "{}"\nx-api-key: {}\nand {}\n'.format(*secrets)
    task += 'Keep password = form["password"]'
    world.project(
        check=f'echo "got $MY_TOKEN"; cut -d= -f2 .env; {CHECK}',
        settings='copy = [".env"]',
        files={".gitignore": ".env"},
    )
    world.write({".env": "export MAILER_SECRET=plum-and-walnut\r\n"})

    run = world.run(task=task, env={"MY_TOKEN": "juniperberries"})
    assert task in world.prompt(1) and 'password = form["password"]' in run["task"]
    world.hctl("merge", env={"MY_TOKEN": "juniperberries"})
    published = world.hctl("export").stdout + world.git("log", "--all", "--format=%B")
    assert "got [REDACTED]" in world.hctl("logs").stdout
    world.hctl("daemon", "stop")

    assert list(world.home.glob("backups/daily-*"))
    for secret in (*secrets, "juniperberries", "plum-and-walnut"):
        assert secret not in published and world.files_holding(secret) == []


def test_names_keys_and_paths_are_never_altered(world, recall):
    names = ["authorization: token refresh", "authorization: token expiry", "api_key=Zq81mLx0Pv72RtYb"]
    path = "sk-admin-dashboard-settings-page.ts"
    world.commit({path: "export {};\n"})
    with world.client() as client:
        for number, name in enumerate(names):
            world.hctl("memory", "add", f"Note {number}", "--topic", name, "--about", path)
            client.call(AppendMessage(cwd=str(world.repo), thread=name, role="user", text="Hello"))

    memories = world.json("memory", "ls")["memories"]
    assert {(memory["topic"], memory["about"].partition(":")[0]) for memory in memories} == {
        (name, path) for name in names
    }
    assert {name for (name,) in world.sql("SELECT name FROM threads")} == set(names)


@pytest.mark.parametrize("command", [["retry"], ["revise", "Go on"]])
def test_a_retry_gets_the_same_task_or_asks_for_it(world, command):
    task = f"Connect to {URL}"
    world.project(agent="echo $$ > value.txt", settings="max_attempts = 1")
    command = [command[0], world.run(task=task, status=1)["id"], *command[1:]]

    world.hctl(*command, status=1)
    assert len(world.turns()) == 2 and task in world.prompt(1) and "[REDACTED]" not in world.prompt(1)

    until(lambda: not list(world.home.glob("callers/*")), "the callers' files to go")
    world.hctl("daemon", "stop")
    assert "--as-typed" in world.error(*command)["hint"]
    assert world.error(*command, "--as-typed", "Something else", status=2)
    assert len(world.turns()) == 2
    world.agent(FIX)
    world.hctl(*command, "--as-typed", task)
    assert task in world.prompt(1)


def test_a_ready_run_is_revised_with_its_task_as_typed(world):
    world.project(agent=f"{FIX}; echo $$ > other.txt").run(task=f"Connect to {URL}")
    world.hctl("revise", "Once more")
    assert URL in world.prompt(world.turns()[-1].split()[1])


def test_escapes_reach_no_commit_message_and_no_notification(world):
    world.settings("""notify = 'printf "%s%s." "$HARNESS_TITLE" "$HARNESS_MESSAGE" > "$SCRATCH/note"'""")
    world.project().run(
        "--detach", task="Fix the \x1b[31mred\x1b[0m value\x07\n\n\x1b]0;title\x07More \x9b1mtext"
    )
    note = world.scratch / "note"
    until(lambda: note.exists() and note.read_text().endswith("."), "the notification")
    world.hctl("merge")

    for text in (note.read_text(), world.git("log", "--all", "--format=%B")):
        assert "Fix the red value" in text and text.replace("\n", "").isprintable()
