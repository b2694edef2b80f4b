"""Maven and Gradle builds. The outermost covers its modules."""

from pathlib import Path

from harnessd.config.detection.findings import Detected
from harnessd.config.detection.layout import Layout
from harnessd.config.project import Check

_GRADLE_FILES = ("settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts")
MANIFESTS = ("pom.xml", *_GRADLE_FILES)


def detect(layout: Layout) -> dict[str, Detected]:
    """Return the check of each build that has tests, by folder."""
    found: dict[str, Detected] = {}
    for folder in layout.projects(*MANIFESTS):
        is_module = any(Path(folder).is_relative_to(outer) for outer in found)
        if not is_module and layout.files("**/src/test/", "**/src/*Test/", under=folder):
            root = layout.root / folder
            found[folder] = _detect_maven(root) if (root / "pom.xml").is_file() else _detect_gradle(root)
    return found


def is_member(build: Path, folder: Path) -> bool:
    """Whether the project in `folder`, which lies under `build`, is one of its modules."""
    return all(any((place / name).is_file() for name in MANIFESTS) for place in (build, folder))


def _detect_maven(root: Path) -> Detected:
    maven = "./mvnw -B" if (root / "mvnw").is_file() else "mvn -B"
    # The reports decide. Otherwise one known failure would keep the later modules from being tested.
    command = f"{maven} -Dmaven.test.failure.ignore test"
    check = Check(run=command, reports=["**/target/surefire-reports/TEST-*.xml"])
    # It cannot fetch a module that is yet to be built, and the check fetches whatever is left.
    return Detected({"tests": check}, f"{maven} -q --fail-never dependency:go-offline")


def _detect_gradle(root: Path) -> Detected:
    gradle = "./gradlew --no-daemon" if (root / "gradlew").is_file() else "gradle --no-daemon"
    check = Check(run=f"{gradle} --continue test", reports=["**/build/test-results/*/TEST-*.xml"])
    return Detected({"tests": check}, f"{gradle} -q dependencies", caches=[".gradle"])
