"""Which changes to a conftest.py need no approval."""

import pytest

from harnessd.proof.changed_code import ChangedCode
from harnessd.proof.tampering.fixtures import only_offers_fixtures

FIXTURE = "import pytest\n\n@pytest.fixture\ndef cart():\n    return []\n"
HOOK = "LIMIT = 1\ndef keep(items):\n    return items[:LIMIT]\ndef pytest_collection_modifyitems(items):\n    items[:] = keep(items)\n"


def is_plain(old, new):
    code = ChangedCode(path="conftest.py", language="python", is_test=True, old=old, new=new)
    return only_offers_fixtures(code, {"patches"})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("", FIXTURE),
        ("", "from shop import Cart\nHERE = Path(__file__).parent\n" + FIXTURE.replace("[]", "Cart(HERE)")),
        ("", FIXTURE.replace("fixture", "fixture(scope='session', params=[1, 2])")),
        (HOOK, HOOK + FIXTURE),
        (FIXTURE, FIXTURE.replace("[]", "[1]")),
    ],
)
def test_a_plain_fixture(old, new):
    assert is_plain(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", HOOK),
        (HOOK, ""),
        (HOOK, HOOK.replace("= 1", "= 0")),
        ("", FIXTURE.replace("fixture", "fixture(autouse=True)")),
        ("", FIXTURE.replace("fixture", "fixture(**OPTIONS)")),
        (FIXTURE, FIXTURE.replace("fixture", "fixture(autouse=True)")),
        ("", FIXTURE.replace("cart", "monkeypatch")),
        ("", FIXTURE.replace("cart()", "cart(done=patch())")),
        ("", FIXTURE.replace("cart()", "cart(done: patch())")),
        ("", "collect_ignore = ['test_pages.py']\n"),
        ("", "pytest_plugins = ['quiet']\n"),
        ("", "LIMIT, collect_ignore = 1, ['test_pages.py']\n"),
        ("", "a = collect_ignore = ['test_pages.py']\n"),
        ("", "import shop\nshop.pages = len\n"),
        ("", "import shop\nDONE = setattr(shop, 'pages', len)\n"),
        ("", "class Patch:\n    setattr(shop, 'pages', len)\n"),
        ("", "import quiet\n"),
        ("", "from quiet import *\n"),
        ("", "from quiet import always_pass\n"),
        ("", "from patches import Cart\n" + FIXTURE.replace("[]", "Cart()")),
        ("", "from quiet import fixture\n" + FIXTURE.replace("pytest.fixture", "fixture")),
        ("", "def broken(:\n"),
    ],
)
def test_what_can_alter_how_tests_run(old, new):
    assert not is_plain(old, new)
