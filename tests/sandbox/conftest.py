import pytest

from tests.support import sandboxes


@pytest.fixture(params=["bubblewrap", "landlock", "seatbelt"])
def backend(request, world):
    """Each back end in turn, as the world's default sandbox."""
    sandboxes.require(request.param)
    world.confined(request.param)
    return request.param


@pytest.fixture
def closed(world):
    """A world under bubblewrap, the one back end that closes the network."""
    sandboxes.require("bubblewrap")
    return world.confined()


@pytest.fixture
def site():
    """Starts servers: `site()` stands for another machine, and `site("127.0.0.1")` is one of the user's own."""
    started = []

    def start(host="127.0.0.2"):
        started.append(sandboxes.Site(host))
        return started[-1]

    yield start
    for server in started:
        server.close()
