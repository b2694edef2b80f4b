import pytest

from harnessd.policy.acts import AgentFolders, Operation
from harnessd.policy.analysis import OperationAnalyzer
from harnessd.policy.decision import Policy, decide
from harnessd.policy.rules import Author, PolicyRule, with_absolute_path

CHECKS = (
    "uv run python -m pytest -q tests --junitxml={junit}",
    "make lint",
    "npm run build && npm test",
    "go test ./...",
    "python -c 'import app'",
    "cd web && ./check.sh > out.log",
    "cd packages/a && pnpm test --reporter=default --reporter=junit --outputFile.junit={junit}",
    "cd node && NODE_OPTIONS='--test-reporter=junit --test-reporter-destination={junit}' npm test",
    "cd mocha && npm test -- --reporter=xunit --reporter-options output={junit}",
    "cd jest && JEST_JUNIT_OUTPUT_FILE={junit} JEST_JUNIT_CLASSNAME={filepath} yarn test --reporters=default --reporters=jest-junit",
)


class Judge:
    def __init__(self, folder):
        self.tree, self.home = folder / "tree", folder / "home"
        for path in ("tree/src/a.py", "tree/.env", "tree/web/b.ts", "home/notes/n.md", "secret"):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).touch()
        (self.tree / "out").symlink_to(folder)
        (self.tree / "alias").symlink_to(".env")
        self._analyzer = OperationAnalyzer(
            AgentFolders(str(self.tree), str(self.home)), CHECKS, ["uv run ruff format .", "make fmt"]
        )

    def __call__(self, subject, *rules, action="shell", folder=".", **options):
        """A rule is "AUTHOR EFFECT TEXT"."""
        parsed = [
            PolicyRule(effect, with_absolute_path(text, str(self.home)), Author(author), author)
            for author, effect, text in (rule.split(" ", 2) for rule in rules)
        ]
        operation = Operation(action, (subject.replace("{tree}", str(self.tree)),), folder)
        return decide(self._analyzer.list_acts(operation), Policy(parsed, **options))


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return Judge(tmp_path_factory.mktemp("policy").resolve())
