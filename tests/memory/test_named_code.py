"""The anchors that an agent's memory gets from its text."""

import pytest

from harnessd.memory import named_code
from harnessd.memory.anchors import WorkTree
from harnessd.projects.project_records import Place

HTTP = "LIMIT = 3\n\n\ndef retry_budget(\n    n,\n):\n\n    return min(n, 5)\n\n\ndef send():\n    pass\n"
FILES = {
    "src/http.py": HTTP,
    "src/mail.py": "def send():\n    pass\n",
    "web/cart.ts": "\ufeffexport function cartTotal() {\r\n  return 1\r\n}\r\nexport const x = 2\r\n",
    "web/index.ts": "class GitHub {}\n",
    "api/index.ts": "\n",
    "node_modules/lib/a.js": "function cartTotal() {}\n",
    ".env": "A=b\n",
}


@pytest.fixture
def root(tmp_path):
    for path, text in FILES.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(text.encode())
    return tmp_path.resolve()


def anchor_of(root, text):
    return named_code.find_anchor(Place("key", str(root), str(root)), text)


@pytest.mark.parametrize(
    ("text", "about"),
    [
        ("Retries are capped in src/http.py.", "src/http.py"),
        ("See (http.py:1).", "src/http.py:1-1"),
        ("See src/http.py:900-950", "src/http.py"),
        ("retry_budget caps them", "src/http.py:4-8"),
        ("重试由retry_budget限制", "src/http.py:4-8"),
        ("`send` in src/mail.py blocks", "src/mail.py:1-2"),
        ("cartTotal() ignores tax", "web/cart.ts:1-3"),
        ("send() blocks", None),
        ("We send a limit to GitHub and/or Node.js", None),
        ("index.ts exports everything", None),
        ("Never edit src/ or gone.py", None),
        ("The key is in .env, ../outside.py or /etc/hostname", None),
    ],
)
def test_only_what_is_named_for_sure_is_anchored(root, text, about):
    anchor = anchor_of(root, text)
    assert (anchor and WorkTree(str(root)).check_anchor(anchor).about) == about


def test_it_is_stale_once_any_named_place_changes_and_not_for_other_code(root):
    anchor = anchor_of(root, "retry_budget in src/http.py must agree with web/cart.ts")
    (root / "src/http.py").write_text("import os\n" + HTTP.replace("pass", "return"))
    assert WorkTree(str(root)).check_anchor(anchor) == ("src/http.py:5-9", None)
    (root / "web/cart.ts").write_text("changed\n")
    assert WorkTree(str(root)).check_anchor(anchor).stale_reason == "web/cart.ts has changed"
