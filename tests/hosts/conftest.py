import pytest

from tests.support.hooks import Hooks


@pytest.fixture
def hooks(world):
    world.settings("")
    world.project()
    return Hooks(world)


@pytest.fixture
def live(hooks, world):
    """With the daemon up, and its search loaded: a hook does not wait for that."""
    world.hctl("memory", "add", "The build uses make")
    world.hctl("search", "build")
    return hooks
