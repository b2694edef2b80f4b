import pytest

from harnessd.config.detection import Machine, detect
from tests.support.world import FIX

PYTEST = "-m pytest -q --junitxml={junit}"
TEST = {"tests/test_a.py": "def test_a(): pass\n"}
VITEST = "--reporter=default --reporter=junit --outputFile.junit={junit}"
VENV = "python3 -m venv .venv && .venv/bin/pip install -q pytest"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("files", "has_pytest", "checks", "setup"),
    [
        (TEST, True, {"tests": f"python3 {PYTEST}"}, None),
        (TEST | {"src/app/__init__.py": ""}, True, {"tests": f"python3 {PYTEST} -o pythonpath=src"}, None),
        (
            TEST | {"uv.lock": 'name = "pytest"'},
            False,
            {"tests": f"uv run python {PYTEST}"},
            "uv sync --locked --all-extras",
        ),
        (
            TEST | {"poetry.lock": ""},
            False,
            {"tests": f".venv/bin/python {PYTEST}"},
            "env -u CONDA_PREFIX POETRY_VIRTUALENVS_CREATE=true POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --all-extras",
        ),
        (
            TEST | {"requirements.txt": ""},
            False,
            {"tests": f".venv/bin/python {PYTEST}"},
            f"{VENV} -r requirements.txt",
        ),
        (
            TEST
            | {
                ".venv/pyvenv.cfg": "",
                "pyproject.toml": "\ufeff[project.optional-dependencies]\r\ntest = []\r\n",
            },
            True,
            {"tests": f".venv/bin/python {PYTEST}"},
            f"{VENV} -e '.[test]'",
        ),
        (
            {"tests/test_a.py": "import unittest"},
            False,
            {"tests": "python3 -m unittest discover -s tests"},
            None,
        ),
        (
            {"package.json": '\ufeff{"scripts": {"test": "jest"}}', "package-lock.json": ""},
            False,
            {"tests": "npm test"},
            "npm ci",
        ),
        (
            {"package.json": '{"scripts": {"test": "vitest run", "lint": "eslint"}}', "pnpm-lock.yaml": ""},
            False,
            {"lint": "pnpm run lint", "tests": f"pnpm run test {VITEST}"},
            "pnpm install --frozen-lockfile",
        ),
        (
            {"tests/test_a.py": "import unittest", "tests/unit/test_b.py": "import unittest"},
            False,
            {"tests": f".venv/bin/python {PYTEST}"},
            VENV,
        ),
        ({"calc_test.py": "import unittest"}, False, {"tests": f".venv/bin/python {PYTEST}"}, VENV),
        ({"Makefile": "test:\n", "scripts/test_conn.py": ""}, True, {"tests": "make test"}, None),
        (
            {"Makefile": "test:\n", "package.json": '{"scripts": {"lint": "x"}}'},
            True,
            {"lint": "npm run lint", "tests": "make test"},
            None,
        ),
        ({"package.json": '{"scripts": ["test"]}', "pyproject.toml": "tool = 1"}, True, {}, None),
        (
            TEST
            | {
                "uv.lock": 'name = "pytest"',
                "pyproject.toml": '[dependency-groups]\ntest = ["pytest"]\n[tool.uv.workspace]\nmembers = ["a"]',
            },
            False,
            {"tests": f"uv run python {PYTEST}"},
            "uv sync --locked --all-packages --all-extras --group test",
        ),
        (
            {
                "package.json": '{"scripts": {"test": "pnpm -r test"}}',
                "pnpm-lock.yaml": "",
                "pnpm-workspace.yaml": "\ufeffpackages:\r\n  # ours\r\n  - 'packages/*'\r\n\r\n  - '!packages/old'\r\ncatalog:\r\n  docs: 1\r\n",
                "packages/a/package.json": '{"name": "a", "main": "dist/a.js", "scripts": {"build": "tsc", "test": "vitest run"}}',
                "packages/b/package.json": '{"dependencies": {"a": "workspace:*"}, "scripts": {"test": "ava"}}',
                "packages/old/package.json": '{"scripts": {"test": "vitest"}}',
                "docs/package.json": '{"scripts": {"test": "vitest"}}',
            },
            False,
            {
                "build": "pnpm -r run build",
                "tests-packages-a": f"pnpm run test {VITEST}",
                "tests-packages-b": "pnpm run test",
            },
            "pnpm install --frozen-lockfile",
        ),
        ({"go.mod": ""}, False, {"tests": "go test ./..."}, None),
        (
            {"Cargo.toml": "", "go.mod": ""},
            False,
            {"go-tests": "go test ./...", "rust-tests": "cargo test"},
            None,
        ),
        ({"Makefile": "all check: deps\r\n\ttrue\r\n"}, False, {"tests": "make check"}, None),
        (
            {"Makefile": "test := 1\n", "package.json": '{"scripts": {"test": "echo no test specified"}}'},
            True,
            {},
            None,
        ),
        ({"justfile": "x := 1\n@test *args: build\n  true\n"}, False, {"tests": "just test"}, None),
        (
            TEST | {"tox.ini": "[flake8]\n[testenv]\ndeps = pytest\ncommands = pytest\n"},
            False,
            {"tests": ".venv/bin/tox -e py", "flake8": ".venv/bin/flake8 --extend-exclude=.venv,.conda"},
            "python3 -m venv .venv && .venv/bin/pip install -q flake8 tox && .venv/bin/tox -e py --notest",
        ),
        (
            TEST
            | {
                "uv.lock": 'name = "pytest"\nname = "mypy"',
                "pyproject.toml": '[dependency-groups]\ntyping = ["mypy>1"]\n[tool.mypy]\nfiles = ["a"]\n[tool.black]',
            },
            False,
            {
                "tests": f"uv run python {PYTEST}",
                "mypy": "uv run --group typing mypy",
                "black": "black --check .",
            },
            "uv sync --locked --all-extras",
        ),
        (
            {"package.json": '{"scripts": {"test": "jest", "lint": "next lint"}}'}
            | dict.fromkeys(["eslint.config.js", "tsconfig.json"], ""),
            False,
            {"tests": "npm test", "lint": "npm run lint", "tsc": "npm exec --no -- tsc --noEmit"},
            None,
        ),
        (
            {"go.mod": "", ".golangci.yml": "", "Makefile": "lint:\n\t$(GO) vet ./...\n"},
            False,
            {"tests": "go test ./...", "vet": "go vet ./...", "golangci-lint": "golangci-lint run"},
            None,
        ),
        (
            dict.fromkeys(["pom.xml", "core/pom.xml", "core/src/test/java/ATest.java"], ""),
            False,
            {"tests": "mvn -B -Dmaven.test.failure.ignore test"},
            "mvn -B -q --fail-never dependency:go-offline",
        ),
        (
            dict.fromkeys(["build.gradle.kts", "gradlew", "src/test/kotlin/ATest.kt"], ""),
            False,
            {"tests": "./gradlew --no-daemon --continue test"},
            "./gradlew --no-daemon -q dependencies",
        ),
        (
            dict.fromkeys(["Gemfile", "Rakefile", "test/a_test.rb", ".rubocop.yml"], ""),
            False,
            {"tests": "bundle exec rake test", "rubocop": "bundle exec rubocop"},
            "bundle config set --local path vendor/bundle && bundle install",
        ),
        (
            {"A.sln": "tests\\A.Tests.csproj", "tests/A.Tests.csproj": "Microsoft.NET.Test.Sdk"},
            False,
            {"tests": "dotnet test A.sln --logger trx --results-directory {junit}"},
            "dotnet restore A.sln",
        ),
        ({"package.json": "{broken", "pyproject.toml": "also ["}, True, {}, None),
    ],
)
def test_checks_and_setup_are_detected(world, files, has_pytest, checks, setup):
    world.write(files)
    found = detect(world.repo, Machine("python3", lambda: has_pytest))
    prepared_by = " && ".join(filter(None, [found.install and found.install.run, found.setup])) or None
    assert ({name: check.run for name, check in found.checks.items()}, prepared_by) == (checks, setup)


def test_of_two_lock_files_the_one_whose_program_is_installed_counts(tmp_path):
    for name in ("yarn.lock", "package-lock.json", "npm"):
        (tmp_path / name).touch(0o755)
    (tmp_path / "package.json").write_text('{"scripts": {"test": "mocha"}}')
    assert detect(tmp_path, Machine("python3", lambda: True, str(tmp_path))).install.run == "npm ci"


MAKEFILE = {"Makefile": "test:\n\tgrep -q fixed value.txt\n", "value.txt": "broken\n"}


def test_init_writes_a_short_commented_file_that_runs_use(world):
    world.commit(MAKEFILE)
    written = world.json("init", "--agent-command", str(world.agent(FIX)))
    text = (world.repo / "harness.toml").read_text()
    assert written["text"] == text and text.startswith("#") and text.count("\n") < 30
    assert "make test\n          (from harness.toml)" in world.hctl("run", "Fix it").stdout

    assert world.error("init")["code"] == "CONFLICT" and (world.repo / "harness.toml").read_text() == text
    awkward = "echo \"it's\" '\\n' \x7f é 😀"
    assert "harness.toml.bak" in world.hctl("init", "--force", "--check", awkward).stdout
    assert (world.repo / "harness.toml.bak").read_text() == text
    assert world.run("--dry-run")["checks"] == [{"name": "check", "command": awkward}]


@pytest.mark.thorough
def test_a_detected_linter_fails_only_for_new_problems(world):
    settings = '[tool.ruff.lint]\nselect = ["F"]\n[tool.pyright]\n'
    world.commit(MAKEFILE | {"pyproject.toml": settings, "old.py": "import os\n"})
    agent = world.agent(
        f'{FIX}; echo "import os" > old.py; [ $HARNESS_ATTEMPT = 2 ] || echo "import re" >> old.py'
    )
    world.hctl("init", "--agent-command", str(agent))
    run = world.run()
    assert run["attempt"] == 2 and "`re` imported but unused" in world.prompt(2)
    assert {result["check"]: result["reason"] for result in run["evidence"]} == {
        "tests": None,
        "ruff": "it has problems already, and only new ones count",
        "pyright": "it cannot be started here",
    }
    world.commit({"other.txt": "moved\n"})
    world.hctl("merge")
    world.hctl("verify")


TRX = """<TestRun xmlns="http://microsoft.com/schemas/VisualStudio/TeamTest/2010"><Results>
<UnitTestResult testId="1" testName="Shop.Cart.Adds" outcome="Failed">
<Output><ErrorInfo><Message>Expected 2</Message></ErrorInfo></Output></UnitTestResult>
<UnitTestResult testId="2" testName="Later" outcome="NotExecuted"/></Results><TestDefinitions>
<UnitTest id="1"><TestMethod className="Shop.Cart" name="Adds"/></UnitTest></TestDefinitions></TestRun>"""
RSPEC = """{"examples": [{"id": "./spec/a_spec.rb[1:1]", "full_description": "Cart adds", "status": "failed",
"exception": {"message": "Expected 2"}}, {"id": "./spec/a_spec.rb[1:2]", "full_description": "", "status": "pending"}]}"""


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("report", "failure"), [("a.trx", "Shop.Cart::Adds"), ("a.json", "spec/a_spec.rb::Cart adds")]
)
def test_the_reports_of_dotnet_and_rspec_are_read(world, report, failure):
    world.commit({"a.trx": TRX, "a.json": RSPEC})
    [result] = world.json("verify", "--check", f"mkdir {{junit}}; cp {report} {{junit}}", status=1)[
        "evidence"
    ]
    assert (result["failures"], result["tests"]["skipped"]) == ([failure], 1)
    assert "Expected 2" in result["excerpt"]


def test_without_a_file_a_run_says_where_its_checks_come_from(world):
    world.commit(MAKEFILE)
    assert "make test\n          (detected" in world.hctl("run", "--mode", "dry-run", "x").stdout
    assert (
        "true\n          (from --check)"
        in world.hctl("run", "--mode", "dry-run", "--check", "true", "x").stdout
    )


def test_with_no_check_at_all_a_run_is_refused(world):
    world.commit({"README": "nothing to test"})
    for command in (["run", "Fix it"], ["init"], ["verify"]):
        error = world.error(*command)
        assert error["code"] == "NO_CHECKS" and "--check" in error["hint"]
    assert world.error("run", "Fix it", "--check", " ", status=2)["code"] == "INVALID_PARAMS"
    assert world.git("status", "--porcelain", "--branch") == "## main" and world.json("ls")["runs"] == []
