"""A scripted stand-in for a coding agent. It has no model: it knows two edits, and picks one from the prompt."""

import re
import sys
from pathlib import Path

FAILING_TEST = "test_a_full_last_page_adds_no_empty_one"


def main() -> None:
    """Read the prompt on stdin. Make the right fix if it names the failing test, and otherwise a wrong one."""
    if FAILING_TEST in sys.stdin.read():
        print(f"[scripted agent] The prompt says that {FAILING_TEST} fails. Rounding up instead.")
        formula = "(item_count + page_size - 1) // page_size"
    else:
        print("[scripted agent] Adding a page for the remainder. All tests should pass now.")
        formula = "item_count // page_size + 1"
    source = Path("pagination.py")
    source.write_text(re.sub(r"return .*", f"return {formula}", source.read_text()))


if __name__ == "__main__":
    main()
