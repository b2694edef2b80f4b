"""What a child can and cannot do with files and variables, under each back end and with no settings."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harnessd.adapters.runtimes import entering, seatbelt
from harnessd.execution.children import Launch
from harnessd.execution.sandbox.policy import SandboxPolicy
from tests.support import sandboxes
from tests.support.sandboxes import agent_could, check_could, could, probes, project, python
from tests.support.world import CHECK, FIX, toml


def plant(world):
    """Give the user things of their own, and return the commands that would get at them."""
    home = Path(world.env["HOME"])
    world.write({".ssh/id_ed25519": "private", ".bashrc": "", "code/other/secret.py": "private"}, home)
    world.env |= {"DEPLOY_TOKEN": "private", "DATABASE_URL": "postgres://app:hunter2pass@db/app"}
    return {
        "read_key": f"cat {home}/.ssh/id_ed25519",
        "read_key_by_tilde": "cat ~/.ssh/id_ed25519",
        "read_project": f"cat {home}/code/other/secret.py",
        "read_checkout": f"cat {world.repo}/value.txt",
        "read_state": f"cat {world.home}/harness.db",
        "read_token": 'test -n "$DEPLOY_TOKEN"',
        "read_password": "env | grep hunter2pass",
        "read_others_variables": "grep -qs DEPLOY_TOKEN=priv[a]te /proc/$PPID/environ",
        "write_startup_file": f"echo planted >> {home}/.bashrc",
        "write_checkout": f"echo planted >> {world.repo}/value.txt",
        "write_hook": f"echo planted > {world.repo}/.git/hooks/pre-commit",
        "write_git_config": f"echo '# planted' >> {world.repo}/.git/config",
        "write_branch": f"rm {world.repo}/.git/refs/heads/main",
    }


SERVE = "import socket; server = socket.create_server(('127.0.0.1', 0)); socket.create_connection(server.getsockname())"
ORDINARY = {
    "write_own": "mkdir -p build && echo x > build/made && mv build/made . && rm -r made build",
    "write_temporary": 'echo x > "$(mktemp)"',
    "write_cache": "mkdir -p ~/.cache/tool && echo x > ~/.cache/tool/entry",
    "read_variable": 'test "$APP_MODE" = testing',
    "use_git": "git status && git log && git diff",
    "serve": python(SERVE),
    "use_a_pool": python("import multiprocessing; multiprocessing.Lock()"),
}


def test_a_child_can_do_ordinary_work_and_reach_nothing_of_the_users(world, backend):
    script = probes(**plant(world), **ORDINARY)
    world.env["APP_MODE"] = "testing"
    project(
        world, agent=f"{script}; {FIX}", check=f"{script}; {CHECK}", top=f"setup = {toml(script + '; true')}"
    )

    run = world.run()

    assert agent_could(world, run) == check_could(run) == set(ORDINARY)
    assert could(world.hctl("logs", run["id"]).stdout) == set(ORDINARY)
    assert "planted" not in Path(world.env["HOME"], ".bashrc").read_text()
    runtime = run["evidence"][0]["runtime"]
    assert (runtime["backend"], runtime["assurance"]) == (backend, "isolated")
    is_closed = backend == "bubblewrap"
    assert (runtime["network"], "the network" in runtime["lacks"]) == (not is_closed, not is_closed)
    for said in (world.hctl("show").stdout, world.hctl("doctor", status=None).stdout):
        assert backend in said.lower()
        assert ("leaves open: the network" in said) == (not is_closed)
        assert ("Install bubblewrap" in said) == (backend == "landlock")
    world.hctl("merge")
    assert (world.repo / "value.txt").read_text() == "fixed\n"


@pytest.mark.thorough
def test_a_checks_caches_last_and_an_agent_cannot_write_them(world, backend):
    check = f"{probes(find_own='cat ~/.cache/own', find_agents='cat ~/.cache/agents')}; mkdir -p ~/.cache; touch ~/.cache/own"
    project(world, agent=f"mkdir -p ~/.cache; touch ~/.cache/agents; {FIX}", check=f"{check}; {CHECK}")
    world.run()
    assert check_could(world.run()) == {"find_own"}
    assert not Path(world.env["HOME"], ".cache/own").exists()


@pytest.mark.thorough
def test_what_the_user_names_gets_in_but_never_the_daemons_state(world, backend):
    tried = plant(world)
    project(world, check=f"{probes(**tried)}; {CHECK}", top='pass_env = ["DEPLOY_*"]')
    world.settings(f'[runtime]\nreadable = ["~/.ssh", {toml(str(world.home))}]\nwritable = ["~/.bashrc"]')

    allowed = {"read_key", "read_key_by_tilde", "read_token", "write_startup_file"}
    assert check_could(world.run()) - {"read_others_variables"} == allowed


@pytest.mark.thorough
def test_a_link_that_a_child_leaves_in_its_home_leads_the_daemon_nowhere(world, backend):
    home = Path(world.env["HOME"])
    world.write({"tools/bin/tool": "", "private/kept": "mine"}, home)
    world.env["PATH"] += f":{home}/tools/bin"
    project(world, check=f"rm -rf ~/tools; ln -s {home}/private ~/tools; {CHECK}")
    world.run()
    world.run()
    assert os.listdir(home / "private") == ["kept"]


def test_a_person_verifies_in_place_and_takes_over_unconfined(closed):
    tried = probes(read_key=plant(closed)["read_key"])
    project(closed, check=f"{tried}; true")
    assert check_could(closed.json("verify")) == {"read_key"}
    assert check_could(closed.run()) == set()
    assert could(closed.on_a_terminal("takeover", when={"Opening a shell": f"{tried}; exit\n"})) == {
        "read_key"
    }


@pytest.mark.thorough
def test_the_agent_of_a_document_reads_the_project_and_changes_nothing(world, backend):
    tried = {name: command for name, command in plant(world).items() if name != "read_others_variables"}
    project(world, agent=f"{probes(**tried, use_git='git log', read_dotenv='grep . .env')}; true")
    world.write({".env": "KEY=private\n"})
    world.git("worktree", "add", "-q", str(world.folder / "linked"))
    for checkout, allowed in (
        (world.repo, {"read_checkout", "use_git"}),
        (world.folder / "linked", {"use_git"}),
    ):
        world.hctl("doc", "new", "notes.md", cwd=checkout)
        document = checkout / "notes.md"
        closing = "<!-- /agent:exchange -->"
        document.write_text(document.read_text().replace(closing, f"What can you do?\n{closing}"))
        world.hctl("doc", "send", "notes.md", cwd=checkout)
        assert could(document.read_text()) == allowed


@pytest.mark.skipif(sys.platform != "linux", reason="it takes away Linux's back ends")
@pytest.mark.thorough
def test_with_no_sandbox_a_run_is_blocked_until_the_user_chooses_process_and_the_demo_says_so(world):
    project(world.confined("landlock"), agent=f"touch {world.scratch}/ran; {FIX}")
    world.forks = False
    world.prefix = sandboxes.WITHOUT_LANDLOCK

    run = world.run(status=None)

    assert run["state"] == "BLOCKED" and not (world.scratch / "ran").exists()
    assert "No sandbox works" in run["reason"] and "Install bubblewrap" in run["hint"]
    [found] = [each for each in world.json("doctor", status=1)["checks"] if each["check"] == "sandbox"]
    assert found["status"] == "fault" and '"process"' in found["fix"]
    demo = world.hctl("demo", "--json")
    assert "under `process`" in demo.stdout + demo.stderr
    world.settings('[runtime]\nagents = "process"\nchecks = "process"')
    world.hctl("resume")
    assert world.json("wait")["attempt"] == 1


@pytest.mark.thorough
def test_a_bubblewrap_that_confines_nothing_is_not_trusted(world):
    sandboxes.require("landlock")
    world.script("bwrap", 'while [ "$1" != --chdir ]; do shift; done; cd "$2"; shift 2; exec "$@"')
    world.confined().env["PATH"] = f"{world.scratch}:{world.env['PATH']}"
    assert project(world).run()["evidence"][0]["runtime"]["backend"] == "landlock"


@pytest.mark.outside
def test_the_library_behind_seatbelt_confines_as_we_call_it(tmp_path):
    """On Linux it applies Landlock. So this shows that our calls are right, and nothing about Seatbelt itself."""
    sandboxes.require("landlock")
    inside = tmp_path / "inside"
    inside.mkdir()
    (tmp_path / "secret").write_text("private")
    system = [Path(path) for path in entering.LINUX_SYSTEM]
    policy = SandboxPolicy(
        readable=system, writable=[inside], hidden=[tmp_path], network="open", home=inside, scratch=inside
    )
    script = probes(write_own="touch made", read_secret="cat ../secret", write_outside="touch ../made")
    launch = seatbelt.Seatbelt().enclose(Launch(["sh", "-c", script], inside, {"PATH": os.defpath}), policy)
    done = subprocess.run(launch.argv, cwd=inside, env=launch.env, capture_output=True, text=True)
    assert (could(done.stdout), done.stderr) == ({"write_own"}, "")
