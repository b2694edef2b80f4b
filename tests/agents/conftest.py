import json
import sys

import pytest

from tests.support.world import CHECK, toml
from tools.generate import ROOT


class Agents:
    """A project with two scripted ACP agents, `first` and `second`, whose check wants value.txt edited."""

    def __init__(self, world):
        self._world = world

    def project(self, *steps, settings="", machine=""):
        config = f'agent = "first"\n{settings}\n[checks.tests]\nrun = {toml(CHECK)}\n'
        for name in ("first", "second"):
            command = [sys.executable, "-S", str(ROOT / "tests/support/acp_agent.py"), name]
            config += f'[agents.{name}]\nhost = "acp"\ncommand = {toml(command)}\n'
        self._world.commit({"value.txt": "broken\n", "harness.toml": config})
        self._world.settings(machine)
        self.steps("first", *steps)
        return self._world

    def steps(self, name, *steps):
        self._world.write({f"{name}.steps": json.dumps(steps)}, self._world.scratch)

    def prompts(self, name="first"):
        return list(map(json.loads, (self._world.scratch / f"{name}.prompts").read_text().splitlines()))

    def calls(self, name="first"):
        return (self._world.scratch / f"{name}.calls").read_text().split()


@pytest.fixture
def agents(world):
    return Agents(world)
