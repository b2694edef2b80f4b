import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from tests.outside.agents import TOOLS, Model


@pytest.fixture
def model(world):
    with closing(Model(world)) as model:
        yield model


@pytest.fixture
def tools(world):
    """Puts node, uv, Poetry and pnpm on the world's PATH."""
    world.env["PATH"] += f":{TOOLS / 'bin'}:{Path(shutil.which('node')).parent}"
    # Under a new HOME, npm would spend a second on looking for a newer npm.
    world.env["npm_config_update_notifier"] = "false"
    return world


@pytest.fixture
def online(world):
    """Lets the world install packages as this machine does. It is never combined with an agent program."""
    prefixes = (
        "HF_ENDPOINT",
        "HF_HUB_DISABLE_XET",
        "HF_HUB_DOWNLOAD_TIMEOUT",
        "HF_HUB_ETAG_TIMEOUT",
        "PIP_",
        "UV_",
        "NPM_CONFIG_",
        "SSL_CERT_",
        "REQUESTS_CA",
        "NODE_EXTRA_CA",
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "NO_PROXY",
    )
    world.env |= {name: value for name, value in os.environ.items() if name.upper().startswith(prefixes)}
    # Most of an install's time goes on downloads that were just made, and on compiling what is never imported.
    world.env |= {"PIP_COMPILE": "false", "PIP_CACHE_DIR": str(TOOLS / "pip-cache")}
    return world
