"""Approvals are stored by their findings' digests, so what goes into one must never change."""

from harnessd.git.repository import Change, TreeEntry
from harnessd.proof.changed_files import fingerprint


def test_a_changed_file_is_digested_as_release_0_1_0_did():
    change = Change("conftest.py", None, TreeEntry("100644", "abc"))

    assert ascii(fingerprint([change])) == "[('conftest.py', None, Entry(mode='100644', id='abc'))]"
