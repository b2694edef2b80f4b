"""A project that lies in a subfolder of its repository is found, and used."""

import pytest

from harnessd.config import subfolders
from tests.support.world import CHECK, toml

pytestmark = pytest.mark.thorough


def test_a_harness_toml_in_a_subfolder_names_paths_from_there(world):
    api = world.repo / "services/api"
    agent = world.agent("cd services/api && test -e ready && test -e local.txt && echo fixed > value.txt")
    config = (
        f'agent = "a"\nsetup = "touch ready"\ncopy = ["local.txt"]\n[agents.a]\ncommand = ["{agent}"]\n'
        f"[checks.tests]\nrun = {toml(f'test -e ready || exit 1; {CHECK}')}\n"
    )
    files = {
        "harness.toml": config,
        "value.txt": "broken\n",
        "src/a": "\n",
        ".gitignore": "ready\nlocal.txt\n",
    }
    world.commit({f"services/api/{name}": text for name, text in files.items()})
    (api / "local.txt").write_text("mine\n")
    world.run(cwd=api / "src")
    world.hctl("merge", cwd=api)
    assert (api / "value.txt").read_text() == "fixed\n"


def test_init_in_a_subfolder_writes_that_projects_settings_there(world):
    api = world.repo / "services/api"
    world.commit(
        {
            "services/api/pyproject.toml": "",
            "services/api/test_a.py": "def test_a():\n    assert open('value.txt').read() == 'fixed\\n'\n",
            "services/api/value.txt": "broken\n",
            "services/web/package.json": '{"scripts": {"test": "false"}}',
        }
    )
    agent = world.agent("echo fixed > services/api/value.txt")
    world.hctl("init", "--no-trial", "--agent-command", str(agent), cwd=api)
    assert (api / "harness.toml").exists() and not (world.repo / "harness.toml").exists()
    [evidence] = world.run(cwd=api)["evidence"]
    assert evidence["tests"]["passed"] == 1


def test_patterns_rules_and_programs_are_taken_from_the_projects_own_folder(tmp_path):
    (tmp_path / "web").mkdir()
    (tmp_path / "web/harness.toml").write_text(
        'protect = ["*.sql", "!db/seed.sql", "./ci"]\n'
        'policy.deny = ["edit:vendor/**", "shell:rm *"]\n'
        'policy.agents.mine.ask = ["read:.env"]\n'
        'agents.mine.command = "./agent --fast"\n'
        'agents.other.command = ["bin/agent", "./notes"]\n'
        'checks.tests = { run = "true", paths = ["."] }\n'
    )
    config = subfolders.load_project(tmp_path, "web")
    assert config.protect == ["/web/**/*.sql", "!/web/db/seed.sql", "/web/ci"]
    assert config.checks["tests"].paths == ["/web/**"]
    assert config.policy.deny == ["edit:/web/vendor/**", "shell:rm *"]
    assert config.policy.agents["mine"].ask == ["read:/web/**/.env"]
    assert config.agents["mine"].command == "./web/agent --fast"
    assert config.agents["other"].command == ["web/bin/agent", "./notes"]
