"""Git LFS, whose upload is the work of a hook that the daemon does not run."""

import hashlib

import pytest

from tests.support.world import FIX

pytestmark = pytest.mark.outside


def test_a_pull_request_brings_the_content_of_its_large_files(world, remotes):
    world.project(f"{FIX}; echo weights > model.bin", files={".gitattributes": "*.bin filter=lfs -text\n"})
    world.git("lfs", "install", "--skip-repo")
    remotes.adopt()
    hooks = sorted((world.repo / ".git/hooks").iterdir())
    run = world.run()
    world.json("pr", "--hash", world.json("pr", status=3)["digest"])

    oid = hashlib.sha256(b"weights\n").hexdigest()
    assert oid in remotes.github.git("show", f"{run['branch']}:model.bin")
    assert (remotes.github.bare / "lfs/objects" / oid[:2] / oid[2:4] / oid).read_text() == "weights\n"
    assert sorted((world.repo / ".git/hooks").iterdir()) == hooks
