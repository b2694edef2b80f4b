"""Reads the files around a change, to tell code that lacks a test from code that the checks never load or build.

Everything here does blocking I/O.
"""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from harnessd.proof.changed_files import ChangedFiles
from harnessd.proof.measuring.gaps import is_peripheral
from harnessd.proof.measuring.targets import ChangedStatement
from harnessd.syntax import trees
from harnessd.syntax.probes import ParsedFile

_MAX_NEIGHBOURS = 12
_MAX_FOLDERS = 20


def find_neighbours(
    files: ChangedFiles, commit: str, targets: Sequence[ChangedStatement]
) -> list[ParsedFile]:
    """Pick unchanged files from beside the changed ones and from one folder up, in Python and JavaScript."""
    measured = {target.source.path: target.source.language for target in targets}
    folders = {
        (str(folder), language)
        for path, language in measured.items()
        if language in ("python", "javascript") and not is_peripheral(path)
        for folder in PurePosixPath(path).parents[:2]
    }
    candidates = []
    for folder, language in sorted(folders)[:_MAX_FOLDERS]:
        beside = [
            path
            for path in files.files_in(commit, folder)
            if trees.language_of(path) == language
            and not (path in measured or files.is_test(path) or is_peripheral(path) or path.endswith(".d.ts"))
        ]
        beside.sort(key=lambda path: PurePosixPath(path).stem not in ("__init__", "index"))
        candidates += [(place, path, language) for place, path in enumerate(beside)]
    neighbours = []
    for _, path, language in sorted(candidates)[:_MAX_NEIGHBOURS]:
        text = files.text_at(commit, path)
        if text is not None and "\ufffd" not in text:
            neighbours.append(ParsedFile(path, language, text, trees.parse(path, text)))
    return [source for source in neighbours if not source.root.has_error]


def find_optional_modules(files: ChangedFiles, commit: str, targets: Sequence[ChangedStatement]) -> set[str]:
    """Pick the Rust files that are built only for some feature or platform, by a `cfg` on their `mod`."""

    def is_optional(module: PurePosixPath) -> bool:
        declaration = (
            rf"#\[cfg\(.*\]\s*+(?:(?:#\[|//).*+\s*+){{0,20}}(?:pub\S* )?mod {re.escape(module.name)};"
        )
        parents = (f"{module.parent}/lib.rs", f"{module.parent}/mod.rs", f"{module.parent}.rs")
        return any(re.search(declaration, files.text_at(commit, parent) or "") for parent in parents)

    paths = {target.source.path for target in targets if target.source.language == "rust"}
    return {
        path
        for path in paths
        if any(map(is_optional, [PurePosixPath(path).with_suffix(""), *PurePosixPath(path).parents[:-2]]))
    }
