"""A small repository with an off-by-one, and a test that fails because of it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from harness_client.demo import scripted_agent
from harness_protocol.errors import ErrorCode, HarnessError

TASK = "Fix the off-by-one in pagination"
# All three add to the end of one file, so they conflict.
BATCH = """\
- Add `has_next`, which says whether a page is followed by another
- Add `first_item`, the index at which a page starts
  - Add `last_item`, the index at which it ends
"""

_SOURCE = '''\
def page_count(item_count, page_size):
    """How many pages it takes to show every item."""
    return item_count // page_size
'''
_TESTS = f"""\
import unittest

from pagination import page_count


class PageCountTest(unittest.TestCase):
    def test_a_partial_last_page_counts(self):
        self.assertEqual(page_count(11, 5), 3)

    def {scripted_agent.FAILING_TEST}(self):
        self.assertEqual(page_count(10, 5), 2)
"""


def create_project(root: Path) -> None:
    """Create the demo's repository at `root`, with one commit."""

    def toml_list(*words: str) -> str:
        return json.dumps(words, ensure_ascii=False)

    root.mkdir()
    (root / "pagination.py").write_text(_SOURCE)
    (root / "test_pagination.py").write_text(_TESTS)
    (root / "harness.toml").write_text(
        f'agent = "scripted"\n\n[checks.tests]\nrun = {toml_list(sys.executable, "-m", "unittest")}\n\n'
        f"[agents.scripted]\ncommand = {toml_list(sys.executable, '-I', scripted_agent.__file__)}\n",
        encoding="utf-8",
    )
    # None of the user's git settings, so that nothing asks for a passphrase.
    env = {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
    }
    try:
        for args in (
            ("init", "--initial-branch=main"),
            # The daemon commits in this repository too, with the user's settings beneath these.
            ("config", "user.name", "hctl demo"),
            ("config", "user.email", "demo@localhost"),
            ("config", "commit.gpgSign", "false"),
            ("config", "core.hooksPath", os.devnull),
            ("add", "--all"),
            ("commit", "--message=Add pagination"),
        ):
            subprocess.run(["git", *args], cwd=root, env=env, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise HarnessError(
            ErrorCode.GIT_FAILED,
            f"The demo's repository cannot be made: {error}",
            "Install git 2.38 or later.",
        ) from error
