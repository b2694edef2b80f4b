import gc
import re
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
from tests.support.recall import Endpoint, Recall  # noqa: E402
from tests.support.remotes import Remotes  # noqa: E402
from tests.support.world import World  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell starts a background job with SIGINT ignored, and the children that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Modules of rarer situations, which `make test` leaves to `make test-thorough` in order to stay quick.
CORNERS = (
    "test_base",
    "test_large_projects",
    "test_ordinary",
    "test_uncommitted",
    "test_takeover",
    "test_notifications",
    "test_blocked",
    "test_sources",
    "test_revise",
    "test_processes",
    "test_lifecycle",
    "test_dashboard",
    "test_data",
    "test_consumers",
    "test_limits",
    "test_service",
    "test_learning",
    "test_review",
    "test_steering",
    "test_pr",
    "test_authorization",
)
# Costly repeats, which CI has no time for: the same story with one more program, installer or crash point.
REPEATS = re.compile(
    r"""
    outside/test_agents.py::test_(?!an_edit_and_a_repair).*\[acp
    | outside/test_agents.py::test_(a_detached|structured|failures|an_agent_that_dies|the_\w+_budget|a_config|it_may).*opencode
    | test_toolchains.py::.*editable.*(venv|poetry)]
    | test_install.py::(.*git.URL|test_make_demo|.*newer_python)
    | test_vitest.py::.*(make.it.a.todo|skip.its.suite|hide.its.file)
    | test_crashes.py::test_(steering|cancelled|a_run_finishes.*[1357]])
    | behaves_like_its_model\[80 | lost_to_sigkill\[50
    """,
    re.VERBOSE,
)
# These start first, so that the short tests fill in around them and all workers end together.
LONGEST = (
    "test_vscode",
    "test_workflows",
    "test_install",
    "test_interactive",
    "test_crashes",
    "test_deliver",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each case that needs a world starts a daemon, so `make test` has only a test's first."""
    seen = set()
    for item in items:
        test = item.path, item.originalname
        if (
            (test in seen or item.path.stem in CORNERS)
            and "world" in item.fixturenames
            and not item.get_closest_marker("outside")
        ):
            item.add_marker("thorough")
        seen.add(test)
        if REPEATS.search(item.nodeid):
            item.add_marker("repeat")
    items.sort(key=lambda item: (item.path.stem not in LONGEST, not item.get_closest_marker("outside")))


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
    world.forks = not request.node.get_closest_marker("real_start")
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
        self.services = app.services
        self.call = portal.call
        self.start = portal.start_task_soon
        self.write = partial(portal.call, app.services.store.write)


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
