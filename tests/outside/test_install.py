"""What a newcomer does, outside the checkout."""

import shutil
import subprocess
import sys

import psutil
import pytest

from tests.outside.agents import TOOLS
from tools.generate import ROOT

pytestmark = pytest.mark.outside
UV = [TOOLS / "bin/uv", "--cache-dir", TOOLS / "uv-cache"]
NEWEST_PYTHON = TOOLS / "newest/bin/python"


@pytest.fixture
def clone(world):
    """The working files as a repository of their own, so that uncommitted changes are tested too."""
    listed = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in filter(None, listed.split("\0")):
        if (ROOT / name).exists():
            (world.repo / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, world.repo / name)
    world.git("init")
    world.git("add", "--all")
    world.git("commit", "-m", "All")
    return world.repo


def assert_demo_runs(world, command, cwd):
    env = {"HOME": world.env["HOME"], "PATH": "/usr/bin:/bin", "TMPDIR": str(world.scratch)}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "SCRIPTED" in done.stdout and "Attempt 2 of 3" in done.stdout and "READY_FOR_QA" in done.stdout
    assert not list(world.scratch.iterdir())
    assert not [
        p for p in psutil.process_iter(["cmdline"]) if str(world.folder) in " ".join(p.info["cmdline"] or [])
    ]


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_an_installed_hctl_runs_the_demo(world, clone, source):
    venv = world.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    target = f"git+file://{clone}"
    if source == "wheel":
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", "wheel"],
            cwd=clone,
            check=True,
            capture_output=True,
        )
        target = shutil.move(next((clone / "dist").glob("*.whl")), world.folder)
    # uv gets the dependencies in a fraction of pip's time. pip then installs harnessd, and checks that they are met.
    uv, pip = [*UV, "pip"], [sys.executable, "-m", "pip"]
    for command in (
        [*uv, "install", "--python", venv, target],
        [*uv, "uninstall", "--python", venv, "harnessd"],
        [*pip, "--python", venv, "install", target],
    ):
        done = subprocess.run(command, cwd=world.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    shutil.rmtree(clone)
    assert_demo_runs(world, [venv / "bin/hctl", "demo"], "/")
    assert subprocess.check_output([venv / "bin/harnessd", "--version"], text=True).startswith("harnessd ")


def test_make_demo_sets_itself_up(world, clone):
    done = subprocess.run(
        ["make", "demo", f"PYTHON={sys.executable}"], cwd=clone, capture_output=True, text=True
    )
    assert "READY_FOR_QA" in done.stdout, done.stderr
    assert_demo_runs(world, ["make", "demo"], clone)
    assert world.git("status", "--porcelain") == ""


@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba installs that Python")
def test_the_store_works_on_a_newer_python_and_sqlite(world, clone):
    """SQLite's JSON functions and query plans differ between versions."""
    python = clone / ".venv/bin/python"
    tests = "releases memory/test_threads.py daemon/test_store.py daemon/test_outbox_model.py".split()
    for command in (
        [*UV, "venv", "--python", NEWEST_PYTHON],
        [*UV, "pip", "install", "--python", python, "--editable", ".[dev]"],
        [python, "-m", "pytest", "-q", "--basetemp", world.scratch, *(f"tests/{each}" for each in tests)],
    ):
        done = subprocess.run(command, cwd=clone, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
