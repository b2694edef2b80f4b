"""The manual points only at what exists."""

import re

from harnessd.store.event_types import EVENT_TYPES
from tools.generate import ROOT

PAGES = [ROOT / "README.md", ROOT / "protocol/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    reached = set()
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / path).resolve() if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)
            reached |= {target} if page == PAGES[0] else set()
    assert set(PAGES[1:]) <= reached


def test_the_specification_lists_each_type_of_event_once():
    table = (ROOT / "protocol/README.md").read_text().partition("## Events")[2].partition("## Errors")[0]
    cells = re.findall(r"^\| (`[^|]+)", table, re.MULTILINE)
    assert sorted(re.findall(r"`(.+?)`", "".join(cells))) == sorted(EVENT_TYPES)


def test_every_promise_names_tests_that_exist():
    rows = re.findall(r"^\| (?!Promise).*", (ROOT / "docs/promises.md").read_text(), re.MULTILINE)
    assert rows
    for row in rows:
        tests = re.findall(r"\[`(\w+)`\]\(\.\./(tests/[^)]+)\)", row)
        assert tests and all(f"def test_{name}(" in (ROOT / path).read_text() for name, path in tests), row
