"""MkDocs hooks that make the docs site from the repository as it is laid out.

Pages link to files outside docs/, such as the protocol's specification and tests. So the site starts from README.md,
and takes in every file that can be reached by links, at its own path. The navigation is the README's table of pages.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
_LINK = re.compile(r"\]\((?!\w+:)([^)#]+)")
_TABLE_HEADING = re.compile(r"\| ([^|\[]+) \| \|$")
_TABLE_ROW = re.compile(r"\| \[([^\]]+)\]\(([^)#]+)\)")


def on_config(config: MkDocsConfig) -> None:
    """Make a section of the navigation from each table under the README's "Documentation"."""
    config.nav = [{"Home": "README.md"}]
    section: list[dict[str, str]] = []
    for line in (ROOT / "README.md").read_text().partition("## Documentation")[2].splitlines():
        heading = _TABLE_HEADING.match(line)
        row = _TABLE_ROW.match(line)
        if heading:
            section = []
            config.nav.append({heading[1]: section})
        elif row:
            section.append({row[1]: row[2]})


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Keep the theme's files, and replace those of docs/ with all that the README leads to."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    linked = [
        File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in _find_linked_files()
    ]
    return Files([*theme, *linked])


def _find_linked_files() -> list[str]:
    """Follow links from the README. A missing target is left out, and MkDocs then reports the link."""
    found = ["README.md"]
    # The list grows as it is walked.
    for path in found:
        if not path.endswith(".md"):
            continue
        for link in _LINK.findall((ROOT / path).read_text()):
            target = os.path.normpath(os.path.join(os.path.dirname(path), link))
            if target not in found and (ROOT / target).is_file():
                found.append(target)
    return found
