"""A resolution may rewrite both sides, and may not quietly discard one."""

import pytest

from harnessd.proof.dropped_sides import Versions, describe_loss


@pytest.mark.parametrize(
    ("base", "own", "other", "resolved", "lost"),
    [
        ("", "pears", "apples", "apples\npears", None),
        ("", "pears", "apples", "pears", "the other side brought: apples"),
        ("", "pears", "apples", "apples", "this run brought: pears"),
        ("", "pears", "apples", "pears  # merged", "the other side brought: apples"),
        (
            "",
            "def test_h():\n  assert _h()",
            "def test_g():\n  assert _g()",
            "def test_h():\n  assert _h()",
            "test_g",
        ),
        ("import a", "import a, b", "import a, c", "import a, b, c", None),
        ("import a", "import a, b, c", "import a, c", "import a, b, c", None),
        ("old(x)", "old(x, strict)", "new(x)", "new(x, strict)", None),
        ("", "Äpfel", "Öl", "Äpfel", "Öl"),
    ],
)
def test_a_side_is_lost_only_if_none_of_its_new_words_is_kept(base, own, other, resolved, lost):
    marked = f"<<<<<<< theirs\n{other}\n=======\n{own}\n>>>>>>> ours"

    loss = describe_loss(
        Versions(*(f"top\n{text}\n".encode() for text in (base, own, other, marked, resolved)))
    )

    assert loss is None if lost is None else lost in loss
