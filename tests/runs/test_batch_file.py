"""Reading a batch file, and recognizing the items of one that was sent before."""

import pytest

from harness_protocol.errors import HarnessError
from harnessd.workflow import batch_file, batch_matching
from harnessd.workflow.batch_matching import SentItem


def outline(text):
    """Each item as its parents' words and its own, with `x` before one that is ticked."""
    items = batch_file.parse(text, 100)
    paths = []
    for item in items:
        own = f"x {item.text}" if item.is_ticked else item.text
        paths.append(own if item.parent is None else f"{paths[item.parent]} > {own}")
    return paths


@pytest.mark.parametrize(
    "text",
    [
        "- Aa\n  - Bb\n    - Cc\n  - Dd\n- Ee\n",
        "1. Aa\n  1. Bb\n    1) Cc\n  2. Dd\n2. Ee",
        "* [ ] Aa\n\t+ [ ] Bb\n\t\t- [] Cc\n    - [ ]Dd\n * Ee",
        "\ufeff-\tAa\r\n\r\n    -\tBb\r\n\r\n        - Cc\r\n  - Dd  \r\n- Ee\r\n",
        "[ ] Aa\r  [ ] Bb\r      • Cc\r  -[ ] Dd\r-Ee",
        "   9. Aa\n      a. Bb\n         - Cc\n      b) Dd\n  10. Ee",
        "---\ntags:\n- no\n---\n# Night\n\nProse.\n- Aa\n  - Bb\n    - Cc\n  - Dd\n## More\n* * *\n  - Ee\n\nThe end.",
        "- Aa\n  - Bb\n    - Cc\n<!--\n- no\n-->\n  - Dd\nLater:\n- Ee\n\n```\n- no\n```\n> - no",
        "- Aa\n\xa0\xa0- Bb\n\xa0\xa0\xa0\xa0- Cc\n\xa0\xa0- Dd\n**Later**\n- Ee",
    ],
)
def test_a_list_is_read_however_it_was_typed(text):
    assert outline(text) == ["Aa", "Aa > Bb", "Aa > Bb > Cc", "Aa > Dd", "Ee"]


def test_an_item_keeps_its_lines_paragraphs_and_code():
    text = (
        "1. Fix the build,\nwhich fails with\n   -v set.\n\n   Use:\n   ```make\n   all:\n   \tcc\n\n   - no item\n   ```\n"
        "   - Child\n\n   And tell me.\n2. Add this:\n\n```\n# no heading\n```\n"
    )
    first, child, second = batch_file.parse(text, 100)
    assert first.text == (
        "Fix the build,\nwhich fails with\n-v set.\n\nUse:\n```make\nall:\n\tcc\n\n- no item\n```\n\nAnd tell me."
    )
    assert (child.text, child.parent, child.line) == ("Child", 0, 12)
    assert second.text == "Add this:\n\n```\n# no heading\n```"


def test_ticks_are_told_from_links():
    text = "- [x] A\n  - [ ] B\n- [X] C\n- [-] D\n- ~~E~~\n- [x](http://x) F\n- [api] G\n-\n"
    assert outline(text) == ["x A", "x A > B", "x C", "x D", "x E", "[x](http://x) F", "[api] G", "x "]


@pytest.mark.parametrize(
    ("text", "told"),
    [("- A\n  ```\n- B", "line 2"), ("- A\n\n<!--\n- B", "line 3"), ("- A\n" * 101, "more than 100")],
)
def test_a_file_that_would_lose_items_is_refused(text, told):
    with pytest.raises(HarnessError, match=told):
        batch_file.parse(text, 100)


@pytest.mark.parametrize(
    ("again", "name", "is_open", "expected"),
    [
        ("- New\n- B\n  - Test\n- [x] A\n  - Test", "f", False, [None, 2, 3, 0, 1]),
        ("- A\n  - Test\n  - Test", "f", False, [0, 1, None]),
        ("- A\n  - B\n    - Test\n  - Test", "f", False, [0, 2, 3, 1]),
        ("- Test\n- B\n  - Test", "f", False, [1, 2, 3]),
        ("- C\n  - Test", "f", False, [None, None]),
        ("- A\n- B", "copy", True, [0, 2]),
        ("- A\n- B", "another night", False, [None, None]),
    ],
)
def test_an_item_is_recognized_wherever_it_has_moved(again, name, is_open, expected):
    def keys(text):
        return batch_matching.keys_of(batch_file.parse(text, 100))

    first = keys("- A\n  - Test\n- B\n  - Test")
    sent = [SentItem(key, number, "batch", "f", is_open) for number, key in enumerate(first)]
    assert [found and found.run_id for found in batch_matching.match(keys(again), name, sent)] == expected


def test_a_number_with_no_space_after_it_is_not_passed_over_in_silence():
    with pytest.raises(HarnessError, match="Line 2 looks like an item"):
        batch_file.parse("1. one\n2.two\n3. three\n", 10)
