"""With no settings and real tools in the user's home, a confined agent adds a dependency and the checks install it.

Each project has the dependency `first`. The agent, which has no host of its own, adds `second`.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.outside.agents import TOOLS
from tests.outside.loopback_registries import Registry
from tests.outside.test_toolchains import sh
from tests.support import sandboxes
from tests.support.world import BIN, CHECK

pytestmark = pytest.mark.outside

PYPROJECT = '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["first", "pytest"]\n'
PYTHON_TEST = {
    "tests/test_it.py": "import lib\n\ndef test_it():\n    assert lib.first\n",
    "lib.py": "import first\n",
}
USE_IN_PYTHON = "echo 'import second' >> lib.py"
NODE_PROJECT = {
    "package.json": json.dumps({"scripts": {"test": "node --test"}, "dependencies": {"first": "1.0.0"}}),
    # It starts a server, as the tests of most web projects do.
    "it.test.js": """require('./lib');
require('node:test')('serves', async () => {
  const server = require('http').createServer((_, answer) => answer.end('page'));
  await new Promise((listening) => server.listen(0, listening));
  const page = await fetch(`http://localhost:${server.address().port}`, {headers: {connection: 'close'}});
  server.close();
  require('assert').equal(await page.text(), 'page');
});
""",
    "lib.js": "require('first');\n",
}
USE_IN_NODE = "echo \"require('second');\" >> lib.js"


def link(home, links):
    for name, target in links.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).symlink_to(os.path.realpath(target))


def uv(world, home, registry):
    registry.add_wheels("first", "second")
    link(home, {".local/bin/uv": TOOLS / "bin/uv"})
    world.write(
        {".config/uv/uv.toml": f'[[index]]\nurl = "{registry.index.url}simple"\ndefault = true\n'}, home
    )
    world.commit({"pyproject.toml": PYPROJECT, **PYTHON_TEST})
    sh(world, "uv lock")
    return f"uv add second && {USE_IN_PYTHON}"


def poetry(world, home, registry):
    registry.add_wheels("first", "second")
    link(home, {".local/bin/poetry": TOOLS / "bin/poetry"})
    source = f'[[tool.poetry.source]]\nname = "work"\nurl = "{registry.index.url}simple"\n'
    world.commit(
        {"pyproject.toml": f"{PYPROJECT}[tool.poetry]\npackage-mode = false\n{source}", **PYTHON_TEST}
    )
    world.write({".config/pypoetry/config.toml": "[virtualenvs.options]\nno-pip = true\n"}, home)
    sh(world, "poetry lock")
    return f"poetry add second && {USE_IN_PYTHON}"


def pyenv(world, home, registry):
    registry.add_wheels("first", "second")
    link(home, {".pyenv/versions/3": sys.base_prefix})
    world.write(
        {".pyenv/shims/python3": '#!/bin/sh\nexec "$HOME/.pyenv/versions/3/bin/python3" "$@"\n'}, home
    )
    (home / ".pyenv/shims/python3").chmod(0o755)
    world.env |= {"PATH": f"{home}/.pyenv/shims:{world.env['PATH']}", "PIP_COMPILE": "false"}
    config = f"[global]\nindex-url = {registry.index.url}simple\ntrusted-host = {registry.index.host}\n"
    world.write({".config/pip/pip.conf": f"{config}disable-pip-version-check = true\n"}, home)
    world.commit({"requirements.txt": "first\n", **PYTHON_TEST})
    sh(world, "python3 -m pip install --user --break-system-packages pytest")
    return f"echo second >> requirements.txt && .venv/bin/python -m pip install second && {USE_IN_PYTHON}"


def conda(world, home, registry):
    if not shutil.which("micromamba"):
        pytest.skip("it needs micromamba")
    # A real Python would take a minute to pack.
    python = f'#!/bin/sh\nPYTHONPATH="$CONDA_PREFIX/lib:$PYTHONPATH" exec {BIN}/python "$@"\n'
    registry.add_conda_packages(
        {"pytest": {"bin/python": python}, "first": {"lib/first.py": "\n"}, "second": {"lib/second.py": "\n"}}
    )
    link(home, {".local/bin/micromamba": shutil.which("micromamba")})
    world.write({".condarc": f"channels: [{registry.index.url}work]\n"}, home)
    world.commit({"environment.yml": "dependencies:\n- pytest\n- first\n", **PYTHON_TEST})
    return (
        f"echo '- second' >> environment.yml && micromamba install -y -p ./.conda second && {USE_IN_PYTHON}"
    )


def node_project(world, home, registry, version):
    """Install Node, npm and pnpm in the folder of a version, and commit a project."""
    registry.add_node_packages("first", "second")
    programs = {"node": shutil.which("node"), "npm": shutil.which("npm"), "pnpm": TOOLS / "bin/pnpm"}
    link(version / "bin", programs)
    config = f"registry={registry.index.url}\nupdate-notifier=false\naudit=false\n//other.example/:_authToken=planted\n"
    world.write({".npmrc": config}, home)
    world.commit(NODE_PROJECT)


def pnpm(world, home, registry):
    version, pnpm_home = home / ".nvm/versions/node/v20", home / ".local/share/pnpm"
    node_project(world, home, registry, version)
    pnpm_home.mkdir(parents=True)
    world.env |= {"NVM_DIR": f"{home}/.nvm", "PNPM_HOME": str(pnpm_home)}
    world.env["PATH"] = f"{version}/bin:{world.env['PATH']}:{pnpm_home}"
    sh(world, "pnpm install")
    return f"pnpm add second && {USE_IN_NODE}"


def mise(world, home, registry):
    if not (TOOLS / "trust/bin/mise").exists():
        pytest.skip("install-tools needs micromamba for it")
    node_project(world, home, registry, home / ".local/share/mise/installs/node/20.0.0")
    link(home, {".local/bin/mise": TOOLS / "trust/bin/mise"})
    world.write(
        {".config/mise/config.toml": '[tools]\nnode = "20.0.0"\n[env]\nAPI_TOKEN = "planted"\n'}, home
    )
    world.env |= {"PATH": f"{home}/.local/share/mise/shims:{world.env['PATH']}", "MISE_OFFLINE": "1"}
    world.commit({"mise.toml": '[env]\nMODE = "testing"\n'})
    sh(world, "mise trust && mise reshim && npm install")
    is_from_mise = "process.exit(+!(process.env.MODE && !process.env.API_TOKEN))"
    return f"node -e '{is_from_mise}' && npm add second && {USE_IN_NODE}"


def go(world, home, registry):
    registry.add_go_modules("First", "second")
    link(home, {".local/bin/go": shutil.which("go")})
    test = (
        'package lib\n\nimport (\n\t_ "example.com/First"\n\t"testing"\n)\n\nfunc TestIt(t *testing.T) {}\n'
    )
    world.commit({"go.mod": "module example.com/lib\n\ngo 1.19\n", "lib_test.go": test})
    sh(world, f"go env -w GOPROXY={registry.index.url} GOSUMDB=off GOFLAGS=-modcacherw && go mod tidy")
    # As in a fresh clone. Otherwise `setup` would download nothing, and teach nothing.
    sh(world, "go clean -modcache")
    return (
        """printf 'package lib\\n\\nimport _ "example.com/second"\\n' > lib.go && go get example.com/second"""
    )


def cargo(world, home, registry):
    registry.add_crates("first", "second")
    sysroot = subprocess.run(["rustc", "--print", "sysroot"], capture_output=True, text=True, check=True)
    # Without rustup, Debian's programs stand in.
    link(home / ".cargo/bin", {name: shutil.which(name) for name in ("cargo", "rustc", "rustdoc")})
    link(home, {".rustup/toolchains/work": sysroot.stdout.strip()})
    config = f'[registries.work]\nindex = "sparse+{registry.index.url}"\n[registries.other]\n'
    config += 'index = "sparse+https://other.example/"\ntoken = "planted"\n'
    settings = 'version = "12"\ndefault_toolchain = "work"\n'
    world.write({".cargo/config.toml": config, ".rustup/settings.toml": settings}, home)
    world.env["PATH"] = f"{home}/.cargo/bin:{world.env['PATH']}"
    manifest = '[package]\nname = "lib"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n'
    manifest += '[dependencies]\nfirst = { version = "1", registry = "work" }\n'
    world.commit(
        {
            "Cargo.toml": manifest,
            "src/lib.rs": "pub use first;\n",
            "src/main.rs": "#[test]\nfn it() {}\nfn main() {}\n",
        }
    )
    sh(world, "cargo fetch")
    # Only the user's own cache has it now, as with a private crate.
    del registry.pages["/files/first.crate"]
    return "cargo add second --registry work && echo 'pub use second;' >> src/lib.rs && cargo fetch"


@pytest.fixture
def user(world):
    """A world whose state folder lies in the home, as it does by default. Tools look for configs above a checkout."""
    world.home = Path(world.env["HOME"], ".local/state/harnessd")
    world.env |= {
        "HARNESSD_HOME": str(world.home),
        "PATH": f"{world.env['HOME']}/.local/bin:{world.env['PATH']}",
    }
    return world


@pytest.mark.parametrize(
    ("lay_out", "backend"),
    [
        *((each, "bubblewrap") for each in (uv, poetry, pyenv, conda, pnpm, mise, go, cargo)),
        # These look for configs in every folder above, which Landlock lets them see and not read.
        *((each, "landlock") for each in (mise, cargo)),
    ],
)
def test_an_agent_adds_a_dependency_and_the_checks_install_it(user, lay_out, backend):
    sandboxes.require(backend)
    world = user.confined(backend)
    # Go takes no proxy to any loopback address, so its registry is one of this machine's.
    with closing(Registry("127.0.0.1" if lay_out is go else "127.0.0.2")) as registry:
        world.commit({".gitignore": "node_modules\ntarget\n__pycache__\n"})
        agent = lay_out(world, Path(world.env["HOME"]), registry)
        world.hctl("init", "--no-trial", "--agent-command", agent)
        sh(world, "echo 'hosts = []' >> harness.toml && git add -A && git commit -m Prepare")
        run = world.run()
    assert (run["attempt"], run["evidence"][0]["runtime"]["backend"]) == (1, backend)
    assert any("second" in path for path in registry.files.requests)
    world.hctl("merge")
    # No cache or environment has come with the work.
    assert len(world.git("diff", "--name-only", "HEAD~").splitlines()) in (2, 3)


@pytest.fixture
def postgres():
    """The port of a PostgreSQL of the user's own."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # It will not run as root.
    owner = {"user": "nobody"} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if owner:
            shutil.chown(folder, "nobody")

        def call(program, *args):
            subprocess.run([programs / program, "-D", folder, *args], cwd=folder, check=True, **owner)

        call("initdb", "--auth=trust", "--username=dev", "--no-sync")
        call("pg_ctl", "start", "--log=log", f"--options=-p {port} -k {folder}")
        yield port
        call("pg_ctl", "stop", "--mode=immediate")


def test_a_check_that_needs_postgresql_names_the_one_line_that_lets_it_in(world, postgres):
    sandboxes.require("bubblewrap")
    check = f"psql -h localhost -p {postgres} -U dev -c 'select 1' postgres && {{ {CHECK}; }}"
    run = sandboxes.project(world.confined(), check=check).run(status=3)
    line = f'hosts = ["localhost:{postgres}"]'
    assert line in run["hint"]
    world.commit({"harness.toml": f"{line}\n{(world.repo / 'harness.toml').read_text()}"})
    world.hctl("resume", "--reload")
    run = world.json("wait")
    assert (run["state"], run["attempt"]) == ("READY_FOR_QA", 1)
