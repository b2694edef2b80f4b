"""requirements.lock matches pyproject.toml. If it does not, run `make lock`."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tools.generate import ROOT

LOCK = (ROOT / "requirements.lock").read_text()
PINS = [Requirement(line) for line in LOCK.splitlines() if not line.startswith("#")]


def applies(requirement, environment):
    return requirement.marker is None or requirement.marker.evaluate(environment)


@pytest.mark.parametrize("python", ["3.11", "3.14"])
@pytest.mark.parametrize("system", ["linux x86_64", "linux aarch64", "darwin arm64", "darwin x86_64"])
def test_each_dependency_has_one_pin_that_satisfies_it(system, python):
    platform, machine = system.split()
    environment = {
        "sys_platform": platform,
        "platform_machine": machine,
        "platform_version": "",
        "python_version": python,
        "python_full_version": f"{python}.0",
    }
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for wanted in map(Requirement, project["dependencies"] + extras["dev"] + extras["docs"]):
        if not applies(wanted, environment):
            continue
        pins = [
            pin for pin in PINS if pin.name == canonicalize_name(wanted.name) and applies(pin, environment)
        ]
        assert len(pins) == 1, wanted
        assert str(pins[0].specifier).removeprefix("==") in wanted.specifier, wanted


def test_it_names_no_registry():
    assert "://" not in LOCK
