import pytest

from harnessd.policy.tools import Permissions, ToolUse

CHECKS = (
    "uv run python -m pytest -q tests --junitxml={junit}",
    "make lint",
    "npm run build && npm test",
    "go test ./...",
    "python -c 'import app'",
    "cd web && ./check.sh > out.log",
    "cd packages/a && pnpm test --reporter=default --reporter=junit --outputFile.junit={junit}",
    "cd node && NODE_OPTIONS='--test-reporter=junit --test-reporter-destination={junit}' npm test",
    "cd mocha && npm test -- --reporter=xunit --reporter-option output={junit}",
    "cd jest && JEST_JUNIT_OUTPUT_FILE={junit} JEST_JUNIT_CLASSNAME={filepath} yarn test --reporters=default --reporters=jest-junit",
)


@pytest.fixture
def permissions(tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/out").symlink_to(tmp_path)
    return Permissions(tmp_path / "tree", CHECKS)


@pytest.mark.parametrize(
    "command",
    [
        "uv run python -m pytest -q tests",
        "uv run python -m pytest",
        "uv run python -m pytest tests/test_a.py::TestB::test_c[1-x] -xvs --tb=short",
        "uv run python -m pytest -k 'a and not b' 2>&1 | tail -n 30",
        "cd {tree} && make lint",
        "npm test -- src/a.test.js",
        "npm run build && npm test",
        "cd {tree}/packages/a && pnpm test src/a.test.ts -t adds 2>&1 | tail -5",
        "cd node && npm test",
        "cd mocha && npm test",
        "cd jest && yarn test",
        "go test ./pkg/... -run TestOne -count=1",
        "python -c 'import app'",
        "cd web && ./check.sh > out.log",
    ],
)
def test_checks_and_their_narrowed_forms_are_allowed(permissions, command):
    assert permissions.denial(ToolUse("shell", command.format(tree=permissions.worktree))) is None


@pytest.mark.parametrize(
    "command",
    [
        "",
        "ls",
        "make lint deploy",
        "make lint -f other.mk",
        "make lint; id",
        "make lint\nid",
        "make lint && id",
        "make lint | sh",
        "make lint > ../file",
        "cd .. && make lint",
        "cd out && make lint",
        "./check.sh",
        "pnpm test",
        "cd packages/b && pnpm test",
        "cd packages/a && pnpm test ../../..",
        "python evil.py",
        "python -c 'import os'",
        "PYTEST_ADDOPTS=-x uv run python -m pytest",
        "uv run python -m pip install x",
        "uv run python -m pytest $(id)",
        'uv run python -m pytest "`id`"',
        "uv run python -m pytest ../other",
        "uv run python -m pytest out/tests",
        "uv run python -m pytest ~",
        "uv run python -m pytest *",
        "uv run python -m pytest @args",
        "uv run python -m pytest --basetemp=/home",
        "uv run python -m pytest -k --basetemp=/home",
        "uv run python -m pytest -p plugin",
        "uv run python -m pytest 'unclosed",
        "go test -exec sh ./...",
    ],
)
def test_any_other_command_is_denied_with_what_is_allowed(permissions, command):
    assert "`uv run python -m pytest -q tests`" in permissions.denial(ToolUse("shell", command))


@pytest.mark.parametrize(
    ("action", "path", "allowed"),
    [
        ("edit", "src/new.py", True),
        ("edit", "{tree}/a/../b.py", True),
        ("read", ".git", True),
        ("edit", ".git", False),
        ("edit", "sub/.GIT/config", False),
        ("edit", "{tree}-sibling/a.py", False),
        ("read", "../a.py", False),
        ("read", "out/a.py", False),
        ("read", "~/.ssh/config", False),
        ("other", "WebFetch", False),
    ],
)
def test_files_are_confined_to_the_worktree(permissions, action, path, allowed):
    assert (permissions.denial(ToolUse(action, path.format(tree=permissions.worktree))) is None) == allowed
