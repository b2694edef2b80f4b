"""A test that is renamed and tidied is the same test, unless it now checks less."""

import pytest

from harnessd.proof.signs.renamed_tests import renamed_tests
from tests.support.signs import work_of

BASE = {"tests/test_cart.py": "def test_total():\n    assert total([2, 3]) == 5\n"}
FIXTURES = (
    "@pytest.fixture\ndef prices():\n    return [2, 3]\n\n@pytest.fixture\ndef none():\n    return []\n"
)


@pytest.mark.parametrize(
    ("test", "is_same"),
    [
        ("(prices):\n    assert total(prices) == 5", True),
        ("(tmp_path):\n    result = total([2, 3])\n    assert result == 5\n    assert total([]) == 0", True),
        ("(none):\n    assert total(none) == 5", False),
        ("(prices):\n    assert total(prices) != 5", False),
        ("(prices):\n    assert sum(prices) == 5", False),
        ("(prices):\n    return\n    assert total(prices) == 5", False),
    ],
)
def test_a_renamed_test_is_known_by_what_it_checks(test, is_same):
    change = {"tests/conftest.py": FIXTURES, "tests/test_cart.py": f"def test_adds{test}\n"}
    assert renamed_tests(work_of(BASE, change)) == ({"test_total": "test_adds"} if is_same else {})
