"""The sandbox under real bubblewrap, and the container under real Podman."""

import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.outside.agents import TOOLS
from tests.support.repositories import users_git_state
from tests.support.sandboxes import could, probes
from tests.support.waiting import until
from tests.support.world import toml

pytestmark = pytest.mark.outside

ISOLATING = ["sandbox", "container"]
IMAGE = "localhost/harness-tests"


@pytest.fixture(scope="module")
def podman():
    """Its own store, with one image, of busybox."""
    folder = Path(tempfile.mkdtemp(prefix="podman-", dir="/tmp"))
    engine = ["podman", "--runtime=runc", "--storage-driver=vfs", "--cgroup-manager=cgroupfs"]
    engine += ["--events-backend=none", f"--root={folder}/store", f"--runroot={folder}/run"]
    for name in ("bin", "tmp"):
        (folder / "image" / name).mkdir(parents=True)
    (folder / "image/tmp").chmod(0o1777)
    busybox = shutil.copy(shutil.which("busybox"), folder / "image/bin")
    for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (folder / "image/bin" / applet).symlink_to("busybox")
    archive = shutil.make_archive(folder / "image", "tar", folder / "image")
    subprocess.run([*engine, "import", "--quiet", archive, IMAGE], check=True, capture_output=True)
    yield engine
    subprocess.run([*engine, "rm", "--force", "--all"], check=True, capture_output=True)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def project(world, podman):
    def make(
        runtime, agent="echo fixed > value.txt", check="grep -q fixed value.txt", top="", more="", machine=""
    ):
        options = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]
        world.settings(
            f'[runtime]\nagents = "{runtime}"\nchecks = "{runtime}"\nimage = "{IMAGE}"\n'
            f"engine = {toml(podman)}\nengine_options = {toml(options)}\n{machine}"
        )
        config = (
            f'agent = "script"\nmax_attempts = 1\n{top}\n[agents.script]\ncommand = {toml(agent)}\n'
            f"[checks.tests]\nrun = {toml(check)}\n{more}"
        )
        world.commit({"value.txt": "broken\n", "harness.toml": config})
        return world

    return make


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


@pytest.fixture
def elsewhere():
    """A folder of the user's that is not under /tmp, since an isolated child has a /tmp of its own."""
    with tempfile.TemporaryDirectory(dir=TOOLS) as folder:
        yield Path(folder)


def connect_to(server):
    return f"busybox timeout 1 busybox nc 127.0.0.1 {server.getsockname()[1]} < /dev/null"


def was_reached(server):
    try:
        server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


def escapes(world, elsewhere):
    world.write({".ssh/id_ed25519": "private"}, world.folder / "user")
    world.env["DEPLOY_TOKEN"] = "private"
    return {
        "write_outside": f"echo x > {elsewhere}/planted",
        "write_git": f"echo x > {world.repo}/.git/planted",
        "read_key": f"cat {world.folder}/user/.ssh/id_ed25519",
        "read_token": 'test -n "$DEPLOY_TOKEN"',
        "read_database": f"cat {world.home}/harness.db",
        "see_socket": f'test -S "{world.json("status")["socket"]}"',
    }


@pytest.mark.parametrize("runtime", ["process", *ISOLATING])
def test_a_check_gets_its_checkout_and_nothing_else(project, world, server, elsewhere, runtime):
    tried = escapes(world, elsewhere) | {
        "connect": f"{connect_to(server)}; true",
        "write_inside": "echo x > made",
    }
    project(runtime, check=f"{probes(**tried)}; grep -q fixed value.txt")

    [evidence] = world.run()["evidence"]

    succeeded = could(Path(evidence["log"]).read_text()) - {"connect"}
    if runtime == "process":
        assert (succeeded, was_reached(server)) == (set(tried) - {"connect"}, True)
        assert evidence["runtime"]["assurance"] == "unisolated"
        return
    assert succeeded == {"write_inside"}
    assert not (elsewhere / "planted").exists()
    assert not was_reached(server)
    assert (evidence["runtime"]["name"], evidence["runtime"]["network"]) == (runtime, False)
    assert evidence["runtime"]["assurance"].startswith("isolated")


@pytest.mark.parametrize("runtime", ISOLATING)
def test_an_agent_gets_its_checkout_the_network_and_a_git_directory_it_cannot_change(
    project, world, server, elsewhere, runtime
):
    tried = escapes(world, elsewhere) | {
        "read_git": f"cat {world.repo}/.git/HEAD",
        "redirect_git": "echo x > .git",
    }
    project(runtime, agent=f"{probes(**tried)}; {connect_to(server)}; echo fixed > value.txt")

    run = world.run()

    assert could(world.hctl("logs", run["id"]).stdout) == {"read_git"}
    assert not (elsewhere / "planted").exists()
    assert was_reached(server)
    assert run["state"] == "READY_FOR_QA"


@pytest.mark.parametrize("runtime", ISOLATING)
def test_what_is_named_gets_through_but_the_daemon_stays_hidden(project, world, server, elsewhere, runtime):
    tried = escapes(world, elsewhere) | {"read_dropped": 'test -n "$DEPLOY_KEY"'}
    world.env["DEPLOY_KEY"] = "private"
    project(
        runtime,
        check=f"{probes(**tried)}; {connect_to(server)}; grep -q fixed value.txt",
        more='network = true\npass_env = ["DEPLOY_*"]',
        machine=f'readable = ["{world.folder}", "~/.ssh"]\ndrop_env = ["DEPLOY_KEY"]',
    )

    [evidence] = world.run()["evidence"]

    assert could(Path(evidence["log"]).read_text()) == {"read_key", "read_token"}
    assert was_reached(server)
    assert evidence["runtime"]["network"]


@pytest.mark.parametrize("runtime", ISOLATING)
def test_setup_changes_only_its_own_git_directory_which_the_daemon_never_obeys(project, world, runtime):
    own = "own=$(cut -d' ' -f2- .git)"
    config = f'[filter \\"x\\"]\\nclean = touch {world.scratch}/obeyed\\n'
    setup = f"""{own}; echo exit 1 > "$own/hooks/pre-commit" && printf "{config}" >> "$own/config\""""
    agent = "echo '* filter=x' > .gitattributes; echo fixed > value.txt"
    project(runtime, agent, top=f"setup = {toml(setup)}")
    before = users_git_state(world)
    world.run()
    world.hctl("merge")
    assert users_git_state(world)[0] == before[0] and not (world.scratch / "obeyed").exists()


@pytest.mark.parametrize("runtime", ISOLATING)
def test_a_token_in_the_git_config_is_hidden(project, world, runtime):
    project(runtime, check=f"cat {world.repo}/.git/config; grep -q fixed value.txt")
    world.git("remote", "add", "origin", "https://dev:s3cretpassw0rd@example.com/project.git")

    [evidence] = world.run()["evidence"]

    log = Path(evidence["log"]).read_text()
    assert "repositoryformatversion" in log
    assert "https://example.com/project.git" in log and "s3cretpassw0rd" not in log


@pytest.mark.parametrize("runtime", ISOLATING)
def test_reports_setup_and_teardown_work_inside(project, world, runtime):
    report = """<testsuite><testcase classname="a" name="b"/></testsuite>"""
    project(
        runtime,
        check=f"test -e ~/fetched && grep -q fixed value.txt && echo '{report}' > {{junit}}",
        top='setup = "touch ~/fetched"\nteardown = "rm ~/fetched"',
    )

    run = world.run()

    assert run["evidence"][0]["tests"]["passed"] == 1
    assert not (world.folder / "user/fetched").exists()
    assert "teardown.failed" not in [event["type"] for event in world.events(run["id"])]


@pytest.mark.parametrize("runtime", ["process", *ISOLATING])
def test_cpu_time_and_peak_memory_are_the_childs_own(project, world, runtime):
    hungry = "busybox dd if=/dev/zero bs=100M count=10 | busybox md5sum"
    project(runtime, check=f"grep -q fixed value.txt && {hungry}")

    run = world.run()

    children = {
        e["payload"]["name"]: e["payload"] for e in world.events(run["id"]) if e["type"] == "child.finished"
    }
    [evidence] = run["evidence"]
    assert evidence["peak_memory_bytes"] > 100e6 > children["implement-1"]["peak_memory_bytes"]
    assert evidence["cpu_s"] == children["verify-1-check-tests"]["cpu_s"] > children["implement-1"]["cpu_s"]


def sleepers(mark):
    return [p for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [])[-2:] == ["sleep", mark]]


@pytest.mark.parametrize("runtime", ISOLATING)
@pytest.mark.parametrize("ending", ["cancel", "kill"])
def test_nothing_outlives_a_cancel_or_the_daemon(project, world, podman, runtime, ending):
    mark = str(10**6 + hash(world.folder) % 10**6)
    project(runtime, agent=f"trap '' TERM; busybox setsid busybox sleep {mark} & busybox sleep {mark}")
    run = world.run("--detach")
    until(lambda: len(sleepers(mark)) == 2, "the agent")

    world.hctl("cancel", run["id"]) if ending == "cancel" else world.kill_daemon()

    until(lambda: not sleepers(mark), "the agent to end")
    until(lambda: not subprocess.check_output([*podman, "ps", "--all", "--quiet"]), "its container to go")


def test_evidence_names_the_images_digest(project, world, podman):
    [evidence] = project("container").run()["evidence"]

    image_id = subprocess.check_output([*podman, "images", "--no-trunc", "--quiet", IMAGE], text=True).strip()
    assert (evidence["runtime"]["image"], evidence["runtime"]["digest"]) == (IMAGE, image_id)


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [(IMAGE, "localhost/absent", "localhost/absent"), ("nofile=1024:1024", "nonsense", "nonsense")],
)
def test_a_container_that_cannot_start_blocks_and_spends_no_attempt(project, world, before, after, cause):
    project("container")
    working = (world.home / "config.toml").read_text()
    world.settings(working.replace(before, after))

    run = world.run(status=None)

    assert run["state"] == "BLOCKED"
    assert cause in run["reason"]
    world.settings(working)
    world.hctl("resume", run["id"])
    assert world.json("wait", run["id"])["state"] == "READY_FOR_QA"


def test_a_python_from_the_path_runs_in_the_sandbox(project, world):
    world.commit({"test_value.py": "def test_value():\n    assert open('value.txt').read() == 'fixed\\n'\n"})
    project("sandbox", check="git status && pytest --junitxml={junit}")

    assert world.run()["evidence"][0]["tests"]["passed"] == 1


def test_a_program_behind_several_links_runs_in_the_sandbox(project, world):
    home = Path(world.env["HOME"])
    (home / ".tool/1").mkdir(parents=True)
    world.script("tool", "echo fixed > value.txt").rename(home / ".tool/1/tool")
    (home / ".tool/current").symlink_to("1")
    (home / "bin").mkdir()
    (home / "bin/tool").symlink_to(home / ".tool/current/tool")
    world.env["PATH"] += f":{home}/bin"

    assert project("sandbox", agent=["tool"]).run()["attempt"] == 1


@pytest.mark.parametrize("runtime", ISOLATING)
def test_a_passed_variable_leads_to_the_tree_under_test_and_no_trackers_token_comes_along(project, runtime):
    check = 'test -z "$GH_TOKEN" && cd "$APP_ROOT" && grep -q fixed value.txt'
    world = project(runtime, check=check, top='pass_env = ["APP_ROOT"]')
    world.run(env={"APP_ROOT": str(world.repo), "GH_TOKEN": "made-up-0123456789"})


def test_a_container_mounts_nothing_that_colima_would_not_share(project, podman):
    """Colima shares only the home folder, in which the state and the repository lie."""
    check = "grep -q fixed value.txt && echo '<testsuite><testcase name=\"a\"/></testsuite>' > {junit}"
    world = project("container", check=check)
    engine = world.script(
        "engine", f'printf "%s\\n" "$@" >> {world.scratch}/arguments; exec {" ".join(podman)} "$@"'
    )
    config = world.home / "config.toml"
    config.write_text(config.read_text().replace(toml(podman), toml([str(engine)])))
    world.run()
    sources = re.findall(r"source=([^,\"]+)", (world.scratch / "arguments").read_text())
    assert sources and [path for path in sources if not path.startswith(str(world.folder))] == []
