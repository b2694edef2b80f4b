"""Which files are tests, and which decide how tests are run."""

import posixpath
import sys
from collections.abc import Sequence

from harnessd.config.patterns import matcher
from harnessd.config.project import FILE_NAME, ProjectConfig
from harnessd.git.repository import Change
from harnessd.proof.tampering.commands import Invoked

# Files that hold test cases. TEST_FILES adds their helpers and data.
TEST_CASE_FILES = (
    *("test_*.py", "*_test.py", "tests.py", "test.py", "*.test.*", "*.spec.*", "test.js", "test-*.js"),
    *(
        "*_test.go",
        "*_spec.rb",
        "*_test.rb",
    ),
)
TEST_FILES = (
    *TEST_CASE_FILES,
    *("tests/", "test/", "__tests__/", "testdata/", "__snapshots__/", "__mocks__/", "__fixtures__/"),
    *("*.snap", "conftest.py", "*.Tests/"),
    *("*.golden", "*.approved.*", "tests.rs"),
)
# Files whose change needs a person's approval, by the reason.
PROTECTED = {
    "holds the run's own settings": (FILE_NAME,),
    "configures CI": (
        *(
            "/.github/workflows/",
            "/.github/actions/",
            "/.gitlab-ci.yml",
            "/.gitlab/ci/",
            "/.circleci/",
            "/.ci/",
        ),
        *("/.buildkite/", "/.travis.yml", "/azure-pipelines.yml", "/bitbucket-pipelines.yml", "Jenkinsfile"),
        *("/.forgejo/workflows/", "/.gitea/workflows/", "/.woodpecker*", "/.drone.yml"),
    ),
    "configures the test runner": (
        *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", ".coveragerc"),
        *("jest.config.*", "jest.setup.*", "vitest.config.*", "vitest.workspace.*", "vitest.setup.*"),
        *("setupTests.*", ".mocharc*", "ava.config.*", "playwright.config.*", "karma.conf.*", "bunfig.toml"),
        *(".npmrc", ".yarnrc*", ".pnpmfile.*", "**/.cargo/config*", "nextest.toml", ".rspec", "phpunit.xml*"),
    ),
    "could shadow the test runner": (
        *("sitecustomize", "sitecustomize.py", "usercustomize", "usercustomize.py", "*.pth", "*.pyc"),
        *("entry_points.txt", ".venv/", "node_modules/"),
    ),
}
# These matter only if a check uses the tool.
PROTECTED_FOR_TOOLS = {
    "make": ("Makefile", "GNUmakefile", "*.mk"),
    "just": ("justfile", "Justfile", ".justfile"),
    "nox": ("noxfile.py",),
    "tox": ("tox.ini", "tox.toml"),
    "vitest": ("vite.config.*",),
    "jest": ("babel.config.*", ".babelrc*", "/__mocks__/"),
    "turbo": ("turbo.json",),
    "eslint": ("eslint.config.*", ".eslintrc*", ".eslintignore"),
    "biome": ("biome.json*",),
    "tsc": ("tsconfig*.json",),
    "ruff": ("ruff.toml", ".ruff.toml"),
    "mypy": ("mypy.ini", ".mypy.ini"),
    "pyright": ("pyrightconfig.json",),
    "flake8": (".flake8",),
    "pylint": ("pylintrc*", ".pylintrc*"),
    "isort": (".isort.cfg",),
    "oxlint": (".oxlintrc.json",),
    "prettier": (".prettierrc*", "prettier.config.*", ".prettierignore"),
    "golangci-lint": (".golangci.*",),
    "staticcheck": ("staticcheck.conf",),
    "clippy": ("clippy.toml", ".clippy.toml"),
    "cargo": ("rustfmt.toml", ".rustfmt.toml"),
    "rubocop": (".rubocop*.yml",),
    "standardrb": (".standard*.yml",),
    "rake": ("Rakefile",),
    "mvn": (".mvn/",),
    "mvnw": (".mvn/",),
    "gradlew": ("**/gradle/wrapper/",),
}
# pytest imports these, so a file of such a name could take over the test run.
_RUNNER_MODULES = {
    "pytest",
    "_pytest",
    "py",
    "pluggy",
    "iniconfig",
    "packaging",
    "pygments",
    "xdist",
    "coverage",
}


class Protection:
    """Tells a project's tests and its protected files by their paths.

    Its `protect` and `test_files` come after the defaults, so that a `!pattern` can lift one.
    """

    def __init__(self, config: ProjectConfig, invoked: Invoked) -> None:
        groups: dict[str, Sequence[str]] = dict(PROTECTED)
        for tool, paths in PROTECTED_FOR_TOOLS.items():
            if invoked.uses(tool):
                groups[f"configures `{tool}`"] = paths
        groups["is listed under `protect`"] = config.protect
        self._groups = {why: matcher(patterns) for why, patterns in groups.items()}
        self._is_not_lifted = matcher(["*", *config.protect])
        self._workflow = posixpath.normpath(config.workflow)
        self._invoked = invoked
        self.is_test = matcher([*TEST_FILES, *config.test_files])
        self.is_listed = matcher(config.protect)
        self._may_be_test = matcher(["*", *config.test_files])
        self.holds_cases = matcher(TEST_CASE_FILES)

    def is_lifted(self, path: str) -> bool:
        """Return whether a `!pattern` of `protect` exempts a file."""
        return not self._is_not_lifted(path)

    def is_never_a_test(self, path: str) -> bool:
        """Return whether a `!pattern` of `test_files` says that a file is no test."""
        return not self._may_be_test(path)

    def reason(self, change: Change) -> str | None:
        """Say why the whole of a file is protected, if it is, in words that can follow its path."""
        path = change.path
        for why, matches in self._groups.items():
            if matches(path):
                return why
        if path == self._workflow:
            return "is the run's workflow"
        if not change.old and self._shadows_a_module(change):
            return "could shadow the test runner, or a module that it imports"
        if path in self._invoked.files and not self.holds_cases(path):
            return "is run or loaded by a check or by setup"
        return None

    def _shadows_a_module(self, change: Change) -> bool:
        """Return whether a new file would be imported in place of the runner's or the standard library's.

        `python -m` puts the check's folder first on the path, and many projects add `src`.
        """
        module, extension = posixpath.splitext(change.path)
        if posixpath.basename(module) in ("__init__", "__main__"):
            module = posixpath.dirname(module)
        folder, name = posixpath.split(module)
        roots = {
            posixpath.normpath(f"{root}/{sub}") for root in self._invoked.folders for sub in (".", "src")
        }
        is_taken = name in _RUNNER_MODULES or name.startswith("pytest_") or name in sys.stdlib_module_names
        is_link = change.new is not None and change.new.mode == "120000"
        return (extension == ".py" or is_link) and is_taken and (folder or ".") in roots
