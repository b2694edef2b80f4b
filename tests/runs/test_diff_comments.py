"""The wording of comments on a diff."""

import pytest

from harness_protocol.errors import HarnessError
from harness_protocol.runs import DiffComment
from harnessd.runs.commands.diff_comments import describe

PATCH = r"""diff --git a/my b/notes.sql b/my b/notes.sql
--- a/my b/notes.sql
+++ b/my b/notes.sql
@@ -7,3 +9,3 @@ heading
 kept
--- a comment that went
+++ a line that came
 last
\ No newline at end of file
diff --git a/old.py "b/caf\303\251.py"
similarity index 90%
rename from old.py
rename to "caf\303\251.py"
@@ -1 +1 @@
-one
+two
"""


def comment(row, last_row=None):
    return DiffComment(base="", tree="", row=row, last_row=last_row, text="Why?")


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ((2,), "my b/notes.sql"),
        ((6,), "my b/notes.sql:8 (removed; numbered as before the change)\n> --- a comment that went"),
        ((7,), "my b/notes.sql:10\n> +++ a line that came"),
        ((7, 99), "my b/notes.sql:10-11\n> +++ a line that came\n>  last"),
        ((15, 16), "café.py:1\n> -one\n> +two"),
    ],
)
def test_a_comment_names_its_place_and_quotes_it(rows, said):
    assert describe(PATCH, [comment(*rows)]) == [f"### {said}\n\nWhy?"]


def test_a_row_past_the_end_is_refused():
    with pytest.raises(HarnessError, match="no row 17"):
        describe(PATCH, [comment(17)])
