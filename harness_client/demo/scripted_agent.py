"""A scripted stand-in for a coding agent. It has no model: it knows a few edits, and picks one from the prompt."""

import os
import re
import sys
from pathlib import Path

FAILING_TEST = "test_a_full_last_page_adds_no_empty_one"
# The functions that it can add: the parameters and result of each, and calls with what they must give.
FUNCTIONS: dict[str, tuple[str, str, dict[str, int]]] = {
    "first_item": ("page, page_size", "(page - 1) * page_size", {"1, 5": 0, "3, 4": 8}),
    "last_item": ("page, page_size", "first_item(page + 1, page_size) - 1", {"1, 5": 4, "3, 4": 11}),
    "has_next": (
        "page, item_count, page_size",
        "page < page_count(item_count, page_size)",
        {"1, 6, 5": True, "2, 6, 5": False},
    ),
}
_SOURCE = Path("pagination.py")


def main() -> None:
    """Read the prompt on stdin, and make the edit that it calls for."""
    prompt = sys.stdin.read()
    wanted = re.match(r"# Task\s+Add `(\w+)`", prompt)
    if os.environ.get("HARNESS_PHASE") == "resolve":
        _keep_both_sides()
    elif wanted:
        _add_function(wanted[1])
    else:
        _fix_page_count(has_seen_failure=FAILING_TEST in prompt)


def _fix_page_count(*, has_seen_failure: bool) -> None:
    if has_seen_failure:
        print(f"[scripted agent] The prompt says that {FAILING_TEST} fails. Rounding up instead.")
        formula = "(item_count + page_size - 1) // page_size"
    else:
        print("[scripted agent] Adding a page for the remainder. All tests should pass now.")
        formula = "item_count // page_size + 1"
    _SOURCE.write_text(re.sub(r"return .*", f"return {formula}", _SOURCE.read_text()))


def _add_function(name: str) -> None:
    parameters, result, examples = FUNCTIONS[name]
    _SOURCE.write_text(f"{_SOURCE.read_text()}\n\ndef {name}({parameters}):\n    return {result}\n")
    assertions = "".join(
        f"        self.assertEqual({name}({call}), {value})\n" for call, value in examples.items()
    )
    Path(f"test_{name}.py").write_text(
        f"import unittest\n\nfrom pagination import {name}\n\n\n"
        f"class Test(unittest.TestCase):\n    def test_{name}(self):\n{assertions}"
    )
    print(f"[scripted agent] Added {name}, with a test.\nTitle: Add {name}")


def _keep_both_sides() -> None:
    text = re.sub(r"(?m)^\|{7}.*\n(?s:.*?)(?=^={7}$)|^[<>]{7}.*\n", "", _SOURCE.read_text())
    _SOURCE.write_text(text.replace("=======\n", "\n\n"))
    print("[scripted agent] Both sides added a function at the end of the file. Keeping both.")


if __name__ == "__main__":
    main()
