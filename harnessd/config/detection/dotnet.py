""".NET solutions, and test projects that are in none."""

import re
import shlex
from pathlib import PurePosixPath

from harnessd.config.detection.findings import Detected, one_check, text_of
from harnessd.config.detection.layout import Layout
from harnessd.config.project import JUNIT_MARK

_TEST_PROJECT = re.compile(
    r"Microsoft\.NET\.Test\.Sdk|MSTest|IsTestProject>true|xunit|nunit|TUnit", re.IGNORECASE
)


def detect(layout: Layout) -> dict[str, Detected]:
    """Return a check for each solution that has tests, or else for each test project, by folder."""
    untested = [
        PurePosixPath(path)
        for path in layout.files("*.csproj", "*.fsproj", "*.vbproj")
        if _TEST_PROJECT.search(text_of(layout.root / path))
    ]
    targets = []
    for solution in sorted(layout.files("*.sln", "*.slnx"), key=lambda path: (path.count("/"), len(path))):
        text = text_of(layout.root / solution)
        left = [project for project in untested if project.name not in text]
        if left != untested:
            targets.append(PurePosixPath(solution))
            untested = left
    # Microsoft's newer test platform takes other options, and writes no report without a further package.
    is_vstest = "Microsoft.Testing.Platform" not in text_of(layout.root / "global.json")
    found: dict[str, Detected] = {}
    for target in [*targets, *untested]:
        name = shlex.quote(target.name)
        command = "dotnet test"
        if is_vstest:
            command += f" {name} --logger trx --results-directory {JUNIT_MARK}"
        found.setdefault(str(target.parent), one_check(command, f"dotnet restore {name}"))
    return found
