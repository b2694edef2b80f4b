import gc
import signal
import threading
import time
from contextlib import closing
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, settings
from prometheus_client import CollectorRegistry

pytest.register_assert_rewrite("tests.support")

from harness_protocol.paths import Places  # noqa: E402
from harnessd.app.lifecycle import running  # noqa: E402
from harnessd.clock import Clock  # noqa: E402
from harnessd.store.database import open_store  # noqa: E402
from tests.support import sandboxes  # noqa: E402
from tests.support.recall import Endpoint, Recall  # noqa: E402
from tests.support.remotes import Remotes  # noqa: E402
from tests.support.world import World  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell starts a background job with SIGINT ignored, and the children that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--no-fork-server", action="store_true", help="start every hctl and daemon by exec, as users do"
    )


def pytest_collection_modifyitems(items):
    """Start the slower tiers first, so that the short tests fill in around them and all workers end together."""
    items.sort(
        key=lambda item: (not item.get_closest_marker("outside"), not item.get_closest_marker("thorough"))
    )


def pytest_terminal_summary(terminalreporter):
    if all(map(sandboxes.why_unavailable, ("bubblewrap", "landlock", "seatbelt"))):
        terminalreporter.write_line(
            "No sandbox works here: every run chose `process`, and its own tests were skipped."
        )


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports a great deal, which makes no garbage and need not be searched for any later."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
def world(tmp_path, request):
    world = World(tmp_path.resolve())
    if request.node.get_closest_marker("real_start") or request.config.getoption("--no-fork-server"):
        world.forks = False
    yield world
    world.close()


class MovableClock:
    """Real time, plus however far a test has moved each of the two clocks."""

    def __init__(self):
        self.wall_offset_s = self.awake_offset_s = 0.0
        self.clock = Clock(
            lambda: time.time() + self.wall_offset_s, lambda: time.monotonic() + self.awake_offset_s
        )


@pytest.fixture
def clocks():
    return MovableClock()


@pytest.fixture
async def store(tmp_path, clocks):
    async with open_store(tmp_path / "harness.db", clocks.clock, CollectorRegistry()) as store:
        yield store


class Embedded:
    def __init__(self, portal, app):
        self.daemon = app.daemon
        self.call = portal.call
        self.start = portal.start_task_soon
        self.write = partial(portal.call, app.daemon.store.write)


@pytest.fixture
def embedded(world, clocks):
    """The world's daemon, inside the test's process. hctl reaches it through its socket as usual."""
    with (
        start_blocking_portal(backend_options={"use_uvloop": True}) as portal,
        portal.wrap_async_context_manager(running(Places(world.env), clocks.clock)) as app,
    ):
        yield Embedded(portal, app)


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
def remotes(world):
    with closing(Remotes(world)) as remotes:
        yield remotes


def _recall(world, settings):
    world.settings(settings)
    world.commit({"README": "A project.\n"})
    world.hctl("status")
    return Recall(world)


@pytest.fixture
def recall(world):
    """A repository and a running daemon, with no embedder."""
    return _recall(world, "")


@pytest.fixture
def hybrid(endpoint, world):
    return _recall(world, endpoint.settings)
